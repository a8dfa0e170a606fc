"""The sentences that answer a duel: a verdict on each figure that was asked for, and any clear loss on another."""

import math

from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, FIRST_LOAD, LOAD, MEMORY, TTFT
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import Loss, asked_figures, first_loads_differ, other_losses, verdict
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_words import against_baseline, capitalised, outcome, ratio_clause, side_text
from tui.wording import listed, one_line, ratio

_PROMPTS = {"truncated": "prompt TRUNCATED", "rejected": "prompt REFUSED", "intact": "prompt intact"}
_LIMITS = {"thermal": "THROTTLED by heat", "hardware": "slowed by the hardware", "power": "at its power cap"}
_SMALL_GAP = 1.12
"""Two starts of one server can be this far apart."""
_WIDEST_TELLING_GAP = 0.5


def duel_headline(duel: Duel, on_screen: bool = False) -> str:
    """The screen's headline is shorter: it has one line, under a scoreboard that gives the ratios and the labels."""
    if not duel.started:
        return "Nothing was measured."
    if not duel.candidates:
        return _of_one(duel)
    if len(duel.sides) == 2:
        sentences = [_of_two(duel, figure, on_screen) for figure in asked_figures(duel)]
    else:
        labels = {} if on_screen else wording.side_labels(duel)
        sentences = [_of_many(duel, figure, labels) for figure in asked_figures(duel)]
    if not duel.running:
        sentences += loss_sentences(duel)
    return in_a_row(sentences)


def in_a_row(sentences: list[str]) -> str:
    """A sentence that ends in a ratio gets its full stop only where another follows."""
    *others, last = sentences
    return " ".join([*(each.removesuffix(".") + "." for each in others), last])


def loss_sentences(duel: Duel, names: dict[Side, str] | None = None) -> list[str]:
    """A sentence for each side that clearly loses to another on figures that were not asked for."""
    names = names or {side: side.upper() for side in duel.sides}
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
        return f"{loss.figure.title} ({1 - times:.0%} lower{limit})"
    return f"{loss.figure.title} ({times:.2f} times as {'long' if loss.figure.verb == 'is' else 'much'}{limit})"


def first_load_hints(duel: Duel) -> list[str]:
    """A sentence for each side whose only load was far from A's."""
    sentences = []
    for side in duel.candidates:
        if first_loads_differ(duel, side) and verdict(duel, LOAD, side).ratio is None:
            of_a, of_side = (side_text(FIRST_LOAD, summarise(duel, each)) for each in ("a", side))
            seen = f"{side.upper()}'s first load took {of_side}, and A's {of_a}."
            sentences.append(f"{seen} One load is no verdict: --on load gives one.")
    return sentences


def _of_one(duel: Duel) -> str:
    summary, check = summarise(duel, "a"), wording.worst_check(duel.measured())
    state = check.state if check else "unknown"
    prompt = _PROMPTS.get(state, "truncation unknown")
    if not summary.finished:
        return f"No reply was finished: {prompt}." if state in ("truncated", "rejected") else "No reply was finished."
    figures = [f"{each.title} {side_text(each, summary)}" for each in asked_figures(duel) if each not in (DECODE, TTFT)]
    figures.append(side_text(DECODE, summary) if summary.value(DECODE) else "speed unknown")
    return f"{capitalised(', '.join(figures))}, TTFT {side_text(TTFT, summary)}; {prompt}; {_throttling(duel)}."


def _throttling(duel: Duel) -> str:
    seen = {limit for run in duel.measured() for limit in run.peaks.limits}
    for limit, words in _LIMITS.items():
        if limit in seen:
            return words
    # A CPU that counts no throttling may have no counter.
    watched = any(gpu.limits is not None for reading in duel.timeline for gpu in gpus_of(reading, "a"))
    return "not throttled" if watched else "throttling unknown"


def _of_two(duel: Duel, figure: JudgedFigure, on_screen: bool) -> str:
    judged = verdict(duel, figure)
    if duel.started and duel.started.noise and judged.low and not judged.unfair:
        subject = "A against itself" if figure is DECODE else f"A against itself in {figure.title}"
        return f"{subject}: {ratio(judged)}. A gap inside that range is noise on this machine."
    limits = _of_these_processes(duel, figure, judged, "b") + _without_outliers(judged)
    if judged.outcome == "undecided":
        figures = "" if judged.unfair or on_screen else ratio_clause(judged) + limits
        return f"No verdict on {figure.title}: {judged.reason}{ruled_out(judged)}.{figures}"
    if on_screen and judged.ratio:
        a, b = _names(duel, wording.side_labels(duel)).values()
        return f"{_comparison(figure, judged, a, b)}{wording.footing(judged)}{limits}."
    return f"{capitalised(figure.title)}: {outcome(judged, figure)}.{ratio_clause(judged)}{limits}"


def _comparison(figure: JudgedFigure, judged: Verdict, a: str, b: str) -> str:
    if figure.higher_is_better:
        gap = "as fast as" if judged.outcome == "same" else _gap(judged.ratio or 1)
        return f"{b} {figure.on}s {gap} {a}"
    amount = "the same" if judged.outcome == "same" else f"{judged.ratio:.2f} times the"
    return f"{b} has {amount} {figure.title} {'as' if judged.outcome == 'same' else 'of'} {a}"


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


def _gap(times: float) -> str:
    if times >= 2:
        return f"{times:.1f} times as fast as"
    gap = abs(times - 1)
    percent = f"{gap:.0%}" if 0.01 <= gap <= 0.99 else f"{gap:.1%}"
    return f"{percent} {'faster' if times > 1 else 'slower'} than"


def _names(duel: Duel, labels: dict[Side, str]) -> dict[Side, str]:
    return {side: side.upper() + (f" ({labels[side]})" if labels.get(side) else "") for side in duel.sides}


def _of_many(duel: Duel, figure: JudgedFigure, labels: dict[Side, str]) -> str:
    """The headline names no overall winner, as each side is judged against A alone."""
    judged = {side: verdict(duel, figure, side) for side in duel.candidates}
    names = _names(duel, labels)
    groups: dict[str, list[Side]] = {figure.better: [], "the same": [], figure.worse: []}
    for side in sorted(judged, key=lambda side: judged[side].ratio or 0, reverse=figure.higher_is_better):
        if judged[side].outcome != "undecided":
            groups[against_baseline(judged[side], figure)].append(side)
    several = {"is": "are", "uses": "use"}[figure.verb]
    said = [
        f"{listed(names[side] for side in sides)} {several if len(sides) > 1 else figure.verb} {words}"
        for words, sides in groups.items()
        if sides
    ]
    if not said:
        reasons = dict.fromkeys(each.reason or "" for each in judged.values())
        widest = max(judged.values(), key=lambda each: max((each.high or 9) - 1, 1 - (each.low or 0)))
        all_ruled_out = ruled_out(widest) if all(map(ruled_out, judged.values())) else ""
        return f"No verdict on {figure.title}: {'; '.join(reasons)}{all_ruled_out}."
    if undecided := [names[side] for side in judged if judged[side].outcome == "undecided"]:
        said.append(f"no verdict on {listed(undecided)}")
    limit = max(_of_these_processes(duel, figure, each, side) for side, each in judged.items())
    return f"{capitalised(figure.title)} against {names['a']}{limit}: {'; '.join(said)}."
