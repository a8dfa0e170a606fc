"""The closing table on the screen, kept up to date as rounds finish."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Static

from backends.analysis.state import Duel
from tui.reports.table import closing_table

_BEAT_S = 0.5


class ResultsScreen(Screen[None]):
    CSS_PATH = "results.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,f2", "dismiss", "Back", tooltip="Go back to the duel", id="back")
    ]

    def __init__(self, duel: Duel) -> None:
        super().__init__()
        self._duel = duel
        self._shown: object = None

    def compose(self) -> ComposeResult:
        yield VerticalScroll(Static(markup=False))
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self._update()
        self.set_interval(_BEAT_S, self._update)

    def _update(self) -> None:
        duel = self._duel
        if (progress := (duel.started, duel.ended, len(duel.runs))) != self._shown:
            self._shown = progress
            self.query_one(Static).update(closing_table(duel) if duel.runs else "No results yet: send a prompt.")
