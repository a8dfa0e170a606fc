"""Every key, from the bindings themselves, and what the figures mean."""

from collections.abc import Mapping
from typing import ClassVar

from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from tui.keys import back_keys, key_name, keys_of, spelled

_OTHER_KEYS = {
    "The duel": {"↑ ↓": "Recall an earlier prompt", "tab": "Go to a pane"},
    "The watch": {"↑ ↓": "Select a request; go past the last to follow new ones"},
    "In a pane": {"↑ ↓": "Scroll"},
}
_TERMS = {
    "TTFT": "Time to first token; a reasoning token counts",
    "tok/s": "Decode speed, timed from the first token",
    "~": "An estimate, or a figure that is still changing",
    "VRAM, RSS": "GPU memory and RAM that this side's server uses",
    "sent, read": "Tokens in the prompt, and how many the server read",
    "own CPU": "CPU that llmduel itself uses; 100% is one core",
    "slow redraw": "Drawing less, to leave the CPU to the servers",
}


class HelpScreen(ModalScreen[None]):
    CSS_PATH = "help.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [*back_keys("help")]

    def __init__(self, groups: Mapping[str, list[Binding]]) -> None:
        super().__init__()
        self._groups = {
            title: {", ".join(map(spelled, keys_of(key))): key.tooltip for key in keys} | _OTHER_KEYS.get(title, {})
            for title, keys in groups.items()
            if keys
        }

    def compose(self) -> ComposeResult:
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold", no_wrap=True)
        for title, rows in (self._groups | {"Figures": _TERMS}).items():
            if table.rows:
                table.add_row()
            table.add_row(Text(title, "underline"))
            for row in rows.items():
                table.add_row(*map(Text, row))
        with VerticalScroll() as box:
            box.border_title, box.border_subtitle = "Help", f"{key_name('back')} to go back"
            yield Static(table)
