"""Findings on what disturbed the runs."""

import statistics
from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.findings.hardware import slowdown_of
from backends.analysis.prompts.conversation import listed
from backends.analysis.setups.server_change import server_change
from backends.analysis.speed.fairness import sharing_a_device
from backends.analysis.speed.figures import DECODE, TTFT
from backends.analysis.speed.pairing import counts, measures
from backends.analysis.speed.stalls import stalling
from backends.analysis.speed.stats import outliers
from backends.model.events import BUSY_PERCENT
from backends.model.observations import Finding

_FEWEST_SAMPLES = 4
_BUSY_GPU_PERCENT = 10
"""Programs take turns on a GPU, so all of that time is lost to the server."""
# Each figure with its unit, and the least that counts as far from its median: a share, and an amount.
_OUTLYING = ((DECODE, "tok/s", 0.2, 0), (TTFT, "ms TTFT", 0.5, 50))


def contention(duel: Duel) -> Iterator[Finding]:
    sharing = sorted({side.upper() for pair in sharing_a_device(duel) for side in pair})
    if sharing:
        message = "Both sides ran at once on one machine, so each slowed the other."
        if len(duel.sides) > 2:
            message = f"{listed(sharing)} each ran at once with another side on the same machine, which slowed them."
        yield Finding("contention", None, "warning", message, "Use alternating mode to compare speed.")


def model_loaded(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if run.loaded_model:
            took = f" in {run.usage.load_ms / 1000:.1f} s" if run.usage.load_ms else ""
            message = f"{run.side.upper()} loaded its model{took} during round {run.started.round}."
            left_out = ", and the round is left out of the verdict" if duel.candidates else ""
            detail = f"That is part of its TTFT{left_out}."
            yield Finding("model_loaded", run.side, "warning", message, "Run again, or use --warmup 1.", detail)


def busy_machine(duel: Duel) -> Iterator[Finding]:
    if seen := _busy_gpu(duel) or _busy_cpu(duel):
        advice = "Stop that work, or wait until it has finished."
        yield Finding("busy_machine", None, "warning", seen, advice, "That slows a server, and not evenly.")


def _busy_cpu(duel: Duel) -> str | None:
    samples = [percent for run in duel.measured() for percent in run.peaks.background_percents]
    if len(samples) < _FEWEST_SAMPLES:
        return None
    usual = statistics.median(samples)
    if usual < BUSY_PERCENT:
        return None
    return _others_used(usual, "the CPU", (duel.timeline or duel.readings)[-1].cpu.busiest)


def _busy_gpu(duel: Duel) -> str | None:
    """A sentence on other work on a side's GPU, or None.

    The load is by process where the driver tells them apart, and otherwise from before the first request.
    """
    for index in sorted({index for run in duel.measured() for index in run.peaks.gpus}):
        readings = [(each.at_rest, gpu) for each in duel.timeline for gpu in each.gpus if gpu.index == index]
        samples = [gpu.background_percent for _, gpu in readings if gpu.background_percent is not None]
        if len(samples) >= _FEWEST_SAMPLES and (mean := statistics.fmean(samples)) >= _BUSY_GPU_PERCENT:
            return _others_used(mean, f"GPU {index}", statistics.mode(gpu.busiest for _, gpu in readings))
        resting = [gpu.busy_percent for at_rest, gpu in readings if at_rest and gpu.busy_percent is not None]
        least = min(resting, default=0)
        if len(resting) > 1 and least >= BUSY_PERCENT:
            return f"GPU {index} was {least}% busy before llmduel had sent a request, so something else is using it."
    return None


def _others_used(percent: float, device: str, busiest: str | None) -> str:
    culprit = f", above all {busiest}" if busiest else ""
    return f"Other processes used {percent:.0f}% of {device} during the runs{culprit}."


def timer_late(duel: Duel) -> Iterator[Finding]:
    runs = [run for run in duel.measured() if run.timer_delays]
    if not runs:
        return
    spoiled = [run for run in runs if run.mistimed]
    lapses = [(late.ms, run) for run in spoiled or runs for late in run.timer_delays]
    ms, run = max(lapses, key=lambda lapse: lapse[0])
    effect = "A stall there may be llmduel's own."
    if spoiled:
        whose = "Its" if len(spoiled) == 1 else f"In {len(spoiled)} runs, the"
        left_out = ", so that round is left out of the verdict" if duel.candidates else ""
        effect = f"{whose} first or last chunk was stamped late{left_out}."
    message = f"llmduel's timing loop was {ms:,.0f} ms or more late in {run.side.upper()}'s round {run.started.round}."
    advice = "Run again on a quieter machine, or leave llmduel a core."
    yield Finding("timer_late", None, "warning" if spoiled else "note", message, advice, effect)


def stalls_often(duel: Duel) -> Iterator[Finding]:
    for side in duel.candidates:
        found = stalling(duel, side)
        if not found or not found.clear:
            continue
        # A slowdown, or a throttled run, has a finding of its own.
        if slowdown_of(duel, found.side) or any("thermal" in run.peaks.limits for run in duel.measured(found.side)):
            continue
        message = (
            f"{found.side.upper()} stalled in {len(found.stalled)} of {found.rounds} rounds, and "
            f"{found.other.upper()} in {len(found.others) or 'none'}: it paused, or fell far below its own usual speed."
        )
        detail = "A verdict describes the usual round, and may not show this."
        advice = "See each round with `llmduel report --format csv`, and the server's log for what it did meanwhile."
        yield Finding("stalls_often", found.side, "warning", message, advice, detail)


def outlier(duel: Duel) -> Iterator[Finding]:
    advice = "Run again on a quiet machine, or for more rounds."
    for side in duel.sides:
        # A slowdown, or a throttled run, has a finding of its own.
        if slowdown_of(duel, side) or server_change(duel.measured(side)):
            continue
        runs = [run for run in duel.measured(side) if counts(run) and "thermal" not in run.peaks.limits]
        # Prompts of different lengths are expected to wait differently.
        alike = len({run.started.prompt for run in runs}) == 1
        outlying = _OUTLYING if alike else _OUTLYING[:1]
        for figure, unit, share, gap in outlying:
            measured = [
                (run.started.round, value) for run in runs if measures(run, figure) and (value := figure.of(run))
            ]
            values = [value for _, value in measured]
            for place in outliers(values, share, gap):
                message = (
                    f"In round {measured[place][0]}, {side.upper()} had {values[place]:,.1f} {unit} against its usual "
                    f"{statistics.median(values):,.1f}."
                )
                yield Finding("outlier", side, "note", message, advice)
