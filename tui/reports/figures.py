"""Who ran and what was measured, in the words that every format uses."""

from collections.abc import Callable, Iterator

from backends.analysis.metrics import DECODE, METRICS, Metric
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.summary import Summary, summarise
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import verdict
from backends.model.requests import SIDES, Side
from tui import wording
from tui.reports.grid import Row, TableData
from tui.wording import DASH

_HEADER = ("median", "A", "B", "B / A (95%)", "verdict")
_ALWAYS = (*(metric.title for metric in METRICS), "peak VRAM", "peak RSS")
"""Other rows are left out when neither side has a figure."""
_LEANER_SHARE = 0.1
"""Two copies of one server can be several per cent apart."""
_WORST_FIRST = ("truncated", "rejected", "unknown", "intact")


def heading(duel: Duel, side: Side) -> str:
    if not (backend := duel.backends.get(side)):
        return f"{side.upper()}  not reached"
    context_lengths = {seen.context for part in duel.parts if (seen := part.backends.get(side))} - {None}
    parts = (
        wording.engine_name(backend),
        wording.one_line(backend.model),
        "ctx varies" if len(context_lengths) > 1 else wording.context_length(backend),
        wording.one_line(backend.url + wording.route(backend)),
    )
    return f"{side.upper()}  {' · '.join(parts)}"


def run_description(duel: Duel) -> str:
    if not (started := duel.parts[0].started):
        return ""
    rounds = len({run.started.round for run in duel.measured()})
    parts = (
        started.date.replace("T", " "),
        started.mode,
        f"sweep over {started.point.key}" if started.point else wording.plural(rounds, "round"),
        f"workload {started.workload}" if started.workload else "",
        f"cache {started.cache}",
        f"tolerance {started.tolerance * 100:g}%",
        "stopped early" if duel.ended and duel.ended.cancelled else "",
    )
    return wording.one_line(" · ".join(filter(None, parts)))


def machine_grid(duel: Duel) -> TableData:
    return TableData(
        ("part", "where llmduel ran"), [tuple(map(wording.one_line, fact)) for fact in duel.machine.items()]
    )


def figures_grid(duel: Duel) -> TableData:
    rows = _rows(duel, *(summarise(duel, side) for side in SIDES))
    kept = (row for row in rows if row[0] in _ALWAYS or row[1:3] != (DASH, DASH))
    return TableData(_HEADER, [row + ("",) * (len(_HEADER) - len(row)) for row in kept], range(1, 3))


def _rows(duel: Duel, a: Summary, b: Summary) -> Iterator[Row]:
    def both(cell: Callable[[Summary], str]) -> tuple[str, str]:
        return cell(a), cell(b)

    for metric in METRICS:
        judged = verdict(duel, metric)
        medians = (_figure(metric, each.spreads[metric.key].median, each) for each in (a, b))
        yield metric.title, *medians, wording.ratio(judged), wording.outcome(judged)
        yield "  p95", *(_figure(metric, each.spreads[metric.key].p95, each) for each in (a, b))
    yield "reply tokens", *both(_tokens)
    yield "stalls", *both(lambda each: DASH if each.stalls is None else f"{each.stalls:,}")
    yield "  longest gap", *both(lambda each: wording.duration(each.longest_gap_ms))
    yield "server's prefill", *both(lambda each: wording.duration(each.server_prefill_ms))
    yield "server's decode", *both(lambda each: wording.duration(each.server_decode_ms))
    yield "its overhead", *both(lambda each: wording.duration(each.overhead_ms))
    yield "cold start", *both(lambda each: wording.duration(each.cold_start_ms))
    yield _memory("peak VRAM", a.peak_vram_bytes, b.peak_vram_bytes)
    yield _memory("peak RSS", a.peak_rss_bytes, b.peak_rss_bytes)
    yield "  anonymous", *both(lambda each: wording.size(each.peak_rss_anonymous_bytes))
    yield "  file-backed", *both(lambda each: wording.size(each.peak_rss_file_bytes))
    yield "prompt", *(_prompt(duel.measured(side)) for side in SIDES)
    yield "runs finished", *both(lambda each: f"{each.finished} of {each.runs}")


def _figure(metric: Metric, value: float | None, summary: Summary) -> str:
    if value is None or not metric.higher_is_better:
        return wording.duration(value)
    return f"{wording.rate(value, metric is not DECODE or summary.output_tokens_exact)} tok/s"


def _tokens(summary: Summary) -> str:
    tokens = summary.output_tokens
    return DASH if tokens is None else f"{wording.about(summary.output_tokens_exact)}{tokens:,.0f}"


def _memory(title: str, a: int | None, b: int | None) -> Row:
    if not (a and b):
        return title, wording.size(a), wording.size(b)
    leaner = "" if abs(b / a - 1) < _LEANER_SHARE else f"{'B' if b < a else 'A'} uses less"
    return title, wording.size(a), wording.size(b), f"{b / a:.2f}", leaner


def _prompt(runs: list[Run]) -> str:
    if not (checks := [check_prompt(run) for run in runs if run.counted]):
        return DASH
    state, _ = wording.prompt_flag(min(checks, key=lambda check: _WORST_FIRST.index(check.state)))
    return state.removeprefix("prompt ")
