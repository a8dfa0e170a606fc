"""The closing table, with the findings under it. The results screen shows the same."""

from collections.abc import Callable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from backends.analysis.findings import findings
from backends.analysis.metrics import DECODE, METRICS, Metric
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.summary import Summary, summarise
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import verdict
from backends.events import SIDES, Failure, Side
from tui import wording
from tui.reports.replies import sameness
from tui.wording import DASH, harmless

_ALWAYS = (*(metric.title for metric in METRICS), "peak VRAM", "peak RSS")
"""Other rows are left out when neither side has a figure."""
_LEANER_SHARE = 0.1
"""Two copies of one server can be several per cent apart."""
_WORST_FIRST = ("truncated", "rejected", "unknown", "intact")


def closing_table(duel: Duel, answer_first: bool = False) -> RenderableType:
    """A terminal shows the end of what was printed, and a screen its start."""
    figures: list[RenderableType] = [*(Text(heading(duel, side)) for side in SIDES), _figures(duel)]
    answer: list[RenderableType] = [Text(wording.headline(duel), "bold"), Text(sameness(duel)), remarks(duel)]
    return Group(*answer, Text(), *figures) if answer_first else Group(*figures, *answer)


def heading(duel: Duel, side: Side) -> str:
    if not (backend := duel.backends.get(side)):
        return f"{side.upper()}  not reached"
    parts = (
        wording.engine_name(backend),
        wording.one_line(backend.model),
        wording.window(backend),
        backend.url + wording.route(backend),
    )
    return f"{side.upper()}  {' · '.join(parts)}"


def _figures(duel: Duel) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("median", no_wrap=True)
    for side in SIDES:
        table.add_column(side.upper(), justify="right", overflow="fold")
    table.add_column(" B / A (95%)", overflow="fold")
    table.add_column("verdict", overflow="fold")
    for row in _rows(duel, *(summarise(duel, side) for side in SIDES)):
        if row[0] in _ALWAYS or row[1:3] != (DASH, DASH):
            table.add_row(*map(Text, row))
    return table


def _rows(duel: Duel, a: Summary, b: Summary) -> Iterator[tuple[str, ...]]:
    def both(cell: Callable[[Summary], str]) -> tuple[str, str]:
        return cell(a), cell(b)

    for metric in METRICS:
        judged = verdict(duel, metric)
        medians = (_figure(metric, each.spreads[metric.key].median, each) for each in (a, b))
        yield metric.title, *medians, f" {wording.ratio(judged)}", wording.outcome(judged)
        yield "  p95", *(_figure(metric, each.spreads[metric.key].p95, each) for each in (a, b))
    yield "reply tokens", *both(_tokens)
    yield "stalls", *both(lambda each: DASH if each.stalls is None else f"{each.stalls:,}")
    yield "  longest gap", *both(lambda each: wording.duration(each.longest_gap_ms))
    yield "server's prefill", *both(lambda each: wording.duration(each.server_prefill_ms))
    yield "server's decode", *both(lambda each: wording.duration(each.server_decode_ms))
    yield "its overhead", *both(lambda each: wording.duration(each.overhead_ms))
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


def _memory(title: str, a: int | None, b: int | None) -> tuple[str, ...]:
    if not (a and b):
        return title, wording.size(a), wording.size(b)
    leaner = "" if abs(b / a - 1) < _LEANER_SHARE else f"{'B' if b < a else 'A'} uses less"
    return title, wording.size(a), wording.size(b), f" {b / a:.2f}", leaner


def _prompt(runs: list[Run]) -> str:
    if not (checks := [check_prompt(run) for run in runs if run.counted]):
        return DASH
    state, _ = wording.prompt_flag(min(checks, key=lambda check: _WORST_FIRST.index(check.state)))
    return state.removeprefix("prompt ")


def remarks(duel: Duel) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for label, style, failure in dict.fromkeys(_remark_rows(duel)):
        table.add_row(
            Text(label, style),
            Text.assemble(harmless(failure.message), " ", (harmless(failure.advice), "dim")),
        )
    return table


def _remark_rows(duel: Duel) -> Iterator[tuple[str, str, Failure]]:
    if duel.ended and duel.ended.failure:
        yield "failed", "bold red", duel.ended.failure
    for run in duel.runs:
        if run.failure:
            yield f"{run.side.upper()} failed", "bold red", run.failure
    for side, survey in duel.surveys.items():
        if survey.failure:
            yield f"{side.upper()} failed", "bold red", survey.failure
    for finding in findings(duel):
        style = "bold yellow" if finding.severity == "warning" else ""
        yield finding.severity, style, Failure(f"{finding.code}: {finding.message}", finding.advice)
    for side in SIDES:
        checks = [check_prompt(run) for run in duel.measured(side) if run.ok]
        if doubt := next((check.reason for check in checks if check.state == "unknown"), None):
            yield "note", "", Failure(f"Cannot tell whether {side.upper()} read the whole prompt: {doubt}.")
    for notice in duel.notices:
        yield "note", "", notice
