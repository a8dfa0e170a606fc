"""Where the marks of the HTML page's charts go. `templates/chart.html` draws them."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from msgspec import Struct

from backends.analysis.devices.timeline import Series, Timeline
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.metrics import decode_tps, output_tokens_exact
from backends.model.requests import SIDES, Side
from tui import wording
from tui.reports.charts import Bar, BarChart

_WIDTH, _LEFT, _RIGHT, _TOP = 860, 64, 844, 26
_MOST_DOTS = 120
_WIDEST_BAR, _WIDEST_PITCH, _CHAR_WIDTH = 56, 72, 7
_TIME_BINS, _TIME_PANEL_HEIGHT, _PANEL_GAP = 390, 96, 12
_LIMITS = {"thermal": "thermal throttling", "hardware": "hardware slowdown", "power": "power cap"}
_SHAPES = {
    "●": "M{l} {y}a{r} {r} 0 1 0 {d} 0a{r} {r} 0 1 0 -{d} 0",
    "◆": "M{x} {T}L{R} {y} {x} {B} {L} {y}z",
    "■": "M{l} {t}h{d}v{d}h-{d}z",
    "▲": "M{x} {T}L{R} {b}H{L}z",
    "▼": "M{x} {B}L{R} {t}H{L}z",
    "◄": "M{L} {y}l{d} {r}v-{d}z",
    "►": "M{R} {y}l-{d} {r}v-{d}z",
    "▬": "M{L} {y}m0 -{h}H{R}v{r}H{L}z",
}
"""Outlines about (x, y). l, t and b are one radius r from it, the capitals a little more; d is 2r, h is r/2."""
_SIGNS = dict(zip(SIDES, _SHAPES, strict=True))
_MOST_MARKS_ON_A_LINE = 12
_Line = list[tuple[float, float] | None]
"""Each point's x and value. None breaks the line."""


class Scale(Struct, frozen=True):
    low: float
    high: float
    step: float

    @property
    def ticks(self) -> dict[float, str]:
        first, last = math.ceil(self.low / self.step - 1e-9), math.floor(self.high / self.step + 1e-9)
        return {number * self.step: f"{number * self.step:,.10g}" for number in range(first, last + 1)}

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def x(self, value: float) -> float:
        return _LEFT + self.share(value) * (_RIGHT - _LEFT)

    @property
    def x_labels(self) -> list[tuple[float, str]]:
        return [(self.x(tick), text) for tick, text in self.ticks.items()]


@dataclass
class Panel:
    unit: str
    scale: Scale
    height: float = 170
    above: float = 0
    """The room that earlier panels take."""
    lines: dict[str, _Line] = field(default_factory=dict)
    """The lines, by their CSS class."""
    dots: list[tuple[Side, float, float, float]] = field(default_factory=list)
    """Side, x, value and radius."""
    bars: list[tuple[Bar, float, float, str, str]] = field(default_factory=list)
    """Each bar with its x, its width, and the figure and the mark above it."""

    def __post_init__(self) -> None:
        self.top = self.above + _TOP
        self.bottom = self.top + self.height

    def y(self, value: float) -> float:
        return self.bottom - self.scale.share(value) * self.height

    def mark(self, side: Side, x: float, value: float, r: float) -> str:
        y, wide = self.y(value), r * 1.2
        places = {"x": x, "y": y, "r": r, "d": 2 * r, "h": r / 2, "l": x - r, "t": y - r, "b": y + r}
        places |= {"L": x - wide, "R": x + wide, "T": y - wide, "B": y + wide}
        return _SHAPES[_SIGNS[side]].format_map({name: f"{place:.1f}" for name, place in places.items()})

    def path(self, line: _Line) -> str:
        """A line as an SVG path. A point on its own is drawn as a dot."""
        steps = []
        for before, point in pairwise((None, *line)):
            if point:
                x, value = point
                place = f"{x:.1f} {self.y(value):.1f}"
                steps.append(f"L{place}" if before else f"M{place}h0")
        return "".join(steps)


