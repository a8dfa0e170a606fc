"""The apps: they wire screens together, and hold the keys that work everywhere."""

import asyncio
import contextlib
from collections.abc import Iterable
from functools import partial
from typing import ClassVar, TypeVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.screen import Screen
from textual.theme import Theme
from textual.widgets import TextArea

from backends.config.log import keep_log_off_terminal
from backends.engines.server import Server
from backends.model.errors import ExitStatus
from backends.model.events import now
from backends.system.files import data_folder
from backends.system.ipc import ENDING_SIGNALS
from tui.screens.help import HelpScreen
from tui.screens.panes import PanesScreen
from tui.screens.picker import PickerScreen

Result = TypeVar("Result")
_SECOND_PRESS_S = 2


class _BaseApp(App[Result]):
    TITLE = "llmduel"
    CSS = "ModalScreen * { border-title-color: $foreground; border-subtitle-color: $foreground-muted; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+q", "quit", "Quit", tooltip="Quit; so does ctrl+c, twice", id="quit", priority=True),
        Binding("ctrl+c", "quit_if_again", show=False, priority=True),
    ]

    def __init__(self) -> None:
        super().__init__()
        keep_log_off_terminal()
        self._interrupted_t = -float("inf")
        self._theme_file = data_folder() / "theme"

    @property
    def busy(self) -> bool:
        return False

    def on_mount(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            if (theme := self._theme_file.read_text().strip()) in self.available_themes:
                self.theme = theme
        self.theme_changed_signal.subscribe(self, self._remember_theme)
        # Without this, a signal would cost the JSON, and leave the terminal in the screen's mode.
        with contextlib.suppress(NotImplementedError):
            leave = partial(self.exit, return_code=ExitStatus.INTERRUPTED)
            for number in ENDING_SIGNALS:
                asyncio.get_running_loop().add_signal_handler(number, leave)

    def _remember_theme(self, theme: Theme) -> None:
        with contextlib.suppress(OSError):
            self._theme_file.parent.mkdir(parents=True, exist_ok=True)
            self._theme_file.write_text(theme.name)

    def action_quit_if_again(self) -> None:
        if isinstance(self.focused, TextArea) and self.focused.selected_text:
            self.focused.action_copy()
        elif now() - self._interrupted_t < _SECOND_PRESS_S:
            self.exit(return_code=ExitStatus.INTERRUPTED if self.busy else 0)
        else:
            self._interrupted_t = now()
            self.notify("Press ctrl+c again to quit.", timeout=_SECOND_PRESS_S)


class PickerApp(_BaseApp[list[str]]):
    def __init__(self, servers: list[Server]) -> None:
        super().__init__()
        self._servers = servers

    def on_mount(self) -> None:
        self.push_screen(PickerScreen(self._servers), self.exit)


class DuelApp(_BaseApp[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("f1", "help", "Help", tooltip="Show this help", id="help")]

    def __init__(self, live: PanesScreen) -> None:
        super().__init__()
        self.live = live

    @property
    def busy(self) -> bool:
        return self.live.duel.running

    def on_mount(self) -> None:
        self.push_screen(self.live)

    @property
    def _watching(self) -> PanesScreen:
        return next(screen for screen in reversed(self.screen_stack) if isinstance(screen, PanesScreen))

    def action_help(self) -> None:
        screen = self._watching
        duel_keys = [key for node in (screen.controls, screen) for key in _own_bindings(node)]
        groups = {
            "This view": [] if self.screen is screen else _own_bindings(self.screen),
            "The duel": [key for key in duel_keys if screen.offers(key.action)],
            "In a pane": _own_bindings(screen.panes[0]),
            "Anywhere": [*_own_bindings(self), *_own_bindings(_BaseApp)],
        }
        self.push_screen(HelpScreen(groups))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        yield from super().get_system_commands(screen)
        yield SystemCommand("Help", "Show every key, and what the figures mean", self.action_help)
        prefixes: dict[DOMNode, str] = {screen: ""}
        if isinstance(screen, PanesScreen):
            prefixes[screen.controls] = ""
            prefixes |= {pane: f"Pane {pane.side.upper()}: " for pane in screen.panes}
        for node, prefix in prefixes.items():
            for binding in _own_bindings(node):
                if node.check_action(binding.action, ()):
                    run = partial(self.run_action, binding.action, node)
                    yield SystemCommand(prefix + binding.description, binding.tooltip, run)


def _own_bindings(node: DOMNode | type[DOMNode]) -> list[Binding]:
    return [binding for binding in node.BINDINGS if isinstance(binding, Binding) and binding.tooltip]
