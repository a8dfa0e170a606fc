"""A sweep's answer, in sentences."""

from collections.abc import Iterable, Iterator

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.verdicts import asked_figures, other_losses, verdict
from backends.commands.sweep.points import CONCURRENCY, Point, longest_queue, point_of, points
from backends.model.observations import value_text
from backends.model.requests import Side
from tui import wording
from tui.commands.grid.cells import Cell, cells_by_point
from tui.reports.figure_words import capitalised, side_text
from tui.reports.gaps import comparison, equality
from tui.wording import listed

_MOST_NAMED_POINTS = 2


def sweep_headline(experiment: Experiment) -> str:
    duel, found = experiment.duel, points(experiment)
    parts = [point.part for point in found]
    if CONCURRENCY in duel.step.varied:
        sentences = [_total_speeds(found), *_who_queues(found)]
    elif duel.candidates:
        sentences = [sentence for figure in asked_figures(duel) for sentence in _of_figure(parts, figure)]
        sentences += _losses(parts)
    else:
        cells = [own[0] for own in cells_by_point(experiment)]
        sentences = [_range(cells, figure) for figure in asked_figures(duel)]
        if truncated := [cell.part for cell in cells if cell.figures.truncated]:
            sentences.append(f"The prompt was TRUNCATED {_where(truncated, parts)}.")
    reached, count = len(parts), point_of(duel).count
    if duel.ended and duel.over and (duel.ended.cancelled or reached < count):
        sentences.append(f"Stopped in point {reached} of {count}.")
    return " ".join(sentences)


def _of_figure(parts: list[Duel], figure: JudgedFigure) -> list[str]:
    judged = [verdict(part, figure, side) for part in parts for side in part.candidates]
    if all(each.outcome == "undecided" for each in judged):
        return [f"No verdict on {figure.title}: {_reasons(judged)}."]
    return [_against_a(parts, figure, side) for side in parts[-1].candidates]


def _reasons(undecided: Iterable[Verdict]) -> str:
    return "; ".join(dict.fromkeys(each.reason for each in undecided if each.reason))


def _against_a(parts: list[Duel], figure: JudgedFigure, side: Side) -> str:
    """Where a side is better than A, where worse and where the same."""
    names = wording.spoken_names(parts[-1])
    judged = [(part, verdict(part, figure, side)) for part in parts]
    clauses: list[str] = []
    for outcome in (side, "a", "same"):
        if own := [(part, each) for part, each in judged if each.outcome == outcome]:
            ratios = [each.ratio or 1 for _, each in own]
            words = equality(figure) if outcome == "same" else comparison(figure, ratios)
            other = "A" if clauses else names["a"]
            clauses.append(f"{words} {other} {_where([part for part, _ in own], parts)}")
    undecided = [(part, each) for part, each in judged if each.outcome == "undecided"]
    reasons = _reasons(each for _, each in undecided)
    if not clauses:
        return f"No verdict on {names[side]}: {reasons}."
    sentence = f"{names[side]} {', and '.join(clauses)}."
    if undecided:
        whose = f" on {side.upper()}" if len(names) > 2 else ""
        sentence += f" No verdict{whose} {_where([part for part, _ in undecided], parts)}: {reasons}."
    return sentence


def _losses(parts: list[Duel]) -> Iterator[str]:
    """The other figures on which a side clearly loses to A, or A to it, and where."""
    lost_at: dict[tuple[Side, Side, str], list[Duel]] = {}
    for part in parts:
        for side in part.candidates if part.ended else ():
            for loss in other_losses(part, side):
                winner = "a" if loss.loser == side else side
                lost_at.setdefault((loss.loser, winner, loss.figure.title), []).append(part)
    losers: dict[str, list[str]] = {}
    for (loser, winner, title), where in lost_at.items():
        losers.setdefault(f"to {winner.upper()} on {title} {_where(where, parts)}", []).append(loser.upper())
    for loss_words, names in losers.items():
        yield f"{listed(names)} {'loses' if len(names) == 1 else 'lose'} {loss_words}."


def _where(some: list[Duel], parts: list[Duel]) -> str:
    """Names these points: as all, by the values of one key, one by one, or by their number."""
    if len(some) == len(parts) > 1:
        return "at both points" if len(parts) == 2 else f"at all {len(parts)} points"
    for key in parts[0].step.varied:
        values = [point_of(part).shown[key] for part in some]
        if sum(point_of(part).shown[key] in values for part in parts) == len(some):
            texts = dict.fromkeys(wording.point_value(value_text(value)) for value in values)
            return f"at {wording.one_line(key)}={', '.join(texts)}"
    if len(some) <= _MOST_NAMED_POINTS:
        return "at " + " and ".join(wording.step_name(part) for part in some)
    return f"at {len(some)} of {len(parts)} points"


def _range(cells: list[Cell], figure: JudgedFigure) -> str:
    measured = sorted(
        (cell for cell in cells if cell.summary.value(figure)), key=lambda c: c.summary.value(figure) or 0
    )
    if not measured:
        return f"{capitalised(figure.title)} was not measured."
    lowest, highest = (
        f"{side_text(figure, cell.summary)} at {wording.step_name(cell.part)}" for cell in (measured[0], measured[-1])
    )
    if len({side_text(figure, cell.summary) for cell in measured}) == 1:
        where = _where([cell.part for cell in measured], [cell.part for cell in cells])
        return f"{capitalised(figure.title)} is {side_text(figure, measured[0].summary)} {where}."
    return f"{capitalised(figure.title)} runs from {lowest} to {highest}."


def _total_speeds(found: list[Point]) -> str:
    measured = [point for point in found if any(figures.total_tps for figures in point.sides.values())]
    if not measured:
        return "No total speed has been measured."
    most = max(measured, key=lambda point: point.at_once)
    speeds = ", ".join(f"{side.upper()} {wording.rate(figures.total_tps)}" for side, figures in most.sides.items())
    where = f"with {wording.plural(most.at_once, 'request')} at once"
    if len(most.part.step.varied) > 1:
        where = f"at {wording.step_name(most.part)}"
    return f"Total tok/s {where}: {speeds}."


def _who_queues(found: list[Point]) -> Iterator[str]:
    sides = found[0].sides
    queueing = [side.upper() for side in sides if longest_queue(found, side)]
    if len(queueing) == 1:
        yield f"{queueing[0]} queues."
    elif queueing:
        yield "Both queue." if len(sides) == 2 else f"{listed(queueing)} queue."