class Chart(Struct, frozen=True):
    title: str
    panels: list[Panel]
    x_labels: list[tuple[float, str]]
    x_unit: str
    legend: dict[str, str]
    """Each text's CSS class."""
    bands: Sequence[tuple[str, float, float, str]] = ()
    """Throttled spans: the reason, the left and right edges, and a label where it fits."""
    lettered: bool = False
    """Each bar has its side's letter under it."""
    width, left, right = _WIDTH, _LEFT, _RIGHT


def charts(experiment: Experiment, bar_charts: list[BarChart]) -> list[Chart]:
    speeds = map(_bars, bar_charts) if bar_charts else [_speed_by_round(experiment.duel)]
    return list(filter(None, (*speeds, _over_time(experiment))))


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _scale_for(values: Sequence[float], from_zero: bool = True) -> Scale:
    """Even a scale that does not start at zero spans a fifth of its top, so that a wobble stays small."""
    high = max((0, *values)) * 1.04 or 1
    low = 0 if from_zero else min(*values, high * 0.8)
    step = _round_step((high - low) / 4)
    return Scale(math.floor(low / step) * step, math.ceil(high / step) * step, step)


def _signs(duel: Duel) -> dict[str, str]:
    return {f"{_SIGNS[side]} {name}": side for side, name in wording.side_names(duel).items()}


