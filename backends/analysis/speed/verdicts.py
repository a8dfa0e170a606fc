"""Each side against A on each figure: over the whole duel, and for each prompt or kind of prompt."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from backends.analysis.duel import Duel
from backends.analysis.speed.fairness import Sample, objection, objection_to_any_ratio
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, FIRST_LOAD, LOAD, PREFILL, TOTAL, TTFT, figure_on, judged_figures
from backends.analysis.speed.judging import NO_FIGURES, Rule, Undecided, Verdict, judge
from backends.analysis.speed.pairing import (
    PromptGroup,
    RoundRatio,
    failing_sides,
    group_of,
    measures,
    pairs,
    round_ratios,
    usual_common_length,
)
from backends.analysis.speed.same_work import basis_of
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.unfair import Unfair
from backends.model.requests import Side

_EXCUSABLE_SHARE = 0.25
_FIRST_LOAD_GAP, _FIRST_LOAD_GAP_MS = 2, 1000
CLEAR_GAP = 1.1
"""A figure that was not asked for is brought up only if all of its interval lies beyond this ratio."""
_IMPLIED_BY = {TTFT.key: (PREFILL,), PREFILL.key: (TTFT,), TOTAL.key: (DECODE, PREFILL, TTFT)}
"""A side that is known to lose on one of these figures is expected to lose on the key's too."""


def asked_figures(duel: Duel) -> list[JudgedFigure]:
    """What `--on` named. The first of them leads every headline and ranking."""
    return [figure_on(name) for name in duel.started.on] if duel.started else [DECODE]


def lead_figure(duel: Duel) -> JudgedFigure:
    return asked_figures(duel)[0]


def rule_for(duel: Duel, figure: JudgedFigure, side: Side) -> Rule:
    started = duel.started
    if started is None:
        return Rule(0, figure.higher_is_better, side)
    asked = figure.on in started.on
    tolerance = started.tolerance if asked else max(started.tolerance, figure.unasked_tolerance)
    comparisons = len(duel.candidates) * started.shared_by * (len(started.on) if asked else 1)
    # Each side's start adds its own spread.
    between_starts = figure.between_starts * math.sqrt(2) if duel.has_own_server(side) else None
    return Rule(tolerance, figure.higher_is_better, side, comparisons, between_starts, started.restarts)


def ratios_of(duel: Duel, figure: JudgedFigure, side: Side) -> list[RoundRatio]:
    """The ratios that the verdict rests on."""
    paired = pairs(duel, side)
    usable = [pair for pair in paired if all(measures(run, figure) for run in pair)]
    return round_ratios(usable, figure, basis_of(figure, paired))


def verdicts(duel: Duel, side: Side = "b") -> dict[str, Verdict]:
    return {figure.key: verdict(duel, figure, side) for figure in judged_figures()}


def verdict(duel: Duel, figure: JudgedFigure, side: Side = "b", group: PromptGroup | None = None) -> Verdict:
    """With a `group`, the verdict is on that prompt or kind alone, and all the groups share the 5%."""
    if not duel.candidates:
        return NO_FIGURES.undecided(Undecided.ONE_SIDE)
    samples = Sample(duel, "a", "a"), Sample(duel, side, side)
    paired, rule = pairs(duel, side), rule_for(duel, figure, side)
    if group is not None:
        paired = [pair for pair in paired if group_of(pair[0]) == group]
        rule = replace(rule, comparisons=rule.comparisons * len(prompt_groups(duel)))
    if unfair := objection_to_any_ratio(figure, samples, paired):
        return NO_FIGURES.undecided(*unfair)
    if not paired and (nothing := _why_no_pairs(duel, side)):
        return nothing
    basis = basis_of(figure, paired)
    usable = [pair for pair in paired if all(measures(run, figure) for run in pair)]
    ratios = round_ratios(usable, figure, basis)
    judged = replace(judge(ratios, rule), basis=basis, common_length=usual_common_length(usable, figure, basis))
    if unfair := objection(figure, samples, paired, basis):
        return judged.undecided(*unfair)
    if judged.outcome == "undecided" and len(usable) < len(paired) / 2:
        culprits = sorted({run.side for pair in paired for run in pair if run.drafts_repeated})
        return judged.undecided(Unfair.DRAFTS_REPEATED, *culprits)
    if stalled := _one_sided(judged, ratios, rule):
        return judged.undecided(Undecided.SLOW_ROUNDS, stalled)
    if paired and not ratios:
        loaded_once = figure is LOAD and all(summarise(duel, each).has_first_load for each in ("a", side))
        return judged.undecided(Undecided.TOO_FEW_ROUNDS if loaded_once else Undecided.NOT_MEASURABLE)
    return _with_cause_of_the_end(duel, figure, side, judged)


