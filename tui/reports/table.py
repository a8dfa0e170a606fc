"""The closing table, with the findings under it. The results screen shows the same."""

from rich import box
from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from backends.analysis.state import Duel
from backends.model.requests import SIDES
from tui import wording
from tui.reports.figures import figures_grid, heading
from tui.reports.grid import TableData
from tui.reports.privacy import redacted
from tui.reports.remarks import remarks
from tui.reports.replies import reply_comparison
from tui.reports.sweep import Bars, sweep_bars, sweep_grid, sweep_sentences

_STYLES = {"failure": "bold red", "warning": "bold yellow", "note": ""}
_SIDE_LOOKS = {"a": ("█", "cyan"), "b": ("▒", "magenta")}
_BAR_CELLS = 30
_LABEL_CELLS = 13


def closing_table(duel: Duel, answer_first: bool = False) -> RenderableType:
    """A terminal shows the end of what was printed, and a screen its start."""
    duel = redacted(duel)
    figures: list[RenderableType] = [Text(heading(duel, side)) for side in SIDES]
    answer: list[RenderableType] = [Text(wording.headline(duel), "bold")]
    if duel.point:
        figures += [_sweep_table(sweep_grid(duel)), *map(_chart, sweep_bars(duel))]
        answer += map(Text, sweep_sentences(duel))
    else:
        figures.append(_figures_table(figures_grid(duel)))
    answer += [Text(reply_comparison(duel)), remarks_table(duel)]
    return Group(*answer, Text(), *figures) if answer_first else Group(*figures, *answer)


def remarks_table(duel: Duel) -> Table:
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for remark in remarks(duel):
        text = Text.assemble(remark.message, " ", (remark.advice, "dim"))
        table.add_row(Text(remark.label, _STYLES[remark.kind]), text)
        if remark.log:
            table.add_row(Text("log", "dim", justify="right"), Text(remark.log, "dim"))
    return table


def _figures_table(grid: TableData) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    name, a, b, ratio, verdict = grid.header
    table.add_column(name, no_wrap=True)
    for title in (a, b):
        table.add_column(title, justify="right", overflow="fold")
    for title in (f" {ratio}", verdict):
        table.add_column(title, overflow="fold")
    for name, a, b, ratio, verdict in grid.rows:
        table.add_row(*map(Text, (name, a, b, f" {ratio}", verdict)))
    return table


def _sweep_table(grid: TableData) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for place, title in enumerate(grid.header):
        if place in grid.figures:
            table.add_column(Text(title.replace(" ", "\n", 1)), justify="right", no_wrap=True)
        else:
            table.add_column(Text(title), overflow="fold", max_width=None if place else _LABEL_CELLS)
    for row in grid.rows:
        table.add_row(*map(Text, row))
    return table


def _chart(chart: Bars) -> RenderableType:
    longest = max((bar.value or 0 for bar in chart.bars), default=0)
    table = Table.grid(padding=(0, 1))
    table.add_column(justify="right", overflow="fold", max_width=_LABEL_CELLS)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True, min_width=max(cell_len(bar.text) for bar in chart.bars))
    table.add_column(overflow="fold")
    for bar in chart.bars:
        block, colour = _SIDE_LOOKS[bar.side]
        drawn = block * max(1, round(bar.value / longest * _BAR_CELLS)) + " " if bar.value else ""
        table.add_row(
            Text(bar.point if bar.side == "a" else ""),
            bar.side.upper(),
            Text(bar.text),
            Text.assemble((drawn, colour), (", ".join(bar.marks), "bold yellow")),
        )
    unit = "" if chart.unit == "ms" else f" in {chart.unit}"
    return Group(Text(f"{chart.title}{unit}, by {chart.key}", "bold"), table, Text())
