"""The rows of `FIGURES` for some sides, with a verdict for each figure that gets one."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from backends.analysis.duel import Duel
from backends.analysis.speed.figure import Figure, Footing, Group, JudgedFigure, Shown, Unit
from backends.analysis.speed.figures import ENERGY, FIGURES, judged_figures
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.pairing import PromptGroup, group_of
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import asked_figures, other_losses, prompt_groups, verdict, verdicts
from backends.model.reasons import NoEnergyCause
from backends.model.requests import Side
from tui import wording
from tui.reports.ceiling import ceiling_notes, ceiling_rows
from tui.reports.figure_words import against_baseline, outcome, p95_text, side_text
from tui.reports.gaps import change_cell
from tui.reports.tables import Row, Table
from tui.wording import DASH

_NO_POWER = (None, NoEnergyCause.NO_GPU, NoEnergyCause.NOT_REPORTED)
_MOST_GROUPS = {True: 100, False: 12}
"""With more prompts there is no table of them, by whether the report is detailed."""
_PROMPT_CHARS = 24


def figures_table(duel: Duel, detailed: bool) -> Table:
    """The table of one side or two. Without detail, it has only the rows that bear on the verdict or show a fault."""
    summaries = {side: summarise(duel, side) for side in duel.sides}
    sides, judged = list(summaries.values()), verdicts(duel)
    wanted = [*asked_figures(duel), *(loss.figure for loss in other_losses(duel))]
    rows = figure_rows(shown_figures(sides, detailed, wanted), sides, judged, detailed)
    rows += ceiling_rows(duel, duel.sides) + run_rows(duel, summaries, detailed)
    header = ("median", *wording.side_names(duel).values())
    if duel.candidates:
        header += ("B vs A (95%)", "verdict")
    caption = " · ".join(filter(None, (_footings(judged), *ceiling_notes(duel))))
    return side_by_side(header, rows, len(summaries), caption)


def shown_figures(sides: Sequence[Summary], detailed: bool, wanted: Sequence[Figure] = ()) -> list[Figure]:
    shown: list[Figure] = []
    for above, figure in zip([None, *FIGURES], FIGURES, strict=False):
        values = [side.value(figure) for side in sides]
        in_short_table = {
            Shown.ALWAYS: True,
            Shown.IF_ANY: any(values),
            Shown.IF_UNEQUAL: len(set(values)) > 1,
            Shown.WITH_THE_ROW_ABOVE: above in shown,
        }
        if figure.shown is not Shown.NEVER and (detailed or figure in wanted or in_short_table.get(figure.shown)):
            shown.append(figure)
    return shown


def figure_rows(
    figures: Iterable[Figure],
    sides: Sequence[Summary],
    judged: Mapping[str, Verdict],
    detailed: bool = False,
    in_words: Callable[[Verdict, JudgedFigure], str] = outcome,
) -> list[Row]:
    """For each figure that is known: its title, each side's value, and the gap and outcome of any verdict."""
    rows = []
    for figure in figures:
        cells = [_title(figure, sides), *_values(figure, sides, detailed)]
        is_known = any(side.value(figure) is not None for side in sides)
        if is_known and isinstance(figure, JudgedFigure) and figure.key in judged:
            cells += [change_cell(judged[figure.key]), in_words(judged[figure.key], figure)]
        rows.append(Row(tuple(cells), "minor" if figure.minor else "main"))
        if detailed and isinstance(figure, JudgedFigure) and figure.group is Group.SPEED:
            rows.append(Row(("p95", *(p95_text(figure, side) for side in sides)), "minor"))
    return _known(rows, len(sides))


def _title(figure: Figure, sides: Sequence[Summary]) -> str:
    """The title of a power reading says whose it is, as the rows around it may be left out."""
    if figure.unit in (Unit.WATTS, Unit.JOULES_PER_TOKEN):
        return f"whole-{metered_device(sides)} {figure.title}"
    return figure.title


