"""The one type of table, which each format draws in its own way, and the tables of a duel."""

from collections.abc import Callable, Iterator
from typing import Literal

from msgspec import Struct

from backends.analysis.metrics import DECODE, METRICS, Metric
from backends.analysis.run import Run
from backends.analysis.setups import setup_rows
from backends.analysis.state import Duel
from backends.analysis.summary import Summary, summarise
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import verdict
from backends.model.observations import ContextReport, Needle
from tui import wording
from tui.wording import DASH, escape_controls

_DIFFERS = "≠"
_MEMORY_TOLERANCE = 0.1
"""Two copies of one server can be several per cent apart."""
_WORST_FIRST = ("truncated", "rejected", "unknown", "intact")
_CONVERSATIONS = {
    "cuts": "is truncated in the same way",
    "drops": "loses whole messages, silently",
    "refuses": "is refused",
}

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
    """Without detail, only the rows that bear on the verdict or show that something is wrong."""
    numeric = range(1, 1 + len(duel.sides))
    rows = [row for row in _figure_rows(duel, detailed) if any(row.cells[place] != DASH for place in numeric)]
    return Table(("median", *map(str.upper, duel.sides), "B / A (95%)", "verdict"), rows, numeric)


def _figure_rows(duel: Duel, detailed: bool) -> Iterator[Row]:
    sides = [summarise(duel, side) for side in duel.sides]

    def row(title: str, cell: Callable[[Summary], str], kind: RowKind = "main") -> Row:
        return Row((title, *map(cell, sides), "", ""), kind)

    for metric in METRICS:
        judged = verdict(duel, metric)
        medians = (_figure(metric, each.spreads[metric.key].median, each) for each in sides)
        yield Row((metric.title, *medians, wording.ratio(judged), wording.outcome(judged)))
        if detailed:
            p95s = (_figure(metric, each.spreads[metric.key].p95, each) for each in sides)
            yield Row(("p95", *p95s, "", ""), "minor")
    if detailed or len({each.output_tokens for each in sides}) > 1:
        yield row("reply tokens", _tokens)
    if detailed or any(each.stalls for each in sides):
        yield row("stalls", lambda each: DASH if each.stalls is None else f"{each.stalls:,}")
        yield row("longest gap", lambda each: wording.duration(each.longest_gap_ms), "minor")
    if detailed:
        yield row("server's prefill", lambda each: wording.duration(each.server_prefill_ms))
        yield row("server's decode", lambda each: wording.duration(each.server_decode_ms))
        yield row("server's overhead", lambda each: wording.duration(each.overhead_ms))
    yield row("cold start", lambda each: wording.duration(each.cold_start_ms))
    yield _memory("peak VRAM", *(each.peak_vram_bytes for each in sides))
    yield _memory("peak RSS", *(each.peak_rss_bytes for each in sides))
    if detailed:
        yield row("anonymous", lambda each: wording.size(each.peak_rss_anonymous_bytes), "minor")
        yield row("file-backed", lambda each: wording.size(each.peak_rss_file_bytes), "minor")
    yield Row(("prompt", *(_prompt(duel.measured(side)) for side in duel.sides), "", ""))
    if detailed or not all(0 < each.finished == each.runs for each in sides):
        yield row("runs finished", lambda each: f"{each.finished} of {each.runs}")


def _figure(metric: Metric, value: float | None, summary: Summary) -> str:
    if value is None or not metric.higher_is_better:
        return wording.duration(value)
    return f"{wording.rate(value, metric is not DECODE or summary.output_tokens_exact)} tok/s"


def _tokens(summary: Summary) -> str:
    tokens = summary.output_tokens
    return DASH if tokens is None else f"{wording.about(summary.output_tokens_exact)}{tokens:,.0f}"


def _memory(title: str, a: int | None, b: int | None) -> Row:
    if not (a and b):
        return Row((title, wording.size(a), wording.size(b), "", ""))
    less = "" if abs(b / a - 1) < _MEMORY_TOLERANCE else f"{'B' if b < a else 'A'} uses less"
    return Row((title, wording.size(a), wording.size(b), f"{b / a:.2f}", less))


def _prompt(runs: list[Run]) -> str:
    if not (checks := [check_prompt(run) for run in runs if run.counted]):
        return DASH
    state, _ = wording.prompt_flag(min(checks, key=lambda check: _WORST_FIRST.index(check.state)))
    return state.removeprefix("prompt ")


def setups_table(duel: Duel) -> Table:
    rows = []
    for trait in setup_rows(duel):
        cells = (f"{_DIFFERS} {trait.name}" if trait.differs else trait.name, *trait.values.values())
        shown = tuple(DASH if cell is None else escape_controls(cell).replace("\n", "↵") for cell in cells)
        rows.append(Row(shown, "differs" if trait.differs else "main"))
    where = f" · as at {wording.point_name(duel.point)}" if duel.point else ""
    return Table(
        ("", *map(str.upper, duel.sides)), rows, caption=f"{_DIFFERS} differs · {DASH} could not be read{where}"
    )


def machine_table(duel: Duel) -> Table:
    rows = [Row(tuple(map(wording.one_line, fact))) for fact in duel.machine.items()]
    return Table(("part", "where llmduel ran"), rows)


def context_table(duel: Duel) -> Table:
    """What `llmduel context` found."""
    sides = {side.upper(): _context_cells(found) for side, found in sorted(duel.context_reports.items())}
    titles = dict.fromkeys(title for cells in sides.values() for title in cells)
    titles_in_order = sorted(titles, key=lambda title: title == "requests")
    rows = [
        Row((title, *(escape_controls(cells.get(title, DASH)) for cells in sides.values())))
        for title in titles_in_order
    ]
    return Table(("", *sides), rows)


def _context_cells(found: ContextReport) -> dict[str, str]:
    cells = {
        "limit": f"{found.limit:,} tokens" if found.limit else f"not found. {found.remark_text}".removesuffix(". ")
    }
    if found.longest_read:
        cells["longest read whole"] = f"{found.longest_read:,} tokens"
    if found.long_message == "refuses":
        cells["a longer message"] = "is refused"
    elif found.long_message:
        cells["a longer message"] = f"is truncated{f' to {found.kept:,} tokens' if found.kept else ''}, silently"
    if found.long_conversation:
        cells["a longer conversation"] = _CONVERSATIONS[found.long_conversation]
    cells |= {f"a code at the {needle.place}": _recall(needle) for needle in found.needles}
    if not found.limit and any(needle.found is False and needle.kept is None for needle in found.needles):
        cells["caution"] = "A server can count a prompt, then truncate it. Lower --up-to until all codes are found."
    return cells | {"requests": str(found.requests)}


def _recall(needle: Needle) -> str:
    document = f"a document of ~{needle.document_tokens:,} tokens"
    if not needle.control:
        return "no evidence: the model misses it even in a short document"
    if needle.found is None:
        return f"no evidence: {document} was refused"
    if needle.found:
        return f"found in {document}"
    if needle.kept is None:
        return f"missed in {document}, found in a short one: lost, or overlooked by the model"
    if needle.kept:
        return f"missed in {document}, although this part was read: the model's fault"
    return f"LOST from {document}; found in a short one"
