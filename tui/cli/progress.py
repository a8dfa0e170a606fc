"""Runs a job without the screen, with ctrl+c as a cancel.

A terminal gets one live display, and a pipe a line for each step. `--verbose` adds a line for each run.
"""

import math
import time
from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import workload_too_long
from backends.analysis.speed.figures import LOAD
from backends.analysis.speed.outlook import seconds_left
from backends.analysis.speed.verdicts import asked_figures
from backends.commands import command_of
from backends.duel.comparison import Comparison, Job
from backends.model.errors import UsageError
from backends.model.events import (
    AnyEvent,
    BackendLoading,
    ContextProbed,
    CoolingStarted,
    DuelStarted,
    Restarted,
    VerdictOutOfReach,
    WorkloadTooLong,
    now,
)
from backends.model.requests import Side
from tui import wording
from tui.cli.output import PlainConsole
from tui.cli.run_lines import is_settled, run_line
from tui.cli.startup import signals_calling
from tui.colours import ON_EITHER
from tui.reports.privacy import redacted
from tui.reports.view import view_of

_TICK_S = 0.25
_BAR_CELLS = 20
_WORTH_SAYING_S = 20
"""A pipe is not told of a shorter wait."""
_FAR_OUT_S = 60
_OVERDUE_S = 10
"""So long after its time, an estimate is known to be wrong, and is no longer shown."""


class ProgressDisplay:
    def __init__(self, comparison: Comparison, verbose: bool) -> None:
        self.interrupted = False
        self._comparison = comparison
        self._experiment = comparison.experiment
        self._verbose = verbose
        self._console = PlainConsole(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._began_t = now()
        self._step = self._probing = ""
        self._names: dict[float, dict[Side, str]] = {}
        self._downloads: set[str] = set()
        self._runs_told = 0
        self._told_due_t: float | None = None
        self._estimated_at: tuple[int, int] = (0, 0)
        """The numbers of parts and of finished runs when the time left was last worked out."""
        self._due_t: float | None = None
        self._due_for = ""

    def __enter__(self) -> Self:
        self._signals = signals_calling(self._interrupt)
        self._signals.__enter__()
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()
        self._signals.__exit__(None, None, None)

    def _interrupt(self) -> None:
        self.interrupted = True
        self._comparison.cancel()

    def follow(self, job: Job) -> None:
        """Starts the job, and returns at its end."""
        self._comparison.start(job)
        while not self._experiment.duel.over:
            time.sleep(_TICK_S)
            taken = list(self._comparison.take())
            self._experiment = redacted(self._comparison.experiment)
            for event in taken:
                self._tell(event)
            self._tell_runs()
            self._estimate()
            if self._live.is_started:
                self._live.update(self._display(), refresh=True)
        if (ended := self._experiment.duel.ended) and ended.usage_error and ended.failure:
            raise UsageError(ended.failure.message, ended.failure.advice)

    def _tell(self, event: AnyEvent) -> None:
        if isinstance(event, ContextProbed):
            self._probing = event.doing and f"{event.side.upper()}  {event.doing}"
        lines = []
        if step := _step_line(self._experiment, event):
            # A side's own line shows a build, and only for as long as it lasts.
            if not isinstance(event, BackendLoading):
                self._step = step
            if self._verbose or not self._live.is_started:
                lines.append(step)
        # A download's events repeat for as long as it lasts.
        if isinstance(event, BackendLoading) and event.download and event.download.title not in self._downloads:
            self._downloads.add(event.download.title)
            if self._verbose or not self._live.is_started:
                lines.append(f"  {wording.waiting_for(event)}")
        if isinstance(event, WorkloadTooLong):
            lines.append(_too_long(self._experiment, event))
        if self._verbose and (detail := _detail(self._experiment.duel, event)):
            lines.append(detail)
        for line in lines:
            self._tell_runs(before_t=event.t)
            self._say(Text(line))

    def _tell_runs(self, before_t: float = math.inf) -> None:
        """With `--verbose`, prints a line for each run that has settled since the last call."""
        if not self._verbose:
            return
        view = view_of(self._experiment)
        parts = filter(None, (self._experiment.earlier, *self._experiment.parts))
        runs = [(part, run) for part in parts for run in part.runs]
        for part, run in runs[self._runs_told :]:
            if not is_settled(part, run) or run.started.t > before_t:
                break
            self._say(run_line(view, part, run, self._names_in(part), view.line_start(part, run)))
            self._runs_told += 1

    def _estimate(self) -> None:
        """Works out the time left, only when a run has ended, as that costs more than drawing it."""
        experiment, duel = self._experiment, self._experiment.duel
        state = len(experiment.parts), sum(is_settled(duel, run) for run in duel.runs)
        if state == self._estimated_at or duel.over:
            return
        self._estimated_at = state
        in_all = view_of(experiment).seconds_left(experiment)
        seconds = seconds_left(duel) if in_all is None else in_all
        self._due_t = None if seconds is None else now() + seconds
        self._due_for = " in this step" if in_all is None else ""
        if in_all and in_all >= _WORTH_SAYING_S and not self._live.is_started:
            self._tell_time_left(in_all)

    def _tell_time_left(self, seconds: float) -> None:
        """A pipe is told once, and again only if what it was told proves far out."""
        due_t = now() + seconds
        if self._told_due_t is None or abs(due_t - self._told_due_t) > max(_FAR_OUT_S, seconds / 2):
            self._say(Text(f"This will take about {wording.rough_time(seconds)} more."))
            self._told_due_t = due_t

    def _display(self) -> RenderableType:
        duel, elapsed_s = self._experiment.duel, now() - self._began_t
        clock, total_s = f"{int(elapsed_s // 60)}:{int(elapsed_s % 60):02}", None
        if self._due_t is not None and now() < self._due_t + _OVERDUE_S:
            left_s = max(0, self._due_t - now())
            clock += f"  about {wording.rough_time(left_s)} left{self._due_for}"
            total_s = elapsed_s + left_s
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(total_s, elapsed_s, _BAR_CELLS), Text(clock))
        waits = (self._probing, wording.cooling(duel))
        lines = [*self._side_lines(duel), *(Text(wait) for wait in waits if wait)]
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        return Group(Text(self._step or "Connecting."), bar, *lines)

    def _side_lines(self, duel: Duel) -> list[Text]:
        """What each side is doing, or did last."""
        lines = []
        for side in duel.sides:
            run, loading = duel.latest(side), duel.loading.get(side)
            if loading and (run is None or run.ended):
                name = (side.upper(), ON_EITHER[side])
                lines.append(Text.assemble(name, f"  {wording.waiting_for(loading)}, {now() - loading.t:.0f} s"))
            elif run:
                lines.append(run_line(view_of(self._experiment), duel, run, self._names_in(duel), ""))
        return lines

    def _names_in(self, part: Duel) -> dict[Side, str]:
        """Labels change as more is learnt of the sides. A part's lines keep the first that tell its sides apart."""
        key = part.started.t if part.started else 0
        if key not in self._names:
            if len(set(wording.side_labels(part).values()) - {""}) < len(part.sides):
                return {side: side.upper() for side in part.sides}
            self._names[key] = wording.side_names(part)
        return self._names[key]

    def _say(self, line: Text) -> None:
        self._console.print(line, soft_wrap=True)


