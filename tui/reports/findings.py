"""Failures, findings and notes, in the order and the words that every format uses."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.truncation import check_prompt
from backends.commands import main_findings, subject_of
from backends.model.errors import Failure, sentence
from backends.model.observations import Finding
from backends.model.requests import Side
from tui import wording
from tui.reports.view import view_of
from tui.wording import escape_controls

_MOST_FAILURES = 12
"""A server that puts a request's number in its error fails in new words every round."""
_PARTICULARS = re.compile(r"“[^”]*”|\b\d[\d,.]*\b|\b[A-Z]\b")


@dataclass(frozen=True)
class Entry:
    kind: Literal["failure", "warning", "note"]
    message: str
    advice: str = ""
    log: str = ""
    code: str = ""


def finding_entries(experiment: Experiment) -> list[Entry]:
    entries = [*_failures(experiment), *_findings(experiment), *_notes(experiment)]
    return list(dict.fromkeys(entries))


def _failures(experiment: Experiment) -> Iterator[Entry]:
    duel = experiment.duel
    alike: dict[tuple[Side | None, str], list[tuple[Duel, Failure]]] = {}
    for part in experiment.parts:
        for side, failure in _failures_at(part):
            alike.setdefault((side, failure.message), []).append((part, failure))
    # A side can fail before it has had a run.
    for side, failure in duel.failures.items():
        if failure.log or all(message != failure.message for _, message in alike):
            alike.setdefault((side, failure.message), [(duel, failure)])
    logs_shown: set[tuple[Side | None, str]] = set()
    for (side, message), cases in list(alike.items())[:_MOST_FAILURES]:
        places = view_of(experiment).places([part for part, _ in cases])
        where = f"At {places}: " if places else ""
        log = next((failure.log for _, failure in cases if failure.log), "")
        log = "" if (side, log) in logs_shown else log
        logs_shown.add((side, log))
        part, first = cases[0]
        who = f"{wording.spoken_names(part)[side]} failed{places and f' at {places}'}: " if side else where
        text = escape_controls(who + sentence(message))
        yield Entry("failure", text, escape_controls(first.advice), escape_controls(log))
    if len(alike) > _MOST_FAILURES:
        more = wording.plural(len(alike) - _MOST_FAILURES, "more failure")
        yield Entry("failure", f"And {more}.", "The CSV and the JSON list every run.")


def _failures_at(part: Duel) -> Iterator[tuple[Side | None, Failure]]:
    """Each with its side, or with None where the whole duel failed."""
    if part.ended and part.ended.failure:
        yield None, part.ended.failure
    for run in part.runs:
        if run.failure:
            yield run.side, run.failure
    for side, found in part.context_reports.items():
        if found.failure:
            yield side, found.failure


def warning_lines(experiment: Experiment, found: Iterable[Finding]) -> list[str]:
    """One sentence for each warning that a report would give, the one that bears most on the result first."""
    firsts: dict[str, Finding] = {}
    for finding in found:
        if finding.severity == "warning":
            firsts.setdefault(finding.code, finding)
    return [_labelled(experiment, finding).line for finding in firsts.values()]


def _findings(experiment: Experiment) -> Iterator[Entry]:
    """A finding that holds for several sides or points is one entry."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in main_findings(experiment):
        groups.setdefault((finding.code, finding.severity), []).append(finding)
    for (code, _), group in groups.items():
        yield _entry(experiment, code, group)


def _entry(experiment: Experiment, code: str, group: list[Finding]) -> Entry:
    firsts: dict[Side | None, Finding] = {}
    for finding in group:
        firsts.setdefault(finding.side, finding)
    alike: dict[str, list[Finding]] = {}
    for finding in firsts.values():
        alike.setdefault(_pattern(finding), []).append(finding)
    messages = []
    for first, *others in alike.values():
        own = [finding for finding in group if finding.side == first.side]
        messages.append(_message(experiment, own, others))
    message, advice = " ".join(messages), _advice(list(firsts.values()))
    severity = group[0].severity
    return Entry(severity, escape_controls(f"{code}: {message}"), escape_controls(advice), code=code)


def _message(experiment: Experiment, own: list[Finding], others: list[Finding]) -> str:
    """One side's finding in full, then where else it was seen. `own` is that side's at each place."""
    first = own[0]
    places = {part.step.name for part in subject_of(experiment).parts}
    same_everywhere = len(own) == len(places) and all(replace(each, place=first.place) == first for each in own)
    told = replace(first, place="") if same_everywhere else first
    also = []
    # Some findings name all their sides themselves.
    sides = [
        f"{other.side.upper()} (at {other.place})" if other.place != first.place else other.side.upper()
        for other in others
        if other.side and other.summary != first.summary
    ]
    if sides:
        also.append(f"on {wording.listed(sides)}")
    if len(own) > 1 and not same_everywhere:
        also.append(f"at {wording.plural(len(own) - 1, 'other point')}")
    message = _labelled(experiment, told).message
    return f"{message} Also seen {', and '.join(also)}." if also else message


def _advice(found: list[Finding]) -> str:
    """Each piece of advice once. Where the sides need different things, each says whose it is."""
    by_text: dict[str, list[Finding]] = {}
    for finding in found:
        if finding.advice:
            by_text.setdefault(_without_side(finding.advice, finding.side), []).append(finding)
    pieces = []
    for first, *others in by_text.values():
        piece = first.advice
        if likewise := [other.side.upper() for other in others if other.side and other.advice != first.advice]:
            piece += f" Likewise for {wording.listed(likewise)}."
        sides = [each.side.upper() for each in (first, *others) if each.side]
        if len(by_text) > 1 and sides:
            piece = f"For {sides[0] if likewise else wording.listed(sides)}: {piece}"
        pieces.append(piece)
    return " ".join(pieces)


def _pattern(finding: Finding) -> str:
    """Equal for two sides' findings that say the same but for their quotations, figures and letters."""
    return _PARTICULARS.sub("#", f"{finding.summary} {finding.detail}")


def _without_side(text: str, side: Side | None) -> str:
    return re.sub(rf"\b({side.upper()}\b|{side}:)", "#", text) if side else text


def _labelled(experiment: Experiment, finding: Finding) -> Finding:
    """With A's label after its letter, where a sentence would otherwise seem to open with the article."""
    if finding.side != "a" or not finding.summary.startswith("A "):
        return finding
    parts = subject_of(experiment).parts
    part = next((part for part in parts if part.step.name == finding.place), parts[-1])
    name = wording.spoken_names(part).get("a", "Side A")
    return replace(finding, summary=name + finding.summary.removeprefix("A"))


def _notes(experiment: Experiment) -> Iterator[Entry]:
    """The prompts that could not be checked, and llmduel's own notices."""
    doubts: dict[str, list[str]] = {}
    for side, name in wording.spoken_names(experiment.duel).items():
        checks = (check_prompt(run) for part in experiment.parts for run in part.measured(side) if run.ok)
        if doubt := next((check.reason for check in checks if check.state == "unknown"), None):
            doubts.setdefault(doubt, []).append(name)
    for doubt, sides in doubts.items():
        message = f"Cannot tell whether {wording.listed(sides)} read the whole prompt: {doubt.rstrip('.')}."
        yield Entry("note", escape_controls(message))
    for part in experiment.parts:
        for notice in part.notices:
            yield Entry("note", escape_controls(sentence(notice.message)), escape_controls(notice.advice))
