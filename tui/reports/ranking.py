"""The sides in order of the leading figure, for the scoreboard and for the table of three or more."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.setups.short_names import short_names
from backends.analysis.speed.figure import Group, JudgedFigure
from backends.analysis.speed.figures import DECODE, ENERGY, PEAK_RSS, PEAK_VRAM, TTFT, judged_figures
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import asked_figures, lead_figure, verdict
from backends.model.observations import Finding
from backends.model.requests import Side
from tui import wording
from tui.reports.ceiling import ceiling_rows
from tui.reports.figure_tables import figure_rows, metered_device, run_rows, shown_figures
from tui.reports.figure_words import (
    against_baseline,
    capitalised,
    column_title,
    p95_text,
    short_title,
    side_cell,
    side_text,
)
from tui.reports.gaps import change_cell
from tui.reports.tables import Column, Table, known_columns, table_of_columns

RANKED_FROM = 3
_LABEL_CHARS = 20
"""A row takes one line. The list of sides above the table has the whole label."""
_BASELINE = "baseline"


class Standing(Struct, frozen=True):
    side: Side
    label: str
    name: str
    """The side's letter and label, short enough for a table's row."""
    summary: Summary
    figure: JudgedFigure
    verdict: Verdict | None
    """The verdict on that figure against A's. A itself has none."""
    flags: tuple[str, ...]
    """What makes its speed no match for the others'."""
    warned: bool

    @property
    def gap(self) -> str:
        return change_cell(self.verdict) if self.verdict else _BASELINE

    @property
    def value(self) -> float | None:
        return self.summary.value(self.figure)

    @property
    def cell(self) -> str:
        return side_cell(self.figure, self.summary)

    @property
    def outcome(self) -> str:
        return against_baseline(self.verdict, self.figure) if self.verdict and self.summary.runs else ""


def ranking(duel: Duel, found: Iterable[Finding] = ()) -> list[Standing]:
    """Flagged sides come last, however fast: a truncated prompt is less work."""
    warned = {finding.side for finding in found if finding.severity == "warning"}
    labels, figure = wording.side_labels(duel), lead_figure(duel)
    names = _short_names(labels)
    standings = [
        Standing(
            side,
            labels[side],
            names[side],
            summarise(duel, side),
            figure,
            None if side == "a" else verdict(duel, figure, side),
            _flags(duel, side),
            side in warned,
        )
        for side in duel.sides
    ]
    baseline = standings[0].value if standings else None

    def badness(standing: Standing) -> float:
        """The side's figure on its verdict's footing, where that is not the plain one. The best is the lowest."""
        judged, value = standing.verdict, standing.value or 0
        if baseline and judged and judged.ratio and wording.footing(judged):
            value = baseline * judged.ratio
        return -value if figure.higher_is_better else value

    return sorted(standings, key=lambda each: (not each.value, bool(each.flags), badness(each)))


def sides_by_name(names: Mapping[Side, str]) -> dict[str, Side]:
    """The side that a table's cell names, in full or as a standing shortens it."""
    short = _short_names({side: name[2:] for side, name in names.items()})
    return {name: side for side, name in (*short.items(), *names.items())}


def _short_names(labels: Mapping[Side, str]) -> dict[Side, str]:
    return {side: f"{side.upper()} {label}".rstrip() for side, label in short_names(labels, _LABEL_CHARS).items()}


def ranked_table(duel: Duel) -> Table:
    """The main table of three sides or more. It fits 80 columns."""
    standings = ranking(duel)
    lead = lead_figure(duel)
    beside = second_figure(lead)
    figures = [
        (column_title(beside), [side_cell(beside, each.summary) for each in standings]),
        memory_column(standings),
        (column_title(lead), [each.cell for each in standings]),
        (f"{short_title(lead)} vs A (95%)", [each.gap for each in standings]),
    ]
    outcomes = [" ".join(each.flags) or each.outcome for each in standings]
    caption = _ranked_caption(duel, standings)
    return table_of_columns([_names(standings)], known_columns(figures), [("verdict", outcomes)], caption)


