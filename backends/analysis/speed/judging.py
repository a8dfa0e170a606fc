"""From the ratios of a duel's rounds to a winner, the same, or no verdict.

Rounds of one start share that start's luck. Where llmduel starts the servers, a winner is therefore judged on each
start's mean, and the rounds alone can show only that there is no gap.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from backends.analysis.speed.pairing import PromptGroup, RoundRatio
from backends.analysis.speed.same_work import Basis
from backends.analysis.speed.stats import Interval, beyond_fence, mean_interval, starts_interval, widened
from backends.analysis.speed.unfair import Unfair
from backends.model.requests import Side

_UNSEEN_NOISE = 0.12
"""That of a ratio on a shared machine, such as a CI runner."""
PAST_TOLERANCE = 0.26
"""How far past the tolerance a winner's estimate must lie, as a share of the interval's half-width."""


class Undecided(Enum):
    """Why there is no winner. `{culprit}` is a side or a device."""

    ONE_SIDE = "there is only one side"
    TOO_FEW_ROUNDS = "too few rounds"
    TOO_EARLY = "too early to tell"
    TOO_NOISY = "the gap is within the noise"
    OUT_OF_REACH = "too noisy to decide within the limit"
    ONE_START = "the gap was not checked after a restart"
    NEAR_TOLERANCE = "too close to the tolerance"
    NOT_MEASURABLE = "not measurable"
    FAILED = "{culprit} failed"
    TIMER_LATE = "llmduel's timer ran late"
    SLOW_ROUNDS = "{culprit} was far slower in some rounds"


_INCONCLUSIVE = (Undecided.TOO_EARLY, Undecided.NEAR_TOLERANCE, Undecided.OUT_OF_REACH, Undecided.ONE_START)


@dataclass(frozen=True)
class Verdict:
    """How one side stands to A in one figure."""

    outcome: Side | Literal["same", "undecided"]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    cause: Undecided | Unfair | None = None
    culprits: tuple[str, ...] = ()
    """The sides, or the device, that the cause is about."""
    outlier_rounds: tuple[int, ...] = ()
    """The rounds that are left out of the ratio."""
    basis: Basis = Basis.TOKENS
    common_length: int | None = None
    """Where one side's replies are the longer: how much of a reply was usually compared, in the unit of `basis`."""
    starts: int | None = None
    """How many starts the ratio is from. None where llmduel started neither side."""

    @property
    def unfair(self) -> bool:
        return isinstance(self.cause, Unfair)

    @property
    def has_winner(self) -> bool:
        return self.outcome not in ("same", "undecided")

    @property
    def inconclusive(self) -> bool:
        """Whether a fair comparison was made, and showed no gap beyond the tolerance."""
        return self.cause in _INCONCLUSIVE

    @property
    def reason(self) -> str | None:
        return self.cause.value.format(culprit=" and ".join(map(str.upper, self.culprits))) if self.cause else None

    def undecided(self, cause: Undecided | Unfair, *culprits: str) -> "Verdict":
        return replace(self, outcome="undecided", cause=cause, culprits=culprits)


NO_FIGURES = Verdict("undecided")


@dataclass(frozen=True)
class Rule:
    """What a gap is held to."""

    tolerance: float
    higher_is_better: bool = True
    side: Side = "b"
    comparisons: int = 1
    """How many verdicts share the 5% chance of a false winner."""
    between_starts: float | None = None
    """The standard deviation that the sides' starts are expected to add to a ratio. None where none was started."""
    restarts: bool = True
    """False for work that one start must see through, such as a soak."""


class Evidence:
    """The ratios of one comparison, without outliers."""

    def __init__(self, ratios: Sequence[RoundRatio]) -> None:
        self.outlier_rounds = _outlying_rounds(ratios)
        kept = [ratio for ratio in ratios if ratio.round not in self.outlier_rounds]
        self.logs = [ratio.log for ratio in kept]
        by_start: defaultdict[int, list[float]] = defaultdict(list)
        for ratio in kept:
            by_start[ratio.start].append(ratio.log)
        self._by_start = list(by_start.values())
        self.start_means = [statistics.fmean(logs) for logs in self._by_start]
        groups = {frozenset(ratio.group for ratio in kept if ratio.start == start) for start in by_start}
        self.start_weights = [len(logs) if len(groups) > 1 else 1 for logs in self._by_start]
        """Starts count alike, unless they had different prompts: a short start's few must not outweigh the rest."""

    @property
    def mean_of_starts(self) -> float:
        return statistics.fmean(self.start_means, self.start_weights)

    @property
    def round_noise(self) -> float:
        """The standard deviation of the rounds within a start. It is 0 until a start has two."""
        pairs = zip(self._by_start, self.start_means, strict=True)
        squares = sum((log - mean) ** 2 for logs, mean in pairs for log in logs)
        return math.sqrt(squares / max(1, len(self.logs) - len(self._by_start)))

    def within(self, tolerance: float) -> bool:
        """Whether no start showed a gap beyond the tolerance, less what its rounds' noise explains."""
        noise = self.round_noise
        pairs = zip(self._by_start, self.start_means, strict=True)
        return all(abs(mean) <= tolerance + 2 * noise / math.sqrt(len(logs)) for logs, mean in pairs)

    def expected_spread(self, between_starts: float) -> float:
        """The standard deviation that one start's mean is expected to have, from its start and from its rounds."""
        if len(self.logs) == len(self._by_start):
            # With one round for each start, as under `--on load`, the rounds' noise has not been seen by itself.
            return math.hypot(between_starts, _UNSEEN_NOISE)
        rounds_per_start = statistics.harmonic_mean(map(len, self._by_start))
        return math.hypot(between_starts, self.round_noise / math.sqrt(rounds_per_start))


