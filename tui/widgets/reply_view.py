"""A reply as it streams. Adding to it costs the same however long it already is."""

from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType

from tui.widgets.rows import Rows
from tui.widgets.spans import Row, Span, wrap
from tui.wording import harmless, plural

_GUTTERS = {"reasoning": "│ ", "lost": "✗ "}
_WHEEL_LINES = 3


class ReplyView(Rows, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home", "top", show=False),
        Binding("end", "follow", show=False),
    ]

    def __init__(self, from_top: bool = False) -> None:
        super().__init__()
        self._pieces: list[Span] = []
        self._lines: list[Span] = []
        self._width = 0
        self._top = 0 if from_top else None
        """The first line in view; None follows the end."""
        self._cursor = False

    def clear(self) -> None:
        self._pieces, self._lines, self._top = [], [], None

    def append(self, text: str, look: str, new_block: bool = False) -> None:
        """Text of another look than the last always starts a new block."""
        for piece in (*[("", "break")] * new_block, (harmless(text), look)):
            self._pieces.append(piece)
            if self._width:
                self._lay_out(*piece)

    def paint(self, cursor: bool) -> None:
        self._cursor = cursor
        height = self.size.height
        end_top = max(0, len(self._lines) - height)
        if self._top is not None and self._top >= end_top and height:
            self._top = None
        top = end_top if self._top is None else self._top
        rows = [self._row(*line) for line in self._lines[top : top + height]]
        if self._top is not None and rows:
            rows[-1] = ((f"↓ {plural(end_top - top + 1, 'more line')}", "muted"),)
        elif cursor and rows:
            rows[-1] += (("▌", "chart"),)
        self.show(rows)

    @staticmethod
    def _row(text: str, look: str) -> Row:
        return ((_GUTTERS[look], look), (text, look)) if look in _GUTTERS else ((text, look),)

    def _lay_out(self, text: str, look: str) -> None:
        if look == "break":
            self._lines += [("", look)] * bool(self._lines)
            return
        if self._lines and self._lines[-1][1] == look:
            text = self._lines.pop()[0] + text
        elif text := text.lstrip("\n"):
            while self._lines and not self._lines[-1][0]:
                self._lines.pop()
            if self._lines:
                self._lines.append(("", "plain"))
        else:
            return
        # One cell is kept for the cursor.
        width = self._width - 1 - len(_GUTTERS.get(look, ""))
        self._lines += ((line, look) for paragraph in text.split("\n") for line in wrap(paragraph, width))

    def on_resize(self) -> None:
        if self.size.width != self._width:
            self._width, self._lines = self.size.width, []
            for piece in self._pieces:
                self._lay_out(*piece)
        self.paint(self._cursor)

    def action_move(self, lines: int) -> None:
        top = len(self._lines) - self.size.height if self._top is None else self._top
        self._top = max(0, top + lines)
        self.paint(self._cursor)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 2))

    def action_top(self) -> None:
        self.action_move(-len(self._lines))

    def action_follow(self) -> None:
        self.action_move(len(self._lines))

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_move(-_WHEEL_LINES)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_move(_WHEEL_LINES)
