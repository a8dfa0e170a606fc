"""`llmduel context`: how long a prompt each server really reads."""

from collections.abc import Iterator, Mapping

from backends.analysis.ceiling.context_memory import gpu_warning
from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.fail_on import CONDITIONS, NEED_TWO_SIDES, Gap, duel_gaps, for_each
from backends.analysis.findings import Rule
from backends.analysis.prompts.context_advice import origin_of_context
from backends.analysis.prompts.lost_text import context_fix
from backends.commands import Command
from backends.model.observations import Finding
from backends.model.reasons import NoLimitCause
from backends.model.requests import Record, Side
from backends.model.step import Step


class ContextProbing(Step, Record, frozen=True, tag="context"):
    """The step of `llmduel context`. Its requests are all probes, so its duel has reports and no runs."""


class Context(Command):
    step = ContextProbing

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        return {**super().rules(duel), "truncated": _truncated, "rejected_too_long": _rejected_too_long}

    def gaps(self, experiment: Experiment) -> Iterator[Gap]:
        duel = experiment.duel
        if not duel.context_reports:
            yield from for_each(CONDITIONS, "no prompt was sent")
        if not duel.candidates:
            yield from for_each(NEED_TWO_SIDES, "it needs two sides or more")
        for side, report in duel.context_reports.items():
            if not report.limit:
                # A server that read every prompt up to the ceiling has passed the check.
                fails = report.remark is not NoLimitCause.NOT_REACHED
                yield Gap("truncated", f"{side.upper()}'s limit was not found", fails)
        yield from duel_gaps(duel)

    def failed(self, experiment: Experiment) -> bool:
        return any(report.failure for report in experiment.duel.context_reports.values())


def _advice(duel: Duel, side: Side, limit: int) -> str:
    """How to double the context length, and what that would do on a GPU."""
    backend, reading = duel.backends.get(side), duel.reading_of(side)
    fix = context_fix(backend, side, limit, limit - 1)
    gpus, memory = (gpus_of(reading, side), reading.memory.get(side)) if reading else ([], None)
    return f"{fix.advice} {gpu_warning(duel.setups.get(side), backend, gpus, memory, limit, fix.size)}".rstrip()


def _truncated(duel: Duel) -> Iterator[Finding]:
    for side, report in duel.context_reports.items():
        if report.limit and {report.long_message, report.long_conversation} & {"cuts", "drops"}:
            message = (
                f"{side.upper()} reads only part of a prompt of over {report.limit:,} tokens, and does not say so."
            )
            backend = duel.backends.get(side)
            advice = _advice(duel, side, report.limit)
            yield Finding("truncated", side, "warning", message, advice, origin_of_context(backend, report.limit))


def _rejected_too_long(duel: Duel) -> Iterator[Finding]:
    for side, report in duel.context_reports.items():
        if report.limit and report.long_message == "refuses":
            message = f"{side.upper()} refuses a prompt that does not fit its context length of {report.limit:,}."
            backend = duel.backends.get(side)
            origin = origin_of_context(backend, report.limit)
            yield Finding("rejected_too_long", side, "note", message, _advice(duel, side, report.limit), origin)


COMMAND = Context()