def _step_line(experiment: Experiment, event: AnyEvent) -> str:
    """What to say if this event begins a step of the command."""
    if isinstance(event, ContextProbed) and event.done:
        return f"{event.side.upper()}  {event.done}"
    if isinstance(event, BackendLoading) and event.building:
        return f"  {wording.waiting_for(event)}"
    if not isinstance(event, DuelStarted):
        return ""
    starts = [part.started and part.started.t for part in experiment.parts]
    if not event.step or event.t not in starts:
        return _opening(event)
    place = starts.index(event.t)
    return view_of(experiment).announcement(experiment, place) or wording.step_name(experiment.parts[place])


def _opening(started: DuelStarted) -> str:
    limit = wording.rough_time(started.time_limit_s or 0)
    if started.rounds:
        return f"Running {wording.plural(started.rounds, 'round')}."
    if started.workload == "soak":
        return f"Soaking for {limit}."
    if len(started.settings) == 1:
        return "Running a few rounds."
    return f"Running rounds until there is a verdict, for up to {limit}."


def _too_long(experiment: Experiment, event: WorkloadTooLong) -> str:
    latest_first = filter(None, (*reversed(experiment.parts), experiment.earlier))
    rule = command_of(experiment).rules(experiment.duel).get("workload_too_long", workload_too_long)
    found = (each for part in latest_first for each in rule(part) if each.side == event.side)
    return next(f"{each.message} {each.advice}" for each in found)


def _detail(duel: Duel, event: AnyEvent) -> str:
    if isinstance(event, Restarted) and LOAD not in asked_figures(duel):
        return "Starting the servers anew, as one start may be lucky."
    if isinstance(event, VerdictOutOfReach):
        return "Ending early: at this noise, no verdict would come within the limit."
    if isinstance(event, CoolingStarted):
        return f"Cooling to {event.target_c:g} °C before {event.side.upper()} runs."
    return ""
