"""The charts of a report, which each format draws in its own way."""

from typing import Literal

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
    remark: str = ""
    """Follows `text`, such as the gap to A."""
    hollow: bool = False
    """It is a limit or a prediction, and no measurement."""


class BarChart(Struct, frozen=True):
    title: str
    unit: str
    key: str
    bars: list[Bar]
    note: str = ""
    """In every chart: a sentence or two under it, on how to read it."""
    limits: dict[str, float] = {}
    """Thresholds, by name."""
    logarithmic_from: float | None = None
    """The low end of a logarithmic scale."""


class Ratio(Struct, frozen=True):
    side: Side
    name: str
    value: float | None
    low: float | None
    high: float | None
    text: str
    remark: str
    decided: bool


class RatioChart(Struct, frozen=True):
    """Ratios with their intervals, on both sides of 1."""

    title: str
    ratios: list[Ratio]
    tolerance: float
    note: str = ""


class CurvePoint(Struct, frozen=True):
    x: float
    value: float | None
    """None leaves a gap in the curve, which `marks` may explain."""
    text: str
    marks: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None


class Curve(Struct, frozen=True):
    side: Side | None
    """None for a sensor's readings."""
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
    note: str = ""
    from_zero: bool = True


class Band(Struct, frozen=True):
    kind: str
    """The reason for throttling: `thermal`, `hardware` or `power`."""
    name: str
    start: float
    end: float


class Stack(Struct, frozen=True):
    """Line charts over one horizontal axis, of which spans may be shaded."""

    title: str
    panels: list[LineChart]
    bands: list[Band] = []
    note: str = ""


class HeatCell(Struct, frozen=True):
    value: float | None
    text: str
    marks: tuple[str, ...] = ()
    remark: str = ""


class HeatMap(Struct, frozen=True):
    title: str
    row_key: str
    column_key: str
    columns: list[str]
    rows: dict[str, list[HeatCell]]
    higher_is_better: bool = True
    note: str = ""


class Strip(Struct, frozen=True):
    """Things in their order, such as builds, each with what it turned out to be."""

    title: str
    states: list[Literal["good", "bad", "skipped", "not tried"]]
    names: dict[int, str]
    """The names of a few, by place, the most important first."""
    note: str = ""


Chart = BarChart | RatioChart | LineChart | Stack | HeatMap | Strip
