"""B against A on each metric, from the rounds in which both sides ran cleanly."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal
from urllib.parse import urlsplit

from backends.analysis.interval import mean_interval
from backends.analysis.metrics import DECODE, METRICS, TOTAL, Metric, cache_hit, output_tokens, output_tokens_exact
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.truncation import check_prompt
from backends.events import SIDES

_LENGTH_TOLERANCE = 0.05
_TUNNELLED = "behind a tunnel"


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["a", "b", "same", "undecided"]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None
    unfair: bool = False


def counts(run: Run) -> bool:
    return run.started.purpose == "measured" and run.ok and not run.loaded_model and not run.mistimed


def pairs(duel: Duel) -> list[tuple[Run, Run]]:
    a, b = ({run.started.round: run for run in duel.measured(side) if counts(run)} for side in SIDES)
    return [(a[number], b[number]) for number in a if number in b]


def verdicts(duel: Duel) -> dict[str, Verdict]:
    return {metric.key: verdict(duel, metric) for metric in METRICS}


def verdict(duel: Duel, metric: Metric) -> Verdict:
    if duel.at_once > 1 or len(duel.parts) > 1:
        return Verdict(
            "undecided", reason="several requests at once" if len(duel.parts) == 1 else "a sweep", unfair=True
        )
    paired = pairs(duel)
    if not paired:
        if failed := [side.upper() for side in SIDES if any(run.failed for run in duel.measured(side))]:
            return Verdict("undecided", reason=f"{' and '.join(failed)} failed")
        if any(run.mistimed for run in duel.measured()):
            return Verdict("undecided", reason="llmduel's timing was late")
    if metric is DECODE and not all(_counted_alike(a, b) for a, b in paired):
        return Verdict("undecided", reason="a server gives no token count", unfair=True)
    values = [(metric.of(a), metric.of(b)) for a, b in paired]
    ratios = [b / a for a, b in values if a and b]
    judged = judge(ratios, duel.started.tolerance if duel.started else 0, metric.higher_is_better)
    if unfairness := _unfairness(duel, paired, metric):
        return replace(judged, outcome="undecided", reason=unfairness, unfair=True)
    return replace(judged, reason="not measurable") if paired and not ratios else judged


def judge(ratios: Sequence[float], tolerance: float, higher_is_better: bool) -> Verdict:
    """From each round's B / A."""
    logs = [math.log(ratio) for ratio in ratios]
    ratio = math.exp(statistics.fmean(logs)) if logs else None
    if (interval := mean_interval(logs)) is None:
        return Verdict("undecided", ratio, reason="too few rounds")
    low, high = map(math.exp, interval)
    if low >= 1 - tolerance and high <= 1 + tolerance:
        return Verdict("same", ratio, low, high)
    if low > 1 or high < 1:
        return Verdict("b" if (low > 1) == higher_is_better else "a", ratio, low, high)
    return Verdict("undecided", ratio, low, high, "too early to tell")


def _counted_alike(a: Run, b: Run) -> bool:
    """Chunks stand in for tokens only where both sides cut the same text into as many."""
    if output_tokens_exact(a) and output_tokens_exact(b):
        return True
    return (a.reasoning, a.text, output_tokens(a)) == (b.reasoning, b.text, output_tokens(b))


def _unfairness(duel: Duel, paired: list[tuple[Run, Run]], metric: Metric) -> str | None:
    runs = duel.measured()
    if hot := next((run for run in runs if "thermal" in run.peaks.limits), None):
        return f"the {hot.peaks.throttled_device} was throttling"
    if share_a_device(duel):
        return "both sides ran at once on one device"
    if metric is DECODE:
        return None
    for run in runs:
        if check_prompt(run).state == "truncated":
            return f"{run.side.upper()}'s prompt was cut"
        if cache_hit(run):
            return f"{run.side.upper()}'s prompt came from its cache"
    if metric is TOTAL and paired:
        by_tokens = all(output_tokens_exact(run) for pair in paired for run in pair)
        a, b = (
            sum(output_tokens(run) if by_tokens else len(run.reasoning + run.text) for run in side)
            for side in zip(*paired, strict=True)
        )
        if abs(b - a) > _LENGTH_TOLERANCE * a:
            return "the replies differ in length"
    return None


def share_a_device(duel: Duel) -> bool:
    """In parallel mode on one machine, unless each side is seen on cards of its own."""
    if not duel.started or duel.started.mode != "parallel":
        return False
    a, b = ([run for run in duel.measured(side) if run.stream.chunks and run.backend] for side in SIDES)
    if not a or not b:
        return False
    exporters_a, exporters_b = (set(seen.exporters if (seen := runs[0].peaks.whereabouts) else ()) for runs in (a, b))
    machine = _machine(a[0])
    if machine != _machine(b[0]):
        # One machine can go by two names.
        return bool(exporters_a & exporters_b)
    if machine == _TUNNELLED and exporters_a and exporters_b:
        return not exporters_a.isdisjoint(exporters_b)
    cards_a, cards_b = (set[int]().union(*(run.peaks.gpus for run in runs)) for runs in (a, b))
    return not (cards_a and cards_b and cards_a.isdisjoint(cards_b))


def _machine(run: Run) -> str | None:
    """None is this one, and so is what lies behind a local proxy, unless exporters say otherwise."""
    seen = run.peaks.whereabouts
    if run.backend is None or (seen and (not seen.elsewhere or (seen.relayed and not seen.exporters))):
        return None
    if run.backend.local:
        return _TUNNELLED if seen else None
    return urlsplit(run.backend.url).hostname
