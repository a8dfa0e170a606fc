"""`llmduel explain`: which settings account for the gap between two sides."""

from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.commands import CHANGES_SERVERS, Command
from backends.commands.explain.explanation import ExplainPart, explanation
from backends.model.observations import Finding


class Explain(Command):
    step = ExplainPart
    not_comparable = CHANGES_SERVERS

    def subject(self, experiment: Experiment) -> Experiment:
        """A and B as they were given."""
        return experiment.only(experiment.parts[0])

    def placed(self, finding: Finding, duel: Duel) -> Finding:
        """The steps say how the settings differ and what to do about it. Other weights are still a warning."""
        if finding.code == "settings_differ" and not finding.side:
            return replace(finding, advice="", aside=finding.severity == "note")
        return finding

    def failed(self, experiment: Experiment) -> bool:
        """Whether a run of the first or the last part failed. A step that fails is a result."""
        first = experiment.parts[0]
        last = explanation(experiment).last or first
        return any(run.failed for run in (*first.runs, *last.runs))


COMMAND = Explain()
