"""A sweep's answer, in sentences."""

from collections.abc import Iterable, Iterator, Mapping

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.verdicts import asked_figures, other_losses, verdict
from backends.commands.sweep.points import CONCURRENCY, Point, longest_queue, point_of, points, portrait_of
from backends.model.observations import value_text
from backends.model.requests import Side
from tui import wording
from tui.commands.grid.cells import Cell, cells_by_point
from tui.reports.figure_words import capitalised, side_text
from tui.reports.gaps import comparison, equality, in_text
from tui.wording import listed

_MOST_NAMED_POINTS = 2


def sweep_headline(experiment: Experiment) -> str:
    duel, found = experiment.duel, points(experiment)
    parts = [point.part for point in found]
    names = wording.spoken_names(portrait_of(experiment))
    if CONCURRENCY in duel.step.varied:
        sentences = [_total_speeds(found, names), *_who_queues(found, names)]
    elif duel.candidates:
        sentences = [sentence for figure in asked_figures(duel) for sentence in _of_figure(parts, figure, names)]
        sentences += _losses(parts, names)
    else:
        cells = [own[0] for own in cells_by_point(experiment)]
        sentences = [_range(cells, figure) for figure in asked_figures(duel)]
        if truncated := [cell.part for cell in cells if cell.figures.truncated]:
            sentences.append(f"The prompt was TRUNCATED {_where(truncated, parts)}.")
    reached, count = len(parts), point_of(duel).count
    if duel.ended and duel.over and (duel.ended.cancelled or reached < count):
        sentences.append(f"Stopped in point {reached} of {count}.")
    return " ".join(sentences)


def _of_figure(parts: list[Duel], figure: JudgedFigure, names: Mapping[Side, str]) -> list[str]:
    judged = [verdict(part, figure, side) for part in parts for side in part.candidates]
    if all(each.outcome == "undecided" for each in judged):
        return [f"No verdict on {figure.title}: {_reasons(judged)}."]
    return [_against_a(parts, figure, side, names) for side in parts[-1].candidates]


def _reasons(undecided: Iterable[Verdict]) -> str:
    return "; ".join(dict.fromkeys(each.reason for each in undecided if each.reason))


def _against_a(parts: list[Duel], figure: JudgedFigure, side: Side, names: Mapping[Side, str]) -> str:
    """Where a side is better than A, where worse and where the same."""
    judged = [(part, verdict(part, figure, side)) for part in parts]
    clauses: list[str] = []
    for outcome in (side, "a", "same"):
        if own := [(part, each) for part, each in judged if each.outcome == outcome]:
            ratios = [each.ratio or 1 for _, each in own]
            words = equality(figure) if outcome == "same" else comparison(figure, ratios)
            other = "A" if clauses else names["a"]
            where = _where([part for part, _ in own], parts)
            clauses.append(f"{words} {other} {where}{in_text([each for _, each in own])}")
    undecided = [(part, each) for part, each in judged if each.outcome == "undecided"]
    reasons = _reasons(each for _, each in undecided)
    if not clauses:
        return f"No verdict on {names[side]}: {reasons}."
    sentence = f"{names[side]} {', and '.join(clauses)}."
    if undecided:
        whose = f" on {side.upper()}" if len(names) > 2 else ""
        sentence += f" No verdict{whose} {_where([part for part, _ in undecided], parts)}: {reasons}."
    return sentence


def _losses(parts: list[Duel], names: Mapping[Side, str]) -> Iterator[str]:
    """The other figures on which a side clearly loses to A, or A to it, and where."""
    lost_at: dict[tuple[Side, Side, str], list[Duel]] = {}
    for part in parts:
        for side in part.candidates if part.ended else ():
            for loss in other_losses(part, side):
                winner = "a" if loss.loser == side else side
                lost_at.setdefault((loss.loser, winner, loss.figure.title), []).append(part)
    losers: dict[str, list[str]] = {}
    for (loser, winner, title), where in lost_at.items():
        losers.setdefault(f"to {winner.upper()} on {title} {_where(where, parts)}", []).append(names[loser])
    for loss_words, who in losers.items():
        yield f"{listed(who)} {'loses' if len(who) == 1 else 'lose'} {loss_words}."


def _where(some: list[Duel], parts: list[Duel]) -> str:
    """Names these points: as all, by the values of one key, one by one, or by their number."""
    if len(some) == len(parts) > 1:
        return "at both points" if len(parts) == 2 else f"at all {len(parts)} points"
    keys = parts[0].step.varied
    # In a grid that was stopped, a key's value also stands for points that were never reached.
    for key in keys if len(keys) == 1 or len(parts) == point_of(parts[0]).count else ():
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


def _total_speeds(found: list[Point], names: Mapping[Side, str]) -> str:
    measured = [point for point in found if any(figures.total_tps for figures in point.sides.values())]
    if not measured:
        return "No total speed has been measured."
    most = max(measured, key=lambda point: point.at_once)
    speeds = listed(f"{wording.rate(figures.total_tps)} on {names[side]}" for side, figures in most.sides.items())
    where = f"with {wording.plural(most.at_once, 'request')} at once"
    if len(most.part.step.varied) > 1:
        where = f"at {wording.step_name(most.part)}"
    return f"Total tok/s {where}: {speeds}."


def _who_queues(found: list[Point], names: Mapping[Side, str]) -> Iterator[str]:
    sides = found[0].sides
    queueing: dict[str, list[str]] = {}
    for side in sides:
        if queues := [point.part for point in found if longest_queue([point], side)]:
            is_grid = len(queues[0].step.varied) > 1
            where = f" {_where_queued(queues, found)}" if is_grid else ""
            queueing.setdefault(where.rstrip(), []).append(names[side])
    for where, who in queueing.items():
        if len(who) == 1:
            yield f"{who[0]} queues{where}."
        else:
            yield f"{'Both' if len(sides) == 2 else listed(who)} queue{where}."


def _where_queued(queues: list[Duel], found: list[Point]) -> str:
    """Empty where that is every point with several requests."""
    if len(queues) == sum(point.at_once > 1 for point in found):
        return ""
    return _where(queues, [point.part for point in found])
