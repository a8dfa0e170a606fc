"""The dashboard's graphs at full size, with the runs and the reasons for throttling marked under them."""

from rich.cells import cell_len

from backends.analysis.devices.timeline import Timeline
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from tui import wording
from tui.colours import side_style
from tui.widgets import graph
from tui.widgets.spans import Row, Span, merged, shortened, width_of

_OTHER_ROWS = 4
_LEAST_COLUMNS = 10
_LIMIT_MARKS: dict[str, Span] = {
    "thermal": ("T", "alarm"),
    "hardware": ("H", "warning"),
    "power": ("P", "warning"),
    "idle": ("i", "muted"),
}
_KEY: Row = ((graph.SHADE * 2, "shade"), (" throttled  T thermal  P power cap  H hardware  i idle  ~ cooling", "muted"))
_BLANK: Span = (" ", "plain")


def heat_rows(experiment: Experiment, width: int, height: int) -> list[Row]:
    duel = experiment.duel
    if not duel.started or not duel.timeline or (columns := graph.plot_columns(width)) < _LEAST_COLUMNS:
        return [(("No readings yet: send a prompt.", "muted"),)]
    timeline = Timeline(experiment.parts, columns * 2)
    origin, shaded = wording.sensor_source(timeline.exporters), graph.throttled(timeline)
    sensed = graph.device_lines(timeline)
    panels = [("~tok/s", "", graph.speed_lines(timeline, duel.sides))]
    panels += [(f"{timeline.device} {line.name}", origin, [line]) for line in sensed]
    panels += [] if sensed else [(f"{timeline.device} °C", "", [])]
    names = _name_rows(duel, columns)
    tall = max(2, (height - _OTHER_ROWS - len(panels) - len(names)) // max(1, sum(bool(each[2]) for each in panels)))
    rows: list[Row] = []
    for title, note, lines in panels:
        rows.append(((title, "strong"), (shortened(f"  {note if lines else 'no readings'}", columns), "muted")))
        rows += graph.graph_rows(lines, shaded, width, tall) if lines else ()
    limits = timeline.limits(_LIMIT_MARKS)
    marks = (
        next((mark for limit, mark in _LIMIT_MARKS.items() if limit in limits[at : at + 2]), ("·", "faint"))
        for at in range(0, len(limits), 2)
    )
    return [
        *rows,
        merged((_label("runs"), *_run_marks(experiment, timeline))),
        merged((_label("limit"), *marks)),
        (_label(""), (_time_axis(timeline.span_s, columns), "muted")),
        *((_label(""), *row) for row in (*names, _KEY)),
    ]


def _name_rows(duel: Duel, width: int) -> list[Row]:
    rows: list[Row] = [()]
    for side, name in wording.side_names(duel).items():
        if rows[-1] and width_of(rows[-1]) + cell_len(name) > width:
            rows.append(())
        rows[-1] += ((f"{name}  ", side_style(side)),)
    return rows


def _label(text: str) -> Span:
    return (f"{text:>{graph.AXIS - 1}} ", "muted")


def _run_marks(experiment: Experiment, timeline: Timeline) -> list[Span]:
    marks, latest_t = [_BLANK] * (timeline.bins // 2), timeline.start_t + timeline.span_s
    stretches: list[tuple[float, float, Span]] = []
    for part in experiment.parts:
        stretches += ((started.t, ended.t, ("~", "muted")) for started, ended in part.waits)
        stretches += [(part.cooling.t, latest_t, ("~", "muted"))] if part.cooling else []
        for run in part.runs:
            letter = run.side.upper() if run.started.purpose == "measured" else run.side
            stretches.append((run.started.t, run.ended.t if run.ended else latest_t, (letter, side_style(run.side))))
    for start_t, end_t, mark in stretches:
        for place in timeline.between(start_t, end_t):
            marks[place // 2] = mark
    return marks


def _time_axis(span_s: float, columns: int) -> str:
    start, middle, end = (graph.clock_time(span_s * share) for share in (0, 0.5, 1))
    return f"{start:<{columns // 2 - len(middle) // 2}}{middle}".ljust(columns - len(end)) + end
