"""Line graphs in Braille dots, two across and four down to a cell. The dashboard and the heat view share them."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from math import ceil, floor, log10

from msgspec import Struct

from backends.analysis.devices.timeline import Series, Timeline
from backends.model.requests import Side
from tui.colours import side_style
from tui.widgets.spans import SHADED, Row, Span

AXIS, _TAG = 6, 4
"""The columns left of the plot, for its figures, and right of it, for the lines' names."""
SHADE = "░"
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_BRAILLE = 0x2800
_THROTTLING = ("thermal", "hardware")
"""A power cap is usual under load, and would shade everything."""
_MIDDLE_TICK_FROM = 7
_SHORTEST_TREND = 3
_HEADROOM = 1.05
_HIGHEST_CEILING, _LEAST_ROWS_FOR_CEILING = 2, 4
"""A ceiling above this many times the highest value would flatten the lines."""
_CEILING = "╌"


class Line(Struct, frozen=True):
    name: str
    """It stands at the line's end, so that colour is never the only sign."""
    style: str
    values: Series
    scale: tuple[float, float] | None = None


class Ceiling(Struct, frozen=True):
    """A level that a side's line cannot pass."""

    side: Side
    value: float


def plot_columns(width: int) -> int:
    return max(1, width - AXIS - _TAG)


def speed_lines(timeline: Timeline, sides: Sequence[Side]) -> list[Line]:
    return _measured([Line(side.upper(), side_style(side), timeline.speed(side)) for side in sides])


def device_lines(timeline: Timeline) -> list[Line]:
    """The two most telling of those that were read."""
    clock_mhz = timeline.clock_mhz()
    known = [value for value in clock_mhz if value]
    # A steady clock at the very top of its graph would pass for the axis of the graph above.
    clock_scale = _scale([*known, max(known, default=0) * _HEADROOM])
    return _measured(
        [
            Line("°C", "lost", timeline.temperature_c()),
            Line("MHz", "muted", clock_mhz, clock_scale),
            Line("%", "plain", timeline.busy_percent(), (0, 100)),
        ]
    )[:2]


def _measured(lines: list[Line]) -> list[Line]:
    return [line for line in lines if line.values.count(None) < len(line.values)]


def throttled(timeline: Timeline) -> list[bool]:
    return [limit is not None for limit in timeline.limits(_THROTTLING)]


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def stacked_rows(lines: Sequence[Line], shaded: Sequence[bool], width: int, height: int) -> list[Row]:
    """Each line in a graph of its own, one under the other."""
    heights = (len(range(place, height, len(lines))) for place in range(len(lines)))
    return [row for line, tall in zip(lines, heights, strict=True) for row in graph_rows([line], shaded, width, tall)]


