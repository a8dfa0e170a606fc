"""Line charts, alone or stacked over one horizontal axis."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from tui.reports.charts import Curve, CurvePoint, LineChart, Stack
from tui.reports.svg.canvas import LINE, Canvas, Key, Scale, outline, round_step, text_width

_MOST_LABELLED, _MOST_MARKED, _MOST_MARKS_ON_A_LINE = 12, 120, 12
"""A curve of more points has no figures beside them; and of still more, a mark on only a few."""
_Place = Callable[[float], float]


def draw_lines(canvas: Canvas, chart: LineChart) -> None:
    draw_stack(canvas, Stack(chart.title, [chart]))


def draw_stack(canvas: Canvas, stack: Stack) -> None:
    curves = [curve for panel in stack.panels for curve in panel.curves]
    keys = [Key(each.name, each.side, "dashed" if each.dashed else "line", each.side) for each in curves if each.side]
    canvas.legend(list(dict.fromkeys([*keys, *(Key(band.name, band.kind, "band") for band in stack.bands)])))
    scales = [_vertical_scale(panel) for panel in stack.panels]
    left = max(text_width(text) for scale in scales for text in scale.ticks.values()) + 8
    ends = [point.text for panel in stack.panels for _, point in _end_labels(panel)]
    right = canvas.width - 1 - max(map(text_width, ends), default=0)
    xs = sorted({point.x for curve in curves for point in curve.points}) or [0]
    across = Scale(xs[0], xs[-1], 1) if len(xs) > 1 else Scale(xs[0] - 1, xs[0] + 1, 1)

    def x(value: float) -> float:
        return across.place(value, left + 10, right - 10)

    height = 90 if len(stack.panels) > 1 else 170 if canvas.narrow else 220
    for panel, scale in zip(stack.panels, scales, strict=True):
        canvas.paragraph(panel.unit)
        top = canvas.y + 12
        canvas.y = top + height + 10
        for band in stack.bands:
            start, end = (x(min(max(edge, xs[0]), xs[-1])) for edge in (band.start, band.end))
            canvas.rect(start, top, max(1, end - start), height, band.kind)
        _draw_panel(canvas, panel, scale, x, (left, right), (top, top + height))
    for tick, text in _horizontal_ticks(xs, canvas.width).items():
        if canvas.text_if_free(x(tick), canvas.y, text, "quiet"):
            canvas.rule(x(tick), canvas.y - 10, x(tick), canvas.y - 5, "axis")
    canvas.y += LINE
    canvas.text_if_free((left + right) / 2, canvas.y, stack.panels[0].key, "quiet")
    canvas.y += LINE
    for remark in _remarks(curves):
        canvas.paragraph(remark, "alarm")


def _vertical_scale(chart: LineChart) -> Scale:
    """Even a scale that does not start at zero spans a fifth of its top, so that a wobble stays small."""
    points = [point for curve in chart.curves for point in curve.points]
    values = [end for point in points for end in (point.value, point.low, point.high) if end is not None]
    high = max((0, *values)) * 1.04 or 1
    return Scale.around(min((*values, 0 if chart.from_zero else high * 0.8)), high)


def _horizontal_ticks(xs: Sequence[float], width: int) -> dict[float, str]:
    """The points' own places where they are few, the ends first, as a label is left out if it has no room."""
    if len(xs) <= _MOST_LABELLED:
        return {x: f"{x:,.10g}" for x in (xs[0], *reversed(xs))}
    return Scale(xs[0], xs[-1], round_step((xs[-1] - xs[0]) / (width / 80))).ticks


def _draw_panel(
    canvas: Canvas, chart: LineChart, scale: Scale, x: _Place, across: tuple[float, float], down: tuple[float, float]
) -> None:
    (left, right), (top, bottom) = across, down

    def y(value: float) -> float:
        return scale.place(value, bottom, top)

    for tick, text in scale.ticks.items():
        canvas.rule(left, y(tick), right, y(tick))
        canvas.text(left - 8, y(tick) - LINE / 2, text, "quiet", "end")
    for curve in chart.curves:
        _draw_curve(canvas, curve, x, y)
    # The last figures stand to the right of the plot, from the highest down, each pushed clear of the one before.
    line_top = top - LINE
    for curve, point in sorted(_end_labels(chart), key=lambda each: -(each[1].value or 0)):
        line_top = max(line_top, y(point.value or 0) - LINE / 2)
        if line_top < bottom - LINE / 2 + 1:
            canvas.text(right, line_top, point.text, str(curve.side))
        line_top += LINE - 2
    # With several curves, the figures of the points between would hide the lines.
    if len(measured := _labelled(chart)) == 1:
        for point in measured[0].points[:-1]:
            middle = max(x(point.x), left + text_width(point.text) / 2)
            if point.value is not None and (above := y(point.high or point.value) - LINE - 4) > top - LINE + 4:
                canvas.text_if_free(middle, above, point.text, f"halo {measured[0].side}")


def _labelled(chart: LineChart) -> list[Curve]:
    return [curve for curve in chart.curves if not curve.dashed and 0 < len(curve.points) <= _MOST_LABELLED]


def _end_labels(chart: LineChart) -> list[tuple[Curve, CurvePoint]]:
    """The curves that have a figure at the right end of the axis, each with that point."""
    last = max((point.x for curve in chart.curves for point in curve.points), default=0)
    ends = [(curve, curve.points[-1]) for curve in _labelled(chart)]
    return [(curve, point) for curve, point in ends if point.x == last and point.value is not None and point.text]


def _draw_curve(canvas: Canvas, curve: Curve, x: _Place, y: _Place) -> None:
    css = curve.side or "sensor"
    stretches = [list(points) for known, points in groupby(curve.points, lambda each: each.value is not None) if known]
    steps = ""
    for stretch in stretches:
        places = [f"{x(point.x):.0f} {y(point.value or 0):.1f}" for point in stretch]
        # A point on its own is drawn as a dot.
        steps += f"M{places[0]}h0" + "".join(f"L{place}" for place in places[1:])
    canvas.path(steps, f"line {css}" + (" dashed" if curve.dashed else ""))
    if curve.dashed or not curve.side:
        return
    radius = 4 if len(curve.points) <= 40 else 2.5
    marked = [point for stretch in stretches for point in stretch]
    if len(curve.points) > _MOST_MARKED:
        every = max(1, math.ceil(len(stretches) / _MOST_MARKS_ON_A_LINE))
        marked = [stretch[len(stretch) // 2] for stretch in stretches[::every]]
    for point in marked:
        if point.low is not None and point.high is not None:
            low, high = y(point.low), y(point.high)
            canvas.path(f"M{x(point.x) - 4:.1f} {low:.1f}h8m-4 0V{high:.1f}m-4 0h8", f"line thin {css}")
        tip = f"{curve.name} at {point.x:,.10g}: {point.text}" if point.text else ""
        canvas.path(outline(curve.side, x(point.x), y(point.value or 0), radius), _mark_css(css, point), tip)


def _mark_css(css: str, point: CurvePoint) -> str:
    return f"{css} open" if point.marks else css


def _remarks(curves: Sequence[Curve]) -> Iterator[str]:
    """For each curve, what was wrong with any of its points."""
    for curve in curves:
        places: dict[str, list[str]] = {}
        for point in curve.points:
            for mark in point.marks:
                places.setdefault(mark, []).append(f"{point.x:,.10g}")
        if places:
            yield f"{curve.name}: " + "; ".join(f"{mark} at {' and '.join(at)}" for mark, at in places.items())
