"""The sides in order of decode speed, for the scoreboard and for the table of three or more."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed.figures import DECODE, FIGURES, TTFT, Figure
from backends.analysis.speed.summary import Spread, Summary, summarise
from backends.analysis.speed.verdicts import Verdict, verdict
from backends.model.observations import Finding
from backends.model.requests import Side
from tui import wording
from tui.reports.tables import Row, Table, other_figures, shown

RANKED_FROM = 3
_LABEL_CHARS = 20
"""A row takes one line. The list of sides above the table has the whole label."""
_BASELINE = "baseline"


class Standing(Struct, frozen=True):
    side: Side
    label: str
    summary: Summary
    verdict: Verdict | None
    """On decode speed, against A. A has none."""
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
        return self.summary.spreads[DECODE.key].median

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
        """On the verdict's footing, where that is not plain tok/s."""
        judged = standing.verdict
        if baseline_tps and judged and judged.ratio and wording.footing(judged):
            return baseline_tps * judged.ratio
        return standing.tps or 0

    return sorted(standings, key=lambda each: (not each.tps, bool(each.flags), -speed(each)))


def sides_by_name(names: Mapping[Side, str]) -> dict[str, Side]:
    """For a table's cells, where a name stands in full or as a standing shortens it."""
    short = {name[:2] + wording.squeezed(name[2:], _LABEL_CHARS): side for side, name in names.items()}
    return short | {name: side for side, name in names.items()}


def ranked_table(duel: Duel) -> Table:
    """It fits 80 columns."""
    standings = ranking(duel)
    on_gpu = any(each.summary.peak_vram_bytes for each in standings)
    columns = {
        "side": [each.name for each in standings],
        "TTFT": [wording.duration(each.summary.spreads[TTFT.key].median) for each in standings],
        "peak VRAM" if on_gpu else "peak RSS": [
            wording.size(each.summary.peak_vram_bytes if on_gpu else each.summary.peak_rss_bytes) for each in standings
        ],
        "decode tok/s": [each.speed for each in standings],
        "decode vs A (95%)": [each.ratio for each in standings],
        "verdict": [" ".join(each.flags) or each.outcome for each in standings],
    }
    checks = (wording.worst_check(duel.measured(side)) for side in duel.sides)
    intact = " · every prompt intact" if all(check and check.state == "intact" for check in checks) else ""
    footings = "".join(
        f" · {each.side.upper()}{wording.footing(each.verdict)}"
        for each in standings
        if each.verdict and wording.footing(each.verdict)
    )
    caption = f"medians, fastest first · each side is judged against A{footings}{intact}{_energies(standings)}"
    return _table(columns, caption)


def _energies(standings: list[Standing]) -> str:
    """For the caption, as 80 columns have no room for another column."""
    known = [
        f"{each.side.upper()} {wording.energy(joules, each.summary.output_tokens_exact)}"
        for each in standings
        if (joules := each.summary.energy_per_token_j)
    ]
    device = "chip" if any(each.summary.gpu_power_includes_cpu for each in standings) else "GPU"
    return f" · whole-{device} energy: {', '.join(known)}" if known else ""


def _table(columns: dict[str, list[str]], caption: str = "") -> Table:
    """The first column has names and the last a verdict. One that is empty for every side is left out."""
    known = {title: cells for title, cells in columns.items() if any(cell != wording.DASH for cell in cells)}
    return Table(tuple(known), list(map(Row, zip(*known.values(), strict=True))), range(1, len(known) - 1), caption)


def detail_tables(duel: Duel) -> dict[str, Table]:
    """What the table of two sides has besides, with a row for each side."""
    standings = ranking(duel)
    tables = {
        figure.title[0].upper() + figure.title[1:]: _figure_table(duel, figure, standings)
        for figure in FIGURES
        # Of decode speed, the ranked table has all but the p95.
        if any(spread.p95 if figure is DECODE else spread.median for spread in _spreads(standings, figure))
    }
    for title, rows in other_figures(duel, {each.side: each.summary for each in standings}, detailed=True).items():
        names = (each.name for each in standings)
        header, *lines = zip(("side", *names), *(row.cells for row in rows), strict=True)
        tables[title] = Table(header, list(map(Row, lines)), range(1, len(header)))
    return {title: table for title, table in tables.items() if len(table.header) > 1}


def _spreads(standings: list[Standing], figure: Figure) -> list[Spread]:
    return [each.summary.spreads[figure.key] for each in standings]


def _figure_table(duel: Duel, figure: Figure, standings: list[Standing]) -> Table:
    spreads = list(zip(_spreads(standings, figure), (each.summary for each in standings), strict=True))
    judged = [each.verdict and verdict(duel, figure, each.side) for each in standings]
    columns = {
        "side": [each.name for each in standings],
        "median": [shown(figure, spread.median, summary) for spread, summary in spreads],
        "p95": [shown(figure, spread.p95, summary) for spread, summary in spreads],
        "ratio to A (95%)": [wording.ratio(each) if each else _BASELINE for each in judged],
        "verdict": [wording.against_baseline(each) if each else "" for each in judged],
    }
    return _table(columns)


def _flags(duel: Duel, side: Side) -> tuple[str, ...]:
    runs = duel.measured(side)
    checks = (check_prompt(run) for run in runs if run.counted or (run.ended and run.ended.refusal))
    flags = [wording.prompt_flag(check)[0] for check in checks if check.state in ("truncated", "rejected")]
    if side in duel.failures or any(run.failed and not (run.ended and run.ended.refusal) for run in runs):
        flags.append("FAILED")
    if any("thermal" in run.peaks.limits for run in runs):
        flags.append("THROTTLED")
    return tuple(dict.fromkeys(flags))
