"""What a depth curve shows, in sentences. Of a gap, they say only what its verdicts bear out."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.same_work import Basis
from backends.commands.depth.curve import decode_verdict, figures, gave_code, recall
from backends.commands.depth.part import FEWEST_TIMED_TOKENS, DepthDuel, Stop
from backends.model.requests import Side
from tui import wording

_STOPS: dict[Stop, str] = {
    "truncated": "it truncated the prompt",
    "rejected": "it refused the prompt as too long",
    "context_full": "its context had no room for the reply",
    "may_be_truncated": "it may have truncated the prompt",
    "failed": "it failed",
}


class Gap(NamedTuple):
    depth: int
    verdict: Verdict

    @property
    def at(self) -> str:
        return f"at {depth_text(self.depth)}"


def depth_text(depth: int) -> str:
    return f"{depth // 1024}K" if depth and depth % 1024 == 0 else f"{depth:,}"


def answer(curve: list[DepthDuel]) -> str:
    """The gaps where there are verdicts, and otherwise each side's speeds."""
    sides = curve[0].sides
    said = [sentence for side in sides[1:] if (sentence := _gap_sentence(curve, side))]
    if said:
        return " ".join(said)
    # One sentence, as a page's title is the first.
    return "; ".join(speeds(curve, side).removesuffix(".") for side in sides) + "."


def details(curve: list[DepthDuel]) -> Iterator[str]:
    sides, names = curve[0].sides, wording.spoken_names(curve[0])
    if any(_gap_sentence(curve, side) for side in sides[1:]):
        yield " ".join(speeds(curve, side) for side in sides)
    yield from _recall(curve)
    for side in sides:
        if short := [depth_text(part.point.depth) for part in curve if figures(part, side).too_short]:
            yield (
                f"At depth {wording.listed(short)}, {side.upper()}'s replies ended within {FEWEST_TIMED_TOKENS} "
                "tokens, too soon to time. On llama-server, --set ignore_eos=true makes them go on."
            )
    drafting = {names[run.side] for part in curve for run in part.measured() if run.usage.draft_tokens}
    if drafting:
        yield f"Drafts are in the speed of {wording.listed(sorted(drafting))}, so it also depends on the text."


def stops(curve: list[DepthDuel]) -> Iterator[str]:
    names = wording.spoken_names(curve[0])
    for part in curve:
        for side in part.sides:
            if stop := part.stop_of(side):
                yield f"{names[side]} stops at depth {depth_text(part.point.depth)}, where {_STOPS[stop]}."


def speeds(curve: list[DepthDuel], side: Side) -> str:
    found = [(depth_text(part.point.depth), figures(part, side)) for part in curve]
    timed = [(depth, each.decode_tps, each.exact) for depth, each in found if each.decode_tps]
    name = wording.spoken_names(curve[0])[side]
    if not timed:
        return f"The decode speed of {name} was not measured."
    (first_depth, first_tps, first_exact), (last_depth, last_tps, last_exact) = timed[0], timed[-1]
    said = f"{name} decodes {wording.rate(first_tps, first_exact)} tok/s at depth {first_depth}"
    if len(timed) == 1:
        return f"{said}."
    return f"{said} and {wording.rate(last_tps, last_exact)} at {last_depth} ({last_tps / first_tps - 1:+.0%})."


def _gap_sentence(curve: list[DepthDuel], side: Side) -> str:
    """Empty where no depth has an interval."""
    every = [Gap(part.point.depth, decode_verdict(part, side)) for part in curve]
    gaps = [gap for gap in every if gap.verdict.low and not gap.verdict.unfair]
    if not gaps:
        return ""
    names = {each.upper(): name for each, name in wording.spoken_names(curve[0]).items()}
    won = [gap for gap in gaps if gap.verdict.has_winner]
    if not won:
        return " ".join(_without_a_winner(gaps, side, names))
    changes = [pair for pair in pairwise(won) if pair[0].verdict.outcome != pair[1].verdict.outcome]
    if changes:
        return " ".join(_change_of_lead(before, after, names) for before, after in changes)
    return _one_lead(gaps, won, side, names)


