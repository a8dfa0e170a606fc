"""The results, the heat chart, the set-ups and the replies' diff, kept up to date as rounds finish."""

from collections.abc import Callable
from typing import ClassVar

from rich.console import RenderableType
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Static, TabbedContent, TabPane

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from tui.colours import ON_DARK, ON_LIGHT, Colours
from tui.keys import back_keys, bind, key_name
from tui.reports.tables import setups_table
from tui.reports.terminal import closing_table, name_styles, replies_diff
from tui.reports.terminal_table import drawn_table
from tui.screens.prompt import PromptScreen
from tui.widgets.heat_chart import heat_rows
from tui.widgets.key_row import KeyRow
from tui.widgets.rows import RedrawBudget, Rows
from tui.wording import side_names

_TICK_S = 2
_TABS = {"results": "Results", "heat": "Heat", "setups": "Set-ups", "replies": "Replies"}
_EXPLAINED_IN = {
    code: view
    for view, codes in {
        "prompt": "truncated rejected_too_long context_shift needle_missed stopped_at_window",
        "heat": "thermal_throttle slowing_down did_not_cool power_cap contention stalls_often busy_machine outlier "
        "low_power",
        "setups": "setting_ignored workload_too_long gpu_unused cpu_offload generic_build settings_differ "
        "template_differs",
        "replies": "outputs_differ not_repeatable reply_loops runaway_reply quality_damaged quality_shifted",
    }.items()
    for code in codes.split()
}


def _tab_titles(duel: Duel) -> dict[str, str]:
    return _TABS | ({"replies": "Forks"} if duel.untimed else {})


def _links(duel: Duel) -> dict[str, str]:
    """By a finding's code: the view that explains it, and its key."""
    names = {name: f"{title} ({number})" for number, (name, title) in enumerate(_tab_titles(duel).items(), 1)}
    if duel.measured():
        names["prompt"] = f"Prompt ({key_name('prompt')})"
    return {code: names[view] for code, view in _EXPLAINED_IN.items() if view in names}


def _results(experiment: Experiment, colours: Colours) -> RenderableType:
    return closing_table(experiment, colours, detailed=True, links=_links(experiment.duel))


def _setups(experiment: Experiment, colours: Colours) -> RenderableType:
    return drawn_table(setups_table(experiment.duel), name_styles(side_names(experiment.duel), colours))


_REPORTS: dict[str, Callable[[Experiment, Colours], RenderableType]] = {
    "results": _results,
    "setups": _setups,
    "replies": replies_diff,
}


class ResultsScreen(Screen[None]):
    CSS_PATH = "results.tcss"
    AUTO_FOCUS = "#results VerticalScroll"
    BINDINGS: ClassVar[list[BindingType]] = [
        *back_keys("results"),
        bind("next_view", "Next view", "Show the next view (or press 1 to 4)", "step(1)"),
        bind("previous_view", "Previous view", "Show the previous view", "step(-1)", show=False),
        bind("copy_report", "Copy report", "Copy the report as Markdown, to paste into an issue", "copy"),
        bind("prompt", "Prompt", "Show the prompt, and any part that a server left out", show=False),
        *(Binding(str(number), f"show('{name}')", show=False) for number, name in enumerate(_TABS, 1)),
    ]

    def __init__(self, experiment: Experiment) -> None:
        super().__init__()
        self._experiment = experiment
        self._tabs = [name for name in _TABS if not (experiment.step.observed and name == "replies")]
        self._shown: object = None
        self._budget = RedrawBudget()

    @property
    def _duel(self) -> Duel:
        return self._experiment.duel

    def compose(self) -> ComposeResult:
        with TabbedContent():
            for number, name in enumerate(self._tabs, 1):
                body = VerticalScroll(Static(markup=False)) if name in _REPORTS else Rows()
                yield TabPane(f"{number} {_tab_titles(self._duel)[name]}", body, id=name)
        yield KeyRow()

    def on_mount(self) -> None:
        self.set_interval(_TICK_S, self._tick)

    def _tick(self) -> None:
        if self._budget.open or not self._duel.running:
            with self._budget.spending():
                self._update()

    def on_resize(self) -> None:
        self.call_after_refresh(self._update)

    def on_tabbed_content_tab_activated(self, event: TabbedContent.TabActivated) -> None:
        self.set_focus(next(iter(event.pane.query(VerticalScroll)), None))
        self.call_after_refresh(self._update)

    def action_show(self, name: str) -> None:
        self.set_focus(None)
        self.query_one(TabbedContent).active = name

    async def action_copy(self) -> None:
        await self.app.run_action("copy_report")

    def action_prompt(self) -> None:
        self.app.push_screen(PromptScreen(self._duel))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "prompt":
            return (self._duel.step.observed or not self._duel.running) and bool(self._duel.measured())
        if action == "show":
            return parameters[0] in self._tabs
        return action != "copy" or bool(self._duel.runs)

    def on_click(self, event: events.Click) -> None:
        if (view := _EXPLAINED_IN.get(event.style.meta.get("finding", ""))) in _TABS:
            self.action_show(view)
        elif view and self.check_action(view, ()):
            self.action_prompt()

    def action_step(self, step: int) -> None:
        names = self._tabs
        self.action_show(names[(names.index(self.query_one(TabbedContent).active) + step) % len(names)])

    def _update(self) -> None:
        """Only the view in sight is worked out, and a report only when a run has come or gone."""
        duel, name = self._duel, self.query_one(TabbedContent).active
        if name not in _REPORTS:
            chart = self.query_one("#heat Rows", Rows)
            if (progress := (name, duel.started, duel.timeline and duel.timeline[-1].t, chart.size)) != self._shown:
                self._shown = progress
                chart.show(heat_rows(self._experiment, *chart.size))
        elif (stage := (name, duel.started, duel.ended, duel.runs_shown, self.app.theme)) != self._shown:
            self._shown = stage
            colours = ON_DARK if self.app.current_theme.dark else ON_LIGHT
            has_results = duel.runs or duel.runs_shown
            report = _REPORTS[name](self._experiment, colours) if has_results else "No results yet: send a prompt."
            self.query_one(f"#{name} Static", Static).update(report)
