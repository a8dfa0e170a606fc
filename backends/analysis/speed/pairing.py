"""Which runs count, and the ratio to A in each round in which both sides ran cleanly."""

import math
import statistics
from typing import NamedTuple

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed.figure import Footing, JudgedFigure
from backends.analysis.speed.same_work import Basis, Pairs, common_length, length, on_footing
from backends.analysis.speed.unfair import Unfair
from backends.model.requests import Side

PromptGroup = str | int
"""A kind of prompt, or the number of a prompt that has no kind."""


class RoundRatio(NamedTuple):
    round: int
    log: float
    """The logarithm of the ratio to A."""
    group: PromptGroup = 0
    start: int = 1
    """Which start of the servers it came from."""


def counts(run: Run) -> bool:
    return run.started.purpose == "measured" and run.ok and not run.loaded_model and not run.mistimed


def failing_sides(duel: Duel) -> set[Side]:
    """The sides whose last two runs, warm-up included, both failed. One failure may be chance."""
    latest = {side: [run for run in duel.runs if run.side == side][-2:] for side in duel.sides}
    return {side for side, runs in latest.items() if len(runs) == 2 and all(run.failed for run in runs)}


def measures(run: Run, figure: JudgedFigure) -> bool:
    """Whether this figure of a run holds for a new prompt."""
    return not (run.drafts_repeated and Unfair.DRAFTS_REPEATED in figure.voided_by)


def group_of(run: Run) -> PromptGroup:
    return run.prompt.kind or run.started.prompt


def pairs(duel: Duel, side: Side = "b") -> list[tuple[Run, Run]]:
    """A's run and this side's, of each round that counts for both."""
    a, b = ({run.started.round: run for run in duel.measured(each) if counts(run)} for each in ("a", side))
    return [(a[number], b[number]) for number in a if number in b]


def round_ratios(paired: Pairs, figure: JudgedFigure, basis: Basis) -> list[RoundRatio]:
    ratios = []
    for a, b in paired:
        up_to = common_length([length(a, basis), length(b, basis)])
        of_a, of_b = on_footing(a, figure, basis, up_to), on_footing(b, figure, basis, up_to)
        if of_a and of_b:
            ratios.append(RoundRatio(a.started.round, math.log(of_b / of_a), group_of(a), a.start))
    return ratios


def usual_common_length(paired: Pairs, figure: JudgedFigure, basis: Basis) -> int | None:
    """None unless decode speed is compared, and one side's replies are on the whole longer than the other's."""
    if figure.footing is not Footing.REPLY_TEXT or not paired:
        return None
    lengths = [(length(a, basis), length(b, basis)) for a, b in paired]
    if common_length([statistics.fmean(of_one_side) for of_one_side in zip(*lengths, strict=True)]) is None:
        return None
    return round(statistics.median(map(min, lengths)))
