"""The apps: they wire screens together, and hold the keys that work everywhere."""

import asyncio
import contextlib
from collections.abc import Iterable
from functools import partial
from typing import ClassVar, TypeVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.notifications import Notification, SeverityLevel
from textual.screen import ModalScreen, Screen
from textual.theme import Theme
from textual.widgets import Input, TextArea

from backends.config.keys import Keys
from backends.config.log import keep_log_off_terminal
from backends.engines.server import Server
from backends.model.errors import ExitStatus
from backends.model.events import now
from backends.system.files import data_folder
from backends.system.ipc import ENDING_SIGNALS
from tui.keys import bind, key_name, keys_of, own_bindings, spelled, use_keys
from tui.screens.menu import MenuScreen
from tui.screens.panes import PanesScreen
from tui.widgets.compositor import repaint_by_rows
from tui.widgets.key_row import KeyRow

Result = TypeVar("Result")
_SECOND_PRESS_S = 2
_MOST_NOTICES = 3
_OPEN_LISTS = ("menu", "palette")


class _BaseApp(App[Result]):
    TITLE = "llmduel"
    CSS = """
    ModalScreen * { border-title-color: $foreground; border-subtitle-color: $foreground-muted; }
    ToastRack { margin: 0; }
    Toast { width: auto; max-width: 100%; margin: 0; padding: 0 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("menu", "Menu", "Open the menu of actions"),
        bind("palette", "Palette", "Search every action, and change the theme", "command_palette", show=False),
        bind("quit", "Quit", "Quit (or press ctrl+c twice)"),
        Binding("ctrl+c", "quit_if_again", show=False, priority=True),
    ]

    def __init__(self, keys: Keys | None) -> None:
        super().__init__()
        self._keys = use_keys(keys or {})
        keep_log_off_terminal()
        self._interrupted_t = -float("inf")
        self.notices: list[Notification] = []
        self._theme_file = data_folder() / "theme"

    @property
    def busy(self) -> bool:
        return False

    def on_mount(self) -> None:
        self.set_keymap(self._keys)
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

    def notify(
        self,
        message: str,
        *,
        title: str = "",
        severity: SeverityLevel = "information",
        timeout: float | None = None,
        markup: bool = False,
    ) -> None:
        """Shows plain text in the row of keys. A notice replaces the one before, but warnings wait their time."""
        notice = Notification(message, title, severity, timeout or self.NOTIFICATION_TIMEOUT)
        warnings = [each for each in self.notices if each.severity == "warning" and each.message != message]
        self._show_notices([*warnings, notice][-_MOST_NOTICES:])
        self.set_timer(
            notice.timeout, lambda: self._show_notices([each for each in self.notices if each is not notice])
        )

    def _show_notices(self, notices: list[Notification]) -> None:
        self.notices = notices
        for screen in self.screen_stack[-1:]:
            for row in screen.query(KeyRow):
                row.update()

    def get_key_display(self, binding: Binding) -> str:
        return spelled(binding.key) if binding.id else super().get_key_display(binding)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        # In a form, and on selected text, ctrl+x still cuts.
        selecting = isinstance(self.focused, TextArea) and bool(self.focused.selected_text)
        in_form = isinstance(self.screen, ModalScreen) and isinstance(self.focused, Input)
        return action != "menu" or not (in_form or selecting or isinstance(self.screen, MenuScreen))

    def _offered(self, screen: Screen[object]) -> list[tuple[DOMNode, Binding]]:
        """The actions that can apply on this screen, now or later."""
        own: list[tuple[DOMNode, Binding]] = [(screen, binding) for binding in own_bindings(screen)]
        if isinstance(screen, PanesScreen):
            own = [(screen.controls, binding) for binding in own_bindings(screen.controls)] + own
            own = [(node, binding) for node, binding in own if screen.offers(binding.action)]
        return own + [(self, binding) for binding in (*own_bindings(self), *own_bindings(_BaseApp))]

    async def action_menu(self) -> None:
        await self.push_screen(MenuScreen(self.screen, [binding for _, binding in self._offered(self.screen)]))

    def action_quit_if_again(self) -> None:
        if isinstance(self.focused, TextArea) and self.focused.selected_text:
            self.focused.action_copy()
        elif now() - self._interrupted_t < _SECOND_PRESS_S:
            self.exit(return_code=ExitStatus.INTERRUPTED if self.busy else 0)
        else:
            self._interrupted_t = now()
            # A dialog has no row of keys, so there it is a toast on the last line.
            notify = super().notify if isinstance(self.screen, ModalScreen) else self.notify
            notify("Press ctrl+c again to quit.", timeout=_SECOND_PRESS_S)


class PickerApp(_BaseApp[list[str]]):
    def __init__(self, servers: list[Server], keys: Keys | None = None) -> None:
        super().__init__(keys)
        self._servers = servers

    def on_mount(self) -> None:
        from tui.screens.picker import PickerScreen

        self.push_screen(PickerScreen(self._servers), self.exit)


class DuelApp(_BaseApp[None]):
    # As the screen's own, it would have every style sheet parsed a second time.
    CSS_PATH = "screens/panes.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [
        bind("save", "Save", "Save a report or a screenshot", priority=False),
        bind("help", "Help", "Show every key, and what the figures mean", priority=False),
    ]

    def __init__(self, live: PanesScreen, keys: Keys | None = None, no_text: bool = False) -> None:
        super().__init__(keys)
        self.no_text = no_text
        self.live = live
        repaint_by_rows(live)

    @property
    def busy(self) -> bool:
        return self.live.duel.running

    def get_default_screen(self) -> PanesScreen:
        return self.live

    @property
    def _watching(self) -> PanesScreen:
        return next(screen for screen in reversed(self.screen_stack) if isinstance(screen, PanesScreen))

    def action_save(self) -> None:
        from tui.screens.save import SaveScreen

        if self.notices:
            # A screenshot is to show the keys, and not what was last said in their place.
            self._show_notices([])
            self.call_after_refresh(self.action_save)
            return
        self.push_screen(SaveScreen(self._watching.to_report, self.export_screenshot(), self.no_text))

    def action_copy_report(self) -> None:
        from tui.screens.save import report

        self.copy_to_clipboard(report(self._watching.to_report, "md", self.no_text).decode())
        texts = "without" if self.no_text else "with"
        self.notify(
            f"Copied the report, {texts} prompts and replies. To save it, press {key_name('save')}.", markup=False
        )

    def action_help(self) -> None:
        from tui.screens.help import HelpScreen

        screen = self._watching
        duel_keys = [key for node in (screen.controls, screen) for key in own_bindings(node)]
        groups = {
            "This view": [] if self.screen is screen else own_bindings(self.screen),
            screen.subject: [key for key in duel_keys if screen.offers(key.action)],
            "In a pane": [
                key for pane in screen.panes[:1] for node in (pane, pane.reply) for key in own_bindings(node)
            ],
            "Anywhere": [*own_bindings(self), *own_bindings(_BaseApp)],
        }
        self.push_screen(HelpScreen(groups))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        yield from (each for each in super().get_system_commands(screen) if each.title == "Theme")
        actions = [("", node, binding) for node, binding in self._offered(screen) if binding.id not in _OPEN_LISTS]
        for pane in screen.panes if isinstance(screen, PanesScreen) else ():
            actions += [(f"Pane {pane.side.upper()}: ", pane, binding) for binding in own_bindings(pane)]
        for prefix, node, binding in actions:
            if node.check_action(binding.action, ()):
                run = partial(self.run_action, binding.action, node)
                text = f"{binding.tooltip} ({spelled(keys_of(binding)[0])})"
                yield SystemCommand(prefix + binding.description, text, run)
