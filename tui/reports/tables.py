"""The one type of table, which each format draws in its own way, and the tables of a duel."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.setups.side_by_side import setup_rows
from backends.analysis.speed.figures import DECODE, FIGURES, PREFILL, Figure
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import verdict
from backends.model.reasons import NoEnergyCause
from backends.model.requests import Side
from backends.model.setup import Source
from tui import wording
from tui.wording import DASH, escape_controls

_DIFFERS = "≠"
_MEMORY_TOLERANCE = 0.1
"""Two copies of one server can be several per cent apart."""
_SOURCE_NOTES = {Source.HELP: "(help) the default in its --help", Source.DEFAULT: "(default) as documented, not seen"}
MOST_SIDE_COLUMNS = 3
_NO_POWER = (None, NoEnergyCause.NO_GPU, NoEnergyCause.NOT_REPORTED)

RowKind = Literal["main", "minor", "differs", "continued"]
"""A minor row belongs to the row above it, and a continued one shares that row's name."""


class Row(Struct, frozen=True):
    cells: tuple[str, ...]
    kind: RowKind = "main"


class Table(Struct, frozen=True):
    header: tuple[str, ...]
    rows: list[Row]
    numeric: range = range(0)
    """The columns that hold numbers, and so are set to the right."""
    caption: str = ""


def figures_table(duel: Duel, detailed: bool) -> Table:
    """Of one side or two. Without detail, only the rows that bear on the verdict or show that something is wrong."""
    sides = {side: summarise(duel, side) for side in duel.sides}
    others = (row for rows in other_figures(duel, sides, detailed).values() for row in rows)
    header = ("median", *wording.side_names(duel).values(), *(("B / A (95%)", "verdict") if duel.candidates else ()))
    rows = [
        Row((*row.cells, "", "")[: len(header)], row.kind) for row in (*_figure_rows(duel, sides, detailed), *others)
    ]
    footings = ((figure, wording.footing(verdict(duel, figure))) for figure in (DECODE, PREFILL))
    caption = " · ".join(f"B / A of {figure.title}{words}" for figure, words in footings if words)
    return Table(header, rows, range(1, 1 + len(sides)), caption)


def _known(rows: Iterable[Row], sides: int) -> list[Row]:
    return [row for row in rows if any(cell != DASH for cell in row.cells[1 : 1 + sides])]


def _figure_rows(duel: Duel, sides: Mapping[Side, Summary], detailed: bool) -> list[Row]:
    rows = []
    for figure in FIGURES:
        judged = verdict(duel, figure)
        medians = (shown(figure, each.spreads[figure.key].median, each) for each in sides.values())
        rows.append(Row((figure.title, *medians, wording.ratio(judged), wording.outcome(judged))))
        if detailed:
            p95s = (shown(figure, each.spreads[figure.key].p95, each) for each in sides.values())
            rows.append(Row(("p95", *p95s), "minor"))
    return _known(rows, len(sides))


def other_figures(duel: Duel, summaries: Mapping[Side, Summary], detailed: bool) -> dict[str, list[Row]]:
    """Those that get no verdict, under a title for each kind. A row has a cell for each side."""
    sides = list(summaries.values())

    def row(title: str, cell: Callable[[Summary], str], kind: RowKind = "main", shown: bool = detailed) -> list[Row]:
        return [Row((title, *map(cell, sides)), kind)] if shown else []

    stalled = detailed or any(each.stalls for each in sides)
    unfinished = detailed or not all(0 < each.finished == each.runs for each in sides)
    groups = {
        "Replies": (
            *row("reply tokens", _tokens, shown=detailed or len({each.output_tokens for each in sides}) > 1),
            *row("expect passed", _expected, shown=any(each.expected for each in sides)),
            *row("drafts accepted", lambda each: _percent(each.draft_acceptance, 100), shown=True),
            *row("stalls", lambda each: DASH if each.stalls is None else f"{each.stalls:,}", shown=stalled),
            *row("longest gap", lambda each: wording.duration(each.longest_gap_ms), "minor", stalled),
        ),
        "The servers' own times": (
            *row("server's prefill", lambda each: wording.duration(each.server_prefill_ms)),
            *row("server's decode", lambda each: wording.duration(each.server_decode_ms)),
            *row("server's overhead", lambda each: wording.duration(each.overhead_ms)),
            *row("cold start", lambda each: wording.duration(each.cold_start_ms), shown=True),
        ),
        "Memory": (
            _memory("peak VRAM", *(each.peak_vram_bytes for each in sides)),
            _memory("peak RSS", *(each.peak_rss_bytes for each in sides)),
            *row("anonymous", lambda each: wording.size(each.peak_rss_anonymous_bytes), "minor"),
            *row("file-backed", lambda each: wording.size(each.peak_rss_file_bytes), "minor"),
        ),
        "Power while decoding": tuple(_gpu_rows(sides, detailed)),
        "Runs": (
            Row(("prompt", *(_prompt(duel, side) for side in summaries))),
            *row("runs finished", lambda each: f"{each.finished} of {each.runs}", shown=unfinished),
        ),
    }
    return {title: _known(rows, len(sides)) for title, rows in groups.items()}


