"""One side at one point of a sweep: its figures as text, and what is wrong with them."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figure import JudgedFigure, Unit
from backends.analysis.speed.figures import DECODE, MEMORY, PREFILL, TTFT
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import asked_figures
from backends.commands.sweep.points import CONCURRENCY, WORKLOAD, Figures, failure_at, ignored_at, point_of, points
from backends.model.observations import value_text
from backends.model.requests import Side
from tui import wording
from tui.reports.figure_words import capitalised, column_title, side_cell
from tui.wording import DASH

_REASON_CHARS = 160
_AXES = {
    Unit.TOKENS_PER_S: ("tok/s", 1),
    Unit.MS: ("ms", 1),
    Unit.BYTES: ("MiB", 2**20),
    Unit.JOULES_PER_TOKEN: ("J/token", 1),
}
"""The name of a chart's axis, and the size of its step."""


class Cell(Struct, frozen=True):
    side: Side
    part: Duel
    figures: Figures
    summary: Summary

    @property
    def values(self) -> list[str]:
        """The point's value for each key."""
        shown = point_of(self.part).shown
        if type(shown.get(WORKLOAD)) is int:
            shown = shown | {WORKLOAD: f"{shown[WORKLOAD]:,} tokens"}
        return [wording.point_value(value_text(value)) for value in shown.values()]

    @property
    def point(self) -> str:
        return ", ".join(self.values)

    @property
    def marks(self) -> tuple[str, ...]:
        figures, runs = self.figures, self.part.measured(self.side)
        failed = sum(run.failed and not (run.ended and run.ended.refusal) for run in runs)
        backend = self.part.backends.get(self.side)
        held = {
            "TRUNCATED": figures.truncated,
            "TOO LONG": figures.rejected,
            "IGNORED": ignored_at(self.part, self.side),
            "unconfirmed": backend is not None and any(key in backend.unconfirmed for key in self.part.step.varied),
            f"FAILED {failed}/{len(runs)}": 0 < failed < len(runs),
            "FAILED": failed == len(runs) and self.reason,
            "FAILED between rounds": self.reason and runs and not any(run.failed for run in runs),
            "unfinished": not (self.reason or any(run.ok for run in runs)),
        }
        return tuple(mark for mark, holds in held.items() if holds)

    @property
    def reason(self) -> str:
        """Why it failed, if it did."""
        failure = failure_at(self.part, self.side)
        return wording.one_line(failure.message, _REASON_CHARS) if failure else ""


class Measure(NamedTuple):
    """A row of a sweep's table, and a chart."""

    heading: str
    title: str
    unit: str
    value: Callable[[Cell], float | None]
    text: Callable[[Cell], str]
    figure: JudgedFigure | None = None


def cells_by_point(experiment: Experiment) -> list[list[Cell]]:
    return [
        [Cell(side, point.part, figures, summarise(point.part, side)) for side, figures in point.sides.items()]
        for point in points(experiment)
    ]


def measures(duel: Duel) -> list[Measure]:
    """What each cell of this sweep shows. The first is its answer."""
    if CONCURRENCY in duel.step.varied:
        request = _of_figure(DECODE)._replace(heading="request tok/s")
        return [_TOTAL_SPEED, request, _of_figure(TTFT), _SLOWEST_TTFT, _SERVED, _of_figure(MEMORY)]
    return [_of_figure(figure) for figure in dict.fromkeys((*asked_figures(duel), DECODE, PREFILL, TTFT, MEMORY))]


def _of_figure(figure: JudgedFigure) -> Measure:
    unit, step = _AXES[figure.unit]
    return Measure(
        column_title(figure),
        "Time to first token" if figure is TTFT else capitalised(figure.title),
        unit,
        lambda cell: (value := cell.summary.value(figure)) and value / step,
        lambda cell: side_cell(figure, cell.summary),
        figure,
    )


def _served(cell: Cell) -> str:
    served = cell.figures.served_at_once
    return DASH if served is None else f"{served} of {cell.part.at_once}"


_TOTAL_SPEED = Measure(
    "total tok/s",
    "Total speed",
    "tok/s",
    lambda cell: cell.figures.total_tps,
    lambda cell: wording.rate(cell.figures.total_tps),
)
_SLOWEST_TTFT = Measure(
    "slowest TTFT",
    "Slowest time to first token",
    "ms",
    lambda cell: cell.figures.slowest_ttft_ms,
    lambda cell: wording.duration(cell.figures.slowest_ttft_ms),
)
_SERVED = Measure("served at once", "Served at once", "", lambda cell: cell.figures.served_at_once, _served)
