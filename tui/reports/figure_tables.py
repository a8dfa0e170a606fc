"""The rows of figures: those of `FIGURES` with their verdicts, and the others that a side's summary has."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from backends.analysis.duel import Duel
from backends.analysis.speed.figures import FIGURES, Footing
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import Verdict, verdicts
from backends.model.reasons import NoEnergyCause
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_words import median_text, p95_text
from tui.reports.tables import Row, RowKind, Table
from tui.wording import DASH

_MEMORY_TOLERANCE = 0.1
"""Two copies of one server can be several per cent apart."""
_NO_POWER = (None, NoEnergyCause.NO_GPU, NoEnergyCause.NOT_REPORTED)


def figures_table(duel: Duel, detailed: bool) -> Table:
    """The table of one side or two. Without detail, it has only the rows that bear on the verdict or show a fault."""
    summaries = {side: summarise(duel, side) for side in duel.sides}
    judged = verdicts(duel)
    rows = figure_rows(list(summaries.values()), judged, with_p95=detailed)
    for group in other_figures(duel, summaries, detailed).values():
        rows += group
    header = ("median", *wording.side_names(duel).values())
    if duel.candidates:
        header += ("B / A (95%)", "verdict")
    return side_by_side(header, rows, len(summaries), _footings(judged))


def figure_rows(
    sides: Sequence[Summary],
    judged: Mapping[str, Verdict],
    with_p95: bool = False,
    outcome: Callable[[Verdict], str] = wording.outcome,
) -> list[Row]:
    """For each of `FIGURES`: its title, each side's median, the ratio and the outcome."""
    rows = []
    for figure in FIGURES:
        verdict = judged[figure.key]
        medians = [median_text(figure, side) for side in sides]
        rows.append(Row((figure.title, *medians, wording.ratio(verdict), outcome(verdict))))
        if with_p95:
            rows.append(Row(("p95", *(p95_text(figure, side) for side in sides)), "minor"))
    return rows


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
    """Names each ratio that is not simply that of the medians beside it."""
    notes = []
    for figure in FIGURES:
        footing = wording.footing(judged[figure.key])
        if footing and figure.footing is not Footing.AS_MEASURED:
            notes.append(f"B / A of {figure.title}{footing}")
    return " · ".join(notes)


def other_figures(duel: Duel, summaries: Mapping[Side, Summary], detailed: bool) -> dict[str, list[Row]]:
    """The figures that get no verdict, under a title for each kind. A row has a cell for each side."""
    sides = list(summaries.values())
    groups = {
        "Replies": _reply_rows(sides, detailed),
        "The servers' own times": _server_rows(sides, detailed),
        "Memory": _memory_rows(sides, detailed),
        "Power while decoding": _gpu_rows(sides, detailed),
        "Runs": _run_rows(duel, summaries, detailed),
    }
    return {title: _known(rows, len(sides)) for title, rows in groups.items()}


def _row(title: str, cells: Iterable[str], kind: RowKind = "main") -> Row:
    return Row((title, *cells), kind)


def _reply_rows(sides: list[Summary], detailed: bool) -> list[Row]:
    rows = []
    if detailed or len({side.output_tokens for side in sides}) > 1:
        rows.append(_row("reply tokens", map(_tokens, sides)))
    rows.append(_row("expect passed", map(_expected, sides)))
    rows.append(_row("drafts accepted", (_percent(side.draft_acceptance, 100) for side in sides)))
    if detailed or any(side.stalls for side in sides):
        rows.append(_row("stalls", (DASH if side.stalls is None else f"{side.stalls:,}" for side in sides)))
        rows.append(_row("longest gap", (wording.duration(side.longest_gap_ms) for side in sides), "minor"))
    return rows


