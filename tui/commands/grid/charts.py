"""A sweep's charts. The first shows its answer."""

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.commands.sweep.points import CONCURRENCY, point_of, portrait_of
from tui import wording
from tui.commands.grid.cells import Cell, Measure, cells_by_point, measures
from tui.reports.charts import Bar, BarChart, Chart, Curve, CurvePoint, HeatCell, HeatMap, LineChart
from tui.reports.duel_charts import gaps_note, with_gap


def sweep_charts(experiment: Experiment) -> list[Chart]:
    duel = portrait_of(experiment)
    cells = [cell for own in cells_by_point(experiment) for cell in own]
    shown = [each for each in measures(duel) if each.unit and any(each.value(cell) for cell in cells)]
    if CONCURRENCY in duel.step.varied:
        shown = [each for each in shown if not each.figure]
    values = [point_of(cell.part).value for cell in cells]
    is_a_curve = len(duel.step.varied) == 1 and all(type(value) in (int, float) for value in values)
    draw = _curves if is_a_curve and len(experiment.parts) > 2 else _bars
    charts: list[Chart] = [draw(duel, measure, cells) for measure in shown]
    if len(duel.step.varied) == 2 and shown:
        charts.insert(1, _heat_map(duel, shown[0], cells))
    return charts


def _bars(duel: Duel, measure: Measure, cells: list[Cell]) -> BarChart:
    names = wording.side_names(duel)
    bars: list[Bar] = []
    baseline = None
    telling = [cell.part for cell in cells if measure.value(cell) or cell.marks]
    for cell in cells:
        if cell.part not in telling:
            continue
        bar = Bar(cell.point, cell.side, names[cell.side], measure.value(cell), measure.text(cell), cell.marks)
        if cell.side == "a":
            baseline = bar.value
        elif measure.figure and measure.figure in asked_figures(cell.part):
            bar = with_gap(bar, verdict(cell.part, measure.figure, cell.side), measure.figure, baseline)
        bars.append(bar)
    return BarChart(measure.title, measure.unit, _keys(duel), bars, gaps_note(bars))


def _curves(duel: Duel, measure: Measure, cells: list[Cell]) -> LineChart:
    curves = []
    for side, name in wording.side_names(duel).items():
        own = sorted((cell for cell in cells if cell.side == side), key=lambda cell: point_of(cell.part).value)
        points = [
            CurvePoint(point_of(cell.part).value, measure.value(cell), measure.text(cell), cell.marks) for cell in own
        ]
        curves.append(Curve(side, name, points))
    return LineChart(measure.title, measure.unit, _keys(duel), curves)


def _heat_map(duel: Duel, measure: Measure, cells: list[Cell]) -> HeatMap:
    """The first key makes the rows, with one for each side, and the second the columns."""
    names = wording.side_names(duel)
    columns = list(dict.fromkeys(cell.values[1] for cell in cells))
    rows: dict[str, list[HeatCell]] = {}
    for cell in cells:
        title = f"{cell.values[0]}, {names[cell.side]}" if duel.candidates else cell.values[0]
        row = rows.setdefault(title, [HeatCell(None, wording.DASH)] * len(columns))
        row[columns.index(cell.values[1])] = HeatCell(measure.value(cell), measure.text(cell), cell.marks)
    down, across = map(wording.one_line, duel.step.varied)
    title = f"{measure.title} in {measure.unit}" if measure.unit == "tok/s" else measure.title
    return HeatMap(title, down, across, columns, rows, (measure.figure or DECODE).higher_is_better)


def _keys(duel: Duel) -> str:
    return wording.one_line(", ".join(duel.step.varied), 40)
