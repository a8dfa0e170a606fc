"""The finding on a side that decodes far more slowly than its memory allows."""

import statistics
from collections.abc import Iterator
from typing import Literal

from backends.analysis.ceiling import words
from backends.analysis.ceiling.shortfall import shortfall
from backends.analysis.duel import Duel
from backends.model.events import BUSY_PERCENT
from backends.model.observations import Finding
from backends.model.requests import Side


def below_ceiling(duel: Duel) -> Iterator[Finding]:
    for side in duel.sides:
        if not (short := shortfall(duel, side)):
            continue
        limit, few = short.limit, short.few_threads
        summary = f"{side.upper()} decodes at {limit.decode_tps:.1f} tok/s, only {words.share_of_memory(limit)}."
        detail = words.working(limit)
        if few:
            detail += f" {words.on_few_threads(few)}"
        if limit.cpu_share and _shared_the_cpu(duel, side):
            advice = "Other processes were using the CPU, so stop them and measure again."
        elif few and short.threads_may_explain:
            advice = f"Give it up to {few.cores} threads."
        else:
            advice = "To find the cause, run `llmduel explain` on that side alone."
        severity: Literal["note", "warning"] = "note" if short.threads_may_explain else "warning"
        yield Finding("below_ceiling", side, severity, summary, advice, detail)


def _shared_the_cpu(duel: Duel, side: Side) -> bool:
    percents = [percent for run in duel.measured(side) for percent in run.peaks.background_percents]
    return bool(percents) and statistics.fmean(percents) >= BUSY_PERCENT
