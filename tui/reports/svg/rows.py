"""The charts that have a row for each thing: bars, and ratios with their intervals."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from tui.reports.charts import Bar, BarChart, RatioChart
from tui.reports.svg.canvas import LINE, Canvas, Scale, outline, text_width, wrapped

_BAR, _GAP = 18, 12
_LABEL_SHARE, _WORDS_SHARE = 0.3, 0.39
"""The most of a wide canvas that the labels on the left take, and the words on the right."""


class _Words(NamedTuple):
    label: str
    figure: str
    remark: str
    alarm: str

    @property
    def pieces(self) -> list[tuple[str, str]]:
        """What stands on the right, each with its CSS class."""
        pieces = ((self.figure, "strong"), (self.remark, "quiet"), (self.alarm, "strong alarm"))
        return [(text, css) for text, css in pieces if text]

    @property
    def width(self) -> float:
        return sum(text_width(text, css) + _GAP / 2 for text, css in self.pieces)


class _Rows:
    """Writes each row's words: beside the plot on a wide canvas, and above it on a narrow one."""

    def __init__(self, canvas: Canvas, rows: Sequence[_Words]) -> None:
        self._canvas = canvas
        self.left, self.right = 1.0, canvas.width - 2.0
        if not canvas.narrow:
            labels = max((text_width(row.label) for row in rows), default=0)
            words = max((row.width for row in rows), default=0)
            self.left = min(labels + 1, canvas.width * _LABEL_SHARE) + _GAP
            self.right = canvas.width - min(words + 1, canvas.width * _WORDS_SHARE) - _GAP

    def add(self, row: _Words) -> float:
        """Gives the height at which the row's mark goes."""
        canvas, top = self._canvas, self._canvas.y
        if not canvas.narrow:
            label = wrapped(row.label, self.left - _GAP)
            words = _flowed(row, self.right + _GAP, canvas.width)
            count = max((line + 1 for *_, line in words), default=0)
            height = max(len(label), count, 1) * LINE + 10
            canvas.lines(0, top + (height - len(label) * LINE) / 2, label)
            for text, css, x, line in words:
                canvas.text(x, top + (height - count * LINE) / 2 + line * LINE, text, css)
            canvas.y += height
            return top + height / 2
        label = wrapped(row.label, canvas.width - text_width(row.figure, "strong") - _GAP)
        canvas.lines(0, top, label)
        canvas.y += max(1, len(label)) * LINE
        canvas.text(canvas.width, canvas.y - LINE, row.figure, "strong", "end")
        rest = row._replace(figure="")
        start = text_width("".join(label[-1:])) + _GAP / 2
        if start + row.width + _GAP <= canvas.width:
            canvas.y -= LINE
        else:
            start = 0
        words = _flowed(rest, start, canvas.width)
        for text, css, x, line in words:
            canvas.text(x, canvas.y + line * LINE, text, css)
        lines = max((line + 1 for *_, line in words), default=1 if start else 0)
        canvas.y += lines * LINE + _BAR + 12
        return canvas.y - 10 - _BAR / 2


def _flowed(row: _Words, left: float, right: float) -> list[tuple[str, str, float, int]]:
    """Each piece of the row's words with its class, its x and the number of its line."""
    placed, x, line = [], left, 0
    for piece, css in row.pieces:
        for text in wrapped(piece, right - left, css):
            width = text_width(text, css)
            if x > left and x + width > right:
                x, line = left, line + 1
            placed.append((text, css, x, line))
            x += width + _GAP / 2
    return placed


def draw_bars(canvas: Canvas, chart: BarChart) -> None:
    points = [list(bars) for _, bars in groupby(chart.bars, lambda bar: bar.point)]
    # A point at which the figure cannot be measured at all would be only dashes.
    points = [bars for bars in points if not bars[0].point or any(bar.value is not None or bar.marks for bar in bars)]
    has_headings = any(bar.point for bar in chart.bars) and any(len(bars) > 1 for bars in points)

    def words(bar: Bar) -> _Words:
        label = bar.name if has_headings else bar.point or bar.name
        return _Words(label, bar.text, bar.remark, ", ".join(bar.marks))

    rows = _Rows(canvas, [words(bar) for bar in chart.bars])
    x = _placing(chart, rows.left, rows.right)
    for bars in points:
        if has_headings:
            canvas.y += 6
            canvas.paragraph(bars[0].point, "strong")
        for bar in bars:
            _draw_bar(canvas, chart, bar, x, rows.right, rows.add(words(bar)))
    _name_limits(canvas, {name: x(limit) for name, limit in chart.limits.items()})


