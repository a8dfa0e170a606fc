"""A bar chart, which each format draws in its own way."""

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


class BarChart(Struct, frozen=True):
    title: str
    unit: str
    key: str
    bars: list[Bar]
