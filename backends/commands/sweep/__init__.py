"""`llmduel sweep` over a grid: the same sides at each of its points."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings import Rule
from backends.analysis.findings.setup import workload_too_long
from backends.commands import Command
from backends.commands.sweep.points import PROMPT_TOKENS, WORKLOAD, SweepPoint, portrait_of
from backends.model.observations import Finding


class Sweep(Command):
    step = SweepPoint

    def portrait(self, experiment: Experiment) -> Duel:
        return portrait_of(experiment)

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        own = {"workload_too_long": _workload_too_long}
        return {code: own.get(code, rule) for code, rule in super().rules(duel).items()}


def _workload_too_long(duel: Duel) -> Iterator[Finding]:
    """Where `--over` chooses the prompt's length, `--workload` cannot."""
    key = next((key for key in duel.step.varied if key in (WORKLOAD, PROMPT_TOKENS)), None)
    reply = f", with --max-tokens {duel.fitting_reply}" if duel.fitting_reply else ""
    for finding in workload_too_long(duel):
        if key and duel.fitting_length:
            finding = replace(finding, advice=f"In --over {key}, lengths up to {duel.fitting_length} fit{reply}.")
        yield finding


COMMAND = Sweep()
