"""What a command says in every format, as it goes and at its end. Shared code reaches a command only through this."""

import statistics
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.speed.outlook import seconds_left
from backends.model.requests import Side
from tui import wording
from tui.reports.charts import Chart
from tui.reports.duel_charts import answer_charts, over_time
from tui.reports.figure_tables import by_prompt_tables, figures_table
from tui.reports.forks import Forks
from tui.reports.headline import duel_headline, first_load_hints
from tui.reports.method import timing_method
from tui.reports.overview import overview
from tui.reports.ranking import RANKED_FROM, detail_tables, ranked_table
from tui.reports.tables import Table

if TYPE_CHECKING:
    from tui.reports.json_object import JsonObject

BEFORE_QUALITY = "quality check"
"""The workload of the timed duel with which `llmduel quality` begins."""


class Account(Struct, frozen=True):
    """The parts of a report that are a command's own."""

    summary: list[str]
    """The sentences that follow the headline."""
    method: str
    """What was done, in a few words."""
    figures: Table
    sections: dict[str, Table] = {}
    """Further tables, by title."""
    charts: list[Chart] = []
    """The first shows the answer."""
    forks: Forks | None = None
    sides: dict[Side, str] | None = None
    """What each side is, where the last part's servers would mislead."""
    commands: dict[str, str] = {}
    """Lines to paste into a shell, by title."""
    compares_replies: bool = False
    """The report is to say whether the sides' replies differ."""


class Page(Struct, frozen=True):
    """A command's own part of the HTML page."""

    charts: list[Chart]
    """The first stands under the headline, and the others under the tables."""
    tables: dict[str, Table]
    """Those that are in sight, by title. The first is the main one, and needs no title."""
    details: dict[str, Table]
    """Those that fold away."""


class HistoryRow(NamedTuple):
    names: list[str]
    sent: str


class View:
    """This base class shows a plain duel. A command's module in `tui.commands` has its own as `VIEW`."""

    title: ClassVar[str] = ""
    """The command's name on the screen's top line, in place of the mode."""
    shows_memory: ClassVar[bool] = False
    """Whether each run's line of progress gives the memory in use."""
    json_key: ClassVar[str] = ""
    """The key that the command adds to the top level of the JSON result."""
    replay_screen: ClassVar[str] = "tui.screens.replay:ReplayScreen"
    """The screen that replays it, as a module and a class, so that no report imports Textual."""

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        return duel_headline(experiment.duel, on_screen)

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        duel = experiment.duel
        method = wording.plural(len({run.started.round for run in duel.measured()}), "round")
        summary, sections = first_load_hints(duel), by_prompt_tables(duel, detailed)
        if len(duel.sides) < RANKED_FROM:
            return Account(summary, method, figures_table(duel, detailed), sections, compares_replies=True)
        sections |= detail_tables(duel, detailed)
        return Account(summary, method, ranked_table(duel), sections, compares_replies=True)

    def page(self, experiment: Experiment, account: Account) -> Page:
        return Page(account.charts, {"": account.figures}, account.sections)

    def method(self, experiment: Experiment) -> list[str]:
        """The sentences of the paragraph on how this was measured."""
        return timing_method(experiment.parts)

    def earlier_command(self, experiment: Experiment) -> str:
        """The command that repeats it, where an earlier release kept that in a step."""
        return ""

    def json(self, experiment: Experiment) -> "JsonObject | Mapping[Side, JsonObject] | None":
        """The value of `json_key`, or None to leave it out. The JSON reference is made from its type."""
        return None

    def announcement(self, experiment: Experiment, place: int) -> str:
        """What is said as the part at that place begins, where its step's name is not enough."""
        return ""

    def parts_left(self, experiment: Experiment) -> int | None:
        """How many parts are to follow the one that is running, where that is known."""
        started = experiment.duel.started
        return None if experiment.step.has_parts or (started and started.workload == BEFORE_QUALITY) else 0

    def seconds_left(self, experiment: Experiment) -> float | None:
        """About how much longer the whole command will take, where that can be told."""
        to_come, of_this = self.parts_left(experiment), seconds_left(experiment.duel)
        lengths = [part.ended.t - part.started.t for part in experiment.parts if part.started and part.ended]
        if not to_come:
            return None if to_come is None else of_this
        if not lengths:
            return None
        usual_s = statistics.median(lengths)
        return to_come * usual_s + (usual_s / 2 if of_this is None else of_this)

    def line_start(self, duel: Duel, run: Run) -> str:
        """The start of a run's line of progress."""
        return f"{wording.step_name(duel)}  " if duel.step.name else ""

    def places(self, parts: list[Duel]) -> str:
        """Names the parts in which something happened. Empty where there is only ever one."""
        return "; ".join(dict.fromkeys(wording.step_name(part) for part in parts))

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual


class _DuelView(View):
    """The page of a plain duel has tables and charts of its own, as it has more room than a terminal."""

    def page(self, experiment: Experiment, account: Account) -> Page:
        duel = experiment.duel
        is_soak = duel.started is not None and duel.started.workload == "soak"
        charts = [*(over_time(experiment) if is_soak else ()), *answer_charts(duel)]
        details = {"Every figure": overview(duel, detailed=True), **by_prompt_tables(duel, detailed=True)}
        return Page(charts, {"": overview(duel, detailed=False)}, details)


@cache
def _view_named(name: str) -> View:
    view: View = import_module(f"tui.commands.{name}").VIEW if name else _DuelView()
    return view


def view_of(experiment: Experiment) -> View:
    return _view_named(experiment.step.command_name)


def headline(experiment: Experiment, on_screen: bool = False) -> str:
    return view_of(experiment).headline(experiment, on_screen)
