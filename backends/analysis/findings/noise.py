"""Findings on what disturbed the runs."""

import statistics
from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.findings.hardware import slowdown_of
from backends.analysis.prompts.conversation import listed
from backends.analysis.setups.server_change import server_change
from backends.analysis.setups.slow_settings import works_on_cpu
from backends.analysis.speed.fairness import sharing_a_device
from backends.analysis.speed.figure import Figure
from backends.analysis.speed.figures import DECODE, PREFILL, TOTAL, TTFT
from backends.analysis.speed.pairing import counts, measures
from backends.analysis.speed.stalls import stalling
from backends.analysis.speed.stats import outliers
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.model.events import BUSY_PERCENT
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.setup import SetupKey

_FEWEST_SAMPLES = 4
_BUSY_GPU_PERCENT = 10
"""Programs take turns on a GPU, so all of that time is lost to the server."""
_SPARE_BESIDE_A_GPU_PERCENT = 70
"""A server whose model is on the GPU needs a core or two to feed it."""
_LOAD_NOISE_PERCENT = 5
# Each figure with its unit, and the least that counts as far from its median: a share, and an amount.
_OUTLYING = ((DECODE, "tok/s", 0.2, 0), (TTFT, "ms", 0.5, 50))
_MOVED_BY = {DECODE.key: (DECODE, TOTAL), TTFT.key: (TTFT, PREFILL, TOTAL)}
"""By the key of an outlying figure: the figures whose result it can move."""


def contention(duel: Duel) -> Iterator[Finding]:
    sharing = sorted({side.upper() for pair in sharing_a_device(duel) for side in pair})
    if sharing:
        message = "Both sides ran at once on one machine, so each slowed the other."
        if len(duel.sides) > 2:
            message = f"{listed(sharing)} each ran at once with another side on the same machine, which slowed them."
        yield Finding("contention", None, "warning", message, "To compare speeds, use --mode alternating.")


def model_loaded(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if run.loaded_model:
            took = f" in {run.usage.load_ms / 1000:.1f} s" if run.usage.load_ms else ""
            message = f"{run.side.upper()} loaded its model{took} during round {run.started.round}."
            left_out = ", and the round is left out of the verdict" if duel.candidates else ""
            detail = f"That is part of its TTFT{left_out}."
            yield Finding("model_loaded", run.side, "warning", message, "Run again, or use --warmup 1.", detail)


def busy_machine(duel: Duel) -> Iterator[Finding]:
    advice = "That makes speeds low and uneven: stop that work, or wait for it to finish."
    if seen := _busy_gpu(duel):
        yield Finding("busy_machine", None, "warning", seen, advice)
        return
    samples = [percent for run in duel.measured() for percent in run.peaks.background_percents]
    if len(samples) < _FEWEST_SAMPLES or (percent := statistics.median(samples)) < BUSY_PERCENT:
        return
    seen = _others_used(percent, "the CPU", (duel.timeline or duel.readings)[-1].cpu.busiest)
    here = [side for side in duel.sides if any(run.peaks.background_percents for run in duel.measured(side))]
    if any(percent > _spare_cpu_percent(duel, side) for side in here):
        yield Finding("busy_machine", None, "warning", seen, advice)
    else:
        on_gpus = all(works_on_cpu(duel, side) is False for side in here)
        detail = "That left enough cores, but may have taken some of the memory's bandwidth."
        yield Finding("busy_machine", None, "note", seen, "", "" if on_gpus else detail, aside=on_gpus)


def _spare_cpu_percent(duel: Duel, side: Side) -> float:
    """How much of the CPU other processes can use before they take cores from a side. 0 where that is not known."""
    seen = duel.setups.get(side)
    if seen is None:
        return 0
    if works_on_cpu(duel, side) is False:
        return _SPARE_BESIDE_A_GPU_PERCENT
    threads = seen.setup.get(SetupKey.THREADS)
    if not (isinstance(threads, int) and threads > 0 and seen.fast_cores):
        return 0
    return 100 * (1 - threads / seen.fast_cores) + _LOAD_NOISE_PERCENT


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
    culprit = f", mostly {busiest}," if busiest else ""
    return f"Other processes{culprit} used {percent:.0f}% of {device}."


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
        effect = f"{whose} first or last chunk was timed late{left_out}."
    message = f"llmduel's timer ran at least {ms:,.0f} ms late in {run.side.upper()}'s round {run.started.round}."
    advice = "Run again on a quieter machine, or leave one core free for llmduel."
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
            f"{found.other.upper()} in {len(found.others) or 'none'}."
        )
        detail = "It paused or fell far below its usual speed, which the verdict may not show."
        advice = "Find those rounds with `llmduel report --format csv`, and look them up in the server's log."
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
                    f"In round {measured[place][0]}, {side.upper()}'s {figure.title} was {values[place]:,.1f} {unit}, "
                    f"against its usual {statistics.median(values):,.1f}."
                )
                yield Finding("outlier", side, "note", message, advice, aside=not _left_open(duel, side, figure))


def _left_open(duel: Duel, side: Side, outlying: Figure) -> bool:
    """Whether a figure that was asked about depends on the outlying one, and has no verdict in spite of it."""
    asked = [figure for figure in asked_figures(duel) if figure in _MOVED_BY[outlying.key]]
    if not duel.candidates:
        return bool(asked)
    others = duel.candidates if side == "a" else [side]
    return any(verdict(duel, figure, other).outcome == "undecided" for figure in asked for other in others)
