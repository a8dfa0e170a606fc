"""Speed, temperature and clock on one time axis. Its size does not grow with the duel's length."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from backends.analysis.devices import devices_of, exporters_behind, gpus_of, limits_of
from backends.analysis.state import Duel
from backends.model.events import SensorsRead
from backends.model.requests import SIDES, Side
from tui import wording
from tui.reports import svg
from tui.reports.html_tags import Html, tag

_SLICES = 390
_PANEL_HEIGHT, _GAP = 96, 12
_LIMITS = {"thermal": "thermal throttling", "hardware": "hardware slowdown", "power": "power cap"}
_Series = list[float | None]
_Span = tuple[float, float, float]
"""A value that held from one time to another."""


@dataclass(frozen=True)
class _Clock:
    start_t: float
    span_s: float

    def slices(self, start_t: float, end_t: float) -> range:
        first, last = (
            min(_SLICES - 1, max(0, int((t - self.start_t) / self.span_s * _SLICES))) for t in (start_t, end_t)
        )
        return range(first, last + 1)

    def series(self, spans: Iterable[_Span], fold: Callable[[Sequence[float]], float]) -> _Series:
        cells: list[list[float]] = [[] for _ in range(_SLICES)]
        for start_t, end_t, value in spans:
            for place in self.slices(start_t, end_t):
                cells[place].append(value)
        return [fold(cell) if cell else None for cell in cells]


def timeline_chart(duel: Duel) -> Html | None:
    parts = duel.parts
    readings = [reading for part in parts for reading in part.timeline]
    paces = {side: list(_paces(duel, side)) for side in SIDES}
    ends = [*(reading.t for reading in readings), *(t for spans in paces.values() for _, t, _ in spans)]
    if not (started := parts[0].started) or not ends:
        return None
    clock = _Clock(started.t, max(1, max(ends) - started.t))
    steps = list(zip((started.t, *(reading.t for reading in readings)), readings, strict=False))
    on_gpu = any(gpus_of(reading, *SIDES) for reading in readings)
    device = "GPU" if on_gpu else "CPU"
    wanted: dict[str, dict[str, _Series]] = {
        "~ tok/s of a request": {side: clock.series(spans, statistics.fmean) for side, spans in paces.items()},
        f"{device} temperature, °C": {"heat": clock.series(_sensed(steps, "temp_c", on_gpu), max)},
        f"{device} clock, MHz": {"clock": clock.series(_sensed(steps, "clock_mhz", on_gpu), min)},
    }
    limits = _limits(steps, clock)
    shapes: list[Html] = []
    notes, bottom = [], 0.0
    for unit, lines in wanted.items():
        if not (known := [value for series in lines.values() for value in series if value is not None]):
            notes.append(f"no readings of {unit.partition(',')[0].removeprefix('~ ')}")
            continue
        panel = svg.Panel(unit, svg.scale_for(known, from_zero="a" in lines), _PANEL_HEIGHT, bottom and bottom + _GAP)
        shapes += (*_bands(limits, panel), *panel.axis())
        for look, series in lines.items():
            places = (None if value is None else (_x(at + 0.5), panel.y(value)) for at, value in enumerate(series))
            shapes.append(svg.line(places, look))
        bottom = panel.bottom
    if not shapes:
        return None
    unit, span = ("minutes", clock.span_s / 60) if clock.span_s > 300 else ("seconds", clock.span_s)
    key = [tag("b", "━ A", class_="a"), tag("b", "━ B, thinner", class_="b")]
    key += (tag("span", title, class_=f"band {limit}") for limit, title in _LIMITS.items() if limit in limits)
    if any(sources := exporters_behind(readings, on_gpu)):
        notes.append(f"whole devices, from {', '.join(wording.one_line(name) or 'this machine' for name in sources)}")
    labels = svg.Scale(0, span, svg.round_step(span / 10)).labels
    return svg.chart("Over time", shapes, bottom, labels, unit, *key, *notes)


def _x(place: float) -> float:
    return svg.LEFT + place / _SLICES * (svg.RIGHT - svg.LEFT)


def _paces(duel: Duel, side: Side) -> Iterator[_Span]:
    for run in (run for part in duel.parts for run in part.runs if run.side == side):
        since = run.stream.first_t
        for t, rate in run.stream.pace:
            yield since, t, rate
            since = t


def _sensed(steps: list[tuple[float, SensorsRead]], name: str, on_gpu: bool) -> Iterator[_Span]:
    for since, reading in steps:
        for device in devices_of(reading, on_gpu):
            if value := getattr(device, name):
                yield since, reading.t, value


def _limits(steps: list[tuple[float, SensorsRead]], clock: _Clock) -> list[str]:
    """The gravest in each slice."""
    seen: list[set[str]] = [set() for _ in range(_SLICES)]
    for since, reading in steps:
        held = limits_of(reading)
        for place in clock.slices(since, reading.t):
            seen[place].update(held)
    return [next((limit for limit in _LIMITS if limit in each), "") for each in seen]


def _bands(limits: list[str], panel: svg.Panel) -> Iterator[Html]:
    place = 0
    for limit, group in groupby(limits):
        left, right = _x(place), _x(place := place + len(list(group)))
        if limit:
            yield tag("rect", x=left, y=panel.top, width=right - left, height=panel.height, class_=limit)
            if not panel.above and right - left > 7 * len(_LIMITS[limit]):
                yield tag("text", _LIMITS[limit], x=right - 4, y=panel.bottom - 6, class_="end value")
