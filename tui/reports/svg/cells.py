"""The charts that are made of cells: a heat map, and a strip of things in order."""

from itertools import groupby

from tui.reports.charts import HeatCell, HeatMap, Strip
from tui.reports.svg.canvas import LINE, Canvas, Key, in_groups, text_width, wrapped

SHADES = 8
_LEAST_SPAN = 0.2
"""The shades span at least this share of the largest value, so that noise does not look like a finding."""
_PADDING, _WIDEST_CELL, _LONGEST_WORD = 6, 220, 130


def draw_heat_map(canvas: Canvas, chart: HeatMap) -> None:
    cells = [cell for row in chart.rows.values() for cell in row]
    sound = [cell.value for cell in cells if cell.value is not None and not cell.marks]
    titles = max(map(text_width, (*chart.rows, chart.row_key)))
    left = min(titles + 1, canvas.width * 0.34) + 2 * _PADDING
    words = [
        word for text in (*chart.columns, *(mark for cell in cells for mark in cell.marks)) for word in text.split()
    ]
    widest = max((*(text_width(cell.text, "strong") for cell in cells), *(text_width(word) for word in words), 30))
    room = canvas.width - left
    groups = list(in_groups(len(chart.columns), max(1, int(room // (min(widest, _LONGEST_WORD) + _PADDING + 1)))))
    for columns in groups:
        pitch = min(_WIDEST_CELL, room / len(groups[0]))
        _draw_header(canvas, chart, columns, left, pitch)
        for title, row in chart.rows.items():
            own = row[columns.start : columns.stop]
            label = wrapped(title, left - 2 * _PADDING)
            texts = [_cell_lines(cell, pitch - _PADDING) for cell in own]
            height = max(len(label), *map(len, texts), 1) * LINE + 16
            canvas.lines(0, canvas.y + (height - len(label) * LINE) / 2, label)
            for place, (cell, lines) in enumerate(zip(own, texts, strict=True)):
                x = left + place * pitch
                canvas.rect(x + 1, canvas.y + 1, pitch - 2, height - 2, f"cell {_shade(chart, cell, sound)}")
                for number, (text, css) in enumerate(lines):
                    top = canvas.y + (height - len(lines) * LINE) / 2 + number * LINE
                    canvas.text(x + pitch / 2, top, text, css, "middle")
            canvas.y += height
        canvas.y += 8
    if len(sound) > 1:
        canvas.paragraph(f"The stronger the colour, the {'higher' if chart.higher_is_better else 'lower'} the figure.")


def _draw_header(canvas: Canvas, chart: HeatMap, columns: range, left: float, pitch: float) -> None:
    key = wrapped(chart.column_key, pitch * len(columns))
    canvas.lines(left + pitch * len(columns) / 2, canvas.y, key, "quiet", "middle")
    canvas.y += len(key) * LINE
    corner = wrapped(chart.row_key, left - 2 * _PADDING)
    titles = [wrapped(chart.columns[column], pitch - _PADDING) for column in columns]
    canvas.y += max(map(len, (corner, *titles))) * LINE
    canvas.lines(0, canvas.y - len(corner) * LINE, corner, "quiet")
    for place, lines in enumerate(titles):
        canvas.lines(left + (place + 0.5) * pitch, canvas.y - len(lines) * LINE, lines, anchor="middle")
    canvas.y += 4


def _cell_lines(cell: HeatCell, room: float) -> list[tuple[str, str]]:
    lines = [(line, "strong") for line in wrapped(cell.text, room, "strong")]
    lines += [(line, "") for line in wrapped(cell.remark, room)]
    return lines + [(line, "alarm") for line in wrapped(", ".join(cell.marks), room)]


def _shade(chart: HeatMap, cell: HeatCell, sound: list[float]) -> str:
    if cell.value is None or cell.marks:
        return "blank"
    best = max(sound) if chart.higher_is_better else min(sound)
    span = max(max(sound) - min(sound), max(map(abs, sound)) * _LEAST_SPAN) or 1
    return f"shade-{round((1 - abs(cell.value - best) / span) * (SHADES - 1))}"


def draw_strip(canvas: Canvas, chart: Strip) -> None:
    css = {"good": "shade-7", "bad": "bad", "skipped": "hardware", "not tried": "power"}
    canvas.legend([Key(state, name, "band") for state, name in css.items() if state in chart.states])
    pitch, top = canvas.width / len(chart.states), canvas.y + 4
    start = 0
    for state, group in groupby(chart.states):
        count = len(list(group))
        # Where single cells would be too thin to see, those that are alike become one.
        for first, length in [(start + place, 1) for place in range(count)] if pitch >= 6 else [(start, count)]:
            width = max(2, length * pitch - 2)
            canvas.rect(min(first * pitch, canvas.width - width), top, width, 30, f"cell {css[state]}")
        start += count
    canvas.y = top + 36
    lowest = canvas.y
    for place, name in chart.names.items():
        x = (place + 0.5) * pitch
        canvas.rule(x, top + 30, x, top + 36, "axis")
        for y in (canvas.y + line * LINE for line in range(len(chart.names))):
            if canvas.text_if_free(x, y, name):
                lowest = max(lowest, y)
                break
    canvas.y = lowest + LINE
