"""What the charts of a duel show: each side's figure with its gap to A, its rounds, and its course over time."""

import math
import statistics
from collections.abc import Iterator
from itertools import groupby

from msgspec.structs import replace

from backends.analysis.ceiling.limit import ceiling
from backends.analysis.devices.timeline import Series, Timeline
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figure import JudgedFigure, known_values
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.metrics import decode_tps, output_tokens_exact
from backends.analysis.speed.summary import summarise, summarised_runs, telling_runs
from backends.analysis.speed.verdicts import asked_figures, other_losses, verdict
from backends.model.requests import Side
from tui import wording
from tui.reports.charts import Band, Bar, BarChart, Chart, Curve, CurvePoint, LineChart, Ratio, RatioChart, Stack
from tui.reports.figure_words import against_baseline, capitalised, side_text, value_text
from tui.reports.gaps import change_cell
from tui.reports.ranking import ranking

_MOST_DOTS, _TIME_BINS = 120, 300
_LIMITS = {"thermal": "thermal throttling", "hardware": "hardware slowdown", "power": "power cap"}
RATIO_KEY = "A mark is a ratio, and its whiskers the 95% interval. A hollow mark has no verdict."


def answer_charts(duel: Duel) -> list[Chart]:
    """A chart for each figure that the headline speaks of."""
    lost = [loss.figure for side in duel.candidates for loss in other_losses(duel, side)]
    charts: list[Chart] = []
    for figure in dict.fromkeys((*asked_figures(duel), *lost)):
        if not any(summarise(duel, side).value(figure) for side in duel.sides):
            continue
        if not duel.candidates:
            charts.append(_of_one_side(duel, figure))
            continue
        judged = {side: verdict(duel, figure, side) for side in duel.candidates}
        # Such a ratio is not that of the bars, so its interval has no place on them.
        is_recounted = any(each.ratio and not each.unfair and wording.footing(each) for each in judged.values())
        if is_recounted:
            charts.append(_ratios_to_a(duel, figure, judged))
        charts.append(_of_several_sides(duel, figure, {} if is_recounted else judged))
    return charts


def figure_title(figure: JudgedFigure) -> str:
    return f"{capitalised(figure.title)} ({'higher' if figure.higher_is_better else 'lower'} is better)"


def ratio_row(name: str, judged: Verdict, remark: str, side: Side = "b") -> Ratio:
    """The ratio of an unfair comparison is not drawn."""
    if judged.unfair or judged.ratio is None:
        return Ratio(side, name, None, None, None, "", remark, decided=False)
    decided = judged.outcome != "undecided"
    return Ratio(side, name, judged.ratio, judged.low, judged.high, change_cell(judged), remark, decided)


def ratio_chart(title: str, ratios: list[Ratio], duel: Duel, note: str = "") -> list[Chart]:
    """The chart, unless it would have no mark."""
    if not (duel.started and any(ratio.value for ratio in ratios)):
        return []
    band = f"An interval within the shaded band, {duel.started.tolerance * 100:g}% either way, counts as the same."
    return [RatioChart(title, ratios, duel.started.tolerance, f"{note} {RATIO_KEY} {band}".strip())]


def _ratios_to_a(duel: Duel, figure: JudgedFigure, judged: dict[Side, Verdict]) -> Chart:
    names = wording.side_names(duel)
    ratios = [
        ratio_row(names[side], each, against_baseline(each, figure) + wording.footing(each), side)
        for side, each in judged.items()
    ]
    return ratio_chart(f"{capitalised(figure.title)} against {names['a']}", ratios, duel)[0]


def _of_several_sides(duel: Duel, figure: JudgedFigure, judged: dict[Side, Verdict]) -> BarChart:
    names, flags = wording.side_names(duel), {each.side: each.flags for each in ranking(duel)}
    baseline = summarise(duel, "a").value(figure)
    bars = []
    for side in duel.sides:
        summary = summarise(duel, side)
        bar = Bar("", side, names[side], summary.value(figure), side_text(figure, summary), flags[side])
        bars.append(with_gap(bar, judged[side], figure, baseline) if side in judged else bar)
    return BarChart(figure_title(figure), "", "", bars, gaps_note(bars))


def with_gap(bar: Bar, judged: Verdict, figure: JudgedFigure, baseline: float | None) -> Bar:
    """A side's bar with its gap to A, and that gap's interval on the bars' scale. `baseline` is A's bar."""
    if judged.unfair or judged.ratio is None:
        return replace(bar, remark="" if bar.marks else "no verdict")
    said = "no verdict" if judged.outcome == "undecided" else against_baseline(judged, figure)
    bar = replace(bar, remark=f"{change_cell(judged)}, {said}")
    if baseline and judged.low and judged.high and not wording.footing(judged):
        return replace(bar, low=baseline * judged.low, high=baseline * judged.high)
    return bar


