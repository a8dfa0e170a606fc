"""Findings on what disturbed the runs."""

import statistics
from collections.abc import Iterator

from backends.analysis.findings.finding import Finding
from backends.analysis.findings.heat import slide_of
from backends.analysis.metrics import decode_tps, ttft_ms
from backends.analysis.state import Duel
from backends.analysis.trends import outliers
from backends.analysis.verdicts import counts, share_a_device
from backends.events import BUSY_PERCENT, SIDES

_FEWEST_SAMPLES = 4
# Each figure with its unit, and the least that counts as far from its median: a share, and an amount.
_OUTLYING = ((decode_tps, "tok/s", 0.2, 0), (ttft_ms, "ms TTFT", 0.5, 50))


def contention(duel: Duel) -> Iterator[Finding]:
    if share_a_device(duel):
        message = "Both sides ran at once on one machine, so each slowed the other."
        yield Finding("contention", None, "warning", message, "Use alternating mode to compare speed.")


def model_loaded(duel: Duel) -> Iterator[Finding]:
    for run in duel.measured():
        if run.loaded_model:
            took = f" in {run.usage.load_ms / 1000:.1f} s" if run.usage.load_ms else ""
            message = (
                f"{run.side.upper()} loaded its model{took} during round {run.started.round}. "
                "That is part of its TTFT, and the round is left out of the verdict."
            )
            yield Finding("model_loaded", run.side, "warning", message, "Run again, or use --warmup 1.")


def busy_machine(duel: Duel) -> Iterator[Finding]:
    samples = [percent for run in duel.measured() for percent in run.peaks.bystander_percents]
    if len(samples) >= _FEWEST_SAMPLES and (usual := statistics.median(samples)) >= BUSY_PERCENT:
        name = duel.readings[-1].cpu.busiest
        message = (
            f"Other processes used {usual:.0f}% of the CPU during the runs{f', above all {name}' if name else ''}. "
            "That slows a server, and not evenly."
        )
        yield Finding("busy_machine", None, "warning", message, "Stop them, or wait until they have finished.")


def timer_late(duel: Duel) -> Iterator[Finding]:
    runs = [run for run in duel.measured() if run.lapses]
    if not runs:
        return
    spoiled = [run for run in runs if run.mistimed]
    ms, run = max(((late.ms, run) for run in spoiled or runs for late in run.lapses), key=lambda lapse: lapse[0])
    effect = "A stall there may be llmduel's own."
    if spoiled:
        whose = "Its" if len(spoiled) == 1 else f"In {len(spoiled)} runs, the"
        effect = f"{whose} first or last chunk was stamped late, so that round is left out of the verdict."
    message = (
        f"llmduel's timing loop was {ms:,.0f} ms or more late in "
        f"{run.side.upper()}'s round {run.started.round}. {effect}"
    )
    advice = "Run again on a quieter machine, or leave llmduel a core."
    yield Finding("timer_late", None, "warning" if spoiled else "note", message, advice)


def outlier(duel: Duel) -> Iterator[Finding]:
    for side in SIDES:
        # A slide, or a throttled run, has a finding of its own.
        if slide_of(duel, side):
            continue
        runs = [run for run in duel.measured(side) if counts(run) and "thermal" not in run.peaks.limits]
        # Prompts of different lengths are expected to wait differently.
        alike = len({run.started.prompt for run in runs}) == 1
        for figure, unit, share, gap in _OUTLYING if alike else _OUTLYING[:1]:
            measured = [(run.started.round, value) for run in runs if (value := figure(run))]
            values = [value for _, value in measured]
            for place in outliers(values, share, gap):
                message = (
                    f"In round {measured[place][0]}, {side.upper()} had {values[place]:,.1f} {unit} against its usual "
                    f"{statistics.median(values):,.1f}. The round still counts, and widens the interval."
                )
                yield Finding("outlier", side, "note", message, "Run again on a quiet machine, or for more rounds.")
