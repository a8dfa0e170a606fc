"""`llmduel sweep` with one side: which combination of settings is fastest."""

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.commands import CHANGES_SERVERS, Command
from backends.commands.tune.ranking import Exclusion, Visit, ranking_of
from backends.model.observations import Finding


class Tune(Command):
    step = Visit
    not_comparable = CHANGES_SERVERS

    def placed(self, finding: Finding, duel: Duel) -> Finding | None:
        """Leaves out the confirmation's findings on set-ups: the finalists are one build, and are meant to differ."""
        differ = finding.code == "settings_differ" and not finding.side
        if duel.candidates and (differ or finding.code == "generic_build"):
            return None
        return super().placed(finding, duel)

    def failed(self, experiment: Experiment) -> bool:
        visited = [each for each in ranking_of(experiment).combinations if each.visits]
        return all(each.fault in (Exclusion.FAILED, Exclusion.REJECTED) for each in visited)


COMMAND = Tune()
