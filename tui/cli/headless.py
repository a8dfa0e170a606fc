"""A duel without the screen: a line for each run, then the closing table."""

from backends.analysis import metrics
from backends.analysis.findings.setup import workload_too_long
from backends.analysis.losses import shifted_tokens
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.truncation import check_prompt
from backends.duel.comparison import Comparison, duel_job
from backends.duel.plan import Plan
from backends.model.errors import ExitStatus
from backends.model.events import AnyEvent, CoolingStarted, WorkloadTooLong
from tui import wording
from tui.cli import outcome
from tui.cli.config import Config
from tui.cli.following import ProgressDisplay
from tui.reports.terminal import closing_table


def run_headless(config: Config, comparison: Comparison, *plans: Plan) -> ExitStatus:
    duel, told = comparison.duel, 0
    counts = [None if plan.rounds is None else 2 * (plan.rounds * plan.at_once + plan.warmup) for plan in plans]
    with comparison, ProgressDisplay(comparison, None if None in counts else sum(filter(None, counts))) as progress:
        comparison.start(duel_job(*plans))
        for events in progress.batches():
            for event in events:
                if notice := _notice(duel, event):
                    progress.say(notice)
            runs = [(part, run) for part in duel.parts for run in part.runs]
            while told < len(runs) and _settled(*runs[told]):
                progress.say(_line(*runs[told]))
                told += 1
            streaming = " | ".join(_line(*entry) for entry in runs[told : told + 2])
            progress.show(wording.cooling(duel) or streaming, completed=told)
    recording = comparison.recorder.path if comparison.recorder else None
    return outcome.report(config, duel, closing_table(duel), progress.interrupted, recording)


def _notice(duel: Duel, event: AnyEvent) -> str:
    if isinstance(event, CoolingStarted):
        return f"cooling to {event.target_c:g} °C before {event.side.upper()} runs"
    if isinstance(event, WorkloadTooLong):
        found = (each for part in reversed(duel.parts) for each in workload_too_long(part) if each.side == event.side)
        return next(f"{each.message} {each.advice}" for each in found)
    return ""


def _settled(duel: Duel, run: Run) -> bool:
    return run.ended is not None and (run.counted is not None or not run.ok or duel.ended is not None)


def _line(duel: Duel, run: Run) -> str:
    point = wording.point_name(duel.point) + "  " if duel.point else ""
    start = f"{point}{wording.round_name(run):<9} {run.side.upper()}  "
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
        parts += ["window shifted"] if shifted_tokens(run) else []
    return start + "  ".join([*parts, *(["model loaded"] if run.loaded_model else [])])
