"""The charts of a report, which each format draws in its own way."""

from msgspec import Struct

from backends.model.requests import Side


class Bar(Struct, frozen=True):
    point: str
    side: Side
    name: str
    """The side's letter and label."""
    value: float | None
    text: str
    marks: tuple[str, ...]
    low: float | None = None
    high: float | None = None
    """The 95% interval of `value`."""


class BarChart(Struct, frozen=True):
    title: str
    unit: str
    key: str
    bars: list[Bar]


class CurvePoint(Struct, frozen=True):
    x: float
    value: float | None
    """None leaves a gap in the curve, which `marks` may explain."""
    text: str
    marks: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None


class Curve(Struct, frozen=True):
    side: Side
    name: str
    points: list[CurvePoint]
    dashed: bool = False
    """It is a limit or a prediction, and no measurement."""


class LineChart(Struct, frozen=True):
    title: str
    unit: str
    key: str
    """What the horizontal axis counts."""
    curves: list[Curve]


class HeatCell(Struct, frozen=True):
    value: float | None
    text: str
    marks: tuple[str, ...] = ()


class HeatMap(Struct, frozen=True):
    title: str
    row_key: str
    column_key: str
    columns: list[str]
    rows: dict[str, list[HeatCell]]
    higher_is_better: bool = True


Chart = BarChart | LineChart | HeatMap
