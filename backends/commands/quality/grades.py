"""The result of `llmduel quality`: how far each side's predictions are from A's, and its grade."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import astuple, replace

from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.reply_faults import Checked, check_replies
from backends.analysis.run import Run
from backends.analysis.speed.stats import mean_interval
from backends.commands.quality import breakage
from backends.commands.quality.breakage import Sign, template_difference_of
from backends.commands.quality.divergence import Pair, compare, ends_by_itself
from backends.commands.quality.logprob_flaws import flaw
from backends.commands.quality.spelling import numbers_tokens
from backends.model.reasons import NoGradeCause
from backends.model.requests import Record, Side
from backends.model.step import Step

Grade = Literal["same", "shifted", "damaged", "unknown"]
SHIFTED_KL, DAMAGED_KL = 0.01, 0.15
_GRADES: tuple[Grade, ...] = ("same", "shifted", "damaged")
_GAPS = (NoGradeCause.FAILED, NoGradeCause.TRUNCATED)
"""These spoil only their own prompt."""
_FEWEST_POSITIONS = 20
"""How many positions the grade `same` needs. A worse grade needs fewer, as damage is what makes replies fork early."""
_KIND_FACTOR, _KIND_DOUBT = 3, 3
"""A kind decides where it is this many times over a threshold, with this many more positions taken as equal."""
_UNSURE_FLOOR_FACTOR = 3
_CLEAR_COUNT = 3
"""A fault that this many prompts show is no accident."""
_TRIMMED_TOKENS = 2
"""Two templates differ by the same number of tokens on every prompt, give or take the whitespace that they trim."""


class QualityCheck(Step, Record, frozen=True, tag="quality"):
    """Each round is a prompt, and the duel's `rounds` is the most that will be sent."""


class Measure(Struct, frozen=True):
    """How far some replies' predictions are from A's. With no positions, there is no figure."""

    kl: float | None = None
    """The mean of the prompts' own means, as a reply that forks early has few positions."""
    low: float | None = None
    high: float | None = None
    """The 95% interval over prompts. None with too few of them."""
    top1: float | None = None
    positions: int = 0
    prompts: int = 0


class Quality(Measure, frozen=True, kw_only=True):
    """One side against A."""

    side: Side
    outcome: Grade = "unknown"
    floor_kl: float | None = None
    reason: NoGradeCause | None = None
    """Why there is no grade. It is set when, and only when, the outcome is unknown."""
    at_fault: Side | None = None
    clear: bool = False
    """More prompts would not change the outcome. Otherwise the grade is that of the mean alone."""
    kinds: dict[str, Measure] = {}
    deciding_kind: str | None = None
    """The kind of prompt that gives a worse grade than the mean does, or is alone in differing."""
    sign: Sign | None = None
    """What decided the grade, or explains it, beside the KL divergence."""
    pairs: tuple[Pair, ...] = ()
    """The replies that were compared, in the order of the prompts."""

    @property
    def reason_text(self) -> str:
        return self.reason.words.format(side=(self.at_fault or self.side).upper()) if self.reason else ""

    @property
    def list_length(self) -> int | None:
        """How many of its likeliest tokens the side with the shorter lists gave."""
        of_a = [len(position.top) for pair in self.pairs for position in pair.a.positions[:1]]
        own = [len(position.top) for pair in self.pairs for position in pair.b.positions[:1]]
        return min(max(of_a), max(own)) if of_a and own else None

    @property
    def forks(self) -> list[Pair]:
        """The pairs that have a fork, worst first."""
        return sorted((pair for pair in self.pairs if pair.fork), key=lambda pair: -pair.fork.kl if pair.fork else 0)


def measure(pairs: Sequence[Pair]) -> Measure:
    """The mean KL divergence of these pairs.

    Its interval is that of the mean's logarithm, by the delta method: divergences are positive and skewed.
    """
    samples = [kls for pair in pairs if (kls := pair.kls)]
    if not samples:
        return Measure()
    positions = sum(map(len, samples))
    means = [statistics.fmean(kls) for kls in samples]
    kl = statistics.fmean(means)
    top1 = 1 - sum(pair.fork is not None for pair in pairs) / positions
    interval = mean_interval([mean / kl - 1 if kl else 0 for mean in means])
    low = high = None
    if interval:
        low, high = kl * math.exp(interval[0]), kl * math.exp(interval[1])
    return Measure(kl, low, high, top1, positions, len(samples))


def _read(run: Run) -> int | None:
    check = check_prompt(run)
    return check.sent if check.exact else check.read


def _fault(run: Run) -> NoGradeCause | None:
    if check_prompt(run).state in ("truncated", "rejected"):
        return NoGradeCause.TRUNCATED
    return _reply_fault(run)


def _reply_fault(run: Run) -> NoGradeCause | None:
    if run.ok:
        return flaw(run)
    # To end the reply at once is a prediction, which the other side's list can be held against.
    return None if _empty(run) and ends_by_itself(run) else NoGradeCause.FAILED


def _empty(run: Run) -> bool:
    return run.ended is not None and run.ended.status == "empty"


