"""Speed, temperature and clock on one time axis, with the runs and the throttled spans marked under it."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from backends.analysis.devices import devices_of, exporters_behind, gpus_of, limits_of
from backends.analysis.state import Duel
from backends.model.events import SensorsRead
from backends.model.requests import SIDES
from tui import wording
from tui.widgets.spans import Row, Span, merged, shortened

_AXIS = 9
_BLOCKS = " ▁▂▃▄▅▆▇█"
_OTHER_ROWS = 4
_MIDDLE_TICK_FROM = 7
_SIDE_LOOKS = {"a": "chart", "b": "good"}
_LIMIT_MARKS: dict[str, Span] = {
    "thermal": ("T", "alarm"),
    "hardware": ("H", "warning"),
    "power": ("P", "warning"),
    "idle": ("i", "muted"),
}
_KEY = "T thermal  P power cap  H hardware  i idle clock  ~ cooling"
_BLANK: Span = (" ", "plain")


@dataclass(frozen=True)
class _Clock:
    """Maps time to columns."""

    start_t: float
    span_s: float
    columns: int

    def column(self, t: float) -> int:
        return min(self.columns - 1, max(0, int((t - self.start_t) / self.span_s * self.columns)))

    def between(self, start_t: float, end_t: float) -> range:
        return range(self.column(start_t), self.column(end_t) + 1)

    def series(self, spans: Iterable[tuple[float, float, float | None]]) -> list[float | None]:
        """From values that each held from one time to another."""
        cells: list[list[float]] = [[] for _ in range(self.columns)]
        for start_t, end_t, value in spans:
            for column in self.between(start_t, end_t) if value is not None else ():
                cells[column].append(value or 0)
        return [statistics.fmean(cell) if cell else None for cell in cells]


def heat_rows(duel: Duel, width: int, height: int) -> list[Row]:
    if not duel.started or not duel.timeline or width <= _AXIS + 10:
        return [(("No readings yet: send a prompt.", "muted"),)]
    clock = _Clock(duel.started.t, max(1, duel.timeline[-1].t - duel.started.t), width - _AXIS)
    steps = list(zip((duel.started.t, *(reading.t for reading in duel.timeline)), duel.timeline, strict=False))
    on_gpu = any(gpus_of(reading, *SIDES) for reading in duel.timeline)
    sources = exporters_behind(duel.timeline, on_gpu)
    names = ", ".join(wording.one_line(name) or "this machine" for name in sources)
    origin = shortened(f"  whole devices, from {names}", width - _AXIS) if any(sources) else ""

    def sensed(name: str, worst: Callable[[list[int]], int]) -> list[float | None]:
        def value(reading: SensorsRead) -> int | None:
            known = [figure for device in devices_of(reading, on_gpu) if (figure := getattr(device, name))]
            return worst(known) if known else None

        return clock.series((since, reading.t, value(reading)) for since, reading in steps)

    runs, device = _run_marks(duel, clock), "GPU" if on_gpu else "CPU"
    panels = [
        ("tok/s", "", clock.series(_paces(duel)), [look for _, look in runs]),
        (f"{device} °C", origin, sensed("temp_c", max), ["warning"] * clock.columns),
        (f"{device} MHz", origin, sensed("clock_mhz", min), ["muted"] * clock.columns),
    ]
    drawn = sum(any(values) for _, _, values, _ in panels)
    tall = max(2, (height - _OTHER_ROWS - len(panels)) // max(1, drawn))
    rows: list[Row] = [
        *(row for panel in panels for row in _panel(*panel, tall)),
        (_label("runs"), *runs),
        (_label("limit"), *_limit_marks(steps, clock)),
        (_label(""), (_time_axis(clock), "muted")),
        (_label(""), (_KEY, "muted")),
    ]
    return list(map(merged, rows))


def _label(text: str, rule: str = " ") -> Span:
    return (f"{text:>{_AXIS - 2}} {rule}", "muted")


def _paces(duel: Duel) -> Iterable[tuple[float, float, float | None]]:
    for run in duel.runs:
        since = run.stream.first_t
        for t, rate in run.stream.pace:
            yield since, t, rate
            since = t


def _panel(title: str, origin: str, values: list[float | None], looks: list[str], height: int) -> list[Row]:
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
        cells = ((_BLOCKS[min(8, max(0, size - level * 8))], look) for size, look in zip(eighths, looks, strict=True))
        rows.append((_label(figure, "┤" if figure else "│"), *cells))
    return rows


def _run_marks(duel: Duel, clock: _Clock) -> list[Span]:
    marks, latest_t = [_BLANK] * clock.columns, clock.start_t + clock.span_s
    waits = [(started.t, ended.t) for started, ended in duel.waits] + (
        [(duel.cooling.t, latest_t)] if duel.cooling else []
    )
    for start_t, end_t in waits:
        for column in clock.between(start_t, end_t):
            marks[column] = ("~", "muted")
    for run in duel.runs:
        letter = run.side.upper() if run.started.purpose == "measured" else run.side
        for column in clock.between(run.started.t, run.ended.t if run.ended else latest_t):
            marks[column] = (letter, _SIDE_LOOKS[run.side])
    return marks


def _limit_marks(steps: list[tuple[float, SensorsRead]], clock: _Clock) -> list[Span]:
    seen: list[set[str]] = [set() for _ in range(clock.columns)]
    for since, reading in steps:
        limits = limits_of(reading)
        for column in clock.between(since, reading.t):
            seen[column].update(limits)
    return [next((mark for limit, mark in _LIMIT_MARKS.items() if limit in each), ("·", "faint")) for each in seen]


def _time_axis(clock: _Clock) -> str:
    middle, end = (f"{clock.span_s * share:,.0f} s" for share in (0.5, 1))
    return f"{'0':<{clock.columns // 2 - len(middle) // 2}}{middle}".ljust(clock.columns - len(end)) + end
