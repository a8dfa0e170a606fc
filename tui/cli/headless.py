"""A duel without the screen: a line for each run, then the closing table."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from backends.analysis import metrics
from backends.analysis.state import Duel, Run
from backends.analysis.truncation import check_prompt
from backends.duel.plan import Plan
from backends.duel.session import Session
from backends.errors import UsageError
from tui import wording
from tui.cli import outcome
from tui.cli.config import Config
from tui.cli.statuses import Status
from tui.reports.table import closing_table

_BEAT_S = 0.25


def run_headless(config: Config, session: Session, plan: Plan) -> Status:
    duel = Duel()
    with session:
        session.start(plan)
        interrupted = follow(session, duel, None if plan.rounds is None else 2 * (plan.rounds + plan.warmup))
    if duel.ended and duel.ended.misused and duel.ended.failure:
        raise UsageError(duel.ended.failure.message, duel.ended.failure.advice)
    console = outcome.console(config)
    try:
        console.print(closing_table(duel))
        if session.recorder and session.recorder.path:
            console.print(Text(f"Recorded in {session.recorder.path}", "dim"), soft_wrap=True)
    finally:
        # A reader that has gone away, as `head` does, must not cost the JSON file.
        status = outcome.conclude(config, duel, interrupted)
    return status


def follow(session: Session, duel: Duel, expected_runs: int | None) -> bool:
    """Shows progress until the duel ends, and says whether it was interrupted."""
    errors = Console(stderr=True, highlight=False)
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    progress = Progress(*columns, console=errors, auto_refresh=False, transient=True, disable=not errors.is_terminal)
    told = 0
    with _interruptible(session.cancel) as interrupted, progress:
        task = progress.add_task("connecting", total=expected_runs)
        while duel.ended is None:
            time.sleep(_BEAT_S)
            for event in session.take():
                duel.apply(event)
            while told < len(duel.runs) and _settled(duel, duel.runs[told]):
                errors.print(Text(_line(duel.runs[told])), soft_wrap=True)
                told += 1
            doing = " | ".join(_line(run) for run in duel.runs[told:])
            waiting = "waiting for a model to load" if duel.loading else ""
            progress.update(task, completed=told, description=doing or waiting, refresh=True)
    return interrupted.is_set()


@contextmanager
def _interruptible(cancel: Callable[[], None]) -> Iterator[threading.Event]:
    interrupted = threading.Event()

    def on_signal(*_: object) -> None:
        interrupted.set()
        cancel()

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _settled(duel: Duel, run: Run) -> bool:
    return run.ended is not None and (run.counted is not None or not run.ok or duel.ended is not None)


def _line(run: Run) -> str:
    start = f"{wording.round_name(run):<9} {run.side.upper()}  "
    if run.ended and not run.ok:
        return start + (wording.one_line(run.failure.message) if run.failure else "cancelled")
    if not run.stream.chunks:
        return start + "waiting for the first token"
    exact = metrics.output_tokens_exact(run)
    parts = [
        f"TTFT {wording.duration(metrics.ttft_ms(run)):>8}",
        f"{wording.rate(metrics.decode_tps(run), exact):>6} tok/s",
        f"{wording.about(exact) + format(metrics.output_tokens(run), ','):>4} tok",
    ]
    if run.counted and run.started.purpose == "measured":
        state, detail = wording.prompt_flag(check := check_prompt(run))
        parts.append(f"{state} {detail}" if check.state == "truncated" else state)
    return start + "  ".join([*parts, *(["model loaded"] if run.loaded_model else [])])