def gaps_note(bars: list[Bar]) -> str:
    intervals = " Whiskers and brackets are the 95% interval of the gap to A, from paired rounds."
    return "Bars are medians." + (intervals if any(bar.high for bar in bars) else "")


def _of_one_side(duel: Duel, figure: JudgedFigure) -> BarChart:
    summary, (standing,) = summarise(duel, "a"), ranking(duel)
    values = known_values(figure.of, telling_runs(summarised_runs(duel.measured("a")), figure))
    low, high, remark, note = None, None, "", "The bar is one run."
    if len(values) > 1:
        low, high = min(values), max(values)
        remark = f"{value_text(figure, low)} to {value_text(figure, high)}"
        note = f"The bar is the median of {len(values):,} runs, and the whiskers are the lowest and the highest."
    name = wording.side_names(duel)["a"]
    bars = [Bar("", "a", name, summary.value(figure), side_text(figure, summary), standing.flags, low, high, remark)]
    if figure is DECODE and (limit := ceiling(duel, "a")).share is not None:
        bars.append(Bar("", "a", "memory's ceiling", limit.tps, value_text(figure, limit.tps), (), hollow=True))
        note += " The ceiling is what the memory's bandwidth allows. Sound set-ups reach a third to nine tenths of it."
    return BarChart(figure_title(figure), "", "", bars, note)


def speed_by_round(duel: Duel) -> list[Chart]:
    """The chart, unless under two rounds have a speed."""
    runs = [run for run in duel.measured() if run.ok]
    rates = [(run.side, run.started.round, rate) for run in runs if (rate := decode_tps(run))]
    if len({number for _, number, _ in rates}) < 2:
        return []
    last = max(run.started.round for run in duel.measured())
    together = math.ceil(last / _MOST_DOTS)
    curves = []
    for side, name in wording.side_names(duel).items():
        groups: dict[int, list[float]] = {first: [] for first in range(1, last + 1, together)}
        for whose, number, rate in rates:
            if whose == side:
                groups[number - (number - 1) % together].append(rate)
        points = [CurvePoint(first, statistics.median(own) if own else None, "") for first, own in groups.items()]
        curves.append(Curve(side, name, points))
    unit = "tok/s" if all(map(output_tokens_exact, runs)) else "~ tok/s, from counting chunks"
    note = f"Each mark is the median of {together} rounds." if together > 1 else ""
    return [LineChart("Decode speed by round", unit, "round", curves, note)]


def over_time(experiment: Experiment) -> list[Chart]:
    """The chart, unless there was neither a speed nor a reading."""
    timeline = Timeline(experiment.parts, _TIME_BINS)
    key, span = ("minutes", timeline.span_s / 60) if timeline.span_s > 300 else ("seconds", timeline.span_s)
    step = span / _TIME_BINS

    def curve(side: Side | None, name: str, series: Series) -> Curve:
        return Curve(side, name, [CurvePoint(place * step, value, "") for place, value in enumerate(series)])

    speeds = [curve(side, name, timeline.speed(side)) for side, name in wording.side_names(experiment.duel).items()]
    wanted = {
        ("request speed", "~ tok/s"): speeds,
        (f"{timeline.device} temperature", "°C"): [curve(None, "", timeline.temperature_c())],
        (f"{timeline.device} clock", "MHz"): [curve(None, "", timeline.clock_mhz())],
    }
    panels, unread = [], []
    for (name, unit), curves in wanted.items():
        if any(point.value is not None for each in curves for point in each.points):
            panels.append(LineChart(name, f"{name}, {unit}", key, curves, from_zero=curves is speeds))
        else:
            unread.append(name)
    notes = [f"There are no readings of {wording.listed(unread, 'or')}."] if unread else []
    if source := wording.sensor_source(timeline.exporters):
        notes.append(f"The readings are of {source}.")
    return [Stack("Over time", panels, list(_bands(timeline, step)), " ".join(notes))] if panels else []


def _bands(timeline: Timeline, step: float) -> Iterator[Band]:
    place = 0
    for limit, group in groupby(timeline.limits(_LIMITS)):
        start, place = place, place + len(list(group))
        if limit:
            yield Band(limit, _LIMITS[limit], start * step, place * step)
