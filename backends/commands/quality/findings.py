"""What the grades of `llmduel quality` come to."""

import re
from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.commands.quality.grades import DAMAGED_KL, SHIFTED_KL, Grade, checked_sides, qualities
from backends.model.observations import Finding
from backends.model.reasons import DamageCause
from backends.model.requests import Side
from backends.model.setup import SetupKey

_FEW_BITS = re.compile(r"[IT]?Q[1-5]_|(MX|NV)FP4")
_LOOK_AT_FORKS = (
    "Look at the forks, then undo one difference at a time: the file, the build, the KV cache type, the flags."
)
_SAME_TEMPLATE = "Give it A's chat template: --chat-template-file on llama-server, TEMPLATE in an Ollama Modelfile."
_SAME_END = "Give it A's end token and stop strings, which come from the model file, the flags and the request."
_ADVICE = {
    DamageCause.LOSES_TEXT: _SAME_TEMPLATE,
    DamageCause.TURNS: _SAME_TEMPLATE,
    DamageCause.ENDS_EARLY: _SAME_END,
    DamageCause.RUNS_ON: _SAME_END,
    DamageCause.CONTRADICTS: _LOOK_AT_FORKS,
}


def quality_damaged(duel: Duel) -> Iterator[Finding]:
    yield from _graded(duel, "damaged", DAMAGED_KL, "are far from", _LOOK_AT_FORKS)
    # Equal logprobs do not rule this out: a server can spoil a reply after sampling it, as in parsing a tool call.
    for side, checked in checked_sides(duel).items():
        if checked.worse_than_a:
            summary = f"{side.upper()}'s replies are clearly worse than A's."
            faults = ", ".join(f"{each.own} {each.check.words}" for each in checked.faults if each.own)
            detail = f"Of its {checked.replies:,} replies, these have a fault that A's do not: {faults}."
            advice = "Look at the examples, then undo one difference at a time: the build, the template, the flags."
            yield Finding("quality_damaged", side, "warning", summary, advice, detail)


def quality_shifted(duel: Duel) -> Iterator[Finding]:
    advice = "That is usual for a 4-bit quantisation, and not for a new build. Try your own prompts with --workload."
    yield from _graded(duel, "shifted", SHIFTED_KL, "have shifted from", advice)


def _graded(duel: Duel, grade: Grade, threshold: float, verb: str, advice: str) -> Iterator[Finding]:
    code = f"quality_{grade}"
    for side, quality in qualities(duel).items():
        if quality.outcome != grade:
            continue
        if sign := quality.sign:
            detail = "" if quality.kl is None else f"The mean KL divergence is {quality.kl:.2g}."
            yield Finding(code, side, "warning", f"{sign.text(side)}.", _ADVICE[sign.cause], detail)
            continue
        kind = quality.deciding_kind
        figures = quality.kinds[kind] if kind else quality
        where = f" on {kind} prompts" if kind else ""
        summary = (
            f"{side.upper()}'s predictions {verb} A's{where}: "
            f"mean KL divergence {figures.kl:.2g} (the threshold is {threshold:g})."
        )
        forks = sum(not kind or pair.kind == kind for pair in quality.forks)
        detail = f"Its reply differs from A's on {forks:,} of {figures.prompts:,} prompts."
        expected = grade == "shifted" and _quantisation_explains_a_shift(duel, side)
        yield Finding(code, side, "warning", summary, advice, detail, aside=expected)


def _quantisation_explains_a_shift(duel: Duel, side: Side) -> bool:
    """Whether this side and A are known to differ in quantisation, with one of them at five bits or fewer."""
    kinds = {duel.setups[each].setup.get(SetupKey.QUANTISATION) for each in ("a", side) if each in duel.setups}
    names = {str(kind).upper() for kind in kinds if kind}
    return len(names) == 2 and any(map(_FEW_BITS.match, names))
