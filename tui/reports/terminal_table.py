"""A table for the terminal, laid out so that no word is broken and no interval is split."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import fill, wrap

from msgspec.structs import replace
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Table as RichTable
from rich.text import Text

from backends.analysis.setups.short_names import short_names
from tui import wording
from tui.reports.tables import Row, Table

_ROW_TITLE_CELLS, _HEADER_CELLS, _PADDING_CELLS = 26, 11, 2
_FIGURE_CELLS, _GAP_CELLS = 16, len("same: +1% (−2 to +3)")
_LONGEST_WORD_CELLS = 24
"""A longer word is a path or an address, which may be folded."""
_INTERVAL = re.compile(r"(?<=\d[%×]) (\([\d.,+−–% to]+\))")
_GLUE = "\N{NO-BREAK SPACE}"


def drawn_table(table: Table, styles: Mapping[str, str] | None = None) -> RenderableType:
    """A table for Rich. `styles` are for the cells that hold a side's name."""
    return _Fitted(table, styles or {})


@dataclass
class _Fitted:
    """Where a table is too wide, each interval goes under its gap. Failing that, the remarks go under the figures."""

    table: Table
    styles: Mapping[str, str]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        table = self.table
        for layout in (table, _with_intervals_below(table)):
            drawn = _rich_table(layout, self.styles)
            if _least_width(drawn) <= options.max_width:
                yield drawn
                return
        names, remarks = range(table.numeric.start), range(table.numeric.stop, len(table.header))
        if not (table.numeric and remarks):
            yield drawn
            return
        yield drawn_table(replace(_with_columns(table, [*names, *table.numeric]), caption=""), self.styles)
        yield drawn_table(replace(_with_columns(table, [*names, *remarks]), numeric=range(0)), self.styles)


def _with_intervals_below(table: Table) -> Table:
    rows = [Row(tuple(_INTERVAL.sub(r"\n\1", cell) for cell in row.cells), row.kind) for row in table.rows]
    return replace(table, rows=rows)


def _with_columns(table: Table, places: list[int]) -> Table:
    rows = [Row(tuple(row.cells[place] for place in places), row.kind) for row in table.rows]
    return replace(table, header=tuple(table.header[place] for place in places), rows=rows)


def _least_width(drawn: RichTable) -> int:
    """Rich narrows the columns that wrap to one width, so that must hold the longest word of any of them."""
    fixed, wrapping, longest = 0, [], 0
    for column in drawn.columns:
        lines = [line for cell in (column.header, *column.cells) for line in str(cell).split("\n")]
        widest = max(map(cell_len, lines))
        if column.width or column.no_wrap:
            fixed += column.width or widest
        else:
            wrapping.append(widest)
            longest = max(longest, *map(_unbroken_cells, lines))
    return fixed + sum(min(widest, longest) for widest in wrapping) + _PADDING_CELLS * len(drawn.columns)


def _unbroken_cells(line: str) -> int:
    """The width that a line needs: for its longest word, or for all of it up to an interval's end."""
    interval = _INTERVAL.search(line)
    words = (min(cell_len(word), _LONGEST_WORD_CELLS) for word in line.split())
    return max(interval.end() if interval else 0, max(words, default=0))


def _filled(text: str, room: int) -> str:
    """The text in lines that fit the room, with an interval on one line."""
    if _widest_line(text) <= room:
        return text
    glued = _INTERVAL.sub(lambda found: " " + found[1].replace(" ", _GLUE), text.replace("\n", " "))
    return fill(glued, room, break_long_words=False).replace(_GLUE, " ")


def _widest_line(text: str) -> int:
    return max(map(cell_len, text.split("\n")))


def _rich_table(table: Table, styles: Mapping[str, str]) -> RichTable:
    def cell(text: str, shown: str | None = None) -> Text:
        return Text.assemble((shown or text, styles.get(text, "")))

    caption = Text(table.caption, "table.caption", justify="left")
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption=caption)
    titles = [f"  {row.cells[0]}" if row.kind == "minor" else row.cells[0] for row in table.rows]
    widest = max(map(cell_len, (table.header[0], *titles)))
    drawn.add_column(Text(table.header[0]), overflow="fold", width=min(widest, _ROW_TITLE_CELLS))
    columns = [list(map(cell, titles))]
    figure_titles = [table.header[place] for place in table.numeric if place < len(table.header)]
    for place, title in enumerate(table.header[1:], 1):
        texts = [row.cells[place] for row in table.rows]
        # A gap needs more room than a figure, which gets as much only where no verdict has to fit beside it.
        is_roomy = title.endswith("(95%)") or len(table.header) - 1 in table.numeric
        most = _GAP_CELLS if is_roomy else _FIGURE_CELLS
        figure_widths = [width for width in map(_widest_line, texts) if width <= most]
        if place in table.numeric:
            # A side's label gives way, as it stands in full above the table. So do words in a figure's place.
            room = max([_HEADER_CELLS, *figure_widths])
            drawn.add_column(cell(title, _narrow_title(title, figure_titles, room)), justify="right", no_wrap=True)
            texts = [_filled(text, room) for text in texts]
        else:
            # Between the figures and the verdict stands a gap, which must not be split.
            before_verdict = bool(table.numeric) and place < len(table.header) - 1
            drawn.add_column(cell(title), overflow="fold", no_wrap=before_verdict and len(figure_widths) == len(texts))
        columns.append(list(map(cell, texts)))
    for row, *cells in zip(table.rows, *columns, strict=True):
        drawn.add_row(*cells, style="bold" if row.kind == "differs" else "")
    return drawn


def _narrow_title(title: str, titles: list[str], room: int) -> str:
    """A column's title with its first word on a line of its own, and the rest on one or two."""
    *lines, rest = title.split(" ", 1)
    wrapped = wrap(rest, room, break_long_words=False)
    if len(wrapped) <= 2 and all(len(line) <= room for line in wrapped):
        lines += wrapped if len(rest) > room else [rest]
    else:
        lines.append(short_names({each: each.split(" ", 1)[-1] for each in titles}, room)[title])
    return "\n".join(wording.squeezed(line, room) for line in lines)