def _values(figure: Figure, sides: Sequence[Summary], detailed: bool) -> list[str]:
    """Where a GPU has a power sensor, a side with no energy has the reason beside its dash."""
    cells = [side_text(figure, side) for side in sides]
    if figure is not ENERGY:
        return cells
    reasons = [side.energy_missing for side in sides]
    if set(cells) == {DASH} and not (detailed and any(reason not in _NO_POWER for reason in reasons)):
        return cells
    return [f"{cell} {reason.words}" if reason else cell for cell, reason in zip(cells, reasons, strict=True)]


def metered_device(sides: Iterable[Summary]) -> str:
    """What the power readings are of."""
    return "chip" if any(side.gpu_power_includes_cpu for side in sides) else "GPU"


def side_by_side(header: tuple[str, ...], rows: Iterable[Row], sides: int, caption: str = "") -> Table:
    """A table with a column for each side. Each row is padded or cut to the header's length."""
    fitted = []
    for row in _known(rows, sides):
        padded = (*row.cells, "", "")
        fitted.append(Row(padded[: len(header)], row.kind))
    return Table(header, fitted, range(1, 1 + sides), caption)


def _known(rows: Iterable[Row], sides: int) -> list[Row]:
    """The rows in which at least one side has a value."""
    return [row for row in rows if any(cell != DASH for cell in row.cells[1 : 1 + sides])]


def _footings(judged: Mapping[str, Verdict]) -> str:
    """Names each gap that is not simply that of the medians beside it."""
    notes = []
    for figure in judged_figures():
        footing = wording.footing(judged[figure.key])
        if footing and judged[figure.key].ratio and figure.footing is not Footing.AS_MEASURED:
            notes.append(f"B vs A in {figure.title}{footing}")
    return " · ".join(notes)


def run_rows(duel: Duel, summaries: Mapping[Side, Summary], detailed: bool) -> list[Row]:
    """What became of each side's runs. These rows are no figures."""
    sides = list(summaries.values())
    rows = [
        Row(("expect passed", *map(_expected, sides))),
        Row(("prompt", *(_prompt(duel, side) for side in summaries))),
    ]
    if detailed or not all(side.runs and side.finished == side.runs for side in sides):
        rows.append(Row(("runs finished", *(f"{side.finished} of {side.runs}" for side in sides))))
    return _known(rows, len(sides))


def _expected(summary: Summary) -> str:
    if not (seen := summary.expected):
        return DASH
    counts = []
    if seen.rate is not None:
        counts.append(f"{seen.passed:,} of {seen.passed + seen.failed:,}")
    if seen.unfinished:
        counts.append(f"{seen.unfinished:,} unfinished")
    return ", ".join(counts)


def _prompt(duel: Duel, side: Side) -> str:
    check = wording.worst_check(duel.measured(side))
    return wording.prompt_flag(check)[0].removeprefix("prompt ") if check else DASH


def by_prompt_tables(duel: Duel, detailed: bool) -> dict[str, Table]:
    """With several prompts: a table for each figure that was asked for, with the gap on each prompt or kind."""
    groups = prompt_groups(duel)
    if not duel.candidates or not 2 <= len(groups) <= _MOST_GROUPS[detailed]:
        return {}
    header = ["prompt", "rounds"]
    for side in duel.candidates:
        header += [f"{side.upper()} vs A (95%)", side.upper()]
    tables = {}
    for figure in asked_figures(duel):
        rows = [_group_row(duel, figure, group, place) for place, group in enumerate(groups, 1)]
        if figure.group is not Group.LOAD and any(cell != DASH for row in rows for cell in row.cells[2::2]):
            tables[f"By prompt: {figure.title}"] = Table(tuple(header), rows, range(1, 2))
    return tables


def _group_row(duel: Duel, figure: JudgedFigure, group: PromptGroup, place: int) -> Row:
    runs = [run for run in duel.measured("a") if group_of(run) == group]
    name = wording.one_line(group, _PROMPT_CHARS) if isinstance(group, str) else str(place)
    if isinstance(group, int) and not duel.private and runs[0].messages:
        name += f" {wording.one_line(runs[0].messages[-1].content, _PROMPT_CHARS)}"
    cells = [name, str(len(runs))]
    for side in duel.candidates:
        judged = verdict(duel, figure, side, group)
        cells += [DASH if judged.unfair else change_cell(judged), against_baseline(judged, figure)]
    return Row(tuple(cells))
