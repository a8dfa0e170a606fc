"""What a report says, worked out once. The terminal, Markdown and HTML only lay it out."""

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.prompts.token_use import telling_run
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.model.requests import Side
from tui import wording
from tui.reports.findings import Entry, finding_entries
from tui.reports.headline import plain_headline
from tui.reports.ranking import RANKED_FROM, detail_tables, ranked_table
from tui.reports.replies import reply_comparison
from tui.reports.strategies import account_of
from tui.reports.sweep import BarChart, sweep_charts, sweep_sentences, sweep_table
from tui.reports.tables import Table, context_table, figures_table, machine_table, setups_table
from tui.reports.token_use import token_table

_PART_ROWS = {True: 40, False: 12}
"""By whether the report is detailed."""


class Report(Struct, frozen=True):
    headline: str
    summary: list[str]
    """The sentences that follow the headline."""
    method: str
    sides: dict[Side, str]
    names: dict[Side, str]
    """Each letter with its label."""
    figures: Table
    bar_charts: list[BarChart]
    findings: list[Entry]
    token_use: dict[Side, Table]
    """For each side, of one prompt."""
    lossy_sides: list[Side]
    appendix: dict[str, Table]
    """By title."""
    sections: dict[str, Table]
    """Those that follow the figures, by title."""
    commands: dict[str, str]
    """Lines to paste into a shell, by title."""


def report_of(duel: Duel, detailed: bool = True) -> Report:
    """Of a duel, a sweep or `llmduel context`."""
    findings, sides = finding_entries(duel), list(duel.sides)
    # Where the replies differ, a finding may say so already.
    compared = duel.candidates and all(entry.code != "outputs_differ" for entry in findings)
    summary = [reply_comparison(duel)] if compared else []
    sections: dict[str, Table] = {}
    if account := account_of(duel):
        summary, figures, sections = account.summary, account.figures, account.sections
        duel = duel.subject
    elif duel.point:
        summary, figures = [*sweep_sentences(duel), *summary], sweep_table(duel)
    elif duel.started and len(sides) >= RANKED_FROM:
        figures, sections = ranked_table(duel), detail_tables(duel) if detailed else {}
    elif duel.started:
        figures = figures_table(duel, detailed)
    else:
        summary, figures, sides = [], context_table(duel), sorted(duel.context_reports)
    appendix = {"Set-ups": setups_table(duel), "Machine": machine_table(duel)}
    runs = {side: run for side in sides if (run := telling_run(duel, side))}
    token_use = {side: token_table(run, duel.private, _PART_ROWS[detailed]) for side, run in runs.items()}
    labels = wording.side_labels(duel)
    return Report(
        headline=account.headline if account else plain_headline(duel),
        summary=summary,
        method=_method(duel, account.method if account else ""),
        sides=(account and account.sides) or {side: _server(duel, side, labels.get(side, "")) for side in sides},
        names={side: side.upper() for side in sides} | ({} if account and account.sides else wording.side_names(duel)),
        figures=figures,
        bar_charts=sweep_charts(duel) if duel.point and not account else [],
        findings=findings,
        token_use={side: _placed(table, duel, runs[side]) for side, table in token_use.items() if table.rows},
        lossy_sides=[side for side, run in runs.items() if check_prompt(run).state in ("truncated", "rejected")],
        appendix={title: table for title, table in appendix.items() if table.rows},
        sections=sections,
        commands=account.commands if account else {},
    )


def _placed(table: Table, duel: Duel, run: Run) -> Table:
    """Says which run it is of, as prompts and context lengths can differ."""
    point = next(part.point for part in duel.parts if any(each is run for each in part.runs))
    where = f"{wording.point_name(point)}, " if point else ""
    return replace(table, caption=f"{where}{wording.round_name(run, duel.turn)} · {table.caption}")


def _server(duel: Duel, side: Side, label: str) -> str:
    if not (backend := duel.backends.get(side)):
        return f"{label} · not reached" if label else "not reached"
    context_lengths = {seen.context for part in duel.parts if (seen := part.backends.get(side))} - {None}
    parts = (
        wording.extra_label(label, backend),
        wording.engine_name(backend),
        wording.one_line(backend.model),
        "ctx varies" if len(context_lengths) > 1 else wording.context_length(backend),
        wording.one_line(backend.url + wording.route(backend)),
    )
    return " · ".join(filter(None, parts))


def _method(duel: Duel, strategy: str) -> str:
    if not (started := duel.parts[0].started):
        return ""
    rounds = len({run.started.round for run in duel.measured()})
    parts = (
        started.date.replace("T", " "),
        started.mode if duel.candidates and not duel.quality else "",
        strategy or (f"sweep over {started.point.key}" if started.point else wording.plural(rounds, "round")),
        f"workload {started.workload}" if started.workload and not duel.quality else "",
        "" if duel.watch or duel.quality else f"cache {started.cache}",
        f"tolerance {started.tolerance * 100:g}%" if duel.candidates and not duel.quality else "",
        "stopped early" if duel.ended and duel.ended.cancelled and not duel.watch else "",
    )
    return wording.one_line(" · ".join(filter(None, parts)))