def _change_of_lead(before: Gap, after: Gap, names: dict[str, str]) -> str:
    first, then = before.verdict.outcome.upper(), after.verdict.outcome.upper()
    return (
        f"The lead changes between depth {depth_text(before.depth)} and {depth_text(after.depth)}: "
        f"{names[first]} decodes {_lead(before, first)} faster {before.at}, "
        f"and {names[then]} {_lead(after, then)} faster {after.at}{_interval(after, then)}."
    )


def _one_lead(gaps: list[Gap], won: list[Gap], side: Side, names: dict[str, str]) -> str:
    leader = won[0].verdict.outcome.upper()
    other = side.upper() if leader == "A" else "A"
    first, last = gaps[0], gaps[-1]
    (first_low, first_high), (last_low, last_high) = _bounds(first, leader), _bounds(last, leader)
    if last.verdict.has_winner and last_low > first_high:
        trend, shown = "grows", last
    elif first.verdict.has_winner and first_low > last_high:
        trend, shown = "shrinks", last
    else:
        trend, shown = "", won[-1]
    if trend:
        return (
            f"The lead of {names[leader]} over {names[other]} in decode speed {trend} with depth: "
            f"{_lead(first, leader)} {first.at}, {_lead(last, leader)} {last.at}{_interval(shown, leader)}."
        )
    ends = [won[0], won[-1]] if len(won) > 1 else won
    leads = " and ".join(f"{_lead(gap, leader)} at depth {depth_text(gap.depth)}" for gap in ends)
    said = f"{names[leader]} decodes faster than {names[other]}, by {leads}{_interval(shown, leader)}."
    return " ".join([said, *_without_a_winner(gaps, side, names)])


def _without_a_winner(gaps: list[Gap], side: Side, names: dict[str, str]) -> Iterator[str]:
    a, other = names["A"], names[side.upper()]
    if same := [depth_text(gap.depth) for gap in gaps if gap.verdict.outcome == "same"]:
        yield f"{a} and {other} decode at the same speed at depth {wording.listed(same)}."
    if undecided := [depth_text(gap.depth) for gap in gaps if gap.verdict.outcome == "undecided"]:
        yield f"No verdict on {other} against {a} at depth {wording.listed(undecided)}."


def _bounds(gap: Gap, leader: str) -> tuple[float, float]:
    """The interval of the leader's speed over the other side's."""
    low, high = gap.verdict.low or 1, gap.verdict.high or 1
    return (1 / high, 1 / low) if leader == "A" else (low, high)


def _lead(gap: Gap, leader: str) -> str:
    ratio = gap.verdict.ratio or 1
    if gap.verdict.has_winner:
        return f"{(1 / ratio if leader == 'A' else ratio) - 1:.0%}"
    _, high = _bounds(gap, leader)
    return f"under {max(1, math.ceil((high - 1) * 100))}%"


def _interval(gap: Gap, leader: str) -> str:
    if not gap.verdict.has_winner:
        return ""
    low, high = _bounds(gap, leader)
    footing = ", in text per second" if gap.verdict.basis is Basis.TEXT else ""
    return f" (95% interval: {low - 1:.0%} to {high - 1:.0%}{footing})"


def _recall(curve: list[DepthDuel]) -> Iterator[str]:
    """A miss that depth is to blame for is a finding."""
    sides, spoken = curve[0].sides, wording.spoken_names(curve[0])
    if unable := [spoken[side] for side in sides if gave_code(curve[0], side) is False]:
        yield (
            f"{wording.listed(unable)} did not repeat the planted code even at depth "
            f"{depth_text(curve[0].point.depth)}, so a miss says nothing about depth."
        )
    sides_by_deepest: dict[int, list[str]] = {}
    for side in sides:
        known = {part.point.depth: found for part in curve if (found := recall(part, side)) is not None}
        if max(known, default=0) > 0 and all(known.values()) and spoken[side] not in unable:
            sides_by_deepest.setdefault(max(known), []).append(spoken[side])
    for deepest, names in sides_by_deepest.items():
        yield f"{wording.listed(names)} repeated the planted code up to depth {depth_text(deepest)}."
