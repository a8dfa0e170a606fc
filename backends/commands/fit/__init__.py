"""`llmduel sweep` over the context length: the memory that it costs, and the longest that fits."""

from backends.analysis.experiment import Experiment
from backends.commands import Command
from backends.commands.fit.lengths import FitPoint, fit_point, lengths_of


class WhatFits(Command):
    step = FitPoint

    def subject(self, experiment: Experiment) -> Experiment:
        """Leaves out the checks. The last part speaks for the sides, so it is one in which all of them ran."""
        parts = [part for part in experiment.parts if not fit_point(part).checked]
        fullest = max(reversed(parts), key=lambda part: len(part.setups))
        return experiment.with_parts([*(part for part in parts if part is not fullest), fullest])

    def failed(self, experiment: Experiment) -> bool:
        """A length that does not fit is an answer. A side that ran at none is a failure."""
        return any(
            all(length.problem == "failed" for length in lengths_of(experiment.parts, side))
            for side in experiment.duel.sides
        )


COMMAND = WhatFits()
