"""Each side against A on each figure, from the rounds in which both ran cleanly."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed.fairness import Sample, objection, objection_to_any_ratio
from backends.analysis.speed.figures import FIGURES, Figure, Footing
from backends.analysis.speed.same_work import Basis, Pairs, basis_of, common_length, length, on_footing
from backends.analysis.speed.stats import beyond_fence, mean_interval
from backends.analysis.speed.unfair import Unfair
from backends.model.requests import Side

_PAST_TOLERANCE = 0.26
"""How far past the tolerance a winner's estimate must lie, as a share of the interval's half-width."""
_EXCUSABLE_SHARE = 0.25


class Undecided(Enum):
    """Why there is no winner. `{culprit}` is a side or a device."""

    ONE_SIDE = "there is only one side"
    TOO_FEW_ROUNDS = "too few rounds"
    TOO_EARLY = "too early to tell"
    TOO_NOISY = "the gap is within the noise"
    NEAR_TOLERANCE = "too close to the tolerance"
    NOT_MEASURABLE = "not measurable"
    FAILED = "{culprit} failed"
    TIMER_LATE = "llmduel's timing was late"
    SLOW_ROUNDS = "{culprit} was far slower in some rounds"


@dataclass(frozen=True)
class Verdict:
    outcome: Side | Literal["same", "undecided"]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    cause: Undecided | Unfair | None = None
    culprits: tuple[str, ...] = ()
    """The sides, or the device, that the cause is about."""
    outlier_rounds: tuple[int, ...] = ()
    """Those that are left out of the ratio."""
    basis: Basis = Basis.TOKENS
    common_length: int | None = None
    """Where one side's replies are the longer: how much of a reply was usually compared, in the unit of `basis`."""

    @property
    def unfair(self) -> bool:
        return isinstance(self.cause, Unfair)

    @property
    def reason(self) -> str | None:
        return self.cause.value.format(culprit=" and ".join(map(str.upper, self.culprits))) if self.cause else None

    def undecided(self, cause: Undecided | Unfair, *culprits: str) -> "Verdict":
        return replace(self, outcome="undecided", cause=cause, culprits=culprits)


_NO_FIGURES = Verdict("undecided")


def counts(run: Run) -> bool:
    return run.started.purpose == "measured" and run.ok and not run.loaded_model and not run.mistimed


def measures(run: Run, figure: Figure) -> bool:
    """Whether this figure of a run holds for a new prompt."""
    return not (run.drafts_repeated and Unfair.DRAFTS_REPEATED in figure.voided_by)


def pairs(duel: Duel, side: Side = "b") -> list[tuple[Run, Run]]:
    """A's run and this side's, of each round that counts for both."""
    a, b = ({run.started.round: run for run in duel.measured(each) if counts(run)} for each in ("a", side))
    return [(a[number], b[number]) for number in a if number in b]


def _runs_of_pair(duel: Duel, side: Side) -> list[Run]:
    return [run for run in duel.measured() if run.side in ("a", side)]


def comparisons(duel: Duel) -> dict[Side, dict[str, Verdict]]:
    return {side: verdicts(duel, side) for side in duel.candidates}


def verdicts(duel: Duel, side: Side = "b") -> dict[str, Verdict]:
    return {figure.key: verdict(duel, figure, side) for figure in FIGURES}


def verdict(duel: Duel, figure: Figure, side: Side = "b") -> Verdict:
    if not duel.candidates:
        return _NO_FIGURES.undecided(Undecided.ONE_SIDE)
    samples = Sample(duel, "a", "a"), Sample(duel, side, side)
    paired = pairs(duel, side)
    if unfair := objection_to_any_ratio(figure, samples, paired):
        return _NO_FIGURES.undecided(*unfair)
    if not paired:
        runs = _runs_of_pair(duel, side)
        if failed := sorted({run.side for run in runs if run.failed}):
            return _NO_FIGURES.undecided(Undecided.FAILED, *failed)
        if any(run.mistimed for run in runs):
            return _NO_FIGURES.undecided(Undecided.TIMER_LATE)
    basis = basis_of(figure, paired)
    usable = [pair for pair in paired if all(measures(run, figure) for run in pair)]
    by_prompt = _ratios(usable, figure, basis)
    tolerance = duel.started.tolerance if duel.started else 0
    judged = judge(by_prompt, tolerance, figure.higher_is_better, side, len(duel.candidates))
    judged = replace(judged, basis=basis, common_length=usual_common_length(usable, figure, basis))
    if unfair := objection(figure, samples, paired, basis):
        return judged.undecided(*unfair)
    if judged.outcome == "undecided" and len(usable) < len(paired) / 2:
        culprits = sorted({run.side for pair in paired for run in pair if run.drafts_repeated})
        return judged.undecided(Unfair.DRAFTS_REPEATED, *culprits)
    if stalled := _one_sided(judged, by_prompt, figure, len(usable), side):
        return judged.undecided(Undecided.SLOW_ROUNDS, stalled)
    return judged.undecided(Undecided.NOT_MEASURABLE) if paired and not by_prompt else judged