def graph_rows(
    lines: Sequence[Line], shaded: Sequence[bool], width: int, height: int, ceilings: Sequence[Ceiling] = ()
) -> list[Row]:
    """The lines share a scale. Each needs a value, and `shaded` has a place for each of theirs."""
    columns, dots_down = plot_columns(width), height * 4 - 1
    values = [value for line in lines for value in line.values if value is not None]
    reach = _HIGHEST_CEILING * max(values) if height >= _LEAST_ROWS_FOR_CEILING else 0
    ceilings = [ceiling for ceiling in ceilings if ceiling.value <= reach]
    low, high = lines[0].scale or _scale([*values, *(ceiling.value for ceiling in ceilings)])
    blank: list[Span] = [(" ", "plain")] * (columns + _TAG)
    for place in (place for place, held in enumerate(shaded) if held):
        blank[place * columns // len(shaded)] = (SHADE, "shade")
    tints = [SHADED * (letter == SHADE) for letter, _ in blank]
    cells = [blank.copy() for _ in range(height)]
    sides_by_row: dict[int, list[Side]] = {}
    for ceiling in ceilings:
        sides_by_row.setdefault(round((high - ceiling.value) / (high - low) * dots_down) // 4, []).append(ceiling.side)
    for row, sides in sides_by_row.items():
        cells[row][:columns] = _ceiling_cells(sides, len(lines), tints[:columns])
    bits: dict[tuple[int, int], int] = {}
    ends = []
    for line in lines:
        points = _points(line.values, columns, dots_down, low, high)
        for x, y in _dots(points):
            cell = row, column = y // 4, x // 2
            bits[cell] = dots = bits.get(cell, _BRAILLE) | _DOTS[x % 2][y % 4]
            cells[row][column] = (chr(dots), line.style + tints[column])
        ends.append((points[-1][1] // 4, points[-1][0] // 2 + 1))
    _name_lines(cells, lines, ends, columns)
    # The corners bracket each axis, where graphs stand one under the other.
    ticks = {height - 1: (low, "┘"), 0: (high, "┐")}
    if height >= _MIDDLE_TICK_FROM and height % 2:
        ticks[height // 2] = ((low + high) / 2, "┤")
    style = lines[0].style if len(lines) == 1 else "muted"
    return [(*_axis(ticks.get(row), style), *_joined(cells[row])) for row in range(height)]


def _ceiling_cells(sides: list[Side], lines: int, tints: list[str]) -> list[Span]:
    """A dashed rule, which names its sides unless it is that of every line."""
    whose = "" if len(sides) == lines else f"{' '.join(sides).upper()} "
    style = side_style(sides[0]) if len(sides) == 1 and whose else "muted"
    text = f"{_CEILING} {whose}ceiling ".ljust(len(tints), _CEILING)
    return [(letter, style + tint) for letter, tint in zip(text, tints, strict=False)]


def trend(values: Series, columns: int) -> str:
    """A graph of one row, on the line's own scale."""
    if not (high := max(filter(None, values), default=0)):
        return " " * columns
    cells = [0] * columns
    low = min(high * 0.8, *(value for value in values if value is not None))
    for x, y in _dots(_points(values, columns, 3, low, high)):
        cells[x // 2] |= _DOTS[x % 2][y]
    telling = columns - cells.count(0) >= _SHORTEST_TREND
    return "".join(chr(_BRAILLE | dots) if dots and telling else " " for dots in cells)


def _scale(values: list[float]) -> tuple[float, float]:
    """Round figures that seldom move. A fall of a tenth can be seen, and a wobble stays small."""
    high = max(*values, 1)
    low = min(*values, high * 0.8)
    power = 10.0 ** floor(log10((high - low) / 2))
    step = power * (5 if high - low >= 10 * power else 2 if high - low >= 4 * power else 1)
    return floor(low / step) * step, ceil(high / step) * step


def _points(values: Series, columns: int, dots_down: int, low: float, high: float) -> list[tuple[int, int]]:
    return [
        (place * columns * 2 // len(values), round((high - min(value, high)) / (high - low) * dots_down))
        for place, value in enumerate(values)
        if value is not None
    ]


def _dots(points: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Joins the points with straight lines, also across another side's turn."""
    yield points[0]
    for (from_x, from_y), (x, y) in pairwise(points):
        steps = max(x - from_x, abs(y - from_y))
        for step in range(1, steps):
            yield from_x + round((x - from_x) * step / steps), from_y + round((y - from_y) * step / steps)
        yield x, y


def _name_lines(cells: list[list[Span]], lines: Sequence[Line], ends: list[tuple[int, int]], columns: int) -> None:
    """The names stand past the last dot of any line, each as near to its own line's height as there is room."""
    first = min(columns + 1, max(column for _, column in ends) + 1)
    used = [first] * len(cells)
    for line, (level, _) in zip(lines, ends, strict=True):
        free = (row for row in range(len(cells)) if used[row] + len(line.name) <= len(cells[row]))
        if (row := min(free, key=lambda row: abs(row - level), default=None)) is not None:
            cells[row][used[row] : used[row] + len(line.name)] = [(letter, line.style) for letter in line.name]
            used[row] += len(line.name)


def _axis(tick: tuple[float, str] | None, style: str) -> Row:
    if tick is None:
        return (("│".rjust(AXIS), "faint"),)
    value, rule = tick
    figure = f"{value:,g}" if value < 10_000 else f"{value / 1000:.0f}k"
    return ((figure.rjust(AXIS - 1), style), (rule, "faint"))


def _joined(cells: list[Span]) -> Iterator[Span]:
    """A space takes its neighbour's style, as each change of style costs a segment."""
    text, style = "", "plain"
    for (letter, own), same in groupby(cells):
        if own != style and (letter != " " or style.endswith(SHADED)):
            yield text, style
            text, style = "", own
        text += letter * len(list(same))
    yield text, style
