"""What the live screen and a replay share. On a slow beat, it folds events into the duel's state and draws."""

from collections.abc import Iterable, Mapping
from math import ceil
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.events import Click, ScreenResume
from textual.geometry import Size
from textual.screen import Screen
from textual.timer import Timer
from textual.widget import Widget

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.conversation import Conversation
from backends.commands import main_findings
from backends.model.events import AnyEvent, DuelStarted, SensorsRead, TextArrived, now
from backends.model.requests import Side
from tui import wording
from tui.keys import bind
from tui.reports.ranking import RANKED_FROM, ranking
from tui.widgets.dashboard import Dashboard
from tui.widgets.key_row import KeyRow
from tui.widgets.pane import Pane
from tui.widgets.rows import RedrawBudget, Rows
from tui.widgets.scoreboard import Scoreboard
from tui.widgets.side_grid import LEAST_WIDTH, SideGrid
from tui.widgets.spans import Row
from tui.widgets.summary import summary_rows

_TICK_S, _IDLE_TICK_S, _LOW_CPU_TICK_S = 0.25, 0.5, 1
_FIGURES_S = 0.4
"""Figures change less often than the text, so that they can be read."""
_DASHBOARD_S, _LOW_CPU_DASHBOARD_S = 0.95, 2.9
_LIVELY_S = 1
_LEAST_PANE, _READABLE_PANE = 12, 15
"""A pane's height in a grid of several rows, and before graphs may take any."""
_REPEATING_PANE = 11
"""Before graphs may take any from a lone side that runs round after round, whose replies matter less."""
_OTHER_ROWS = 4
"""The top line, the verdict, a warning and the keys."""


PAGE_KEYS = (
    bind("next_sides", "More sides", "Show the next sides (• marks the sides in view)", "turn(1)"),
    bind("previous_sides", "Earlier sides", "Show the previous sides", "turn(-1)", show=False),
)
VIEW_KEYS = (
    bind("results", "Results", "Show the results, heat, set-ups and a diff of the replies"),
    bind("prompt", "Prompt", "Show the prompt, and any part that a server left out"),
)