def second_figure(lead: JudgedFigure) -> JudgedFigure:
    """The figure that is shown beside the leading one, where there is room for two."""
    return TTFT if lead is DECODE else DECODE


def _names(standings: list[Standing]) -> Column:
    return "side", [each.name for each in standings]


def memory_column(standings: list[Standing]) -> Column:
    """Peak VRAM if any side has a GPU, and otherwise peak RSS."""
    figure = PEAK_VRAM if any(each.summary.value(PEAK_VRAM) for each in standings) else PEAK_RSS
    return figure.title, [side_text(figure, each.summary) for each in standings]


def _ranked_caption(duel: Duel, standings: list[Standing]) -> str:
    """The caption also has each side's energy, as 80 columns leave no room for another column."""
    notes = [
        "medians, fastest first" if lead_figure(duel).verb == "is" else "medians, least first",
        "each side is judged against A",
    ]
    for each in standings:
        if each.verdict and (footing := wording.footing(each.verdict)):
            notes.append(each.side.upper() + footing)
    checks = (wording.worst_check(duel.measured(side)) for side in duel.sides)
    if all(check and check.state == "intact" for check in checks):
        notes.append("every prompt intact")
    energies = [
        f"{each.side.upper()} {wording.energy(joules, each.summary.output_tokens_exact)}"
        for each in standings
        if (joules := each.summary.value(ENERGY))
    ]
    if energies:
        device = metered_device(each.summary for each in standings)
        notes.append(f"whole-{device} energy: {', '.join(energies)}")
    return " · ".join(notes)


def detail_tables(duel: Duel, detailed: bool) -> dict[str, Table]:
    """What the table of two sides has besides, with a row for each side. Without detail, only what `--on` named."""
    standings, asked = ranking(duel), asked_figures(duel)
    summaries = {each.side: each.summary for each in standings}
    sides = list(summaries.values())
    tables = {}
    for figure in judged_figures() if detailed else asked[1:]:
        # Of the leading figure, the ranked table has all but the p95.
        read = Summary.p95 if figure is asked[0] else Summary.value
        if (figure.group is Group.SPEED or figure in asked) and any(read(side, figure) for side in sides):
            tables[capitalised(figure.title)] = _figure_table(duel, figure, standings)
    if not detailed:
        return tables
    shown = [figure for figure in shown_figures(sides, detailed) if figure.group is not Group.SPEED]
    groups = {
        group.value: figure_rows([figure for figure in shown if figure.group is group], sides, {}, detailed)
        for group in Group
    }
    groups["Ceiling"] = ceiling_rows(duel, summaries)
    for title, rows in (groups | {"Runs": run_rows(duel, summaries, detailed)}).items():
        if rows:
            columns = [(row.cells[0], list(row.cells[1:])) for row in rows]
            tables[title] = table_of_columns([_names(standings)], columns)
    return tables


def _figure_table(duel: Duel, figure: JudgedFigure, standings: list[Standing]) -> Table:
    judged = [None if each.side == "a" else verdict(duel, figure, each.side) for each in standings]
    figures = [
        ("median", [side_text(figure, each.summary) for each in standings]),
        ("p95", [p95_text(figure, each.summary) for each in standings]),
        ("vs A (95%)", [change_cell(each) if each else _BASELINE for each in judged]),
    ]
    outcomes = [against_baseline(each, figure) if each else "" for each in judged]
    return table_of_columns([_names(standings)], known_columns(figures), [("verdict", outcomes)])


def _flags(duel: Duel, side: Side) -> tuple[str, ...]:
    runs = duel.measured(side)
    checks = (check_prompt(run) for run in runs if run.counted or (run.ended and run.ended.refusal))
    flags = [wording.prompt_flag(check)[0] for check in checks if check.state in ("truncated", "rejected")]
    if side in duel.failures or any(run.failed and not (run.ended and run.ended.refusal) for run in runs):
        flags.append("FAILED")
    if any("thermal" in run.peaks.limits for run in runs):
        flags.append("THROTTLED")
    return tuple(dict.fromkeys(flags))
