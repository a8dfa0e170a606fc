"""A text of any length in blocks of several styles. Only what is in view is ever wrapped."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from tui.widgets.spans import Row, Span, wrap
from tui.wording import escape_controls

Place = tuple[int, int]
"""A paragraph, and a row within it."""

MARKDOWN = "markdown"
_GUTTERS = {"reasoning": "│ ", "call": "» ", "lost": "✗ "}
_LONGEST_CHARS = 2000
"""A paragraph that grows past this is kept in parts."""
_BLANK: Span = ("", "plain")


class Paragraphs:
    def __init__(self) -> None:
        self.width = 80
        self._all: list[Span] = []
        self._open = False

    def append(self, text: str, style: str, new_block: bool = False) -> None:
        """Text of another style than the last always starts a new block."""
        text, self._open = escape_controls(text), self._open and not new_block
        if self._open and self._all[-1][1] == style:
            text = self._all.pop()[0] + text
        elif text := text.lstrip("\n"):
            while self._all and not self._all[-1][0]:
                self._all.pop()
            if self._all:
                self._all.append(_BLANK)
        else:
            return
        self._open = style != MARKDOWN
        parts = (
            [text] if style == MARKDOWN else (part for line in text.split("\n") for part in self._parts(line, style))
        )
        self._all += ((part, style) for part in parts)

    def _parts(self, text: str, style: str) -> Iterator[str]:
        """Each ends where a row does."""
        start = 0
        while len(text) - start > _LONGEST_CHARS:
            head = text[start : start + _LONGEST_CHARS]
            length = len(head) - len(wrap(head, _room(style, self.width))[-1]) or len(head)
            yield head[:length].rstrip(" ")
            start += length
        yield text[start:]

    def forwards(self, place: Place) -> Iterator[tuple[Place, Row]]:
        """From this place on."""
        for index in range(place[0], len(self._all)):
            rows = _rows(*self._all[index], self.width)
            for y in range(min(place[1], len(rows) - 1) if index == place[0] else 0, len(rows)):
                yield (index, y), rows[y]

    def backwards(self, place: Place | None = None) -> Iterator[tuple[Place, Row]]:
        """From the row before this place, or from the last."""
        for index in range(min(place[0], len(self._all) - 1) if place else len(self._all) - 1, -1, -1):
            rows = _rows(*self._all[index], self.width)
            for y in reversed(range(min(place[1], len(rows)) if place and index == place[0] else len(rows))):
                yield (index, y), rows[y]

    def moved(self, place: Place, rows: int) -> Place:
        passed = islice(self.forwards(place), rows + 1) if rows >= 0 else islice(self.backwards(place), -rows)
        return [place, *(each for each, _ in passed)][-1]


def _room(style: str, width: int) -> int:
    # One cell is kept for the cursor.
    return width - 1 - len(_GUTTERS.get(style, ""))


@lru_cache(512)
def _rows(text: str, style: str, width: int) -> list[Row]:
    if style == MARKDOWN:
        from tui.widgets.markdown_rows import markdown_rows

        plain = (row for line in text.split("\n") for row in _rows(line, "plain", width))
        return markdown_rows(text, max(8, width)) or list(plain)
    gutter: Row = ((_GUTTERS[style], style),) if style in _GUTTERS else ()
    return [(*gutter, (line, style)) for line in wrap(text, _room(style, width))]
