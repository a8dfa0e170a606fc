"""`llmduel sweep` over a grid: the same sides at each of its points."""

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.commands import Command
from backends.commands.sweep.points import SweepPoint, portrait_of


class Sweep(Command):
    step = SweepPoint

    def portrait(self, experiment: Experiment) -> Duel:
        return portrait_of(experiment)


COMMAND = Sweep()
