"""A bisect's charts: each step's figure in the order of the builds, and where the boundary lies among them."""

from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.speed.judging import Verdict
from backends.commands.bisect.search import Bisection
from backends.commands.bisect.steps import BisectStep
from tui.reports.charts import Bar, BarChart, Chart, Strip
from tui.reports.duel_charts import ratio_chart, ratio_row
from tui.reports.figure_words import capitalised
from tui.wording import kl_text, one_line


def charts(found: Bisection, duel: Duel) -> list[Chart]:
    # The confirmation is against another build than the rest are.
    steps = sorted(found.steps, key=lambda step: (step.kind == "confirmation", step.b))
    figures: list[Chart] = []
    if found.figure:
        ratios = [ratio_row(_title(found, step), _verdict(step), step.result) for step in steps if step.ratio]
        figures = ratio_chart(f"{capitalised(found.figure.title)} against {_name(found, 0)}", ratios, duel)
    elif graded := [step for step in steps if step.kl is not None]:
        bars = [Bar("", "b", _title(found, step), step.kl, kl_text(step.kl), (), remark=step.grade) for step in graded]
        figures = [BarChart(f"Mean KL divergence from {_name(found, 0)}", "nats", "", bars)]
    return [*figures, _strip(found)] if found.steps else []


def _name(found: Bisection, place: int) -> str:
    return one_line(found.search.builds[place].short_name)


def _title(found: Bisection, step: BisectStep) -> str:
    if step.kind == "confirmation":
        return f"{_name(found, step.b)} against {_name(found, step.a)}, to confirm"
    return _name(found, step.b)


def _verdict(step: BisectStep) -> Verdict:
    """A step's figures. Only whether it was decided matters to the chart."""
    return Verdict("same" if step.result in ("good", "bad") else "undecided", step.ratio, step.low, step.high)


def _strip(found: Bisection) -> Strip:
    count = len(found.search.builds)
    states: list[Literal["good", "bad", "skipped", "not tried"]] = ["not tried"] * count
    states[0] = "good"
    for step in found.steps:
        if step.result == "good" or step.result == "bad" or step.result == "skipped":
            states[step.b] = step.result
    good, bad = found.bounds
    names = {place: _name(found, place) for place in (bad, good, 0, count - 1)}
    return Strip(f"The {count:,} builds, in order", states, names)
