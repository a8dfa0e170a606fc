"""A finished reply as Markdown. Tags, link targets and line breaks stay as the model wrote them."""

from itertools import dropwhile
from typing import ClassVar

from markdown_it import MarkdownIt
from rich.console import Console, JustifyMethod
from rich.markdown import Heading, Markdown, MarkdownElement
from rich.segment import Segment
from rich.theme import Theme

from tui.widgets.spans import Row
from tui.wording import harmless

_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["table", "strikethrough"])
    .disable(["link", "image", "autolink", "reference", "entity"])
)
# Rich's own look has backgrounds that only suit a dark terminal.
_THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})


class _Heading(Heading):
    LEVEL_ALIGN: ClassVar[dict[str, JustifyMethod]] = {}


class _Reply(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {"heading_open": _Heading}

    def __init__(self, text: str) -> None:
        super().__init__("", code_theme="ansi_light")
        self.parsed = _PARSER.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.type == "softbreak":
                token.type = "hardbreak"


def markdown_rows(text: str, width: int) -> list[Row]:
    console = Console(width=width, theme=_THEME, color_system="truecolor", legacy_windows=False)
    rows: list[Row] = [
        tuple((harmless(segment.text), str(segment.style or "none")) for segment in Segment.simplify(line))
        for line in console.render_lines(_Reply(text), pad=False)
    ]
    # Rich pads a table or a block of code with rows of spaces, beside the empty row between two blocks.
    empty = {-1, len(rows), *(y for y, row in enumerate(rows) if not any(text for text, _ in row))}
    padding = {y for y, row in enumerate(rows) if "".join(text for text, _ in row).isspace() and {y - 1, y + 1} & empty}
    kept = [row for y, row in enumerate(rows) if y not in padding]
    return list(dropwhile(lambda row: not any(text for text, _ in row), kept))
