"""The closing table, with the findings under it. The results screen shows the same."""

import statistics
from collections.abc import Callable, Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from backends.analysis import metrics
from backends.analysis.findings import findings
from backends.analysis.metrics import METRICS, Metric
from backends.analysis.state import Duel, Run
from backends.analysis.truncation import check_prompt
from backends.analysis.verdicts import counts, verdict
from backends.events import SIDES, Failure, Side
from tui import wording
from tui.wording import DASH, harmless

_WORST_FIRST = ("truncated", "rejected", "unknown", "intact")


def closing_table(duel: Duel) -> RenderableType:
    return Group(
        *(Text(heading(duel, side)) for side in SIDES),
        _figures(duel),
        Text(wording.headline(duel), "bold"),
        remarks(duel),
    )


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

    def add(title: str, cell: Callable[[list[Run]], str], *rest: str) -> None:
        table.add_row(*map(Text, (title, *(cell(duel.measured(side)) for side in SIDES), *rest)))

    for metric in METRICS:
        judged = verdict(duel, metric)
        add(metric.title, _median_of(metric), f" {wording.ratio(judged)}", wording.outcome(judged))
    add("reply tokens", _tokens)
    add("prompt", _prompt)
    add("peak RSS", lambda runs: _peak([run.peaks.rss_bytes for run in runs]))
    add("peak VRAM", lambda runs: _peak([run.peaks.vram_bytes for run in runs]))
    add("runs finished", lambda runs: f"{sum(run.ok for run in runs)} of {len(runs)}")
    return table


def _typical(runs: list[Run]) -> list[Run]:
    """Runs that loaded the model stand in only when there are no others; a finding then says so."""
    return [run for run in runs if counts(run)] or [run for run in runs if run.ok]


def _median_of(metric: Metric) -> Callable[[list[Run]], str]:
    def cell(runs: list[Run]) -> str:
        runs = _typical(runs)
        if not (values := [value for run in runs if (value := metric.of(run)) is not None]):
            return DASH
        if not metric.higher_is_better:
            return wording.duration(statistics.median(values))
        exact = metric is not metrics.DECODE or all(map(metrics.output_tokens_exact, runs))
        return f"{wording.rate(statistics.median(values), exact)} tok/s"

    return cell


def _tokens(runs: list[Run]) -> str:
    if not (runs := _typical(runs)):
        return DASH
    exact = all(map(metrics.output_tokens_exact, runs))
    return f"{wording.about(exact)}{statistics.median_low(map(metrics.output_tokens, runs)):,}"


def _prompt(runs: list[Run]) -> str:
    if not (checks := [check_prompt(run) for run in runs if run.counted]):
        return DASH
    state, _ = wording.prompt_flag(min(checks, key=lambda check: _WORST_FIRST.index(check.state)))
    return state.removeprefix("prompt ")


def _peak(sizes: list[int | None]) -> str:
    return wording.size(max(filter(None, sizes), default=None))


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
