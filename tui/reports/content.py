"""What a report says, worked out once. The terminal, Markdown and HTML only lay it out."""

from collections.abc import Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.token_use import telling_run
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.run import Run
from backends.commands import command_of, subject_of
from backends.model.events import DuelStarted
from backends.model.requests import Side
from tui import wording
from tui.reports.charts import Chart
from tui.reports.findings import Entry, finding_entries
from tui.reports.forks import Forks
from tui.reports.ranking import sides_by_name
from tui.reports.repeat import Repeat, repeat_of
from tui.reports.replies import reply_comparison
from tui.reports.tables import Table, machine_table, setups_table
from tui.reports.token_use import token_table
from tui.reports.view import Account, view_of

_PART_ROWS = {True: 40, False: 12}
"""The most rows in a table of a prompt's parts, by whether the report is detailed."""


class Report(Struct, frozen=True):
    headline: str
    summary: list[str]
    """The sentences that follow the headline."""
    byline: str
    """When it ran and what was done, in a few words."""
    sides: dict[Side, str]
    names: dict[Side, str]
    """Each letter with its label."""
    figures: Table
    charts: list[Chart]
    findings: list[Entry]
    token_use: dict[Side, Table]
    """For each side, where the tokens of one prompt go."""
    lossy_sides: list[Side]
    appendix: dict[str, Table]
    """The set-ups and the machine, by title."""
    sections: dict[str, Table]
    """The tables that follow the figures, by title."""
    commands: dict[str, str]
    """Lines to paste into a shell, by title."""
    forks: Forks | None
    repeat: Repeat
    machine: str
    """The machine in one line."""
    account: Account

    @property
    def further_commands(self) -> dict[str, str]:
        """Those that are not the one that repeats it."""
        repeat = wording.escape_controls(self.repeat.line)
        return {title: line for title, line in self.commands.items() if line != repeat}


def report_of(experiment: Experiment, detailed: bool = True) -> Report:
    view, findings = view_of(experiment), finding_entries(experiment)
    account, subject = view.account(experiment, detailed), subject_of(experiment)
    duel, summary = command_of(experiment).portrait(experiment), account.summary
    # Where the replies differ, a finding may say so already.
    if account.compares_replies and duel.candidates and all(entry.code != "outputs_differ" for entry in findings):
        summary = [*summary, reply_comparison(subject)]
    sides = account.sides or {side: _server(subject, duel, side) for side in duel.sides}
    names = {side: side.upper() for side in duel.sides} if account.sides else wording.side_names(duel)
    runs = {side: run for side in duel.sides if (run := telling_run(subject.parts, side))}
    token_use = {side: token_table(run, duel.private, _PART_ROWS[detailed]) for side, run in runs.items()}
    appendix = {"Set-ups": setups_table(duel), "Machine": machine_table(duel)}
    return Report(
        headline=view.headline(experiment),
        summary=summary,
        byline=_byline(subject, account.method),
        sides=sides,
        names=names,
        figures=account.figures,
        charts=account.charts,
        findings=findings,
        token_use={side: _placed(table, subject, runs[side]) for side, table in token_use.items() if table.rows},
        lossy_sides=[side for side, run in runs.items() if check_prompt(run).state in ("truncated", "rejected")],
        appendix={title: table for title, table in appendix.items() if table.rows},
        sections=account.sections,
        commands=account.commands,
        forks=account.forks,
        repeat=repeat_of(experiment),
        machine=machine_line(duel),
        account=account,
    )


def machine_line(duel: Duel) -> str:
    """Empty where the machine was not recorded."""
    facts = duel.machine
    memory = facts.get("memory") and f"{facts['memory']} of memory"
    return wording.one_line(" · ".join(filter(None, (facts.get("gpu"), facts.get("cpu"), memory, facts.get("system")))))


def method_paragraph(experiment: Experiment) -> str:
    return " ".join(view_of(experiment).method(experiment)) or "Nothing was measured."


def in_full(table: Table, names: Mapping[Side, str]) -> Table:
    """The table with each side's whole name, where it was shortened to suit a terminal."""
    whole = {short: names[side] for short, side in sides_by_name(names).items()}
    rows = [replace(row, cells=tuple(whole.get(cell, cell) for cell in row.cells)) for row in table.rows]
    return replace(table, rows=rows)


def _placed(table: Table, subject: Experiment, run: Run) -> Table:
    """The table with its run named in the caption, as prompts and context lengths can differ."""
    part = next(part for part in subject.parts if any(each is run for each in part.runs))
    where = f"{wording.step_name(part)}, " if part.step.name else ""
    return replace(table, caption=f"{where}{wording.round_name(run, part.turn)} · {table.caption}")


def _server(subject: Experiment, portrait: Duel, side: Side) -> str:
    label = wording.side_labels(portrait)[side]
    if not (backend := portrait.backends.get(side)):
        return f"{label} · not reached" if label else "not reached"
    context_lengths = {seen.context for part in subject.parts if (seen := part.backends.get(side))} - {None}
    models = dict.fromkeys(seen.model for part in subject.parts if (seen := part.backends.get(side)))
    parts = (
        wording.extra_label(label, backend),
        wording.engine_name(backend),
        wording.one_line(", ".join(models)),
        "ctx varies" if len(context_lengths) > 1 else wording.context_length(backend),
        wording.one_line(backend.url + wording.route(backend)),
    )
    return " · ".join(filter(None, parts))


def _byline(subject: Experiment, done: str) -> str:
    duel = subject.duel
    if not (started := subject.parts[0].started):
        return ""
    words = [started.date.replace("T", " ")]
    if duel.untimed or duel.step.observed:
        words.append(done)
    else:
        words += _timing(duel, started, done)
    # Stopping is the usual end of what is only observed.
    if duel.ended and duel.ended.cancelled and not duel.step.observed:
        words.append("stopped early")
    return wording.one_line(" · ".join(words))


def _timing(duel: Duel, started: DuelStarted, done: str) -> Iterator[str]:
    if duel.candidates:
        yield started.mode
    yield done
    if started.workload and "workload" not in duel.step.varied:
        yield f"workload {started.workload}"
    yield f"cache {started.cache}"
    if duel.candidates:
        yield f"tolerance {started.tolerance * 100:g}%"
