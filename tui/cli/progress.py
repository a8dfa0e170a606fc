"""Runs a job without the screen: a line for each request, a progress bar, and ctrl+c as a cancel."""

import math
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import workload_too_long
from backends.analysis.prompts.lost_text import shifted_tokens
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import LOAD, MEMORY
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
from tui.cli.startup import signals_calling
from tui.colours import ON_EITHER
from tui.reports.privacy import redacted
from tui.reports.view import View, view_of

_TICK_S = 0.25
_FORECAST_ROUNDS = 5


class _Doing(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text.assemble(task.fields["doing"])


class ProgressDisplay:
    def __init__(self, comparison: Comparison, steps: int | None) -> None:
        self.interrupted = False
        self._comparison = comparison
        self._experiment = comparison.experiment
        self._names: dict[float, dict[Side, str]] = {}
        self._console = Console(stderr=True, highlight=False)
        self._progress = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            _Doing(Column(no_wrap=True)),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._progress.add_task("", total=steps, doing=Text("connecting"))

    def __enter__(self) -> Self:
        self._signals = signals_calling(self._interrupt)
        self._signals.__enter__()
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()
        self._signals.__exit__(None, None, None)

    def _interrupt(self) -> None:
        self.interrupted = True
        self._comparison.cancel()

    def follow(self, job: Job) -> None:
        """Starts it, and returns at its end."""
        self._comparison.start(job)
        self._told = 0
        self._has_said_how_long = False
        duel, probing = self._experiment.duel, ""
        while not duel.over:
            time.sleep(_TICK_S)
            taken = list(self._comparison.take())
            self._experiment = experiment = redacted(self._comparison.experiment)
            duel = experiment.duel
            for event in taken:
                if notice := _notice(experiment, event):
                    self._tell_runs(before_t=event.t)
                    self._say(Text(notice))
                if isinstance(event, ContextProbed):
                    probing = event.doing and f"{event.side.upper()}  {event.doing}"
            left = self._tell_runs()[: len(duel.sides)]
            self._tell_how_long()
            names = wording.side_names(duel) if left else {}
            lines = [self._line(part, run, names) for part, run in left] or list(map(_wait, duel.loading.values()))
            doing = Text(probing or wording.cooling(duel)) or Text(" | ").join(lines)
            self._progress.update(self._task, completed=self._told, doing=doing, refresh=True)
        if (ended := duel.ended) and ended.usage_error and ended.failure:
            raise UsageError(ended.failure.message, ended.failure.advice)

    def _tell_runs(self, before_t: float = math.inf) -> list[tuple[Duel, Run]]:
        """Prints a line for each run that has settled since the last call, and gives the runs that are left."""
        parts = filter(None, (self._experiment.earlier, *self._experiment.parts))
        runs = [(part, run) for part in parts for run in part.runs]
        for part, run in runs[self._told :]:
            if not _settled(part, run) or run.started.t > before_t:
                break
            self._say(self._line(part, run, self._names_in(part)))
            self._told += 1
            self._tell_forecast(part, run)
        return runs[self._told :]

    def _tell_how_long(self) -> None:
        if self._has_said_how_long or self._experiment.duel.over:
            return
        if seconds := view_of(self._experiment).seconds_left(self._experiment):
            self._say(Text(f"This will take about {wording.rough_time(seconds)}."))
            self._has_said_how_long = True

    def _tell_forecast(self, part: Duel, run: Run) -> None:
        """Every few rounds, says how long a verdict will take."""
        number = run.started.round
        if not number or number % _FORECAST_ROUNDS:
            return
        of_round = [each for each in part.measured() if each.started.round == number]
        if len(of_round) == len(part.sides) and of_round[-1] is run and (ahead := wording.forecast(part)):
            self._say(Text(f"Expect {ahead}.", "dim"))

    def _names_in(self, part: Duel) -> dict[Side, str]:
        """Labels change as more is learnt of the sides. A part's lines keep those of its first, so that they align."""
        if (key := part.started.t if part.started else 0) not in self._names:
            tells_apart = len(set(wording.side_labels(part).values())) == len(part.sides)
            self._names[key] = wording.side_names(part) if tells_apart else {side: side.upper() for side in part.sides}
        return self._names[key]

    def _line(self, part: Duel, run: Run, names: dict[Side, str]) -> Text:
        return _line(view_of(self._experiment), part, run, names)

    def _say(self, line: Text) -> None:
        self._console.print(line, soft_wrap=True)


def _notice(experiment: Experiment, event: AnyEvent) -> str:
    if isinstance(event, ContextProbed) and event.done:
        return f"{event.side.upper()}  {event.done}"
    if isinstance(event, DuelStarted) and event.step:
        starts = [part.started and part.started.t for part in experiment.parts]
        return view_of(experiment).announcement(experiment, starts.index(event.t))
    if isinstance(event, BackendLoading) and event.building:
        return f"  {wording.waiting_for(event)}"
    if isinstance(event, Restarted) and LOAD not in asked_figures(experiment.duel):
        return "Starting the servers anew, as one start may be lucky."
    if isinstance(event, VerdictOutOfReach):
        return "Ending early: at this noise, no verdict would come within the limit."
    if isinstance(event, CoolingStarted):
        return f"Cooling to {event.target_c:g} °C before {event.side.upper()} runs."
    if isinstance(event, WorkloadTooLong):
        latest_first = filter(None, (*reversed(experiment.parts), experiment.earlier))
        rule = command_of(experiment).rules(experiment.duel).get("workload_too_long", workload_too_long)
        found = (each for part in latest_first for each in rule(part) if each.side == event.side)
        return next(f"{each.message} {each.advice}" for each in found)
    return ""


def _settled(duel: Duel, run: Run) -> bool:
    return run.ended is not None and (run.counted is not None or not (run.ok and run.timed) or duel.ended is not None)


def _wait(loading: BackendLoading) -> Text:
    name = (loading.side.upper(), ON_EITHER[loading.side])
    return Text.assemble(name, f"  {wording.waiting_for(loading)}, {now() - loading.t:.0f} s")


def _line(view: View, duel: Duel, run: Run, names: dict[Side, str]) -> Text:
    name = (names[run.side].ljust(max(map(len, names.values()))), ON_EITHER[run.side])
    start = Text.assemble(f"{view.line_start(duel, run)}{wording.round_name(run):<9} ", name, "  ")
    if run.ended and not run.ok:
        said = run.failure and run.failure.message
        return start + wording.one_line(said or "cancelled")
    if not run.timed:
        return start + f"{metrics.output_tokens(run):>4,} tok  {wording.one_line(run.prompt.kind, 40)}".rstrip()
    if not run.stream.chunks:
        doing = "model load and prefill" if run.side in duel.loading else "prefill"
        return start + f"{doing}, {now() - (run.sent_t or run.started.t):.0f} s"
    exact = metrics.output_tokens_exact(run)
    parts = [
        f"TTFT {wording.duration(metrics.ttft_ms(run)):>8}",
        f"{wording.rate(metrics.decode_tps(run), exact):>6} tok/s",
        f"{wording.about(exact) + format(metrics.output_tokens(run), ','):>4} tok",
    ]
    if (view.shows_memory or MEMORY in asked_figures(duel)) and (used := metrics.memory_bytes(run)):
        parts.append(wording.size(used))
    if load_ms := run.load_ms:
        parts.append(f"load {wording.duration(load_ms)}")
    if run.counted and run.started.purpose == "measured":
        state, detail = wording.prompt_flag(check := check_prompt(run))
        parts.append(f"{state} {detail}" if check.state == "truncated" else state)
        parts += ["context shifted"] if shifted_tokens(run) else []
    return start + "  ".join([*parts, *(["model loaded"] if run.loaded_model else [])])
