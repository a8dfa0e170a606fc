"""The search for the first bad build: what each step showed, which comes next, and what they come to.

The ends are compared first. Each later step is the good end against one candidate, which is bad if it is nearer to the
bad builds than to the good ones. The last is the last good build against the first bad one.
"""

import math
from collections.abc import Sequence
from enum import StrEnum, auto
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, PREFILL, TTFT, figure_on
from backends.analysis.speed.judging import Undecided, Verdict, with_room_for_starts
from backends.analysis.speed.outlook import out_of_reach
from backends.analysis.speed.pairing import pairs
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import asked_figures, is_noticeable, ratios_of, rule_for, verdict
from backends.commands.bisect.steps import BisectStep, Search, part_of
from backends.commands.quality.grades import DAMAGED_KL, checked_sides, qualities
from backends.model.errors import CACHE_UNWRITABLE, Failure
from backends.model.requests import Side

_PRECISION, _PRECISION_OVER_STARTS = 0.25, 0.5
"""The ends and the confirmation go on until the interval's half-width is this share of the gap."""
_LEAD_PREFERENCE = 1.5
"""Another figure is searched on in place of the first only if its gap is so many times as large."""
_ROUNDS_TO_GIVE_UP = 5
_MOST_SKIPS = 8
"""With so many skipped builds in the range, those that lie between them are not tried."""


def bounds(steps: Sequence[BisectStep], count: int) -> tuple[int, int]:
    """The places of the last build that is known to be good, and of the first that is known to be bad."""
    good = [step.b for step in steps if step.kind == "search" and step.result == "good"]
    bad = [step.b for step in steps if step.kind == "search" and step.result == "bad"]
    return max(good, default=0), min(bad, default=count - 1)


