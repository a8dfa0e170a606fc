"""What a report says, worked out once. The terminal, Markdown and HTML only lay it out."""

from msgspec import Struct

from backends.analysis.state import Duel
from backends.model.requests import SIDES, Side
from tui import wording
from tui.reports.findings import Entry, finding_entries
from tui.reports.replies import reply_comparison
from tui.reports.sweep import BarChart, sweep_charts, sweep_sentences, sweep_table
from tui.reports.tables import Table, context_table, figures_table, machine_table, setups_table


class Report(Struct, frozen=True):
    headline: str
    summary: list[str]
    """The sentences that follow the headline."""
    method: str
    sides: dict[Side, str]
    figures: Table
    bar_charts: list[BarChart]
    findings: list[Entry]
    appendix: dict[str, Table]
    """By title."""


def report_of(duel: Duel, detailed: bool = True) -> Report:
    """Of a duel, a sweep or `llmduel context`."""
    findings, sides = finding_entries(duel), list(SIDES)
    # Where the replies differ, a finding may say so already.
    summary = [] if any(entry.code == "outputs_differ" for entry in findings) else [reply_comparison(duel)]
    if duel.point:
        summary, figures = [*sweep_sentences(duel), *summary], sweep_table(duel)
    elif duel.started:
        figures = figures_table(duel, detailed)
    else:
        summary, figures, sides = [], context_table(duel), sorted(duel.context_reports)
    appendix = {"Set-ups": setups_table(duel), "Machine": machine_table(duel)}
    return Report(
        headline=wording.headline(duel),
        summary=summary,
        method=_method(duel),
        sides={side: _server(duel, side) for side in sides},
        figures=figures,
        bar_charts=sweep_charts(duel) if duel.point else [],
        findings=findings,
        appendix={title: table for title, table in appendix.items() if table.rows},
    )


def _server(duel: Duel, side: Side) -> str:
    if not (backend := duel.backends.get(side)):
        return "not reached"
    context_lengths = {seen.context for part in duel.parts if (seen := part.backends.get(side))} - {None}
    parts = (
        wording.engine_name(backend),
        wording.one_line(backend.model),
        "ctx varies" if len(context_lengths) > 1 else wording.context_length(backend),
        wording.one_line(backend.url + wording.route(backend)),
    )
    return " · ".join(parts)


def _method(duel: Duel) -> str:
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
