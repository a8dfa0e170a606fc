"""Every key, from the bindings themselves, and what the figures mean."""

from collections.abc import Iterable
from typing import ClassVar

from rich.table import Table
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

_OTHER_KEYS = {
    "ctrl+p": "List every action, and change the theme",
    "tab": "Go to a pane; the arrow keys scroll it, and End follows it again",
}
_TERMS = {
    "TTFT": "From the request leaving to the first text, reasoning included",
    "tok/s": "Tokens after the first chunk, over the time since that chunk",
    "~": "A live or estimated figure",
    "VRAM, RSS": "Of the processes that serve this side's model",
    "sent, read": "The templated prompt's tokens, and how many the server took",
}


class HelpScreen(ModalScreen[None]):
    CSS_PATH = "help.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,f1", "dismiss", "Back", id="back", priority=True)]

    def __init__(self, bindings: Iterable[Binding]) -> None:
        super().__init__()
        self._keys = {binding.key_display or binding.key: binding.tooltip for binding in bindings}

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True)
        for row in (*self._keys.items(), *_OTHER_KEYS.items(), (), *_TERMS.items()):
            table.add_row(*row)
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Help", "esc to go back"
            yield Static(table)
