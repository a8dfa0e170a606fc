"""Each side's figures over a whole duel."""

import math
import statistics

from backends.analysis.duel import Duel
from backends.analysis.replies.reply_faults import Expected, expected
from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.analysis.speed.figure import Figure, JudgedFigure, known_values
from backends.analysis.speed.figures import ENERGY
from backends.analysis.speed.pairing import counts, measures
from backends.model.reasons import NoEnergyCause
from backends.model.requests import Side

FEWEST_FOR_P95 = 20


class Summary:
    """One side's measured runs. Each figure is worked out when it is first asked for."""

    def __init__(self, every: list[Run]) -> None:
        self._every = every
        self._usable = summarised_runs(every)
        self._values: dict[str, float | None] = {}
        self.runs = len(every)
        self.finished = sum(run.ok for run in every)
        self.counted = sum(map(counts, every))
        self.output_tokens_exact = all(map(metrics.output_tokens_exact, self._usable))

    def value(self, figure: Figure) -> float | None:
        if figure.key not in self._values:
            self._values[figure.key] = figure.over_runs(figure.of, self._runs_for(figure))
        return self._values[figure.key]

    def p95(self, figure: JudgedFigure) -> float | None:
        """The value that 95% of runs equal or beat. For a rate, that is the low end."""
        best_first = sorted(known_values(figure.of, self._runs_for(figure)), reverse=figure.higher_is_better)
        if len(best_first) < FEWEST_FOR_P95:
            return None
        return best_first[math.ceil(0.95 * len(best_first)) - 1]

    def is_exact(self, figure: Figure) -> bool:
        """False where chunks had to stand in for the tokens that the figure counts."""
        return self.output_tokens_exact or not figure.counts_tokens

    @property
    def gpu_power_includes_cpu(self) -> bool:
        return any(metrics.gpu_use(run).includes_cpu for run in self._usable)

    @property
    def energy_missing(self) -> NoEnergyCause | None:
        """The commonest reason, if no run has an energy."""
        if not self._usable or self.value(ENERGY) is not None:
            return None
        return statistics.mode(metrics.gpu_use(run).no_energy for run in self._usable)

    @property
    def has_first_load(self) -> bool:
        return any(run.first_load_ms for run in self._every)

    @property
    def expected(self) -> Expected | None:
        return expected(self._every)

    def _runs_for(self, figure: Figure) -> list[Run]:
        if figure.of_every_run:
            return self._every
        return telling_runs(self._usable, figure) if isinstance(figure, JudgedFigure) else self._usable


def summarise(duel: Duel, side: Side) -> Summary:
    return Summary(duel.measured(side))


def summarised_runs(every: list[Run]) -> list[Run]:
    """Runs that loaded the model, or were mistimed, stand in only when there are no others; a finding then says so."""
    return [run for run in every if counts(run)] or [run for run in every if run.ok]


def telling_runs(runs: list[Run], figure: JudgedFigure) -> list[Run]:
    """The runs whose figure holds for a new prompt, or all of them if none does."""
    return [run for run in runs if measures(run, figure)] or runs