def _with_cause_of_the_end(duel: Duel, figure: JudgedFigure, side: Side, judged: Verdict) -> Verdict:
    """An open verdict says so if a failure ended its rounds, or if it was out of reach."""
    if judged.outcome == "undecided" and (failing := failing_sides(duel) & {"a", side}):
        return judged.undecided(Undecided.FAILED, *sorted(failing))
    if duel.out_of_reach and judged.cause is Undecided.TOO_EARLY and figure in asked_figures(duel):
        return judged.undecided(Undecided.OUT_OF_REACH)
    return judged


def _why_no_pairs(duel: Duel, side: Side) -> Verdict | None:
    runs = [run for run in duel.measured() if run.side in ("a", side)]
    if failed := sorted({run.side for run in runs if run.failed}):
        return NO_FIGURES.undecided(Undecided.FAILED, *failed)
    if any(run.mistimed for run in runs):
        return NO_FIGURES.undecided(Undecided.TIMER_LATE)
    return None


def _one_sided(judged: Verdict, ratios: Sequence[RoundRatio], rule: Rule) -> Side | None:
    """The side that would be excused: the rounds left out are many, and go against it, yet it does not lose."""
    usual = math.log(judged.ratio or 1)
    left_out = [ratio.log for ratio in ratios if ratio.round in judged.outlier_rounds]
    against = sum(1 if (log < usual) == rule.higher_is_better else -1 for log in left_out)
    side: Side = rule.side if against > 0 else "a"
    excused = judged.outcome in ("same", side)
    return side if excused and abs(against) >= max(2, len(ratios) * _EXCUSABLE_SHARE) else None


def prompt_groups(duel: Duel) -> list[PromptGroup]:
    """Each kind of prompt, and each prompt that has no kind, in the order that they were first sent."""
    return list(dict.fromkeys(group_of(run) for run in duel.measured("a")))


class Loss(NamedTuple):
    loser: Side
    figure: JudgedFigure
    verdict: Verdict


def other_losses(duel: Duel, side: Side = "b") -> Iterator[Loss]:
    """The figures that were not asked for, and on which A or this side clearly loses."""
    return losses_among(verdicts(duel, side), asked_figures(duel), summarise(duel, "a"), summarise(duel, side), side)


def losses_among(
    by_key: Mapping[str, Verdict], asked: Sequence[JudgedFigure], of_a: Summary, of_side: Summary, side: Side = "b"
) -> Iterator[Loss]:
    """The clear losses among the verdicts that were not asked for. One cause is named once."""
    winners = {figure.key: by_key[figure.key].outcome for figure in asked}
    for figure in judged_figures():
        judged = by_key[figure.key]
        if figure in asked or not (judged.has_winner and is_clear(judged) and _far_apart(figure, of_a, of_side)):
            continue
        if all(winners.get(cause.key) != judged.outcome for cause in _IMPLIED_BY.get(figure.key, ())):
            yield Loss(side if judged.outcome == "a" else "a", figure, judged)
        winners[figure.key] = judged.outcome


def is_clear(judged: Verdict) -> bool:
    return bool(judged.low and judged.high and (judged.low > CLEAR_GAP or judged.high < 1 / CLEAR_GAP))


def is_noticeable(duel: Duel, figure: JudgedFigure, side: Side) -> bool:
    return _far_apart(figure, summarise(duel, "a"), summarise(duel, side))


def _far_apart(figure: JudgedFigure, one: Summary, other: Summary) -> bool:
    first, second = one.value(figure), other.value(figure)
    return first is not None and second is not None and abs(second - first) >= figure.noticeable


def first_loads_differ(duel: Duel, side: Side) -> bool:
    """Whether the one first load of each side is far enough from the other's to be worth measuring again."""
    of_a, of_side = summarise(duel, "a").value(FIRST_LOAD), summarise(duel, side).value(FIRST_LOAD)
    if not (of_a and of_side):
        return False
    shorter, longer = sorted((of_a, of_side))
    return longer > _FIRST_LOAD_GAP * shorter and longer - shorter > _FIRST_LOAD_GAP_MS