def _server_rows(sides: list[Summary], detailed: bool) -> list[Row]:
    cold_start = _row("cold start", (wording.duration(side.cold_start_ms) for side in sides))
    if not detailed:
        return [cold_start]
    return [
        _row("server's prefill", (wording.duration(side.server_prefill_ms) for side in sides)),
        _row("server's decode", (wording.duration(side.server_decode_ms) for side in sides)),
        _row("server's overhead", (wording.duration(side.overhead_ms) for side in sides)),
        cold_start,
    ]


def _memory_rows(sides: list[Summary], detailed: bool) -> list[Row]:
    rows = [
        _peak_row("peak VRAM", [side.peak_vram_bytes for side in sides]),
        _peak_row("peak RSS", [side.peak_rss_bytes for side in sides]),
    ]
    if detailed:
        rows.append(_row("anonymous", (wording.size(side.peak_rss_anonymous_bytes) for side in sides), "minor"))
        rows.append(_row("file-backed", (wording.size(side.peak_rss_file_bytes) for side in sides), "minor"))
    return rows


def _peak_row(title: str, peaks: list[int | None]) -> Row:
    """With two sides, the row also has the ratio of their peaks, and says which uses less."""
    cells = [wording.size(peak) for peak in peaks]
    known = [peak for peak in peaks if peak]
    if len(peaks) == len(known) == 2:
        ratio = known[1] / known[0]
        leaner = "B" if ratio < 1 else "A"
        cells += [f"{ratio:.2f}", "" if abs(ratio - 1) < _MEMORY_TOLERANCE else f"{leaner} uses less"]
    return _row(title, cells)


def _gpu_rows(sides: list[Summary], detailed: bool) -> list[Row]:
    """Each title says whose figure it is, as any of these rows may be left out."""
    device = metered_device(sides)
    powers = (DASH if side.gpu_power_w is None else f"{side.gpu_power_w:,.1f} W" for side in sides)
    rows = [
        _row("whole-GPU util.", (_percent(side.gpu_utilisation_percent) for side in sides)),
        _row(f"whole-{device} power", powers),
    ]
    measurable = any(side.energy_missing not in _NO_POWER for side in sides)
    if any(side.energy_per_token_j for side in sides) or (detailed and measurable):
        rows.append(_row(f"whole-{device} energy", map(_energy, sides)))
    return rows


def metered_device(sides: Iterable[Summary]) -> str:
    """What the power readings are of."""
    return "chip" if any(side.gpu_power_includes_cpu for side in sides) else "GPU"


def _run_rows(duel: Duel, summaries: Mapping[Side, Summary], detailed: bool) -> list[Row]:
    rows = [_row("prompt", (_prompt(duel, side) for side in summaries))]
    all_finished = all(side.runs and side.finished == side.runs for side in summaries.values())
    if detailed or not all_finished:
        rows.append(_row("runs finished", (f"{side.finished} of {side.runs}" for side in summaries.values())))
    return rows


def _expected(summary: Summary) -> str:
    if not (seen := summary.expected):
        return DASH
    counts = []
    if seen.rate is not None:
        counts.append(f"{seen.passed:,} of {seen.passed + seen.failed:,}")
    if seen.unfinished:
        counts.append(f"{seen.unfinished:,} unfinished")
    return ", ".join(counts)


def _tokens(summary: Summary) -> str:
    tokens = summary.output_tokens
    return DASH if tokens is None else f"{wording.about(summary.output_tokens_exact)}{tokens:,.0f}"


def _percent(value: float | None, scale: int = 1) -> str:
    return DASH if value is None else f"{value * scale:.0f}%"


def _energy(summary: Summary) -> str:
    if (joules := summary.energy_per_token_j) is None:
        return f"{DASH} {summary.energy_missing.words}" if summary.energy_missing else DASH
    return wording.energy(joules, summary.output_tokens_exact)


def _prompt(duel: Duel, side: Side) -> str:
    check = wording.worst_check(duel.measured(side))
    return wording.prompt_flag(check)[0].removeprefix("prompt ") if check else DASH
