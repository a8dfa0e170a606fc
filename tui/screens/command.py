"""Shows the command line that repeats the set-up, since a copy often does not reach the clipboard."""

import shlex
from collections.abc import Iterable
from typing import ClassVar

from rich.cells import cell_len
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Static

from backends.config.command_line import CommandLine
from tui.keys import back_keys
from tui.widgets.key_row import KeyRow
from tui.wording import escape_controls

_COPIED = (
    "Run this command in the same folder to repeat the set-up. It was sent to the clipboard, and is printed when you "
    "quit. To copy it by hand, hold shift (Option or fn on a Mac) and select it."
)
_KEYS = "API keys are left out: add --api-key, and replace any [key] with yours."


class CommandScreen(Screen[None]):
    CSS_PATH = "command.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [*back_keys("command")]

    def __init__(self, command: CommandLine) -> None:
        super().__init__()
        self._command = command
        self._lines = Static(markup=False)

    def compose(self) -> ComposeResult:
        about = Static(f"{_COPIED} {_KEYS * self._command.lacks_keys}", id="about", markup=False)
        about.border_title = "Command line"
        yield about
        yield VerticalScroll(self._lines)
        yield KeyRow()

    def on_mount(self) -> None:
        self.app.copy_to_clipboard(self._command.text)

    def on_resize(self) -> None:
        self._lines.update(escape_controls(continued(self._command.words, self.size.width)))


def continued(words: Iterable[str], width: int) -> str:
    """In lines that fit, joined by backslashes, so that what is selected on the screen is still one command."""
    lines = [""]
    for word in words:
        if lines[-1] and cell_len(lines[-1] + shlex.quote(word)) + len(" \\") > width:
            # The backslash takes the last column, so that no blanks after it are selected too.
            lines[-1] += " " * (width - 1 - cell_len(lines[-1].rpartition("\n")[2]))
            lines.append("")
        # A word that is too long is quoted in pieces, which the shell joins again.
        pieces = [""]
        for character in word:
            if cell_len(shlex.quote(pieces[-1] + character).rpartition("\n")[2]) + len(" \\") > width:
                pieces.append("")
            pieces[-1] += character
        first, *rest = map(shlex.quote, pieces)
        lines[-1:] = [lines[-1] + first, *rest]
        lines[-1] += " "
    return "\\\n".join(lines).rstrip()
