"""Failures, findings and notes, in the order and the words that every format uses."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.prompts.truncation import check_prompt
from backends.commands import findings
from backends.model.errors import Failure, sentence
from backends.model.observations import Finding
from tui import wording
from tui.reports.view import view_of
from tui.wording import escape_controls

_MOST_FAILURES = 12
"""A server that puts a request's number in its error fails in new words every round."""


@dataclass(frozen=True)
class Entry:
    kind: Literal["failure", "warning", "note"]
    label: str
    message: str
    advice: str = ""
    log: str = ""
    code: str = ""


def finding_entries(experiment: Experiment) -> list[Entry]:
    entries = [*_failures(experiment), *_findings(experiment), *_notes(experiment)]
    return list(dict.fromkeys(entries))


def _failures(experiment: Experiment) -> Iterator[Entry]:
    duel = experiment.duel
    alike: dict[tuple[str, str], list[tuple[Duel, Failure]]] = {}
    for part in experiment.parts:
        for label, failure in _failures_at(part):
            alike.setdefault((label, failure.message), []).append((part, failure))
    # A side can fail before it has had a run.
    for side, failure in duel.failures.items():
        if failure.log or all(message != failure.message for _, message in alike):
            alike.setdefault((f"{side.upper()} failed", failure.message), [(duel, failure)])
    logs_shown: set[tuple[str, str]] = set()
    for (label, message), cases in list(alike.items())[:_MOST_FAILURES]:
        places = view_of(experiment).places([part for part, _ in cases])
        where = f"At {places}: " if places else ""
        log = next((failure.log for _, failure in cases if failure.log), "")
        log = "" if (label, log) in logs_shown else log
        logs_shown.add((label, log))
        _, first = cases[0]
        text = escape_controls(where + sentence(message))
        yield Entry("failure", label, text, escape_controls(first.advice), escape_controls(log))
    if len(alike) > _MOST_FAILURES:
        more = wording.plural(len(alike) - _MOST_FAILURES, "more failure")
        yield Entry("failure", "failed", f"And {more}.", "The CSV and the JSON list every run.")


def _failures_at(part: Duel) -> Iterator[tuple[str, Failure]]:
    if part.ended and part.ended.failure:
        yield "failed", part.ended.failure
    for run in part.runs:
        if run.failure:
            yield f"{run.side.upper()} failed", run.failure
    for side, found in part.context_reports.items():
        if found.failure:
            yield f"{side.upper()} failed", found.failure


def _findings(experiment: Experiment) -> Iterator[Entry]:
    """A finding that holds for several sides is one entry."""
    alike: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings(experiment):
        if kept := _without_repeats(experiment, finding):
            alike.setdefault((kept.code, kept.severity), []).append(kept)
    for (code, _), group in alike.items():
        message = " ".join(dict.fromkeys(finding.message for finding in group))
        advice = " ".join(dict.fromkeys(finding.advice for finding in group))
        severity = group[0].severity
        yield Entry(severity, severity, escape_controls(f"{code}: {message}"), escape_controls(advice), code=code)


def _notes(experiment: Experiment) -> Iterator[Entry]:
    """The prompts that could not be checked, and llmduel's own notices."""
    doubts: dict[str, list[str]] = {}
    for side in experiment.duel.sides:
        checks = (check_prompt(run) for part in experiment.parts for run in part.measured(side) if run.ok)
        if doubt := next((check.reason for check in checks if check.state == "unknown"), None):
            doubts.setdefault(doubt, []).append(side.upper())
    for doubt, sides in doubts.items():
        message = f"Cannot tell whether {wording.listed(sides)} read the whole prompt: {doubt.rstrip('.')}."
        yield Entry("note", "note", escape_controls(message))
    for part in experiment.parts:
        for notice in part.notices:
            yield Entry("note", "note", escape_controls(sentence(notice.message)), escape_controls(notice.advice))


def _without_repeats(experiment: Experiment, finding: Finding) -> Finding | None:
    """A side's `settings_differ` lists the settings that it does not take, and `setting_ignored` may name them too."""
    if finding.code != "settings_differ" or not (side := finding.side):
        return finding
    part = next(part for part in experiment.parts if side in part.backends and part.backends[side].ignored)
    named = unapplied_settings(part, side)
    if not (others := [key for key in part.backends[side].ignored if key not in named]):
        return None
    return replace(finding, summary=f"{side.upper()} also ignores {', '.join(others)}.") if named else finding