def _ratios(paired: Pairs, figure: Figure, basis: Basis) -> list[dict[int, float]]:
    """For each prompt, the ratio to A in each of its rounds."""
    by_prompt: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for a, b in paired:
        up_to = common_length([length(a, basis), length(b, basis)])
        of_a, of_b = on_footing(a, figure, basis, up_to), on_footing(b, figure, basis, up_to)
        if of_a and of_b:
            by_prompt[a.started.prompt][a.started.round] = of_b / of_a
    return list(by_prompt.values())


def usual_common_length(paired: Pairs, figure: Figure, basis: Basis) -> int | None:
    """None unless decode speed is compared, and one side's replies are on the whole longer than the other's."""
    if figure.footing is not Footing.REPLY_TEXT or not paired:
        return None
    lengths = [(length(a, basis), length(b, basis)) for a, b in paired]
    if common_length([statistics.fmean(of_one_side) for of_one_side in zip(*lengths, strict=True)]) is None:
        return None
    return round(statistics.median(map(min, lengths)))


def judge(
    by_prompt: Sequence[Mapping[int, float]],
    tolerance: float,
    higher_is_better: bool,
    side: Side = "b",
    comparisons: int = 1,
) -> Verdict:
    """From each round's ratio to A. A round is an outlier only among those of its prompt: another may favour a side."""
    outliers = sorted(number for ratios in by_prompt for number in _outlying_rounds(ratios))
    logs = [math.log(ratio) for ratios in by_prompt for number, ratio in ratios.items() if number not in outliers]
    if not logs:
        return _NO_FIGURES.undecided(Undecided.TOO_FEW_ROUNDS)
    judged = decide(statistics.fmean(logs), mean_interval(logs, comparisons), tolerance, higher_is_better, side)
    return replace(judged, outlier_rounds=tuple(outliers))


def _outlying_rounds(ratios: Mapping[int, float]) -> list[int]:
    rounds = list(ratios)
    logs = [math.log(ratio) for ratio in ratios.values()]
    return [rounds[place] for place in beyond_fence(logs)]


def decide(
    mean: float, interval: tuple[float, float] | None, tolerance: float, higher_is_better: bool, side: Side = "b"
) -> Verdict:
    """From the logarithm of a ratio to A, and its interval."""
    judged = Verdict("undecided", math.exp(mean))
    if interval is None:
        return judged.undecided(Undecided.TOO_FEW_ROUNDS)
    low, high = map(math.exp, interval)
    judged = replace(judged, low=low, high=high)
    margin = _PAST_TOLERANCE * (mean - interval[0])
    if low >= 1 - tolerance and high <= 1 + tolerance:
        return replace(judged, outcome="same")
    if low <= 1 <= high:
        return judged.undecided(Undecided.TOO_EARLY)
    if math.exp(mean - margin) > 1 + tolerance or math.exp(mean + margin) < 1 - tolerance:
        return replace(judged, outcome=side if (low > 1) == higher_is_better else "a")
    return judged.undecided(Undecided.NEAR_TOLERANCE)


def _one_sided(
    judged: Verdict, by_prompt: Iterable[Mapping[int, float]], figure: Figure, rounds: int, candidate: Side
) -> Side | None:
    """The side that would be excused: the rounds left out are many, and go against it, yet it does not lose."""
    ratios = [ratio for each in by_prompt for number, ratio in each.items() if number in judged.outlier_rounds]
    against = sum(1 if (ratio < (judged.ratio or 1)) == figure.higher_is_better else -1 for ratio in ratios)
    side: Side = candidate if against > 0 else "a"
    excused = judged.outcome in ("same", side)
    return side if excused and abs(against) >= max(2, rounds * _EXCUSABLE_SHARE) else None
