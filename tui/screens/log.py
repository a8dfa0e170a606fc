"""The end of the log of each server that llmduel started."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import Screen

from backends.model.requests import Side
from tui.widgets.key_row import KeyRow
from tui.widgets.reply_view import ReplyView

_TICK_S = 1


class LogScreen(Screen[None]):
    CSS_PATH = "boxes.tcss"
    SCOPED_CSS = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,f12", "dismiss", "Back", tooltip="Go back to the duel", id="back"),
        Binding("tab", "app.focus_next", "Other side", tooltip="Scroll the other side", id="other-side"),
    ]

    def __init__(self, logs: Mapping[Side, Callable[[], str]]) -> None:
        super().__init__()
        self._logs = logs
        self._views = {side: ReplyView() for side in logs}
        self._shown: dict[Side, str] = {}

    def compose(self) -> ComposeResult:
        for side, view in self._views.items():
            with Vertical() as box:
                box.border_title = f"{side.upper()}'s log"
                yield view
        yield KeyRow()

    def on_mount(self) -> None:
        self._update()
        self.set_interval(_TICK_S, self._update)

    def _update(self) -> None:
        for side, view in self._views.items():
            log, shown = self._logs[side](), self._shown.get(side, "")
            if not log.startswith(shown):
                view.clear()
                shown = ""
            if log != shown:
                view.append(log[len(shown) :], "plain")
                view.paint(cursor=False)
            self._shown[side] = log