def _placing(chart: BarChart, left: float, right: float) -> Callable[[float], float]:
    """Gives a value's x."""
    ends = [end for bar in chart.bars for end in (bar.value, bar.high) if end]
    highest = max((*ends, *chart.limits.values(), 0)) or 1
    if floor := chart.logarithmic_from:
        scale = Scale(math.log(floor), math.log(max(highest, floor) * 2), 1)
        return lambda value: scale.place(math.log(max(floor, value)), left + 6, right - 6)
    return lambda value: Scale(0, highest, 1).place(max(0, value), left, right)


def _draw_bar(canvas: Canvas, chart: BarChart, bar: Bar, x: Callable[[float], float], right: float, y: float) -> None:
    """On a logarithmic scale a length would mean nothing, so there a bar is a mark."""
    if chart.logarithmic_from:
        canvas.rule(x(0), y, right, y)
    else:
        if bar.value:
            css = f"{bar.side} hollow" if bar.marks or bar.hollow else bar.side
            canvas.rect(x(0), y - _BAR / 2, max(1, x(bar.value) - x(0)), _BAR, f"bar {css}")
        canvas.rule(x(0), y - _BAR / 2 - 2, x(0), y + _BAR / 2 + 2, "axis")
    for limit in chart.limits.values():
        canvas.rule(x(limit), y - _BAR / 2, x(limit), y + _BAR / 2, "axis")
    if bar.low is not None and bar.high is not None:
        canvas.whisker(x(bar.low), x(bar.high), y)
    if chart.logarithmic_from and bar.value is not None:
        canvas.path(outline(bar.side, x(bar.value), y, 5), bar.side)


def _name_limits(canvas: Canvas, places: dict[str, float]) -> None:
    for name, x in places.items():
        if not canvas.text_if_free(x, canvas.y, name, "quiet"):
            canvas.y += LINE
            canvas.text_if_free(x, canvas.y, name, "quiet")
    canvas.y += LINE if places else 0


def draw_ratios(canvas: Canvas, chart: RatioChart) -> None:
    words = [_Words(ratio.name, ratio.text, ratio.remark, "") for ratio in chart.ratios]
    rows = _Rows(canvas, words)
    ends = [end for ratio in chart.ratios for end in (ratio.value, ratio.low, ratio.high) if end]
    scale = Scale.around(min((*ends, 0.95 - chart.tolerance)), max((*ends, 1.05 + chart.tolerance)))

    def x(value: float) -> float:
        return scale.place(value, rows.left + 6, rows.right - 6)

    for ratio, own in zip(chart.ratios, words, strict=True):
        y = rows.add(own)
        half = _BAR / 2 if canvas.narrow else canvas.y - y
        canvas.rect(
            x(1 - chart.tolerance), y - half, x(1 + chart.tolerance) - x(1 - chart.tolerance), 2 * half, "power"
        )
        canvas.rule(x(scale.low), y, x(scale.high), y)
        canvas.rule(x(1), y - half, x(1), y + half, "axis")
        if ratio.low and ratio.high:
            canvas.whisker(x(ratio.low), x(ratio.high), y)
        if ratio.value:
            canvas.path(
                outline(ratio.side, x(ratio.value), y, 5), ratio.side if ratio.decided else f"{ratio.side} open"
            )
    for tick in (1, *scale.ticks):
        change = f"{tick - 1:+,.0%}".replace("-", "−") if round(tick - 1, 2) else "0"
        canvas.text_if_free(x(tick), canvas.y, change, "quiet")
    canvas.y += LINE
