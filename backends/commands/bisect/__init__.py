"""`llmduel bisect`: the first build that is slower, or worse in another way."""

from collections.abc import Iterator, Mapping

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.fail_on import Gap
from backends.analysis.findings import Rule
from backends.commands import CHANGES_SERVERS, Command, quality
from backends.commands.bisect.search import Outcome, bisection, slowdown
from backends.commands.bisect.steps import BisectPart


class Bisect(Command):
    """A bisect's findings and conditions are those of its last comparison, which may be a quality check."""

    step = BisectPart
    not_comparable = CHANGES_SERVERS

    def subject(self, experiment: Experiment) -> Experiment:
        return experiment.only(experiment.duel)

    def rules(self, duel: Duel) -> Mapping[str, Rule]:
        return quality.COMMAND.rules(duel) if duel.untimed else super().rules(duel)

    def held(self, experiment: Experiment) -> dict[str, str]:
        if experiment.duel.untimed:
            return quality.COMMAND.held(experiment)
        slower = slowdown(bisection(experiment.parts))
        return super().held(experiment) | ({"slower": slower} if slower else {})

    def gaps(self, experiment: Experiment) -> Iterator[Gap]:
        return quality.COMMAND.gaps(experiment) if experiment.duel.untimed else super().gaps(experiment)

    def failed(self, experiment: Experiment) -> bool:
        return bisection(experiment.parts).outcome is Outcome.FAILED


COMMAND = Bisect()
