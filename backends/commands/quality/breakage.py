"""Signs of a broken build that a mean KL divergence would miss: its template, its endings and its worst forks."""

from collections.abc import Sequence

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.commands.quality.divergence import Pair, ends_by_itself
from backends.model.events import TemplateDifference
from backends.model.reasons import DamageCause
from backends.model.requests import Side

_TELLING_SHARE = 0.1
"""The share of the prompts that must show a fault. Rarer faults are left to the mean."""
_NOISE_FACTOR = 3
_FEWEST_FOR_ONE_REPLY = 3


class Sign(Struct, frozen=True):
    cause: DamageCause
    count: int
    prompts: int

    def text(self, side: Side) -> str:
        prompts = "1 prompt" if self.prompts == 1 else f"{self.prompts:,} prompts"
        return self.cause.words.format(side=side.upper(), count=self.count, prompts=prompts)


def template_difference_of(duel: Duel, run: Run) -> TemplateDifference | None:
    return duel.template_differences.get((run.side, run.started.round))


def lost_text(duel: Duel, matched: Sequence[tuple[Run, Run]]) -> Sign | None:
    """The sign that a side's render lacks a message. If that is unseen, one count and reply for every prompt tell."""
    count = sum(template_difference_of(duel, run) == "loses_text" for _, run in matched)
    if count:
        return Sign(DamageCause.LOSES_TEXT, count, len(matched))
    answered = [(a, b) for a, b in matched if a.ok and b.ok and b.usage.prompt_tokens]
    counts_of_a = {a.usage.prompt_tokens for a, _ in answered}
    replies_of_a = {a.text for a, _ in answered}
    if min(len(counts_of_a), len(replies_of_a)) < _FEWEST_FOR_ONE_REPLY:
        return None
    if len({(b.usage.prompt_tokens, b.text) for _, b in answered}) == 1:
        return Sign(DamageCause.LOSES_TEXT, len(answered), len(matched))
    return None


def other_turns(duel: Duel, pairs: Sequence[Pair]) -> Sign | None:
    """The sign that a side marks turns otherwise. That is no damage by itself: the KL divergence says what it costs."""
    count = sum(template_difference_of(duel, pair.b) == "turns" for pair in pairs)
    return Sign(DamageCause.TURNS, count, len(pairs)) if count else None


def wrong_endings(pairs: Sequence[Pair], repeats: Sequence[Pair]) -> Sign | None:
    """The sign that several replies end too early or too late, or the only one does. A's repeats show the noise."""
    early = sum(_ends_wrongly(pair, pair.b.side) for pair in pairs)
    late = sum(_ends_wrongly(pair, "a") for pair in pairs)
    if early >= late:
        cause, count, chances = DamageCause.ENDS_EARLY, early, len(pairs)
    else:
        cause, count, chances = DamageCause.RUNS_ON, late, sum(map(_a_ends, pairs))
    noise = sum(_ends_wrongly(pair, "a") for pair in repeats) / len(repeats) if repeats else 0
    if count and count >= min(2, len(pairs)) and count / chances >= _TELLING_SHARE + _NOISE_FACTOR * noise:
        return Sign(cause, count, len(pairs))
    return None


def contradictions(pairs: Sequence[Pair]) -> Sign | None:
    """The sign that a side flatly contradicts A, which late in a long reply adds little to the mean."""
    count = sum(map(contradicted, pairs))
    if count and count >= _TELLING_SHARE * len(pairs):
        return Sign(DamageCause.CONTRADICTS, count, len(pairs))
    return None


def contradicted(pair: Pair) -> bool:
    return pair.fork is not None and pair.fork.contradicts


def _ends_wrongly(pair: Pair, side: Side) -> bool:
    return pair.fork is not None and pair.fork.wrong_end and pair.fork.ended == side


def _a_ends(pair: Pair) -> bool:
    """Whether the replies agree up to the place where A's ends."""
    return pair.fork.ended == "a" if pair.fork else ends_by_itself(pair.a)
