"""Speed, temperature and clock on one time axis, with the runs and the throttled spans marked under it."""

from itertools import cycle

from backends.analysis.state import Duel
from backends.analysis.timeline import Series, Timeline
from backends.model.requests import SIDES
from tui import wording
from tui.widgets.spans import Row, Span, merged, shortened, wrap

_AXIS = 9
_BLOCKS = " ▁▂▃▄▅▆▇█"
_OTHER_ROWS = 4
_MIDDLE_TICK_FROM = 7
_SIDE_STYLES = dict(zip(SIDES, cycle(("chart", "good", "call", "plain")), strict=False))
"""The letters under the chart tell the sides apart. Colours only help."""
_LIMIT_MARKS: dict[str, Span] = {
    "thermal": ("T", "alarm"),
    "hardware": ("H", "warning"),
    "power": ("P", "warning"),
    "idle": ("i", "muted"),
}
_KEY = "T thermal  P power cap  H hardware  i idle clock  ~ cooling"
_BLANK: Span = (" ", "plain")


def heat_rows(duel: Duel, width: int, height: int) -> list[Row]:
    if not duel.started or not duel.timeline or width <= _AXIS + 10:
        return [(("No readings yet: send a prompt.", "muted"),)]
    timeline = Timeline([duel], width - _AXIS)
    origin = shortened(f"  {wording.sensor_source(timeline.exporters)}".rstrip(), timeline.bins)
    runs = _run_marks(duel, timeline)
    limits = (_LIMIT_MARKS[limit] if limit else ("·", "faint") for limit in timeline.limits(_LIMIT_MARKS))
    panels = [
        ("tok/s", "", timeline.speed(*SIDES), [style for _, style in runs]),
        (f"{timeline.device} °C", origin, timeline.temperature_c(), ["warning"] * timeline.bins),
        (f"{timeline.device} MHz", origin, timeline.clock_mhz(), ["muted"] * timeline.bins),
    ]
    named = (name.replace(" ", "\xa0") for name in wording.side_names(duel).values())
    names = [line.replace("\xa0", " ") for line in wrap("  ".join(named), timeline.bins) if line]
    drawn = sum(any(values) for _, _, values, _ in panels)
    tall = max(2, (height - _OTHER_ROWS - len(panels) - len(names)) // max(1, drawn))
    rows: list[Row] = [
        *(row for panel in panels for row in _panel(*panel, tall)),
        (_label("runs"), *runs),
        (_label("limit"), *limits),
        (_label(""), (_time_axis(timeline), "muted")),
        *((_label(""), (line, "muted")) for line in names),
        (_label(""), (_KEY, "muted")),
    ]
    return list(map(merged, rows))


def _label(text: str, rule: str = " ") -> Span:
    return (f"{text:>{_AXIS - 2}} {rule}", "muted")


def _panel(title: str, origin: str, values: Series, styles: list[str], height: int) -> list[Row]:
    heading: Row = ((f"{title:>{_AXIS - 2}}", "strong"),)
    if not (known := [value for value in values if value]):
        return [(*heading, ("  no readings", "muted"))]
    # The floor sits under the lowest value, so that a fall of a tenth can be seen and a wobble stays small.
    high = max(known)
    low = max(0, min(min(known) - (high - min(known)) / 4, high * 0.8))
    eighths = [0 if value is None else max(1, round((value - low) / (high - low) * height * 8)) for value in values]
    rows: list[Row] = [(*heading, (origin, "muted"))]
    ticks = {0: low, height - 1: high}
    if height >= _MIDDLE_TICK_FROM:
        ticks[height // 2] = low + (high - low) * (height // 2 + 0.5) / height
    for level in reversed(range(height)):
        figure = f"{ticks[level]:,.0f}" if level in ticks else ""
        cells = (
            (_BLOCKS[min(8, max(0, size - level * 8))], style) for size, style in zip(eighths, styles, strict=True)
        )
        rows.append((_label(figure, "┤" if figure else "│"), *cells))
    return rows


def _run_marks(duel: Duel, timeline: Timeline) -> list[Span]:
    marks, latest_t = [_BLANK] * timeline.bins, timeline.start_t + timeline.span_s
    waits = [(started.t, ended.t) for started, ended in duel.waits] + (
        [(duel.cooling.t, latest_t)] if duel.cooling else []
    )
    for start_t, end_t in waits:
        for column in timeline.between(start_t, end_t):
            marks[column] = ("~", "muted")
    for run in duel.runs:
        letter = run.side.upper() if run.started.purpose == "measured" else run.side
        for column in timeline.between(run.started.t, run.ended.t if run.ended else latest_t):
            marks[column] = (letter, _SIDE_STYLES[run.side])
    return marks


def _time_axis(timeline: Timeline) -> str:
    middle, end = (f"{timeline.span_s * share:,.0f} s" for share in (0.5, 1))
    return f"{'0':<{timeline.bins // 2 - len(middle) // 2}}{middle}".ljust(timeline.bins - len(end)) + end
