"""The commands that run duels. Each is a module or a package here, with its job, its step type and its result.

Shared code reaches one only through this file, by the tag of its step. A command's module has it as `COMMAND`.
"""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.fail_on import CONDITIONS, NEED_TWO_SIDES, Gap, duel_gaps, for_each, verdict_conditions
from backends.analysis.findings import Rule, rules_for
from backends.analysis.findings.causes import is_explained
from backends.model.errors import Failure
from backends.model.observations import Finding
from backends.model.requests import Side
from backends.model.step import Step

if TYPE_CHECKING:
    from backends.duel.comparison import Job
    from backends.duel.plan import Plan


class Command:
    """What a command's duels come to. By itself it is a plain duel, and a command overrides what it does otherwise."""

    step: ClassVar[type[Step]] = Step
    not_comparable: ClassVar[Failure | None] = None
    """Why two of its recordings have no speeds to compare. The summary follows "The old recording"."""

    def subject(self, experiment: Experiment) -> Experiment:
        """The parts that the sides' letters, the findings and the conditions are about."""
        return experiment

    def portrait(self, experiment: Experiment) -> Duel:
        """The duel from which a report takes the sides' labels, servers and set-ups."""
        return self.subject(experiment).duel

    def comparable_parts(self, experiment: Experiment) -> list[Duel]:
        """The duels that `compare` holds against another recording's, each with settings of its own."""
        return experiment.parts

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        """The findings that apply, by code, in the order of how much each matters."""
        return rules_for(duel)

    def placed(self, finding: Finding, duel: Duel) -> Finding | None:
        """The finding as it is told of this part. None leaves it out."""
        # A build and a host are the same in every part.
        if not duel.step.name or finding.code in ("generic_build", "runs_elsewhere"):
            return finding
        return replace(finding, place=duel.step.name)

    def held(self, experiment: Experiment) -> dict[str, str]:
        """The conditions of `--fail-on` that hold and are no findings, each with what was seen."""
        held: dict[str, str] = {}
        for part in self.subject(experiment).parts:
            held |= verdict_conditions(part)
        return held

    def gaps(self, experiment: Experiment) -> Iterator[Gap]:
        """Why a condition may have been missed, the most basic reason first."""
        if not any(part.measured() for part in experiment.parts):
            yield from for_each(CONDITIONS, "no prompt was sent")
        if not any(part.candidates for part in experiment.parts):
            yield from for_each(NEED_TWO_SIDES, "it needs two sides or more")
        parts = self.subject(experiment).parts
        # Concurrent requests get no verdict, so they count only where there are no others.
        for part in [part for part in parts if part.at_once == 1] or parts:
            yield from duel_gaps(part)

    def screen_job(self, usual: "Plan", raw: bool) -> "Job":
        """The job that the command's key starts on the live screen. `usual` has the screen's settings and no prompt."""
        raise NotImplementedError

    def failed(self, experiment: Experiment) -> bool:
        """Whether the command is to exit with the status of a server's failure."""
        return any(run.failed for part in experiment.parts for run in part.runs)


@cache
def command_named(name: str) -> Command:
    """The command of this name. Raises LookupError if there is none, as the name may come from a file."""
    if not name:
        return Command()
    if name not in {module.name for module in pkgutil.iter_modules(__path__)}:
        raise LookupError(f"there is no command {name!r}")
    command = getattr(import_module(f"{__name__}.{name}"), "COMMAND", None)
    if not isinstance(command, Command):
        raise LookupError(f"{name} runs no duels")
    return command


def command_of(experiment: Experiment) -> Command:
    return command_named(experiment.step.command_name)


def subject_of(experiment: Experiment) -> Experiment:
    return command_of(experiment).subject(experiment)


def findings(experiment: Experiment) -> list[Finding]:
    """Every finding of all the parts: each code once for each side, those that bear most on the result first."""
    command = command_of(experiment)
    found: dict[tuple[str, Side | None], Finding] = {}
    for part in command.subject(experiment).parts:
        for finding in _raised(command, part):
            if told := command.placed(finding, part):
                found.setdefault((told.code, told.side), told)
    return _in_order(found.values())


def main_findings(experiment: Experiment) -> list[Finding]:
    """The findings that a person is shown, in the same order: each code once for each side and place.

    One is left out if another explains it, or if it has no bearing on the result.
    """
    command = command_of(experiment)
    found: dict[tuple[str, Side | None, str], Finding] = {}
    for part in command.subject(experiment).parts:
        firsts: dict[tuple[str, Side | None], Finding] = {}
        for finding in _raised(command, part):
            if not finding.aside:
                firsts.setdefault((finding.code, finding.side), finding)
        for finding in firsts.values():
            told = command.placed(finding, part)
            if told and not told.aside and not is_explained(finding, firsts.values()):
                found.setdefault((told.code, told.side, told.place), told)
    return _in_order(found.values())


def _raised(command: Command, part: Duel) -> list[Finding]:
    return [finding for rule in command.rules(part).values() for finding in rule(part)]


def _in_order(found: Iterable[Finding]) -> list[Finding]:
    return sorted(found, key=lambda finding: (finding.severity != "warning", CONDITIONS.index(finding.code)))


def conditions_held(experiment: Experiment, conditions: Iterable[str]) -> dict[str, str]:
    """Which of these conditions hold, each with what was seen. Of several parts, one is enough."""
    held = {finding.code: finding.message for finding in reversed(findings(experiment))}
    for worse, milder in (("quality_damaged", "quality_shifted"), ("gpu_unused", "cpu_offload")):
        if worse in held:
            held[milder] = held[worse]
    held |= command_of(experiment).held(experiment)
    return {condition: held[condition] for condition in conditions if condition in held}


def conditions_unchecked(experiment: Experiment, conditions: Iterable[str]) -> dict[str, Gap]:
    """Which of these conditions did not hold, perhaps only because nothing could show them; each with the reason."""
    conditions = list(conditions)
    held = conditions_held(experiment, conditions)
    worst: dict[str, Gap] = {}
    for gap in sorted(command_of(experiment).gaps(experiment), key=lambda gap: not gap.fails):
        worst.setdefault(gap.condition, gap)
    return {condition: worst[condition] for condition in conditions if condition in worst and condition not in held}


CHANGES_SERVERS = Failure(
    "changes its servers as it goes, so it has no fixed sides to compare.",
    "Give two recordings of `llmduel run`, or open each with `llmduel report`.",
)
