"""The one type of table, which each format draws in its way, and the tables of a duel's set-ups and machine."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.setups.side_by_side import setup_rows
from backends.model.requests import Side
from backends.model.setup import Source
from tui import wording
from tui.wording import DASH, escape_controls

_DIFFERS = "≠"
_SOURCE_NOTES = {Source.HELP: "(help) the default in its --help", Source.DEFAULT: "(default) as documented, not seen"}
MOST_SIDE_COLUMNS = 3

RowKind = Literal["main", "minor", "differs", "continued"]
"""A minor row belongs to the row above it, and a continued one shares that row's name."""


class Row(Struct, frozen=True):
    cells: tuple[str, ...]
    kind: RowKind = "main"


class Table(Struct, frozen=True):
    header: tuple[str, ...]
    rows: list[Row]
    numeric: range = range(0)
    """The columns that hold numbers, and so are set to the right."""
    caption: str = ""


Column = tuple[str, list[str]]
"""A title, and a cell for each row."""


def table_of_columns(
    names: Sequence[Column], figures: Sequence[Column], remarks: Sequence[Column] = (), caption: str = ""
) -> Table:
    """A table from its columns, left to right. `figures` are the numeric ones."""
    columns = [*names, *figures, *remarks]
    header = tuple(title for title, _ in columns)
    rows = [Row(cells) for cells in zip(*(cells for _, cells in columns), strict=True)]
    return Table(header, rows, range(len(names), len(names) + len(figures)), caption)


def known_columns(columns: Iterable[Column]) -> list[Column]:
    """The columns that hold more than dashes."""
    return [(title, cells) for title, cells in columns if any(cell != DASH for cell in cells)]


def setups_table(duel: Duel) -> Table:
    """A column for each side while they fit. Beyond that, a row for each value, with the sides that have it."""
    names, traits = wording.side_names(duel), setup_rows(duel)
    in_columns = len(names) <= MOST_SIDE_COLUMNS
    rows = [] if in_columns else rows_by_value("label", wording.side_labels(duel), "main")
    for trait in traits:
        title = _setup_cell(f"{_DIFFERS} {trait.name}" if trait.differs else trait.name)
        cells = {side: _setup_cell(value) for side, value in trait.values.items()}
        for side, source in trait.sources.items():
            if trait.values[side]:
                cells[side] += f" ({source})"
        kind: RowKind = "differs" if trait.differs else "main"
        rows += [Row((title, *cells.values()), kind)] if in_columns else rows_by_value(title, cells, kind)
    header = ("", *names.values()) if in_columns else ("", "sides", "value")
    sources = {source for trait in traits for source in trait.sources.values()}
    return Table(header, rows, caption=_setups_caption(duel, sources))


def _setups_caption(duel: Duel, sources: set[Source]) -> str:
    notes = [f"{_DIFFERS} differs"] if duel.candidates else []
    notes.append(f"{DASH} could not be read")
    notes += [note for source, note in _SOURCE_NOTES.items() if source in sources]
    if duel.step.name:
        notes.append(f"as at {wording.step_name(duel)}")
    return " · ".join(notes)


def _setup_cell(text: str | None) -> str:
    return DASH if text is None else escape_controls(text).replace("\n", "↵")


def rows_by_value(title: str, cells: Mapping[Side, str], kind: RowKind) -> list[Row]:
    """A row for each distinct value, with the sides that have it. Only the first row has the title."""
    sides_with: dict[str, list[str]] = {}
    for side, value in cells.items():
        sides_with.setdefault(value, []).append(side.upper())
    rows: list[Row] = []
    for value, sides in sides_with.items():
        who = " ".join(sides) if len(sides_with) > 1 else "all"
        rows.append(Row(("", who, value), "continued") if rows else Row((title, who, value), kind))
    return rows


def machine_table(duel: Duel) -> Table:
    rows = [Row(tuple(map(wording.one_line, fact))) for fact in duel.machine.items()]
    return Table(("part", "where llmduel ran"), rows)
