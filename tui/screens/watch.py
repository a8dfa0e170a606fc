"""What the live screen and a replay share. On a slow beat, it folds events into the duel's state and draws."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Footer

from backends.analysis.conversation import Conversation
from backends.analysis.state import Duel
from backends.events import AnyEvent, SensorsRead, Side, TextArrived
from tui.screens.prompt import PromptScreen
from tui.screens.results import ResultsScreen
from tui.widgets.device_strip import device_rows
from tui.widgets.pane import Pane
from tui.widgets.rows import Rows
from tui.widgets.spans import Row
from tui.widgets.summary import summary_rows

_BEAT_S = 0.125


def key(keys: str, action: str, name: str, tooltip: str, show: bool = True) -> Binding:
    return Binding(keys, action, name, tooltip=tooltip, id=action, show=show, priority=True)


VIEW_KEYS = (
    key("f8", "prompt", "Prompt", "Show the prompt, with what each side lost marked"),
    key("f2", "results", "Results", "Show the results and findings, heat, both set-ups and the replies' diff"),
)


class WatchScreen(Screen[None]):
    CSS_PATH = "watch.tcss"
    SCOPED_CSS = False
    ALLOW_IN_MAXIMIZED_VIEW = "#status, #devices, #summary, Footer"
    BINDINGS: ClassVar[list[BindingType]] = []
    hint = ""

    def __init__(self, duel: Duel, urls: Mapping[Side, str], controls: Widget) -> None:
        super().__init__()
        self.duel = duel
        self.panes = [Pane(side, url) for side, url in urls.items()]
        self.status, self.devices, self.summary = Rows("status"), Rows("devices"), Rows("summary")
        self.controls = controls
        self._drawn_width = 0
        self._working_keys: list[bool] = []

    def compose(self) -> ComposeResult:
        yield self.status
        yield Horizontal(*self.panes, id="panes")
        yield self.devices
        yield self.summary
        yield self.controls
        yield Footer(compact=True, show_command_palette=False)

    def on_mount(self) -> None:
        self.set_interval(_BEAT_S, self._beat)

    def take(self) -> Iterable[AnyEvent]:
        """Each event is in the duel's state by the time that the next is asked for."""
        raise NotImplementedError

    def moment(self) -> tuple[float, Row, Conversation]:
        """The time on the events' clock, the top line, and the turns so far."""
        raise NotImplementedError

    def _beat(self) -> None:
        changed = news = False
        for event in self.take():
            self.duel.apply(event)
            # A run's text and the gauges change all the time. The verdict changes only between runs.
            changed, news = True, news or not isinstance(event, TextArrived | SensorsRead)
        width = sum(pane.size.width for pane in self.panes)
        if changed or self.duel.running or width != self._drawn_width:
            self.draw(summary=news or width != self._drawn_width)
            self._drawn_width = width
        if news:
            self.refresh_footer()

    def refresh_footer(self) -> None:
        """Rebuilding it costs a layout, so only when the keys that work have changed."""
        working = [self.check_action(key.action, ()) for key in self.BINDINGS if isinstance(key, Binding)]
        if working != self._working_keys:
            self._working_keys = working
            self.refresh_bindings()

    def draw(self, summary: bool = True) -> None:
        duel, width = self.duel, self.status.size.width
        t, status, conversation = self.moment()
        self.status.show([status])
        for pane in self.panes:
            pane.update(duel, conversation, t)
        self.devices.fit(device_rows(duel, width))
        if summary:
            self.summary.fit(summary_rows(duel, width, self.hint))

    def offers(self, action: str) -> bool:
        """Whether an action can ever apply here."""
        return True

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return not self.duel.running and bool(self.duel.measured()) if action == "prompt" else self.offers(action)

    def action_results(self) -> None:
        self.app.push_screen(ResultsScreen(self.duel))

    def action_prompt(self) -> None:
        self.app.push_screen(PromptScreen(self.duel))
