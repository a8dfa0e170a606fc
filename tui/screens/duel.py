"""The live screen. It folds events into the duel's state on a slow beat, and draws from that."""

from dataclasses import replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Footer

from backends.analysis.state import Duel
from backends.duel.plan import Plan
from backends.duel.session import Session
from backends.events import Messages, SensorsRead, TextArrived, now
from backends.prompt_files import compose
from tui.screens.open_file import OpenFileScreen
from tui.screens.results import ResultsScreen
from tui.widgets.device_strip import device_rows
from tui.widgets.pane import Pane
from tui.widgets.prompt_box import PromptBox
from tui.widgets.rows import Rows
from tui.widgets.summary import status_row, summary_rows

_BEAT_S = 0.125
_HINT = "Type a prompt and press Enter, or open a file with ctrl+o."
_DEMO_HINT = "Press F3 to send a prompt that overflows A's window and fits B's."


def _key(keys: str, action: str, name: str, tooltip: str, show: bool = True) -> Binding:
    return Binding(keys, action, name, tooltip=tooltip, id=action, show=show, priority=True)


class DuelScreen(Screen[None]):
    CSS_PATH = "duel.tcss"
    AUTO_FOCUS = "PromptBox"
    ALLOW_IN_MAXIMIZED_VIEW = "#status, #devices, #summary, Footer"
    BINDINGS: ClassVar[list[BindingType]] = [
        _key("escape", "cancel", "Cancel", "Stop the duel, and keep what has arrived"),
        _key("f3", "overflow", "Overflow A", "Send a prompt that overflows A's window and fits B's"),
        _key("ctrl+r", "repeat", "Repeat", "Send the last prompt again"),
        _key("ctrl+o", "open", "Open", "Open a text file, or JSON chat messages, as the prompt"),
        _key("ctrl+t", "mode", "Mode", "Switch between alternating and parallel"),
        _key("f2", "results", "Results", "Show the table, and every finding with its advice"),
        _key("ctrl+l", "clear", "Clear", "Empty both panes and the prompt", show=False),
        _key("f4", "editor", "Editor", "Switch the prompt between one line and an editor", show=False),
    ]

    def __init__(
        self,
        session: Session,
        duel: Duel,
        usual: Plan,
        first: Plan | None,
        system: str | None,
        overflow_prompt: str,
    ) -> None:
        """`usual` is the plan for a typed prompt, less its messages. `first` starts at once."""
        super().__init__()
        self.duel = duel
        self._session = session
        self._usual = usual
        self._first = first
        self._system = system
        self._overflow_prompt = overflow_prompt
        self._last_sent: Messages = ()
        self._drawn_width = 0
        self.panes = [Pane(side, target.address.url) for side, target in session.targets.items()]
        self.status, self.devices, self.summary = Rows("status"), Rows("devices"), Rows("summary")
        self.prompt = PromptBox()

    def compose(self) -> ComposeResult:
        yield self.status
        yield Horizontal(*self.panes, id="panes")
        yield self.devices
        yield self.summary
        yield self.prompt
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self.set_interval(_BEAT_S, self._beat)
        self.call_after_refresh(lambda: self._start(self._first) if self._first else self._session.connect())

    def _beat(self) -> None:
        events, was_running = self._session.take(), self.duel.running
        for event in events:
            self.duel.apply(event)
        # A run's text and the gauges change all the time. The verdict changes only between runs.
        news = any(not isinstance(event, TextArrived | SensorsRead) for event in events)
        width = sum(pane.size.width for pane in self.panes)
        if events or self.duel.running or width != self._drawn_width:
            self._draw(summary=news or width != self._drawn_width)
            self._drawn_width = width
        if self.duel.running != was_running:
            self.refresh_bindings()

    def _draw(self, summary: bool = True) -> None:
        duel, width, t = self.duel, self.status.size.width, now()
        self.status.show([status_row(duel, self._usual.mode, width)])
        for pane in self.panes:
            pane.update(duel, t)
        self.devices.fit(device_rows(duel, width))
        if summary:
            self.summary.fit(summary_rows(duel, width, _DEMO_HINT if self._overflow_prompt else _HINT))

    def _start(self, plan: Plan) -> None:
        self._last_sent = plan.messages
        self._session.start(plan)
        self.refresh_bindings()

    def _send(self, messages: Messages) -> None:
        self._start(replace(self._usual, messages=messages))

    def offers(self, action: str) -> bool:
        """Whether an action can ever apply here."""
        return action != "overflow" or bool(self._overflow_prompt)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return {
            "cancel": self.duel.running,
            "repeat": bool(self._last_sent) and not self.duel.running,
            "clear": not self.duel.running,
        }.get(action, self.offers(action))

    def on_prompt_box_submitted(self) -> None:
        self._send(compose(self.prompt.attached, self.prompt.text, self._system))
        self.prompt.reset()

    def action_cancel(self) -> None:
        self._session.cancel()

    def action_overflow(self) -> None:
        self._send(compose((), self._overflow_prompt, self._system))

    def action_repeat(self) -> None:
        self._send(self._last_sent)

    def action_open(self) -> None:
        def attach(opened: tuple[str, Messages] | None) -> None:
            if opened:
                self.prompt.attach(*opened)
                self.prompt.focus()

        self.app.push_screen(OpenFileScreen(), attach)

    def action_mode(self) -> None:
        self._usual = replace(self._usual, mode="parallel" if self._usual.mode == "alternating" else "alternating")
        self._draw()

    def action_results(self) -> None:
        self.app.push_screen(ResultsScreen(self.duel))

    def action_clear(self) -> None:
        self.duel.clear()
        self.prompt.reset()
        self._draw()

    def action_editor(self) -> None:
        self.prompt.toggle_editor()
        self.prompt.focus()