def next_step(steps: Sequence[BisectStep], count: int) -> BisectStep | None:
    if not steps:
        return BisectStep("ends", 0, count - 1)
    if steps[0].result != "bad" or steps[-1].kind == "confirmation" or steps[-1].result == "spoiled":
        return None
    good, bad = bounds(steps, count)
    skipped = sorted(step.b for step in steps if step.result == "skipped" and good < step.b < bad)
    gaps = list(pairwise([good, *skipped, bad]))
    if len(skipped) == 1 and bad - good > 2:
        # Its neighbour halves the range just as well.
        place = skipped[0]
        neighbour = place + 1 if bad - place >= place - good else place - 1
        return BisectStep("search", 0, neighbour)
    # The search closes in on a stretch of builds that fail from both sides, before it looks among them.
    start, end = max(gaps[0], gaps[-1], key=_width)
    if end - start <= 1 and len(skipped) < _MOST_SKIPS:
        start, end = max(gaps, key=_width)
    if end - start > 1:
        return BisectStep("search", 0, (start + end) // 2)
    return BisectStep("confirmation", good, bad)


def _width(gap: tuple[int, int]) -> int:
    start, end = gap
    return end - start


def may_be_crowding(step: BisectStep, earlier: Sequence[BisectStep]) -> bool:
    """Whether this confirms a search in which no B was good, as when the second server gets too little memory."""
    return step.kind == "confirmation" and not any(each.result == "good" for each in earlier)


def steps_needed(good: int, bad: int) -> int:
    """The most steps that the search between these two places takes, if no build is skipped."""
    return math.ceil(math.log2(bad - good))


def threshold(step: BisectStep, earlier: Sequence[BisectStep]) -> float | None:
    """The ratio to the good end beyond which this step's build is bad. None for the ends and the confirmation.

    It is halfway between the two. A build that is clearly at neither level moves it: where two regressions add up, the
    builds between them would otherwise fall to either side by chance.
    """
    if step.kind != "search" or not (whole := earlier[0].ratio):
        return None
    good, bad = 0.0, 1.0
    for each in earlier[1:]:
        if each.ratio and each.low and each.high:
            least, share, most = sorted(math.log(ratio, whole) for ratio in (each.low, each.ratio, each.high))
            if each.result == "good" and least > good:
                good = share
            elif each.result == "bad" and most < bad:
                bad = share
    return math.pow(whole, (good + bad) / 2)


def is_settled(judged: Verdict, dividing: float | None, rounds: int) -> bool:
    if judged.unfair or not (judged.ratio and judged.low and judged.high):
        return rounds >= _ROUNDS_TO_GIVE_UP and (judged.unfair or judged.ratio is None)
    if dividing:
        return not judged.low <= dividing <= judged.high
    if judged.outcome == "a":
        precision = _PRECISION_OVER_STARTS if judged.starts else _PRECISION
        return math.log(judged.high / judged.ratio) <= precision * abs(math.log(judged.ratio))
    return judged.outcome != "undecided"


def searched_figure(part: Duel) -> JudgedFigure:
    """Of the figures that a comparison is about, the one that got worst. The first, if none did."""
    lead, *others = asked_figures(part)
    gaps = {}
    for figure in (lead, *others):
        judged = verdict(part, figure)
        if judged.outcome == "a" and judged.ratio and (figure is lead or is_noticeable(part, figure, "b")):
            gaps[figure] = abs(math.log(judged.ratio)) * (_LEAD_PREFERENCE if figure is lead else 1)
    if PREFILL in gaps and lead is not TTFT:
        # The two are one measurement.
        gaps.pop(TTFT, None)
    return max(gaps, key=gaps.__getitem__, default=lead)


def step_verdict(part: Duel, figure: JudgedFigure, dividing: float | None) -> Verdict:
    """A step of the search must allow for a lucky start on either side of its threshold."""
    judged = verdict(part, figure)
    if not dividing or judged.unfair:
        return judged
    return with_room_for_starts(judged, ratios_of(part, figure, "b"), rule_for(part, figure, "b"))


def has_enough(dividing: float | None, part: Duel, rounds: int) -> bool:
    """Whether a step has had enough rounds. `dividing` is its threshold."""
    figure = searched_figure(part)
    judged = step_verdict(part, figure, dividing)
    if dividing or judged.outcome == "a":
        return is_settled(judged, dividing, rounds)
    return all(is_settled(verdict(part, each), None, rounds) for each in asked_figures(part)) or out_of_reach(part)


def measured(step: BisectStep, judged: Verdict, dividing: float | None) -> BisectStep:
    if judged.unfair or judged.ratio is None:
        machine = judged.cause in (Unfair.THROTTLING, Undecided.TIMER_LATE) or step.kind != "search"
        reason = Failure(f"No verdict: {judged.reason}.")
        return replace(step, result="spoiled" if machine else "skipped", reason=reason)
    step = replace(step, ratio=judged.ratio, low=judged.low, high=judged.high)
    if dividing:
        return replace(step, result="bad" if math.log(judged.ratio, dividing) > 1 else "good")
    if judged.outcome == "undecided":
        return replace(step, result="undecided", reason=Failure(f"No verdict: {judged.reason}."))
    return replace(step, result="bad" if judged.outcome == "a" else "good")


def _failure(part: Duel, side: Side) -> Failure | None:
    return next((run.failure for run in part.runs if run.side == side and run.failure), part.failures.get(side))


def finished(step: BisectStep, part: Duel, test: str, earlier: Sequence[BisectStep]) -> BisectStep:
    """The step with the result that its part has shown."""
    ends = earlier[0] if step.kind == "search" else None
    step = replace(step, rounds=len({run.started.round for run in part.answers("b")}))
    for fault in part.failures.values():
        if fault.summary == CACHE_UNWRITABLE:
            return replace(step, result="spoiled", reason=fault)
    if failure := _failure(part, "a"):
        # A failure that comes and goes has misled a step. To try again until it passes would confirm the wrong build.
        misled = test == "fails" and step.a and "a" not in part.not_installed
        return replace(step, result="undecided" if misled else "spoiled", reason=failure, at_fault=step.a)
    if failure := _failure(part, "b"):
        step = replace(step, reason=failure, at_fault=step.b)
        step = replace(step, installed="b" not in part.not_installed, started="b" in part.backends)
        # Where the bad end fails a request, a build that does not start has another fault.
        if test == "fails" and step.installed and (step.started or not (ends and ends.started)):
            return replace(step, result="bad")
        return replace(step, result="skipped" if ends else "spoiled")
    if test == "fails":
        return replace(step, result="good")
    if test != "quality":
        figure, dividing = searched_figure(part), threshold(step, earlier)
        step = replace(step, rounds=len(pairs(part)), on=figure.on)
        return measured(step, step_verdict(part, figure, dividing), dividing)
    return _graded(step, part, ends)


def _graded(step: BisectStep, part: Duel, ends: BisectStep | None) -> BisectStep:
    """The step with the result of its quality check. `ends` is the first step, given only for a step of the search."""
    quality = qualities(part)["b"]
    # A server can spoil a reply after sampling it, which no logprob shows.
    if checked_sides(part)["b"].worse_than_a:
        return replace(step, result="bad", grade="damaged", kl=quality.kl)
    if quality.outcome == "unknown":
        return replace(
            step, result="skipped" if ends else "spoiled", reason=Failure(f"No grade: {quality.reason_text}.")
        )
    worse = quality.outcome != "same"
    if worse and ends and quality.outcome not in (ends.grade, "damaged"):
        # A shifted build against a damaged end, which may owe its grade to something other than its KL.
        worse = 2 * (quality.kl or 0) > max(ends.kl or 0, DAMAGED_KL)
    return replace(step, result="bad" if worse else "good", grade=quality.outcome, kl=quality.kl)


class Outcome(StrEnum):
    FOUND = auto()
    RANGE = auto()
    """Skipped builds hide the boundary."""
    UNCONFIRMED = auto()
    NO_GAP = auto()
    STOPPED = auto()
    FAILED = auto()


class Bisection(Struct, frozen=True):
    search: Search
    steps: list[BisectStep]

    @property
    def bounds(self) -> tuple[int, int]:
        return bounds(self.steps, len(self.search.builds))

    @property
    def figure(self) -> JudgedFigure | None:
        """The figure that the search goes by, which the ends choose. None for the tests that are no figure."""
        if self.search.test in ("quality", "fails"):
            return None
        named = self.search.test.split(",")[0].replace("slower", DECODE.on)
        return figure_on(self.steps[0].on if self.steps and self.steps[0].on else named)

    @property
    def outcome(self) -> Outcome:
        if next_step(self.steps, len(self.search.builds)):
            return Outcome.STOPPED
        last = self.steps[-1]
        if last.result == "spoiled":
            return Outcome.FAILED
        if last.result != "bad":
            return Outcome.NO_GAP if last.kind == "ends" else Outcome.UNCONFIRMED
        return Outcome.FOUND if last.b - last.a == 1 else Outcome.RANGE

    @property
    def share(self) -> float | None:
        """How much of the ends' gap the confirmation has. In logarithms, as ratios multiply."""
        if self.outcome not in (Outcome.FOUND, Outcome.RANGE):
            return None
        whole, part = self.steps[0].ratio, self.steps[-1].ratio
        return math.log(part, whole) if whole and part else None

    @property
    def partial(self) -> bool:
        """Whether the confirmation falls short of the ends by more than their intervals and the tolerance allow."""
        if self.outcome not in (Outcome.FOUND, Outcome.RANGE):
            return False
        whole, part = self.steps[0], self.steps[-1]
        if (whole.a, whole.b) == (part.a, part.b):
            return False
        if not (whole.ratio and whole.high and part.ratio and part.high):
            return (whole.grade, part.grade) == ("damaged", "shifted")
        doubt = math.hypot(math.log(whole.high / whole.ratio), math.log(part.high / part.ratio))
        return abs(math.log(whole.ratio)) - abs(math.log(part.ratio)) > max(doubt, self.search.tolerance)

    @property
    def other_stretches(self) -> list[tuple[int, int]]:
        """Where the rest of a partial gap may lie: before the last good build, and after the first bad one."""
        good, bad = self.bounds
        whole = self.steps[0].ratio
        stretches = [(a, b) for a, b in ((0, good), (bad, len(self.search.builds) - 1)) if a < b]
        ratios = {step.b: step.ratio for step in self.steps[:-1]} | {0: 1.0}
        shares = {}
        for a, b in stretches:
            before, after = ratios.get(a), ratios.get(b)
            if whole and before and after:
                shares[a, b] = math.log(after / before, whole)
        # A stretch with under a quarter of the other's share is not worth a search.
        least = max([0, *shares.values()]) / 4
        return [each for each in stretches if shares.get(each, 1) >= least] or stretches

    @property
    def to_go_on_from(self) -> tuple[BisectStep, ...]:
        """The steps that a later search keeps, and none once there is an answer. A skipped build gets another try."""
        good, bad = self.bounds
        again = [step for step in self.steps if step.result == "skipped" and good < step.b < bad]
        # A download may work later, when a build would fail again.
        downloads = self.search.builds[0].subject is None and not all(step.installed for step in again)
        if self.outcome not in (Outcome.STOPPED, Outcome.FAILED) and not downloads:
            return ()
        kept = (step for step in self.steps if step.result != "spoiled" and step.kind != "confirmation")
        return tuple(step for step in kept if step not in again)


def bisection(parts: Sequence[Duel]) -> Bisection:
    """What the parts of a bisect come to. A part that did not run to its end is no step."""
    search = part_of(parts[0]).search
    assert search
    steps = list(search.earlier)
    for part in parts:
        if part.ran_to_end:
            steps.append(finished(part_of(part).step, part, search.test, steps))
    return Bisection(search, steps)


def slowdown(found: Bisection) -> str | None:
    """What a bisect on a figure has shown to be worse, for `--fail-on slower`."""
    if not found.figure or not found.steps or found.steps[0].result != "bad":
        return None
    # Ends that differ fail the gate even if no single build takes the blame.
    step = found.steps[-1] if found.outcome in (Outcome.FOUND, Outcome.RANGE) else found.steps[0]
    good, bad = (found.search.builds[place].short_name for place in (step.a, step.b))
    return f"{bad} has {step.ratio:.2f} times the {found.figure.title} of {good}."
