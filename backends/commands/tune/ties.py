"""Breaks a tie on the leading figure by the other figures."""

from collections.abc import Mapping, Sequence

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, ENERGY, LOAD, MEMORY, PREFILL, TOTAL, TTFT
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.verdicts import CLEAR_GAP, asked_figures, is_clear, is_noticeable, lead_figure, verdict

_BY_WEIGHT = (DECODE, PREFILL, TTFT, TOTAL, MEMORY, ENERGY, LOAD)

Values = Mapping[str, float | None]
"""One combination's figures, by key."""


def is_tie(judged: Verdict) -> bool:
    return judged.outcome == "same" or (judged.inconclusive and judged.cause is not Undecided.ONE_START)


def _tie_breakers(duel: Duel) -> list[JudgedFigure]:
    """The other figures that were asked for, and then the rest."""
    lead, *asked = asked_figures(duel)
    return [*asked, *(figure for figure in _BY_WEIGHT if figure is not lead and figure not in asked)]


def tie_break(duel: Duel) -> tuple[JudgedFigure, Verdict] | None:
    """Where a duel is a tie: the first other figure that has a clear winner."""
    if not is_tie(verdict(duel, lead_figure(duel))):
        return None
    for figure in _tie_breakers(duel):
        judged = verdict(duel, figure)
        is_asked = figure in asked_figures(duel)
        if judged.has_winner and (is_asked or (is_clear(judged) and is_noticeable(duel, figure, "b"))):
            return figure, judged
    return None


def challenger(duel: Duel, holder: Values, others: Sequence[Values]) -> int | None:
    """Of other combinations that may be as good on the leading figure, the place of one that seems better otherwise."""
    for figure in _tie_breakers(duel):
        gains = {place: _gain(figure, holder, other) for place, other in enumerate(others)}
        best = max(gains, key=gains.__getitem__, default=None)
        if best is not None and gains[best] > CLEAR_GAP:
            return best
        # One that seems worse on a figure that matters more is out.
        others = [other if gains[place] > 1 / CLEAR_GAP else {} for place, other in enumerate(others)]
    return None


def _gain(figure: JudgedFigure, holder: Values, other: Values) -> float:
    mine, theirs = holder.get(figure.key), other.get(figure.key)
    if not (mine and theirs) or abs(theirs - mine) < figure.noticeable:
        return 1
    return theirs / mine if figure.higher_is_better else mine / theirs
