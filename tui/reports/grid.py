"""A table of plain text, which each format draws in its own way."""

from dataclasses import dataclass

Row = tuple[str, ...]


@dataclass(frozen=True)
class TableData:
    header: Row
    rows: list[Row]
    figures: range = range(0)
    """The columns that hold numbers, and so are set to the right."""
    caption: str = ""
