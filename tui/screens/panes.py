"""What the live screen and a replay share. On a slow beat, it folds events into the duel's state and draws."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.timer import Timer
from textual.widget import Widget

from backends.analysis.conversation import Conversation
from backends.analysis.state import Duel
from backends.model.events import AnyEvent, SensorsRead, TextArrived, now
from backends.model.requests import Side
from tui.screens.prompt import PromptScreen
from tui.widgets.device_strip import device_rows
from tui.widgets.key_row import KeyRow
from tui.widgets.pane import Pane
from tui.widgets.rows import RedrawBudget, Rows
from tui.widgets.spans import Row
from tui.widgets.summary import summary_rows

_TICK_S, _IDLE_TICK_S, _LOW_CPU_TICK_S = 0.25, 0.5, 1
_FIGURES_S = 0.4
"""Figures change less often than the text, so that they can be read."""
_LIVELY_S = 1


def key(keys: str, action: str, name: str, tooltip: str, show: bool = True) -> Binding:
    return Binding(keys, action, name, tooltip=tooltip, id=action, show=show, priority=True)


VIEW_KEYS = (
    key("f2", "results", "Results", "Show the results, findings, heat, set-ups and the replies' diff"),
    key("f8", "prompt", "Prompt", "Show the prompt, with what each side lost marked"),
)


class PanesScreen(Screen[None]):
    CSS_PATH = "panes.tcss"
    SCOPED_CSS = False
    ALLOW_IN_MAXIMIZED_VIEW = "#status, #devices, #summary, KeyRow"
    BINDINGS: ClassVar[list[BindingType]] = []
    hint = ""

    def __init__(self, duel: Duel, urls: Mapping[Side, str], controls: Widget) -> None:
        super().__init__()
        self.duel = duel
        self.panes = [Pane(side, url) for side, url in urls.items()]
        self.status, self.devices, self.summary = Rows("status"), Rows("devices"), Rows("summary")
        self.controls = controls
        self._drawn_width = 0
        self._tick_timer: Timer | None = None
        self._tick_s = self._lively_until = self._figures_due = 0.0
        self._verdict_budget = RedrawBudget()
        self._figures_stale = self._verdict_stale = False

    def compose(self) -> ComposeResult:
        yield self.status
        yield Horizontal(*self.panes, id="panes")
        yield self.devices
        yield self.summary
        yield self.controls
        yield KeyRow()

    def on_mount(self) -> None:
        self.wake()

    def on_resize(self) -> None:
        self.wake()
        self.call_after_refresh(self._tick)

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self.draw)

    def wake(self) -> None:
        """For when the user has done something, and will be looking for what comes of it."""
        self._lively_until = now() + _LIVELY_S
        self._keep_pace()

    @property
    def low_cpu_mode(self) -> bool:
        """Whether the servers need the cores more than the screen does."""
        return False

    def _keep_pace(self) -> None:
        usual_s = _LOW_CPU_TICK_S if self.low_cpu_mode else _TICK_S if self.duel.running else _IDLE_TICK_S
        if (tick_s := _TICK_S if now() < self._lively_until else usual_s) != self._tick_s:
            if self._tick_timer:
                self._tick_timer.stop()
            self._tick_s, self._tick_timer = tick_s, self.set_interval(tick_s, self._tick)

    def take(self) -> Iterable[AnyEvent]:
        """The events since the last call, each once it is in the duel's state."""
        raise NotImplementedError

    def moment(self) -> tuple[float, Row, Conversation]:
        """The time on the events' clock, the top line, and the turns so far."""
        raise NotImplementedError

    def _tick(self) -> None:
        width = sum(pane.size.width for pane in self.panes)
        text = news = width != self._drawn_width
        self._drawn_width = width
        for event in self.take():
            # A run's text and the gauges change all the time. The verdict changes only between runs.
            text |= isinstance(event, TextArrived)
            news |= not isinstance(event, TextArrived | SensorsRead)
            self._figures_stale = True
        self._verdict_stale |= news
        if self.is_current:
            if news or ((self._figures_stale or self.duel.running) and now() >= self._figures_due):
                self._draw_figures()
            for pane in self.panes if text or news else ():
                pane.feed(self.duel)
            if self._verdict_stale and (self._verdict_budget.open or not self.duel.running):
                self._draw_verdict()
        if news:
            self.refresh_bindings()
        self._keep_pace()

    def draw(self) -> None:
        self._draw_figures()
        self._draw_verdict()
        for pane in self.panes:
            pane.feed(self.duel)

    def _draw_figures(self) -> None:
        self._figures_stale, self._figures_due = False, now() + _FIGURES_S
        t, status, conversation = self.moment()
        self.status.show([status])
        heads = [pane.head_rows(self.duel, conversation, t) for pane in self.panes]
        # Both replies start level, to be read side by side.
        height = 0 if self.maximized else max(map(len, heads))
        for pane, (*rows, rule) in zip(self.panes, heads, strict=True):
            pane.head.fit([*rows, *[()] * (height - len(rows) - 1), rule])
        self.devices.fit(device_rows(self.duel, self.status.size.width))

    def _draw_verdict(self) -> None:
        self._verdict_stale = False
        with self._verdict_budget.spending():
            self.summary.fit(summary_rows(self.duel, self.status.size.width, self.hint))

    def offers(self, action: str) -> bool:
        """Whether an action can ever apply here."""
        return True

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.duel.running and bool(self.duel.measured()) if action == "prompt" else self.offers(action)

    def action_results(self) -> None:
        from tui.screens.results import ResultsScreen

        self.app.push_screen(ResultsScreen(self.duel))

    def action_prompt(self) -> None:
        self.app.push_screen(PromptScreen(self.duel))
