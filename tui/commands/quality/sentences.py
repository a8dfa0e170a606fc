"""The grades of a quality check, in sentences."""

from collections.abc import Iterator, Mapping

from backends.analysis.duel import Duel
from backends.commands.quality.grades import Quality, checked_sides, qualities
from backends.model.reasons import NoGradeCause
from backends.model.requests import Side
from tui import wording
from tui.reports.gaps import percent
from tui.wording import kl_text, listed, one_line, plural

_GRADES = {"damaged": "DAMAGED", "shifted": "shifted", "unknown": "not graded", "same": "the same as A"}
"""Each grade's words in the headline, the worst first."""
_AGAINST_A = {"damaged": "DAMAGED, against", "shifted": "shifted from", "same": "the same as"}
_DOUBT = " More prompts could change that grade."
_MEANINGS = {
    "same": ("predicts", "predict", "the same tokens as A, to within rounding and A's own noise"),
    "shifted": ("is", "are", "shifted from A, about as far as by a usual 4-bit quantisation"),
    "damaged": ("is", "are", "damaged: much further from A than a usual 4-bit quantisation"),
    "unknown": ("has", "have", "no grade"),
}
_NEXT: dict[NoGradeCause | None, str] = {
    NoGradeCause.TOO_FEW: "Give more prompts, or a higher --max-tokens.",
    NoGradeCause.TRUNCATED: "Give it a longer context.",
    NoGradeCause.NO_LOGPROBS: "Try a newer build of it, or another --api.",
    NoGradeCause.NO_LISTS: "A grade needs two or more: raise its limit on top_logprobs.",
    NoGradeCause.TOKEN_IDS: "Start it without --return-tokens-as-token-ids, or its like.",
    NoGradeCause.BASELINE_TEMPLATE: "Name a side with a working chat template first, or use --raw.",
    NoGradeCause.SPECULATIVE: "Start it without that.",
    NoGradeCause.TEMPLATES: "The sides must read the same tokens: --raw leaves out the templates.",
    NoGradeCause.NOISY: "Run side A with one slot and no other traffic.",
}


def answer(duel: Duel, on_screen: bool) -> str:
    """The side that is furthest from A with its figures, then the grades of the others."""
    found, checked, names = qualities(duel), checked_sides(duel), wording.spoken_names(duel)
    said = ["So far:"] if duel.running else []
    if worse := [names[side] for side in found if checked[side].worse_than_a and found[side].outcome != "damaged"]:
        said.append(f"The replies of {listed(worse)} are clearly WORSE than A's.")
    if lead := _lead(found):
        settled = lead.clear or lead.outcome == "unknown" or duel.running
        yet = "By its predictions alone, " if lead.outcome == "same" and checked[lead.side].worse_than_a else ""
        said.append(yet + _in_full(lead, names, on_screen) + ("" if settled else _DOUBT))
    for grade, words in _GRADES.items():
        if others := [names[side] for side, each in found.items() if each.outcome == grade and each is not lead]:
            said.append(f"{listed(others)} {'are' if len(others) > 1 else 'is'} {words}.")
    if duel.ended and duel.ended.cancelled:
        said.append("Stopped early.")
    return " ".join(said)


def _lead(found: Mapping[Side, Quality]) -> Quality | None:
    """The only side, or the one with the worst grade. None where there are several, and none has a grade."""
    if len(found) == 1:
        return next(iter(found.values()))
    graded = [each for each in found.values() if each.outcome != "unknown"]
    return min(graded, key=lambda each: (list(_GRADES).index(each.outcome), -(each.kl or 0)), default=None)


def _in_full(quality: Quality, names: Mapping[Side, str], on_screen: bool) -> str:
    """A grade with what decided it: a fault, one kind of prompt, or all the prompts."""
    name, kind = names[quality.side], quality.deciding_kind
    if quality.outcome == "unknown":
        return f"{name} has no grade: {quality.reason_text}."
    if quality.sign:
        return f"{name} is {_GRADES[quality.outcome]}: {quality.sign.text(quality.side)}."
    measure, where = (quality.kinds[kind], f" on {one_line(kind, 40)} prompts") if kind else (quality, "")
    said = (
        f"{name} is {_AGAINST_A[quality.outcome]} {names['a']}{where}: "
        f"their top tokens agree at {percent(measure.top1 or 0)} of {plural(measure.positions, 'position')}"
    )
    if on_screen:
        return f"{said}."
    interval = "" if measure.low is None else f" (95% interval: {kl_text(measure.low)} to {kl_text(measure.high)})"
    return f"{said}, with a KL divergence of {kl_text(measure.kl)}{interval}."


def details(found: Mapping[Side, Quality]) -> Iterator[str]:
    """What the headline leaves out. Sides of which the same is said share a sentence."""
    lead = _lead(found)
    alike: dict[tuple[str, str], list[str]] = {}
    for side, each in found.items():
        if each is lead and (each.sign or each.outcome == "unknown"):
            if each.reason in _NEXT:
                yield _NEXT[each.reason]
            continue
        doubt = "" if each.clear or each is lead else _DOUBT
        if each.outcome == "unknown":
            rest = f": {each.reason_text}. {_NEXT.get(each.reason, '')}".rstrip()
        elif each.sign:
            yield f"{side.upper()} is {each.outcome}: {each.sign.text(side)}.{doubt}"
            continue
        else:
            kind = f", on {one_line(each.deciding_kind)} prompts" if each.deciding_kind else ""
            rest = f"{kind}.{doubt}"
        alike.setdefault((each.outcome, rest), []).append(side.upper())
    for (grade, rest), sides in alike.items():
        one, several, meaning = _MEANINGS[grade]
        yield f"{listed(sides)} {several if len(sides) > 1 else one} {meaning}{rest}"