class PanesScreen(Screen[None]):
    ALLOW_IN_MAXIMIZED_VIEW = "#status, #dashboard, #summary, KeyRow"
    BINDINGS: ClassVar[list[BindingType]] = []
    hint = ""
    subject = "The duel"
    """Heads its keys in the help."""

    def __init__(self, experiment: Experiment, urls: Mapping[Side, str], controls: Widget) -> None:
        super().__init__()
        self.experiment = experiment
        self.panes = [Pane(side, url) for side, url in urls.items()]
        self.status, self.dashboard, self.summary = Rows("status"), Dashboard(), Rows("summary")
        self.grid = SideGrid(*self.panes, least_height=_LEAST_PANE, id="panes")
        self.controls = controls
        self._following = True
        self._drawn_sizes: object = None
        self._tick_timer: Timer | None = None
        self._tick_s = self._lively_until = self._figures_due = self._dashboard_due = 0.0
        self._verdict_budget = RedrawBudget()
        self._figures_stale = self._verdict_stale = False

    @property
    def duel(self) -> Duel:
        return self.experiment.duel

    def compose(self) -> ComposeResult:
        yield self.status
        yield self.grid
        yield self.dashboard
        yield self.summary
        yield self.controls
        yield KeyRow()

    def on_mount(self) -> None:
        self.wake()

    def on_resize(self) -> None:
        self.wake()
        self.call_after_refresh(self._tick)

    def on_screen_resume(self, event: ScreenResume) -> None:
        # At first, its styles have only just been applied.
        event.refresh_styles &= bool(self.stack_updates)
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

    @property
    def kept_chat(self) -> Conversation | None:
        """A conversation that the panes show while they have no run."""
        return None

    @property
    def to_report(self) -> Experiment:
        return self.experiment

    @property
    def _in_view(self) -> list[Pane]:
        return [pane for pane in self.panes if pane in self.grid.in_view]

    def _running_pane(self) -> Pane | None:
        """Of several, one that is in view."""
        running = [pane for pane in self.panes if (run := self.duel.latest(pane.side)) and not run.ended]
        return min(running, key=lambda pane: pane not in self.grid.in_view, default=None)

    def _place_panes(self) -> None:
        """A duel names its own sides: one side against itself has two."""
        for side in self.duel.sides:
            if all(pane.side != side for pane in self.panes):
                self.panes.append(Pane(side, ""))
                self.grid.mount(self.panes[-1])
        before = self._in_view
        self.grid.boxes = [pane for pane in self.panes if pane.side in self.duel.sides]
        self.grid.set_class(len(self.grid.boxes) >= RANKED_FROM, "many")
        self.grid.lay_out()
        reading = any(pane.has_focus_within for pane in before)
        # Laying out a page takes a core from the run that is starting, and from some sides more often than others.
        biasing = self.low_cpu_mode and self.duel.started is not None and self.duel.started.rounds != 1
        if self.grid.paged and self._following and not (reading or biasing) and (running := self._running_pane()):
            self.grid.reveal(running)
        if before != self._in_view:
            self.call_after_refresh(self._tick)

    def _tick(self) -> None:
        sizes = [self.size, self.controls.size, *((pane, pane.size.width) for pane in self.grid.in_view)]
        text = news = fresh = sizes != self._drawn_sizes
        self._drawn_sizes = sizes
        for event in self.take():
            self._figures_stale = True
            # A run's text and the gauges change all the time. The verdict changes only between runs.
            if isinstance(event, TextArrived):
                text = True
            elif not isinstance(event, SensorsRead):
                news = True
                fresh |= not self.duel.running
                if isinstance(event, DuelStarted):
                    self._following, self._verdict_budget, fresh = True, RedrawBudget(), True
        self._verdict_stale |= news
        if self.is_current:
            self._draw_changes(text, news, fresh)
        if news:
            self.refresh_bindings()
        self._keep_pace()

    def _draw_changes(self, text: bool, news: bool, fresh: bool) -> None:
        """`text`: a reply grew. `news`: more happened than text and readings. `fresh`: no redraw may be put off."""
        if news:
            self._place_panes()
            self._draw_names()
        # The verdict and the dashboard change in one frame, and so never disagree.
        dashboard_due = fresh or now() >= self._dashboard_due
        if dashboard_due and self._verdict_stale and (self._verdict_budget.open or not self.duel.running):
            self._draw_verdict()
            self._figures_stale, self._figures_due = True, 0
        if fresh or news or ((self._figures_stale or self.duel.running) and now() >= self._figures_due):
            self._draw_figures(dashboard_due)
        if text or news:
            self._feed()

    def draw(self) -> None:
        self._place_panes()
        self._draw_names()
        self._draw_verdict()
        self._draw_figures(with_dashboard=True)
        self._feed()
        self.refresh_bindings()

    @property
    def _drawn(self) -> list[Pane]:
        """A pane that is out of view costs nothing, and catches up once it has a size again."""
        return [pane for pane in self._in_view if pane.size.width]

    def _feed(self) -> None:
        for pane in self._drawn:
            pane.feed(self.duel, self.kept_chat)

    def _draw_names(self) -> None:
        labels = wording.side_labels(self.duel)
        for pane in self.panes:
            pane.labels = labels

    def _draw_heads(self, t: float, conversation: Conversation) -> None:
        heads = {pane: pane.head_rows(self.duel, conversation, t) for pane in self._drawn}
        # The replies start level, to be read side by side.
        height = 0 if self.maximized else max(map(len, heads.values()), default=0)
        for pane, (*rows, rule) in heads.items():
            pane.head.fit([*rows, *[()] * (height - len(rows) - 1), rule])

    def _draw_figures(self, with_dashboard: bool) -> None:
        self._figures_stale, self._figures_due = False, now() + _FIGURES_S
        t, status, conversation = self.moment()
        self.status.show([status])
        self._draw_heads(t, conversation)
        if with_dashboard and self.size:
            self._dashboard_due = now() + (_LOW_CPU_DASHBOARD_S if self.low_cpu_mode else _DASHBOARD_S)
            if board := self.dashboard.scoreboard:
                board.in_view = [pane.side for pane in self._in_view] if self.grid.paged else ()
            self.dashboard.feed(self.experiment, t, self._dashboard_room())

    def _dashboard_room(self) -> Size:
        """What the panes leave: all of them, if a scoreboard then still fits, or else one row of them."""
        (width, height), sides = self.size, len(self.duel.sides)
        height -= _OTHER_ROWS + self.controls.outer_size.height
        beside_all = height - ceil(sides / max(2, width // LEAST_WIDTH)) * _LEAST_PANE
        room = min(height - _READABLE_PANE, beside_all if beside_all >= sides + 2 else height)
        if sides == 1 and self.duel.started and self.duel.started.rounds != 1:
            room = height - _REPEATING_PANE
        return Size(width, 0 if self.maximized else max(0, room))

    def _draw_verdict(self) -> None:
        self._verdict_stale = False
        with self._verdict_budget.spending():
            found = main_findings(self.experiment)
            duel, width = self.duel, self.status.size.width
            self.dashboard.scoreboard = None if duel.untimed else Scoreboard(duel, ranking(duel, found))
            self.summary.fit(summary_rows(self.experiment, found, width, self.hint, self.offers("fix")))

    def on_click(self, click: Click) -> None:
        """The results have the findings in full."""
        if click.widget is self.summary and self.duel.started:
            self.action_results()

    def on_dashboard_side_clicked(self, clicked: Dashboard.SideClicked) -> None:
        for pane in (pane for pane in self.panes if pane.side == clicked.side and pane in self.grid.boxes):
            self.minimize()
            self.grid.reveal(pane)
            self._following = self._running_pane() in self.grid.in_view
            self.call_after_refresh(pane.reply.focus)
            self.call_after_refresh(self._tick)

    def offers(self, action: str) -> bool:
        """Whether an action can ever apply here."""
        return not action.startswith("turn(") or len(self.duel.sides) >= RANKED_FROM

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action.startswith("turn"):
            return self.grid.paged and not self.maximized
        return not self.duel.running and bool(self.duel.measured()) if action == "prompt" else self.offers(action)

    def action_turn(self, pages: int) -> None:
        """The view stays where it is put, until the next duel or until it is back at the running side."""
        self.grid.turn(pages)
        self._following = self._running_pane() in self.grid.in_view
        if any(pane.has_focus_within for pane in self.panes):
            self.call_after_refresh(self._in_view[0].reply.focus)
        self.call_after_refresh(self._tick)

    def action_results(self) -> None:
        from tui.screens.results import ResultsScreen

        self.app.push_screen(ResultsScreen(self.experiment))

    def action_prompt(self) -> None:
        from tui.screens.prompt import PromptScreen

        self.app.push_screen(PromptScreen(self.duel))

    def on_pane_loss_clicked(self, message: Pane.LossClicked) -> None:
        from tui.screens.prompt import PromptScreen

        if self.check_action("prompt", ()):
            self.app.push_screen(PromptScreen(self.duel, message.side))
