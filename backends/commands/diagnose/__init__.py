"""`llmduel explain` with one side: is it as fast as it should be, and why not?"""

from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figures import DECODE, PREFILL
from backends.commands import CHANGES_SERVERS, Command
from backends.commands.diagnose import suspects
from backends.commands.diagnose.diagnosis import DiagnosisPart
from backends.commands.diagnose.job import diagnosis_job
from backends.duel.comparison import Job
from backends.duel.plan import PREFILL_TOKENS, Plan
from backends.model.observations import Finding
from backends.prompts.workloads import find_workload


class Diagnose(Command):
    step = DiagnosisPart
    not_comparable = CHANGES_SERVERS

    def subject(self, experiment: Experiment) -> Experiment:
        """The server as it was given."""
        return experiment.only(experiment.parts[0])

    def placed(self, finding: Finding, duel: Duel) -> Finding:
        """The headline gives the share of the ceiling, and the table of suspects what llmduel can try and its cost.

        For a suspect that no setting removes, the finding adds only the evidence and the next step.
        """
        if finding.code == "below_ceiling":
            return replace(finding, advice="", aside=True)
        if finding.code == "slow_setting":
            return replace(finding, aside=True)
        own = [suspect for suspect in suspects.suspects(duel) if suspect.code == finding.code]
        if not own:
            return finding
        return replace(finding, detail="", aside=finding.aside or any(suspect.change for suspect in own))

    def failed(self, experiment: Experiment) -> bool:
        """A trial that fails is a result."""
        return any(run.failed for run in experiment.parts[0].runs)

    def screen_job(self, usual: Plan, raw: bool) -> Job:
        workload = find_workload(str(PREFILL_TOKENS), None, raw)
        plan = replace(usual, on=(DECODE, PREFILL), insists=False, workload=workload, mode="alternating")
        return diagnosis_job(replace(plan, rounds=None, warmup=1, noise=False))


COMMAND = Diagnose()
