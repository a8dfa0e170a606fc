"""The live screen. It folds events into the duel's state on a slow beat, and draws from that."""

import copy
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.timer import Timer
from textual.widgets import Footer

from backends.analysis.state import Duel
from backends.duel.plan import Plan
from backends.duel.planner import Planner, wider_windows
from backends.duel.session import Session
from backends.events import DuelEnded, Messages, SensorsRead, TextArrived, now
from tui.screens.open_file import OpenFileScreen
from tui.screens.prompt import PromptScreen
from tui.screens.results import ResultsScreen
from tui.widgets.device_strip import device_rows
from tui.widgets.pane import Pane
from tui.widgets.prompt_box import PromptBox
from tui.widgets.rows import Rows
from tui.widgets.summary import status_row, summary_rows

_BEAT_S = 0.125
_TYPING_PAUSE_S = 0.3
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
        _key("ctrl+s", "skip", "Skip wait", "Stop waiting for the card to cool"),
        _key("f9", "fix", "Fix", "Run again with a window that holds the prompt, or a workload that fits"),
        _key("f3", "overflow", "Overflow", "Send a prompt that overflows A's window and fits B's"),
        _key("ctrl+r", "repeat", "Repeat", "Send the last prompt again"),
        _key("f8", "prompt", "Prompt", "Show the prompt, with what each side lost marked"),
        _key("ctrl+n", "converse", "Chat", "Switch between single prompts and a conversation", show=False),
        _key("ctrl+o", "open", "Open", "Open a text file, or JSON chat messages, as the prompt", show=False),
        _key("ctrl+t", "mode", "Mode", "Switch between alternating and parallel"),
        _key("f2", "results", "Results", "Show the results and findings, heat, both set-ups and the replies' diff"),
        _key("ctrl+b", "noise", "Noise", "Run A against itself, to see this machine's noise", show=False),
        _key("ctrl+l", "clear", "Clear", "Empty both panes, the prompt and the conversation", show=False),
        _key("f4", "editor", "Editor", "Switch the prompt between one line and an editor", show=False),
    ]

    def __init__(
        self, session: Session, duel: Duel, planner: Planner, first: Plan | None, overflow_prompt: str
    ) -> None:
        super().__init__()
        self.duel = duel
        self.cleared = Duel()
        """The last duel, once it has been cleared from the screen."""
        self._session = session
        self._planner = planner
        self._first = first
        self._overflow_prompt = overflow_prompt
        self._typing_pause: Timer | None = None
        self._drawn_width = 0
        self._working_keys: list[bool] = []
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
        # The first request leaves only once the screen is up, so that starting it slows no server.
        self.call_after_refresh(lambda: self._start(self._first) if self._first else self._session.connect())

    def _beat(self) -> None:
        events = self._session.take()
        for event in events:
            self.duel.apply(event)
            if isinstance(event, DuelEnded):
                self._planner.conversation.add(self.duel)
                self._draft_changed()
        # A run's text and the gauges change all the time. The verdict changes only between runs.
        news = any(not isinstance(event, TextArrived | SensorsRead) for event in events)
        width = sum(pane.size.width for pane in self.panes)
        if events or self.duel.running or width != self._drawn_width:
            self._draw(summary=news or width != self._drawn_width)
            self._drawn_width = width
        if news:
            self._refresh_footer()

    def _refresh_footer(self) -> None:
        """Rebuilding it costs a layout, so only when the keys that work have changed."""
        working = [self.check_action(key.action, ()) for key in self.BINDINGS if isinstance(key, Binding)]
        if working != self._working_keys:
            self._working_keys = working
            self.refresh_bindings()

    def _draw(self, summary: bool = True) -> None:
        duel, width, t = self.duel, self.status.size.width, now()
        self.status.show([status_row(duel, self._planner.mode, width)])
        for pane in self.panes:
            pane.update(duel, self._planner.conversation, t)
        self.devices.fit(device_rows(duel, width))
        if summary:
            self.summary.fit(summary_rows(duel, width, _DEMO_HINT if self._overflow_prompt else _HINT))

    def _start(self, plan: Plan | None) -> None:
        if plan:
            self._planner.last = plan
            self._session.start(plan)

    def _draft(self) -> Plan:
        return self._planner.next(self.prompt.attached, self.prompt.text if self.prompt.text.strip() else "")

    def _draft_changed(self) -> None:
        self.prompt.continue_with(self._planner.next_turn)
        if self._typing_pause:
            self._typing_pause.stop()
        self._typing_pause = self.set_timer(_TYPING_PAUSE_S, lambda: self._session.count_draft(self._draft()))

    def offers(self, action: str) -> bool:
        """Whether an action can ever apply here."""
        return action != "overflow" or bool(self._overflow_prompt)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        idle = not self.duel.running
        if action == "fix":
            return bool(self.duel.fitting_length or (idle and wider_windows(self.duel)))
        return {
            "cancel": not idle,
            "skip": self.duel.cooling is not None,
            "repeat": idle and self._planner.last is not None,
            "prompt": idle and bool(self.duel.measured()),
            "clear": idle,
        }.get(action, self.offers(action))

    def on_text_area_changed(self) -> None:
        self._draft_changed()

    def on_prompt_box_submitted(self) -> None:
        if self._planner.conversing and self.duel.running:
            self.notify("A follow-up needs both replies. Wait for them, or press Escape.")
            return
        self._start(self._draft())
        self.prompt.reset()

    def action_cancel(self) -> None:
        self._session.cancel()

    def action_overflow(self) -> None:
        self._start(self._planner.fresh((), self._overflow_prompt))

    def action_repeat(self) -> None:
        self._start(self._planner.repeat())

    def action_fix(self) -> None:
        if not (fitted := self._planner.fitted(self.duel)):
            self._planner.widen(self.duel)
        self._start(fitted or self._planner.repeat())

    def action_skip(self) -> None:
        self._session.skip_cooling()

    def action_noise(self) -> None:
        self._start(self._planner.noise())

    def action_converse(self) -> None:
        self._planner.conversing = not self._planner.conversing
        self._draft_changed()

    def action_open(self) -> None:
        def attach(opened: tuple[str, Messages] | None) -> None:
            if opened:
                self.prompt.attach(*opened)
                self.prompt.focus()
                self._draft_changed()

        self.app.push_screen(OpenFileScreen(), attach)

    def action_mode(self) -> None:
        self._planner.switch_mode()
        self._draw()

    def action_results(self) -> None:
        self.app.push_screen(ResultsScreen(self.duel))

    def action_prompt(self) -> None:
        self.app.push_screen(PromptScreen(self.duel))

    def action_clear(self) -> None:
        if self.duel.started:
            self.cleared = copy.copy(self.duel)
        self.duel.clear()
        self._planner.forget()
        self.prompt.reset()
        self._draft_changed()
        self._draw()
        self._refresh_footer()

    def action_editor(self) -> None:
        self.prompt.toggle_editor()
        self.prompt.focus()