def _outlying_rounds(ratios: Sequence[RoundRatio]) -> tuple[int, ...]:
    """A round is an outlier only among those of its prompt, and a whole start is never one: both may favour a side."""
    by_group: defaultdict[PromptGroup, list[RoundRatio]] = defaultdict(list)
    for ratio in ratios:
        by_group[ratio.group].append(ratio)
    far = [alike[place] for alike in by_group.values() for place in beyond_fence([ratio.log for ratio in alike])]
    starts_left = {ratio.start for ratio in ratios if ratio not in far}
    return tuple(sorted(ratio.round for ratio in far if ratio.start in starts_left))


def judge(ratios: Sequence[RoundRatio], rule: Rule) -> Verdict:
    evidence = Evidence(ratios)
    if not evidence.logs:
        return NO_FIGURES.undecided(Undecided.TOO_FEW_ROUNDS)
    judged = decide(statistics.fmean(evidence.logs), mean_interval(evidence.logs, rule.comparisons), rule)
    if rule.between_starts is not None:
        judged = _held_over_starts(judged, evidence, rule, rule.between_starts)
        judged = replace(judged, starts=len(evidence.start_means))
    return replace(judged, outlier_rounds=evidence.outlier_rounds)


def _held_over_starts(by_rounds: Verdict, evidence: Evidence, rule: Rule, between_starts: float) -> Verdict:
    means = evidence.start_means
    if by_rounds.outcome == "same" and evidence.within(rule.tolerance):
        return by_rounds
    if len(means) > 1:
        expected_sd = evidence.expected_spread(between_starts)
        interval = starts_interval(means, evidence.start_weights, expected_sd, rule.comparisons)
        return decide(evidence.mean_of_starts, interval, rule)
    if not (by_rounds.has_winner and by_rounds.low and by_rounds.high):
        return by_rounds
    of_rounds = math.log(by_rounds.low), math.log(by_rounds.high)
    judged = decide(means[0], widened(of_rounds, between_starts, rule.comparisons), rule)
    return judged.undecided(Undecided.ONE_START) if rule.restarts or not judged.has_winner else judged


def with_room_for_starts(judged: Verdict, ratios: Sequence[RoundRatio], rule: Rule) -> Verdict:
    """The verdict with an interval that allows for the starts' luck even where the rounds show no gap."""
    evidence = Evidence(ratios)
    if rule.between_starts is None or judged.ratio is None:
        return judged
    if (of_rounds := mean_interval(evidence.logs)) is None:
        return replace(judged, low=None, high=None)
    low, high = widened(of_rounds, rule.between_starts / math.sqrt(len(evidence.start_means)))
    half_width = math.exp((high - low) / 2)
    return replace(judged, low=judged.ratio / half_width, high=judged.ratio * half_width)


def decide(mean: float, interval: Interval | None, rule: Rule) -> Verdict:
    """From the logarithm of a ratio to A, and its interval."""
    judged = Verdict("undecided", math.exp(mean))
    if interval is None:
        return judged.undecided(Undecided.TOO_FEW_ROUNDS)
    low, high = map(math.exp, interval)
    judged = replace(judged, low=low, high=high)
    margin = PAST_TOLERANCE * (mean - interval[0])
    if low >= 1 - rule.tolerance and high <= 1 + rule.tolerance:
        return replace(judged, outcome="same")
    if low <= 1 <= high:
        return judged.undecided(Undecided.TOO_EARLY)
    if math.exp(mean - margin) > 1 + rule.tolerance or math.exp(mean + margin) < 1 - rule.tolerance:
        return replace(judged, outcome=rule.side if (low > 1) == rule.higher_is_better else "a")
    return judged.undecided(Undecided.NEAR_TOLERANCE)
