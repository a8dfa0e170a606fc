"""A finished reply as Markdown. Tags, links, backslashes, line breaks and numbers stay as the model wrote them."""

import re
from collections import Counter
from itertools import dropwhile
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.markdown import Heading, ListItem, Markdown, MarkdownElement, TableElement
from rich.segment import Segment
from rich.table import Table
from rich.theme import Theme

from tui.widgets.spans import Row
from tui.wording import escape_controls

_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["link", "image", "autolink", "reference", "entity", "escape"])
)
# Rich's own style has backgrounds that only suit a dark terminal.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})
_LANGUAGE = re.compile(r"(?m)(?<=```|~~~)[\w+#.-]+ *$")
_IN_A_WORD = re.compile(r"[A-Za-z0-9]")


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar[dict[str, JustifyMethod]] = {}


class _Item(ListItem):
    _written = ""

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> "_Item":
        (item := cls())._written = token.info
        return item

    def render_number(self, console: Console, options: ConsoleOptions, number: int, last_number: int) -> RenderResult:
        return super().render_number(console, options, int(self._written), max(int(self._written), last_number))


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            for column in table.columns if isinstance(table, Table) else ():
                column.overflow = "fold"
            yield table


class _Reply(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "list_item_open": _Item,
        "table_open": _Table,
    }

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme="ansi_light")
        self.parsed = _PARSER.parse(text)
        for block in self.parsed:
            _keep_as_written(block.children or [])


def _keep_as_written(tokens: list[Token]) -> None:
    """A model that writes 2*3*4 or __init__ means no emphasis."""
    opened: list[int] = []
    for place, token in enumerate(tokens):
        if token.type == "softbreak":
            token.type = "hardbreak"
        elif token.nesting == 1:
            opened.append(place)
        elif token.nesting == -1:
            start = opened.pop()
            before, after = (
                "".join(each.content for each in part)
                for part in (tokens[max(0, start - 2) : start], tokens[place : place + 3])
            )
            if "_" in token.markup or _IN_A_WORD.search(before[-1:] + after[:1]):
                tokens[start], tokens[place] = (Token("text", "", 0, content=token.markup) for _ in range(2))


def markdown_rows(text: str, width: int) -> list[Row]:
    """Empty where a letter or digit of the text would be lost."""
    console = Console(width=width, theme=_THEME, color_system="truecolor", legacy_windows=False)
    rows: list[Row] = [
        tuple((escape_controls(segment.text), str(segment.style or "none")) for segment in Segment.simplify(line))
        for line in console.render_lines(_Reply(text), pad=False)
    ]
    lines = ["".join(text for text, _ in row) for row in rows]
    if any(map(str.isalnum, Counter(_LANGUAGE.sub("", text)) - Counter("".join(lines)))):
        return []
    # Rich pads a table or a block of code with rows of spaces, beside the empty row between two blocks.
    empty = {-1, len(rows), *(y for y, line in enumerate(lines) if not line)}
    kept = (y for y, line in enumerate(lines) if not (line.isspace() and {y - 1, y + 1} & empty))
    return [rows[y] for y in dropwhile(lambda y: not lines[y], kept)]
