"""`llmduel sweep` with one side: which combination of settings is fastest."""

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.commands import Command
from backends.commands.tune.ranking import Exclusion, Visit, ranking_of
from backends.model.observations import Finding


class Tune(Command):
    step = Visit

    def comparable_parts(self, experiment: Experiment) -> list[Duel]:
        """One for each combination, with the runs of all its visits. The confirmation was chosen for being fast."""
        visits: dict[str, list[Duel]] = {}
        for part in experiment.parts:
            if not part.candidates:
                visits.setdefault(part.step.name, []).append(part)
        return [_together(own) for own in visits.values()]

    def placed(self, finding: Finding, duel: Duel) -> Finding | None:
        """Leaves out the confirmation's findings on set-ups: the finalists are one build, and are meant to differ."""
        differ = finding.code == "settings_differ" and not finding.side
        if duel.candidates and (differ or finding.code == "generic_build"):
            return None
        return super().placed(finding, duel)

    def failed(self, experiment: Experiment) -> bool:
        visited = [each for each in ranking_of(experiment).combinations if each.visits]
        return all(each.fault in (Exclusion.FAILED, Exclusion.REJECTED) for each in visited)


def _together(visits: list[Duel]) -> Duel:
    whole = visits[-1].snapshot()
    whole.runs = [run for visit in visits for run in visit.runs]
    whole.starts = max(1, sum(run.first_load_ms is not None or run.load_ms is not None for run in whole.runs))
    return whole


COMMAND = Tune()
