"""The sides in order of decode speed, for the scoreboard and for the table of three or more."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed.figures import DECODE, FIGURES, TTFT, Figure
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import Verdict, verdict
from backends.model.observations import Finding
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_tables import metered_device, other_figures
from tui.reports.figure_words import median_text, p95_text
from tui.reports.tables import Column, Table, known_columns, table_of_columns

RANKED_FROM = 3
_LABEL_CHARS = 20
"""A row takes one line. The list of sides above the table has the whole label."""
_BASELINE = "baseline"


class Standing(Struct, frozen=True):
    side: Side
    label: str
    summary: Summary
    verdict: Verdict | None
    """The verdict on its decode speed against A's. A itself has none."""
    flags: tuple[str, ...]
    """What makes its speed no match for the others'."""
    warned: bool

    @property
    def name(self) -> str:
        return f"{self.side.upper()} {wording.squeezed(self.label, _LABEL_CHARS)}".rstrip()

    @property
    def ratio(self) -> str:
        return wording.ratio(self.verdict) if self.verdict else _BASELINE

    @property
    def tps(self) -> float | None:
        return self.summary.median(DECODE)

    @property
    def speed(self) -> str:
        return wording.rate(self.tps, self.summary.output_tokens_exact)

    @property
    def outcome(self) -> str:
        return wording.against_baseline(self.verdict) if self.verdict and self.summary.runs else ""


def ranking(duel: Duel, found: Iterable[Finding] = ()) -> list[Standing]:
    """Flagged sides come last, however fast: a truncated prompt is less work."""
    warned = {finding.side for finding in found if finding.severity == "warning"}
    labels = wording.side_labels(duel)
    standings = [
        Standing(
            side,
            labels[side],
            summarise(duel, side),
            None if side == "a" else verdict(duel, DECODE, side),
            _flags(duel, side),
            side in warned,
        )
        for side in duel.sides
    ]
    baseline_tps = standings[0].tps if standings else None

    def speed(standing: Standing) -> float:
        """The side's speed on its verdict's footing, where that is not plain tok/s."""
        judged = standing.verdict
        if baseline_tps and judged and judged.ratio and wording.footing(judged):
            return baseline_tps * judged.ratio
        return standing.tps or 0

    return sorted(standings, key=lambda each: (not each.tps, bool(each.flags), -speed(each)))


def sides_by_name(names: Mapping[Side, str]) -> dict[str, Side]:
    """The side that a table's cell names, in full or as a standing shortens it."""
    short = {name[:2] + wording.squeezed(name[2:], _LABEL_CHARS): side for side, name in names.items()}
    return short | {name: side for side, name in names.items()}


def ranked_table(duel: Duel) -> Table:
    """The main table of three sides or more. It fits 80 columns."""
    standings = ranking(duel)
    figures = [
        (TTFT.title, [median_text(TTFT, each.summary) for each in standings]),
        memory_column(standings),
        ("decode tok/s", [each.speed for each in standings]),
        ("decode vs A (95%)", [each.ratio for each in standings]),
    ]
    outcomes = [" ".join(each.flags) or each.outcome for each in standings]
    caption = _ranked_caption(duel, standings)
    return table_of_columns([_names(standings)], known_columns(figures), [("verdict", outcomes)], caption)


def _names(standings: list[Standing]) -> Column:
    return "side", [each.name for each in standings]


def memory_column(standings: list[Standing]) -> Column:
    """Peak VRAM if any side has a GPU, and otherwise peak RSS."""
    if any(each.summary.peak_vram_bytes for each in standings):
        return "peak VRAM", [wording.size(each.summary.peak_vram_bytes) for each in standings]
    return "peak RSS", [wording.size(each.summary.peak_rss_bytes) for each in standings]


def _ranked_caption(duel: Duel, standings: list[Standing]) -> str:
    """The caption also has each side's energy, as 80 columns leave no room for another column."""
    notes = ["medians, fastest first", "each side is judged against A"]
    for each in standings:
        if each.verdict and (footing := wording.footing(each.verdict)):
            notes.append(each.side.upper() + footing)
    checks = (wording.worst_check(duel.measured(side)) for side in duel.sides)
    if all(check and check.state == "intact" for check in checks):
        notes.append("every prompt intact")
    energies = [
        f"{each.side.upper()} {wording.energy(joules, each.summary.output_tokens_exact)}"
        for each in standings
        if (joules := each.summary.energy_per_token_j)
    ]
    if energies:
        device = metered_device(each.summary for each in standings)
        notes.append(f"whole-{device} energy: {', '.join(energies)}")
    return " · ".join(notes)


def detail_tables(duel: Duel) -> dict[str, Table]:
    """What the table of two sides has besides, with a row for each side."""
    standings = ranking(duel)
    summaries = {each.side: each.summary for each in standings}
    tables = {}
    for figure in FIGURES:
        # Of decode speed, the ranked table has all but the p95.
        read = Summary.p95 if figure is DECODE else Summary.median
        if any(read(summary, figure) for summary in summaries.values()):
            title = figure.title[0].upper() + figure.title[1:]
            tables[title] = _figure_table(duel, figure, standings)
    for title, rows in other_figures(duel, summaries, detailed=True).items():
        if rows:
            columns = [(row.cells[0], list(row.cells[1:])) for row in rows]
            tables[title] = table_of_columns([_names(standings)], columns)
    return tables


def _figure_table(duel: Duel, figure: Figure, standings: list[Standing]) -> Table:
    judged = [None if each.side == "a" else verdict(duel, figure, each.side) for each in standings]
    figures = [
        ("median", [median_text(figure, each.summary) for each in standings]),
        ("p95", [p95_text(figure, each.summary) for each in standings]),
        ("ratio to A (95%)", [wording.ratio(each) if each else _BASELINE for each in judged]),
    ]
    outcomes = [wording.against_baseline(each) if each else "" for each in judged]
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