def _speed_by_round(duel: Duel) -> Chart | None:
    runs = [run for run in duel.measured() if run.ok]
    if not (rates := [(run.side, run.started.round, rate) for run in runs if (rate := decode_tps(run))]):
        return None
    last = max(run.started.round for run in duel.measured())
    together = math.ceil(last / _MOST_DOTS)
    across = Scale(0.5, last + 0.5, _round_step(max(1, last / 12)))
    unit = "tok/s" if all(map(output_tokens_exact, runs)) else "~ tok/s, from counting chunks"
    panel = Panel(unit, _scale_for([rate for _, _, rate in rates]))
    for side in duel.sides:
        groups: list[list[tuple[int, float]]] = [[] for _ in range(math.ceil(last / together))]
        for whose, number, rate in rates:
            if whose == side:
                groups[(number - 1) // together].append((number, rate))
        line = [_middle(group, across) if group else None for group in groups]
        radius = 4 if len(groups) <= 40 else 2.2
        panel.lines[f"{side} thin"] = line
        panel.dots += [(side, *point, radius) for point in line if point]
    legend = _signs(duel)
    if together > 1:
        legend[f"each mark is the median of {together} rounds"] = ""
    return Chart("Decode speed by round", [panel], across.x_labels, "round", legend)


def _middle(rates: list[tuple[int, float]], across: Scale) -> tuple[float, float]:
    """The one point that stands for several rounds, each given as its number and its rate."""
    return across.x(statistics.fmean(number for number, _ in rates)), statistics.median(rate for _, rate in rates)


def _bars(chart: BarChart) -> Chart:
    top = max((bar.value or 0 for bar in chart.bars), default=0)
    # Above the tallest bar there is room for its figure and its mark.
    panel = Panel(chart.unit, _scale_for([top * 1.18]), height=190)
    count = len({bar.side for bar in chart.bars})
    room = (_RIGHT - _LEFT) / len(chart.bars) * count
    pitch = min(_WIDEST_PITCH, room * 0.84 / count)
    every = math.ceil(min(12, max(len(bar.point) for bar in chart.bars) + 1) * _CHAR_WIDTH / room)
    places = (", left", ", right") if count == 2 else ("",) * count
    legend = {f"■ {bar.name}{place}": str(bar.side) for bar, place in zip(chart.bars, places, strict=False)}
    labels = []
    for index, bar in enumerate(chart.bars):
        point, place = divmod(index, count)
        middle = _LEFT + (point + 0.5) * room
        if place == 0 and point % every == 0:
            labels.append((middle, wording.one_line(bar.point, int(room * every / _CHAR_WIDTH) - 1)))
        marks = [mark.split()[0] for mark in bar.marks]
        if len(marks) > 1 or pitch < _WIDEST_PITCH:
            for mark in marks:
                legend[f"{mark[0].upper()} = {mark.lower()}"] = ""
            marks = [mark[0].upper() for mark in marks]
        x = middle + (place - (count - 1) / 2) * pitch
        figure = bar.text if len(bar.text) * _CHAR_WIDTH <= pitch else ""
        panel.bars.append((bar, x, min(_WIDEST_BAR, pitch * 0.9), figure, "".join(marks)))
    return Chart(chart.title, [panel], labels, chart.key, legend, lettered=count > 2)


def _over_time(experiment: Experiment) -> Chart | None:
    duel = experiment.duel
    timeline, across = Timeline(experiment.parts, _TIME_BINS), Scale(0, _TIME_BINS, 1)
    names = wording.side_names(duel)
    # Two lines differ in weight. More carry their sides' marks.
    by_weight = len(names) <= 2
    speeds = {"a thick" if by_weight and side == "a" else side: timeline.speed(side) for side in names}
    wanted: dict[tuple[str, str], dict[str, Series]] = {
        ("request speed", "~ tok/s"): speeds,
        (f"{timeline.device} temperature", "°C"): {"heat": timeline.temperature_c()},
        (f"{timeline.device} clock", "MHz"): {"clock": timeline.clock_mhz()},
    }
    bands = list(_bands(timeline, across))
    legend = _weights(duel) if by_weight else _signs(duel)
    legend |= {_LIMITS[limit]: f"band {limit}" for limit, *_ in bands}
    panels: list[Panel] = []
    for (name, unit), lines in wanted.items():
        if not (known := [value for series in lines.values() for value in series if value is not None]):
            legend[f"no readings of {name}"] = ""
            continue
        above = panels[-1].bottom + _PANEL_GAP if panels else 0
        panel = Panel(f"{name}, {unit}", _scale_for(known, from_zero=lines is speeds), _TIME_PANEL_HEIGHT, above)
        for css, series in lines.items():
            panel.lines[css] = [None if y is None else (across.x(place + 0.5), y) for place, y in enumerate(series)]
        if lines is speeds and not by_weight:
            panel.dots += [(side, *point, 3.5) for side in names for point in _marked_points(panel.lines[side])]
        panels.append(panel)
    if source := wording.sensor_source(timeline.exporters):
        legend[source] = ""
    unit, span = ("minutes", timeline.span_s / 60) if timeline.span_s > 300 else ("seconds", timeline.span_s)
    labels = Scale(0, span, _round_step(span / 10)).x_labels
    return Chart("Over time", panels, labels, unit, legend, bands) if panels else None


def _weights(duel: Duel) -> dict[str, str]:
    """The legend for one line or two, of which A's is the thicker."""
    names = wording.side_names(duel)
    return {f"━ {name}" if side == "a" else f"━ {name}, thinner": side for side, name in names.items()}


def _marked_points(line: _Line) -> list[tuple[float, float]]:
    """The points that carry a line's mark: the middle of each unbroken stretch, or of every few."""
    stretches = [list(filter(None, points)) for unbroken, points in groupby(line, bool) if unbroken]
    every = max(1, math.ceil(len(stretches) / _MOST_MARKS_ON_A_LINE))
    return [stretch[len(stretch) // 2] for stretch in stretches[::every]]


def _bands(timeline: Timeline, across: Scale) -> Iterator[tuple[str, float, float, str]]:
    place = 0
    for limit, group in groupby(timeline.limits(_LIMITS)):
        left = across.x(place)
        place += len(list(group))
        right = across.x(place)
        if limit:
            yield limit, left, right, _LIMITS[limit] if right - left > _CHAR_WIDTH * len(_LIMITS[limit]) else ""
