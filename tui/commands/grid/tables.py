"""A sweep's one table."""

from collections.abc import Iterator

from msgspec.structs import replace

from backends.analysis.experiment import Experiment
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import PREFILL
from backends.analysis.speed.judging import Undecided
from backends.analysis.speed.metrics import MIN_PREFILL_TOKENS
from backends.analysis.speed.verdicts import asked_figures, lead_figure, other_losses, verdict
from backends.commands.sweep.points import CONCURRENCY, portrait_of
from tui import wording
from tui.commands.grid.cells import Cell, Measure, cells_by_point, measures
from tui.reports.figure_words import short_title
from tui.reports.gaps import change_cell, in_text
from tui.reports.tables import Column, Row, Table, known_columns, table_of_columns
from tui.wording import DASH

_MOST_SIDE_COLUMNS = 4


def sweep_table(experiment: Experiment) -> Table:
    """The sides are its columns. One side, or too many for that, has a row at each point."""
    by_point = cells_by_point(experiment)
    in_columns = 2 <= len(experiment.duel.sides) <= _MOST_SIDE_COLUMNS
    table = _sides_as_columns(experiment, by_point) if in_columns else _sides_as_rows(experiment, by_point)
    return replace(table, caption=" ".join(_notes(experiment, [cell for cells in by_point for cell in cells])))


def _sides_as_columns(experiment: Experiment, by_point: list[list[Cell]]) -> Table:
    duel = portrait_of(experiment)
    rows: list[Row] = []
    for cells in by_point:
        rows.append(Row((cells[0].point, *(", ".join(cell.marks) for cell in cells)), "differs"))
        if any(cell.reason for cell in cells):
            rows.append(Row(("reason", *(cell.reason for cell in cells)), "minor"))
        for measure in measures(duel):
            rows += _rows_of(measure, cells)
    header = (wording.one_line(", ".join(duel.step.varied)), *wording.side_names(duel).values())
    return Table(header, rows, range(1, len(header)))


def _rows_of(measure: Measure, cells: list[Cell]) -> Iterator[Row]:
    """A figure's row, and under it the gap to A, if the figure was asked for or a side clearly loses on it."""
    texts = [measure.text(cell) for cell in cells]
    if all(text == DASH for text in texts):
        return
    yield Row((measure.heading, *texts), "minor")
    part = cells[0].part
    if measure.figure is None or CONCURRENCY in part.step.varied:
        return
    lost_on = [loss.figure for side in part.candidates for loss in other_losses(part, side)]
    if measure.figure in (*asked_figures(part), *lost_on):
        yield Row(("  against A", *(_against_a(cell, measure.figure) for cell in cells)), "minor")


def _against_a(cell: Cell, figure: JudgedFigure) -> str:
    if cell.side == "a":
        return ""
    judged = verdict(cell.part, figure, cell.side)
    if judged.unfair:
        return f"no verdict: {judged.reason}"
    change = change_cell(judged) + in_text([judged])
    if judged.has_winner or judged.ratio is None:
        return change
    return f"{'same' if judged.outcome == 'same' else 'open'}: {change}"


def _sides_as_rows(experiment: Experiment, by_point: list[list[Cell]]) -> Table:
    duel = portrait_of(experiment)
    cells = [cell for own in by_point for cell in own]
    names: list[Column] = []
    for place, key in enumerate(duel.step.varied):
        names.append((wording.one_line(key), [cell.values[place] if cell.side == "a" else "" for cell in cells]))
    remarks: list[Column] = []
    if duel.candidates:
        side_names = wording.side_names(duel)
        names.append(("side", [side_names[cell.side] for cell in cells]))
    if duel.candidates and CONCURRENCY not in duel.step.varied:
        for figure in asked_figures(duel):
            remarks.append((f"{short_title(figure)} against A", [_against_a(cell, figure) for cell in cells]))
    if any(cell.marks for cell in cells):
        problems = [": ".join(filter(None, (", ".join(cell.marks), cell.reason))) for cell in cells]
        remarks.append(("problem", problems))
    figures = known_columns((each.heading, [each.text(cell) for cell in cells]) for each in measures(duel))
    table = table_of_columns(names, figures, remarks)
    return replace(table, rows=[row if row.cells[0] else Row(row.cells, "continued") for row in table.rows])


def _notes(experiment: Experiment, cells: list[Cell]) -> Iterator[str]:
    duel = experiment.duel
    if CONCURRENCY in duel.step.varied:
        return
    judged = [verdict(cell.part, lead_figure(duel), cell.side) for cell in cells if cell.side != "a"]
    if any(each.low for each in judged):
        yield "Medians. In brackets: the gap's 95% interval."
    if any(each.inconclusive or each.cause is Undecided.TOO_FEW_ROUNDS for each in judged):
        yield "An open gap has no verdict yet: --rounds auto waits for one."
    if any(cell.summary.finished and not cell.summary.value(PREFILL) for cell in cells):
        yield f"Prefill speed needs a prompt of {MIN_PREFILL_TOKENS} uncached tokens."
