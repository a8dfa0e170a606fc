"""Lays out each kind of chart for a given width. The HTML page and a chart's own SVG file draw the same elements."""

from tui.reports.charts import BarChart, Chart, HeatMap, LineChart, RatioChart, Stack, Strip
from tui.reports.svg.canvas import Canvas
from tui.reports.svg.cells import draw_heat_map, draw_strip
from tui.reports.svg.curves import draw_lines, draw_stack
from tui.reports.svg.rows import draw_bars, draw_ratios


def drawn(chart: Chart, width: int) -> Canvas:
    canvas = Canvas(width)
    canvas.y = 2
    canvas.paragraph(heading(chart), "title")
    canvas.y += 6
    match chart:
        case BarChart():
            draw_bars(canvas, chart)
        case RatioChart():
            draw_ratios(canvas, chart)
        case LineChart():
            draw_lines(canvas, chart)
        case Stack():
            draw_stack(canvas, chart)
        case HeatMap():
            draw_heat_map(canvas, chart)
        case Strip():
            draw_strip(canvas, chart)
    canvas.y += 4
    canvas.paragraph(_note(chart))
    canvas.y += 2
    return canvas


def heading(chart: Chart) -> str:
    """The title, and for bars what neither it nor their figures say."""
    if not isinstance(chart, BarChart):
        return chart.title
    has_units = any(bar.text[-1:].isalpha() for bar in chart.bars)
    unit = "" if has_units or chart.unit in chart.title else f" in {chart.unit}"
    return chart.title + unit + (f", by {chart.key}" if chart.key else "")


def _note(chart: Chart) -> str:
    if chart.note:
        return chart.note
    if isinstance(chart, BarChart) and any(bar.high for bar in chart.bars):
        return "Whiskers are 95% intervals."
    if isinstance(chart, LineChart) and any(point.high for curve in chart.curves for point in curve.points):
        return "Whiskers are 95% intervals."
    return ""
