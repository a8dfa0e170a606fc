"""What the HTML page says of one experiment, and which of it is in sight."""

import re

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.experiment import Experiment
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.commands import subject_of
from backends.model.requests import Side
from tui.reports.charts import Chart
from tui.reports.chat import Turn, chat_of
from tui.reports.content import Report, in_full, method_paragraph, report_of
from tui.reports.duel_charts import over_time, speed_by_round
from tui.reports.findings import Entry
from tui.reports.ranking import sides_by_name
from tui.reports.replies import QuotedRound, quoted_round
from tui.reports.tables import Table
from tui.reports.view import view_of

QUOTED_CHARS = 20_000
_CHAT_CHARS = 1_000_000
_TITLE_CHARS, _LEDE_CHARS, _ALARM_CHARS = 100, 240, 190
_SENTENCE_END = re.compile(r"(?<=\.) ")
_INTERVAL = re.compile(r"\([-+−\d][^()]{1,20}\)")
_ALWAYS_VOIDING = ("truncated", "rejected_too_long", "server_changed", "thermal_throttle", "setting_ignored")
"""The findings with which the figures are not those of the work that was asked for."""
_FINDING_OF = {
    Unfair.SHARED_DEVICE: "contention",
    Unfair.SHARED_BY_SEVERAL: "contention",
    Unfair.SHARED_WITH_A_THIRD: "contention",
    Unfair.DRAFTS_REPEATED: "drafts_repeated",
    Unfair.CONTEXT_SHIFT: "context_shift",
    Unfair.CACHE_HIT: "cached_prefill",
}
"""These findings void only some figures."""


class Article(Struct, frozen=True):
    report: Report
    chat: list[Turn]
    """A conversation opens the page, and all else is about its last turn."""
    title: str
    lede: str
    """The headline's first sentences, and its next. Any more open the summary, so that the chart stays in sight."""
    summary: list[str]
    alarms: list[tuple[str, str]]
    """The label and the first sentences of each failure or finding that voids the answer, or a part of it."""
    charts: list[Chart]
    further_charts: list[Chart]
    """Those that fold away."""
    tables: dict[str, Table]
    details: dict[str, Table]
    method: str
    side_of: dict[str, Side]
    """The side that a table's cell names."""
    private: bool
    quoted: QuotedRound | None
    credit: str
    """What a chart says of itself when it stands alone."""


def article_of(experiment: Experiment) -> Article:
    report, subject = report_of(experiment), subject_of(experiment)
    page = view_of(experiment).page(experiment, report.account)
    by_round = speed_by_round(subject.duel) if len(subject.parts) == 1 else []
    further = [chart for chart in (*by_round, *over_time(subject)) if chart not in page.charts]
    charts = page.charts
    if not charts:
        charts, further = further[:1], further[1:]
    alarms = _alarms(subject, report.findings)
    title, rest = _opening(report.headline, _TITLE_CHARS)
    lede, rest = _opening(rest, _LEDE_CHARS)
    return Article(
        report=report,
        chat=chat_of(experiment, _CHAT_CHARS),
        title=title,
        lede=lede,
        summary=list(filter(None, (rest, *report.summary))),
        alarms=[(entry.kind, _opening(entry.message, _ALARM_CHARS)[0]) for entry in alarms],
        charts=charts,
        further_charts=further,
        tables=_for_the_page(page.tables, report),
        details=_for_the_page(page.details, report),
        method=method_paragraph(experiment),
        side_of=sides_by_name(report.names),
        private=subject.private,
        quoted=quoted_round(subject, QUOTED_CHARS),
        credit=_credit(subject, report, alarms),
    )


def _opening(text: str, most_chars: int) -> tuple[str, str]:
    """The first sentence with as many more as fit, and the rest."""
    first, *rest = _SENTENCE_END.split(text)
    while rest and len(first) + len(rest[0]) < most_chars:
        first += f" {rest.pop(0)}"
    return first, " ".join(rest)


def _for_the_page(tables: dict[str, Table], report: Report) -> dict[str, Table]:
    """The tables that have rows, with whole names, and with intervals that a narrow column will not split."""

    def unbroken(cell: str) -> str:
        return _INTERVAL.sub(lambda found: found[0].replace(" ", "\N{NO-BREAK SPACE}"), cell)

    shown = {}
    for title, table in tables.items():
        if rows := in_full(table, report.names).rows:
            shown[title] = replace(table, rows=[replace(row, cells=tuple(map(unbroken, row.cells))) for row in rows])
    return shown


def _alarms(subject: Experiment, entries: list[Entry]) -> list[Entry]:
    causes = (
        verdict(part, figure, side).cause
        for part in subject.parts
        for side in part.candidates
        for figure in asked_figures(part)
    )
    codes = {*_ALWAYS_VOIDING, *(_FINDING_OF.get(cause) for cause in causes if isinstance(cause, Unfair))}
    return [entry for entry in entries if entry.kind == "failure" or entry.code in codes]


def _credit(subject: Experiment, report: Report, alarms: list[Entry]) -> str:
    started, version = subject.parts[0].started, subject.duel.machine.get("llmduel", "")
    models = dict.fromkeys(backend.model for part in subject.parts for backend in part.backends.values())
    warned = dict.fromkeys(entry.code or entry.kind for entry in alarms)
    facts = (
        f"Warning: {', '.join(warned)}" if warned else "",
        ", ".join(filter(None, models)),
        report.machine,
        f"llmduel {version}".strip(),
        started.date.partition("T")[0] if started else "",
    )
    return " · ".join(filter(None, facts))
