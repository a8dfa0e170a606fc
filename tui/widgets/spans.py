"""Rows of styled text, measured in terminal cells. Nothing here is ever parsed as markup."""

import re
from collections.abc import Callable
from itertools import groupby

from rich.cells import cell_len, chop_cells, set_cell_size

Span = tuple[str, str]
"""Text, and its style: one of `Rows.STYLES`, a side's, or a style as Rich writes it."""
Row = tuple[Span, ...]

SHADED = " shaded"
"""After a style: on the tint of a graph's shading."""

_WORD = re.compile(r" *[^ ]+| +")


def width_of(row: Row) -> int:
    return sum(cell_len(text) for text, _ in row)


def merged(row: Row) -> Row:
    """Neighbours of one style as one span, which is much quicker to paint."""
    return tuple(("".join(text for text, _ in spans), style) for style, spans in groupby(row, lambda span: span[1]))


def padded(row: Row, width: int) -> Row:
    return (*row, (" " * (width - width_of(row)), "plain"))


def spread(left: Row, right: Row, width: int) -> Row:
    return (*padded(left, width - width_of(right)), *right)


def shortened(text: str, width: int) -> str:
    return text if cell_len(text) <= width else set_cell_size(text, max(0, width - 1)) + "…"


def wrap(text: str, width: int) -> list[str]:
    """One paragraph. Only its last line can change when more text is added to it."""
    width = max(width, 2)
    lines, line, used = [], "", 0
    cells: Callable[[str], int] = len if text.isascii() and text.isprintable() else cell_len
    for word in _WORD.findall(text):
        if used + (length := cells(word)) > width and word.strip():
            if line:
                lines.append(line)
                word = word.lstrip(" ")
            if cells is cell_len or len(word) > width:
                *full, word = chop_cells(word, width) or [word]
                lines += full
            line, used, length = "", 0, cells(word)
        line += word
        used += length
    return [*lines, line]


def labelled(label: Span, text: Span, width: int, most_rows: int) -> list[Row]:
    """A label with text that runs on after it."""
    first, *rest = wrap(f"{label[0]} {text[0]}", width)
    if len(rest) >= most_rows:
        *kept, last = [first, *rest][:most_rows]
        first, *rest = [*kept, shortened(last + " …", width)]
    cut = len(label[0])
    return [((first[:cut], label[1]), (first[cut:], text[1])), *(((line, text[1]),) for line in rest)]


def bar(share: float, width: int) -> Row:
    filled = min(width, max(1, round(share * width)))
    return (("━" * filled, "chart"), ("─" * (width - filled), "faint"))