def _matched(duel: Duel, runs: Sequence[Run]) -> list[tuple[Run, Run]]:
    """Pairs each run with A's run of that prompt, once both have been counted or have failed."""
    baseline = {run.started.round: run for run in duel.judged("a")}
    both = [(baseline[run.started.round], run) for run in runs if run.started.round in baseline]
    return [pair for pair in both if all(run.counted or run.failed for run in pair)]


def _pairs(duel: Duel, matched: Sequence[tuple[Run, Run]]) -> list[Pair]:
    """Compares the replies for which both sides read the same tokens, or differ only by the side's own template."""
    pairs = []
    for a, b in matched:
        difference = template_difference_of(duel, b)
        # A prompt whose text the template loses is not read whole, and that is what is being measured.
        fault = _reply_fault(b) if difference == "loses_text" else _fault(b)
        if not (fault or _fault(a) or _numbered_side(a, b)) and (difference or not _gap(a, b)):
            pairs.append(compare(a, b))
    return pairs


def _numbered_side(a: Run, b: Run) -> Side | None:
    """The side that gives its tokens as numbers, where the other gives text."""
    if not (a.positions and b.positions) or numbers_tokens(a) == numbers_tokens(b):
        return None
    return a.side if numbers_tokens(a) else b.side


def _gap(a: Run, b: Run) -> int:
    """How many more prompt tokens `b` read than `a`. 0 where a count is missing."""
    first, second = _read(a), _read(b)
    return second - first if first and second else 0


def _repeats(duel: Duel) -> list[Pair]:
    repeats = [run for run in duel.runs if run.started.purpose == "repeat"]
    # The template's opening may be cached. A repeat that is cached to its last token or two computes nothing again.
    fresh = [run for run in repeats if (run.usage.cached_tokens or 0) + 2 < (run.usage.prompt_tokens or math.inf)]
    return _pairs(duel, _matched(duel, fresh))


def floor(duel: Duel) -> Measure:
    """The noise floor: how far A's repeats are from A."""
    return measure(_repeats(duel))


def qualities(duel: Duel) -> dict[Side, Quality]:
    """The quality of each side but A, as far as the runs have come. Empty for a duel of another kind."""
    repeats = _repeats(duel)
    return {side: _quality(duel, side, repeats) for side in duel.candidates if duel.untimed}


def checked_sides(duel: Duel) -> dict[Side, Checked]:
    """The checks that need no logprobs, for A too."""
    of_a = duel.judged("a")
    return {side: check_replies(duel.judged(side), () if side == "a" else of_a) for side in duel.sides}


def _level(kl: float) -> int:
    """The place in `_GRADES` of the grade for this divergence."""
    if kl >= DAMAGED_KL:
        return 2
    return 1 if kl >= SHIFTED_KL else 0


def _most(noise: Measure) -> float:
    """What noise alone could come to. The interval of a few prompts is so wide that it would hide any shift."""
    return min((noise.kl or 0) * _UNSURE_FLOOR_FACTOR, math.inf if noise.high is None else noise.high)


def _by_kind(pairs: Sequence[Pair]) -> dict[str, Measure]:
    kinds = dict.fromkeys(pair.kind for pair in pairs if pair.kind)
    return {kind: measure([pair for pair in pairs if pair.kind == kind]) for kind in kinds}


def _read_whole(run: Run) -> bool:
    """Whether the run's prompt count can be used. An empty reply is a failure, but its count holds."""
    return (run.ok or _empty(run)) and _fault(run) is not NoGradeCause.TRUNCATED


def _unequal(matched: Sequence[tuple[Run, Run]]) -> NoGradeCause | None:
    """Whether the sides read different tokens. Templates spell tools in many ways, so plain prompts tell best."""
    whole = [(a, b) for a, b in matched if _read_whole(a) and _read_whole(b)]
    plain = [(a, b) for a, b in whole if not (a.prompt.tools or a.prompt.images or len(a.messages) > 2)]
    gaps = [_gap(a, b) for a, b in plain]
    if gaps:
        varies = max(gaps) - min(gaps) > _TRIMMED_TOKENS
        first_of_a, _ = plain[0]
        differs_without_template = first_of_a.raw and max(map(abs, gaps)) > 1
        if varies or differs_without_template:
            return NoGradeCause.VOCABULARIES
    if any(_gap(a, b) for a, b in whole):
        return NoGradeCause.TEMPLATES
    return None


def _quality(duel: Duel, side: Side, repeats: Sequence[Pair]) -> Quality:
    matched = _matched(duel, duel.judged(side))
    quality = _by_predictions(duel, side, matched, repeats)
    if sign := breakage.lost_text(duel, matched):
        return replace(quality, outcome="damaged", sign=sign, clear=True, reason=None, at_fault=None)
    return quality