def shown(figure: Figure, value: float | None, summary: Summary) -> str:
    if value is None or not figure.higher_is_better:
        return wording.duration(value)
    return f"{wording.rate(value, figure is not DECODE or summary.output_tokens_exact)} tok/s"


def _expected(summary: Summary) -> str:
    if not (seen := summary.expected):
        return DASH
    judged = f"{seen.passed:,} of {seen.passed + seen.failed:,}" if seen.rate is not None else ""
    return ", ".join(filter(None, (judged, f"{seen.unfinished:,} unfinished" if seen.unfinished else "")))


def _tokens(summary: Summary) -> str:
    tokens = summary.output_tokens
    return DASH if tokens is None else f"{wording.about(summary.output_tokens_exact)}{tokens:,.0f}"


def _percent(value: float | None, scale: int = 1) -> str:
    return DASH if value is None else f"{value * scale:.0f}%"


def _gpu_rows(sides: list[Summary], detailed: bool) -> Iterator[Row]:
    """Each name says whose figure it is, as any of these rows may be left out."""
    device = "chip" if any(each.gpu_power_includes_cpu for each in sides) else "GPU"
    yield Row(("whole-GPU util.", *(_percent(each.gpu_utilisation_percent) for each in sides)))
    powers = (DASH if each.gpu_power_w is None else f"{each.gpu_power_w:,.1f} W" for each in sides)
    yield Row((f"whole-{device} power", *powers))
    measurable = any(each.energy_missing not in _NO_POWER for each in sides)
    if any(each.energy_per_token_j for each in sides) or (detailed and measurable):
        yield Row((f"whole-{device} energy", *map(_energy, sides)))


def _energy(summary: Summary) -> str:
    if (joules := summary.energy_per_token_j) is None:
        return f"{DASH} {summary.energy_missing.words}" if summary.energy_missing else DASH
    return wording.energy(joules, summary.output_tokens_exact)


def _memory(title: str, *peaks: int | None) -> Row:
    cells = (title, *map(wording.size, peaks))
    if len(peaks) != 2 or not ((a := peaks[0]) and (b := peaks[1])):
        return Row(cells)
    less = "" if abs(b / a - 1) < _MEMORY_TOLERANCE else f"{'B' if b < a else 'A'} uses less"
    return Row((*cells, f"{b / a:.2f}", less))


def _prompt(duel: Duel, side: Side) -> str:
    check = wording.worst_check(duel.measured(side))
    return wording.prompt_flag(check)[0].removeprefix("prompt ") if check else DASH


def setups_table(duel: Duel) -> Table:
    """A column for each side while they fit. Beyond that, a row for each value, with the sides that have it."""
    names, rows = wording.side_names(duel), list[Row]()
    in_columns = len(names) <= MOST_SIDE_COLUMNS
    for trait in (traits := setup_rows(duel)):
        title = _setup_cell(f"{_DIFFERS} {trait.name}" if trait.differs else trait.name)
        read_at = {side: f" ({source})" for side, source in trait.sources.items() if trait.values[side]}
        cells = {side: _setup_cell(value) + read_at.get(side, "") for side, value in trait.values.items()}
        kind: RowKind = "differs" if trait.differs else "main"
        rows += [Row((title, *cells.values()), kind)] if in_columns else rows_by_value(title, cells, kind)
    notes = (
        f"{_DIFFERS} differs" if duel.candidates else "",
        f"{DASH} could not be read",
        *(note for source, note in _SOURCE_NOTES.items() if any(source in each.sources.values() for each in traits)),
        f"as at {wording.step_name(duel)}" if duel.step.name else "",
    )
    if not in_columns:
        rows[:0] = rows_by_value("label", wording.side_labels(duel), "main")
    header = ("", *names.values()) if in_columns else ("", "sides", "value")
    return Table(header, rows, caption=" · ".join(filter(None, notes)))


def _setup_cell(text: str | None) -> str:
    return DASH if text is None else escape_controls(text).replace("\n", "↵")


def rows_by_value(title: str, cells: Mapping[Side, str], kind: RowKind) -> Iterator[Row]:
    for place, value in enumerate(values := dict.fromkeys(cells.values())):
        sides = " ".join(side.upper() for side, cell in cells.items() if cell == value) if len(values) > 1 else "all"
        yield Row(("", sides, value), "continued") if place else Row((title, sides, value), kind)


def machine_table(duel: Duel) -> Table:
    rows = [Row(tuple(map(wording.one_line, fact))) for fact in duel.machine.items()]
    return Table(("part", "where llmduel ran"), rows)
