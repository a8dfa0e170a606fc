"""The sentences that answer a duel: a verdict on each figure that was asked for, and any clear loss on another."""

import math

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import FIRST_LOAD, LOAD, MEMORY
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import Loss, asked_figures, first_loads_differ, other_losses, verdict
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_words import side_text
from tui.reports.gaps import TWOFOLD, gap_clause, in_text, percent, signed, sureness
from tui.reports.one_side import of_one_side, soak_sentences
from tui.wording import listed, one_line

_SMALL_GAP = 1.12
"""Two starts of one server can be this far apart."""
_WIDEST_TELLING_GAP = 0.5


def duel_headline(duel: Duel, on_screen: bool = False) -> str:
    """The screen's headline is shorter: it has one line, under a scoreboard that gives the gaps and the labels."""
    if not duel.started:
        return "Nothing was measured."
    if not duel.candidates:
        return " ".join(soak_sentences(duel)) or of_one_side(duel, on_screen)
    if len(duel.sides) == 2:
        sentences = [_of_two(duel, figure, on_screen) for figure in asked_figures(duel)]
    else:
        sentences = [_of_many(duel, figure, on_screen) for figure in asked_figures(duel)]
    if not duel.running:
        sentences += loss_sentences(duel)
    return " ".join([*soak_sentences(duel), *sentences])


def loss_sentences(duel: Duel, names: dict[Side, str] | None = None) -> list[str]:
    """A sentence for each side that clearly loses to another on figures that were not asked for."""
    names = names or {side: side.upper() for side in duel.sides} | {"a": wording.spoken_names(duel)["a"]}
    sentences = []
    for side in duel.candidates:
        losses = list(other_losses(duel, side))
        pairs: tuple[tuple[Side, Side], ...] = ((side, "a"), ("a", side))
        for loser, winner in pairs:
            own = [loss for loss in losses if loss.loser == loser]
            if lost := [loss_text(loss, _of_these_processes(duel, loss.figure, loss.verdict, side)) for loss in own]:
                against = f" to {names[winner]}" if len(duel.sides) > 2 else ""
                sentences.append(f"{names[loser]} loses{against} on {listed(lost)}.")
    return sentences


def loss_text(loss: Loss, limit: str = "") -> str:
    times = loss.verdict.ratio or 1
    if loss.loser == "a":
        times = 1 / times
    if loss.figure.higher_is_better:
        return f"{loss.figure.title} ({percent(1 - times)} lower{limit})"
    more, much = ("longer", "long") if loss.figure.verb == "is" else ("more", "much")
    gap = f"{times:.1f} times as {much}" if times >= TWOFOLD else f"{percent(times - 1)} {more}"
    return f"{loss.figure.title} ({gap}{limit})"


def first_load_hints(duel: Duel) -> list[str]:
    """A sentence for each side whose only load was far from A's."""
    sentences = []
    for side in duel.candidates:
        if first_loads_differ(duel, side) and verdict(duel, LOAD, side).ratio is None:
            of_a, of_side = (side_text(FIRST_LOAD, summarise(duel, each)) for each in ("a", side))
            seen = f"{side.upper()}'s first load took {of_side}, and A's {of_a}."
            sentences.append(f"{seen} One load is no verdict: --on load gives one.")
    return sentences


def _of_two(duel: Duel, figure: JudgedFigure, on_screen: bool) -> str:
    judged = verdict(duel, figure)
    a, b = wording.spoken_names(duel).values()
    if duel.started and duel.started.noise and judged.ratio and judged.low and not judged.unfair:
        measured = f"Against itself, its {figure.title} differs by {signed(judged.ratio)}%{sureness(judged)}."
        return f"{measured} A gap inside that range is noise on this machine."
    limits = _of_these_processes(duel, figure, judged, "b") + _without_outliers(judged)
    if judged.outcome != "undecided":
        # The screen's scoreboard has the interval.
        how_sure = wording.footing(judged) if on_screen else sureness(judged)
        return f"{gap_clause(figure, judged, b, a)}{how_sure}{limits}."
    no_verdict = f"No verdict on {figure.title}: {judged.reason}{ruled_out(judged)}."
    if on_screen or judged.unfair or judged.ratio is None:
        return no_verdict
    return f"{no_verdict} So far {b} is at {signed(judged.ratio)}% against {a}{sureness(judged)}{limits}."


def ruled_out(judged: Verdict) -> str:
    """What follows the reason for no verdict, where the interval is narrow enough to tell something."""
    if not (judged.inconclusive and judged.low and judged.high) or judged.cause is Undecided.ONE_START:
        return ""
    largest = max(judged.high - 1, 1 - judged.low)
    return f"; any gap is under {math.ceil(largest * 100)}%" if largest < _WIDEST_TELLING_GAP else ""


def _of_these_processes(duel: Duel, figure: JudgedFigure, judged: Verdict, side: Side) -> str:
    """What follows a small gap between two servers of which one at least was not started anew.

    In memory no gap is too large for that, as a process grows with all that it has served.
    """
    if not (judged.has_winner and judged.ratio):
        return ""
    if figure is not MEMORY and not 1 / _SMALL_GAP < judged.ratio < _SMALL_GAP:
        return ""
    own = duel.started.own_servers if duel.started else {}
    servers = {duel.backends[each].url for each in ("a", side) if each in duel.backends}
    return "" if len(servers) < 2 or ("a" in own and side in own) else ", for these running processes"


def _without_outliers(judged: Verdict) -> str:
    if not judged.outlier_rounds:
        return ""
    noun = "rounds" if len(judged.outlier_rounds) > 1 else "round"
    numbers = ", ".join(map(str, judged.outlier_rounds))
    return f", without outlying {noun} {one_line(numbers, 40)}"


def _of_many(duel: Duel, figure: JudgedFigure, on_screen: bool) -> str:
    """It begins with the side that does best, and names no overall winner, as each is judged against A alone."""
    judged = {side: verdict(duel, figure, side) for side in duel.candidates}
    names = {side: side.upper() for side in duel.sides} if on_screen else wording.spoken_names(duel)
    decided = [side for side in judged if judged[side].outcome != "undecided"]
    if not decided:
        reasons = dict.fromkeys(each.reason or "" for each in judged.values())
        widest = max(judged.values(), key=lambda each: max((each.high or 9) - 1, 1 - (each.low or 0)))
        all_ruled_out = ruled_out(widest) if all(map(ruled_out, judged.values())) else ""
        return f"No verdict on {figure.title}: {'; '.join(reasons)}{all_ruled_out}."
    best, *others = sorted(decided, key=lambda side: judged[side].ratio or 0, reverse=figure.higher_is_better)
    how_sure = in_text([judged[best]]) if on_screen else sureness(judged[best])
    limit = max(_of_these_processes(duel, figure, each, side) for side, each in judged.items())
    sentences = [f"{gap_clause(figure, judged[best], names[best], names['a'])}{how_sure}{limit}."]
    if others:
        clauses = (gap_clause(figure, judged[side], names[side], "A") + in_text([judged[side]]) for side in others)
        sentences.append("; ".join(clauses) + ".")
    if undecided := [names[side] for side in judged if side not in decided]:
        sentences.append(f"No verdict on {listed(undecided)}.")
    return " ".join(sentences)