def _incomparable(
    duel: Duel, matched: Sequence[tuple[Run, Run]], pairs: Sequence[Pair]
) -> tuple[NoGradeCause, Side | None] | None:
    """Why no figure can be given, and the side at fault."""
    for a, b in matched:
        if template_difference_of(duel, b) == "a_loses_text":
            return NoGradeCause.BASELINE_TEMPLATE, "a"
        for run in (a, b):
            # A grammar masks logprobs, and a parser of tool calls holds some back. That spoils only those prompts.
            excused = pairs and (run.prompt.tools or run.prompt.response_format is not None)
            if (cause := _fault(run)) and cause not in _GAPS and not excused:
                return cause, run.side
        if numbered := _numbered_side(a, b):
            return NoGradeCause.TOKEN_IDS, numbered
    unequal = _unequal([(a, b) for a, b in matched if not template_difference_of(duel, b)])
    return (unequal, None) if unequal else None


def _by_predictions(duel: Duel, side: Side, matched: Sequence[tuple[Run, Run]], repeats: Sequence[Pair]) -> Quality:
    pairs, noise = _pairs(duel, matched), measure(repeats)
    unknown = Quality(side=side, floor_kl=noise.kl, clear=True)
    if found := _incomparable(duel, matched, pairs):
        return replace(unknown, reason=found[0], at_fault=found[1])
    gaps = [(cause, run.side) for both in matched for run in both if (cause := _fault(run)) and cause in _GAPS]
    gaps += [(NoGradeCause.FAILED, each) for each in ("a", side) if each in duel.failures]
    whole = measure(pairs)
    if not whole.positions:
        reason, at_fault = gaps[0] if gaps else (NoGradeCause.TOO_FEW, None)
        return replace(unknown, reason=reason, at_fault=at_fault, clear=False)
    graded = Quality(*astuple(whole), side=side, floor_kl=noise.kl, kinds=_by_kind(pairs), pairs=tuple(pairs))
    graded = _with_signs(duel, _graded(graded, noise, _by_kind(repeats)), repeats)
    if graded.outcome != "same":
        return graded
    # What could not be compared may hide damage, so it leaves a worse grade standing, but not this one.
    if gaps:
        reason, at_fault = gaps[0]
        return replace(graded, outcome="unknown", reason=reason, at_fault=at_fault)
    if _level(whole.kl or 0) and _most(noise) >= SHIFTED_KL:
        return replace(graded, outcome="unknown", reason=NoGradeCause.NOISY, at_fault="a", clear=False)
    if whole.positions < _FEWEST_POSITIONS or (duel.ended and duel.ended.cancelled and not graded.clear):
        return replace(graded, outcome="unknown", reason=NoGradeCause.TOO_FEW, clear=False)
    return graded


def _with_signs(duel: Duel, quality: Quality, repeats: Sequence[Pair]) -> Quality:
    """Wrong endings make a side damaged, and flat contradictions make it at least shifted, whatever its mean."""
    pairs = quality.pairs
    turns = breakage.other_turns(duel, pairs)
    if endings := breakage.wrong_endings(pairs, repeats):
        clear = endings.count >= _CLEAR_COUNT or (quality.outcome == "damaged" and quality.clear)
        return replace(quality, outcome="damaged", sign=turns or endings, clear=clear, deciding_kind=None)
    quiet = _most(measure(repeats)) < SHIFTED_KL
    if quality.outcome == "same" and quiet and (contradictions := breakage.contradictions(pairs)):
        return replace(quality, outcome="shifted", sign=contradictions, clear=False)
    if quality.outcome != "damaged" and any(map(breakage.contradicted, pairs)):
        quality = replace(quality, clear=False)
    return quality if quality.outcome == "same" else replace(quality, sign=turns)


def _graded(quality: Quality, noise: Measure, noise_by_kind: dict[str, Measure]) -> Quality:
    """Adds the grade: by what is left over the noise, and by the worst kind where that is worse than the mean."""
    most = _most(noise)
    level = _level((quality.kl or 0) - most)
    ends = [_level(end - most) for end in (quality.low, quality.high) if end is not None]
    if most >= SHIFTED_KL and ends:
        # Both figures are then uncertain by as much as a grade is wide.
        level = ends[0]
    clear = ends == [level, level]
    deciding = None
    for kind, each in quality.kinds.items():
        excess = (each.kl or 0) - max(most, _most(noise_by_kind.get(kind, noise)))
        sure = _level(excess * each.positions / (each.positions + _KIND_DOUBT) / _KIND_FACTOR)
        if sure > level:
            level, deciding = sure, kind
            clear = _GRADES[sure] == "damaged" and each.prompts > 1
        elif _level(excess) > level or not (each.positions or _GRADES[level] == "damaged"):
            clear = False
    if level and not deciding:
        deciding = _only_kind(quality, most)
    return replace(quality, outcome=_GRADES[level], clear=clear, deciding_kind=deciding)


def _only_kind(quality: Quality, noise_kl: float) -> str | None:
    """The one kind of prompt on which a side is far from A, where it is the same on the other kinds."""
    excess = {kind: each.kl - noise_kl for kind, each in quality.kinds.items() if each.kl is not None}
    differing = [kind for kind in excess if _level(excess[kind])]
    if len(differing) == 1 and len(excess) > 1 and excess[differing[0]] >= DAMAGED_KL:
        return differing[0]
    return None
