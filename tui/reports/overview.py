"""The page's table of a duel: a column for each side, however many there are, and a row for each figure."""

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import MEMORY, PEAK_RSS, PEAK_VRAM
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import asked_figures, other_losses, verdict
from tui import wording
from tui.reports.ceiling import ceiling_notes, ceiling_rows
from tui.reports.figure_tables import figure_rows, run_rows, shown_figures
from tui.reports.figure_words import against_baseline
from tui.reports.gaps import change_cell
from tui.reports.tables import Row, Table
from tui.wording import DASH

GAP_ROW = "against A"


def overview(duel: Duel, detailed: bool) -> Table:
    """Without detail, only the figures that the headline speaks of have their gaps to A."""
    summaries = {side: summarise(duel, side) for side in duel.sides}
    sides = list(summaries.values())
    wanted = [*asked_figures(duel), *(loss.figure for side in duel.candidates for loss in other_losses(duel, side))]
    rows: list[Row] = []
    for figure in shown_figures(sides, detailed, wanted):
        own = figure_rows([figure], sides, {}, detailed)
        if own and duel.candidates and isinstance(figure, JudgedFigure) and (detailed or figure in wanted):
            own.insert(1, gap_row(duel, figure))
        rows += own
    notes = ["medians, except where a row says otherwise"]
    if any(row.cells[0] == GAP_ROW for row in rows):
        notes.append("brackets hold 95% intervals")
    if rows and not any(side.value(figure) for side in sides for figure in (MEMORY, PEAK_RSS, PEAK_VRAM)):
        rows.append(Row((MEMORY.title, *[DASH] * len(sides))))
        notes.append("no server's memory could be read")
    rows += ceiling_rows(duel, duel.sides) + run_rows(duel, summaries, detailed)
    header = ("", *wording.side_names(duel).values())
    return Table(header, rows, range(1, len(header)), " · ".join([*notes, *ceiling_notes(duel)]))


def gap_row(duel: Duel, figure: JudgedFigure) -> Row:
    return Row((GAP_ROW, "", *(_gap(verdict(duel, figure, side), figure) for side in duel.candidates)), "minor")


def _gap(judged: Verdict, figure: JudgedFigure) -> str:
    said = against_baseline(judged, figure)
    if judged.outcome == "undecided":
        said = f"no verdict: {said}"
    if judged.ratio is None or judged.unfair:
        return said
    return f"{change_cell(judged)}, {said}{wording.footing(judged)}"
