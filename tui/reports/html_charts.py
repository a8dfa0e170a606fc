"""The charts of speed by round, and of a sweep."""

import math
import statistics
from collections.abc import Iterator

from backends.analysis.metrics import decode_tps, output_tokens_exact
from backends.analysis.state import Duel
from backends.model.requests import SIDES, Side
from tui import wording
from tui.reports import svg
from tui.reports.html_tags import Html, tag
from tui.reports.sweep import Bar, BarChart

_MOST_DOTS = 120
_WIDEST_BAR, _WIDEST_PITCH, _CHAR_WIDTH = 56, 72, 7
_SYMBOLS = {"a": "●", "b": "◆"}


def rounds_chart(duel: Duel) -> Html | None:
    runs = [run for run in duel.measured() if run.ok]
    rates = [(run.side, run.started.round, rate) for run in runs if (rate := decode_tps(run))]
    if not rates:
        return None
    last = max(run.started.round for run in duel.measured())
    together = math.ceil(last / _MOST_DOTS)
    across = svg.Scale(0.5, last + 0.5, svg.round_step(max(1, last / 12)))
    unit = "tok/s" if all(map(output_tokens_exact, runs)) else "~ tok/s, from counting chunks"
    panel = svg.Panel(unit, svg.scale_for([rate for _, _, rate in rates]))
    shapes = list(panel.axis())
    for side in SIDES:
        groups: list[list[tuple[int, float]]] = [[] for _ in range(math.ceil(last / together))]
        for whose, number, rate in rates:
            if whose == side:
                groups[(number - 1) // together].append((number, rate))
        places = [
            (across.x(statistics.fmean(n for n, _ in group)), panel.y(statistics.median(rate for _, rate in group)))
            if group
            else None
            for group in groups
        ]
        shapes.append(svg.line(places, f"{side} thin"))
        shapes += (_dot(side, *place, size=4 if len(groups) <= 40 else 2.2) for place in places if place)
    grouping = [f"each mark is the median of {together} rounds"] if together > 1 else []
    key = (tag("b", f"{_SYMBOLS[side]} {side.upper()}", class_=side) for side in SIDES)
    return svg.chart("Decode speed by round", shapes, panel.bottom, across.labels, "round", *key, *grouping)


def _dot(side: Side, x: float, y: float, size: float) -> Html:
    if side == "a":
        return tag("circle", cx=x, cy=y, r=size, class_="a")
    reach = round(size * 1.2, 1)
    return tag("path", d=f"M{x:.1f} {y - reach:.1f}l{reach} {reach} -{reach} {reach} -{reach} -{reach}z", class_="b")


def bars_chart(chart: BarChart) -> Html:
    top = max((bar.value or 0 for bar in chart.bars), default=0)
    # Above the tallest bar there is room for its figure and its mark.
    panel = svg.Panel(chart.unit, svg.scale_for([top * 1.18]), height=190)
    pairs = list(zip(chart.bars[::2], chart.bars[1::2], strict=True))
    room = (svg.RIGHT - svg.LEFT) / len(pairs)
    pitch = min(_WIDEST_PITCH, room * 0.42)
    shapes, labels = list(panel.axis()), []
    every = math.ceil(min(12, max(len(bar.point) for bar in chart.bars) + 1) * _CHAR_WIDTH / room)
    for place, pair in enumerate(pairs):
        middle = svg.LEFT + (place + 0.5) * room
        if place % every == 0:
            labels.append((middle, wording.one_line(pair[0].point, int(room * every / _CHAR_WIDTH) - 1)))
        for bar, offset in zip(pair, (-0.5, 0.5), strict=True):
            shapes += _bar(bar, panel, middle + offset * pitch, pitch)
    marks = dict.fromkeys(mark.split()[0] for bar in chart.bars if _abridged(bar, pitch) for mark in bar.marks)
    key: list[Html | str] = [tag("b", "■ A, left", class_="a"), tag("b", "■ B, right", class_="b")]
    key += (f"{mark[0].upper()} = {mark.lower()}" for mark in marks)
    return svg.chart(chart.title, shapes, panel.bottom, labels, chart.key, *key)


def _abridged(bar: Bar, pitch: float) -> bool:
    return len(bar.marks) > 1 or pitch < _WIDEST_PITCH


def _bar(bar: Bar, panel: svg.Panel, x: float, pitch: float) -> Iterator[Html]:
    y, width = panel.y(bar.value or 0), min(_WIDEST_BAR, pitch * 0.9)
    if bar.value:
        tip = tag("title", " ".join((f"{bar.side.upper()} at {bar.point}: {bar.text}", *bar.marks)))
        look = f"{bar.side} spoilt" if bar.marks else bar.side
        yield tag("rect", tip, x=x - width / 2, y=y, width=width, height=panel.bottom - y, rx=2, class_=look)
    if len(bar.text) * _CHAR_WIDTH <= pitch:
        yield tag("text", bar.text, x=x, y=y - 5, class_="middle value")
        y -= 14
    if bar.marks:
        text = "".join(mark[0].upper() for mark in bar.marks) if _abridged(bar, pitch) else bar.marks[0].split()[0]
        yield tag("text", text, x=x, y=y - 5, class_="middle mark")
