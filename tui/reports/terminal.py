"""A report for the terminal: at a command's end, and on the results screen."""

from collections.abc import Mapping
from itertools import cycle
from textwrap import fill, wrap

from rich import box
from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from backends.analysis.experiment import Experiment
from backends.analysis.replies import agreement
from backends.model.requests import SIDES, Side
from tui import wording
from tui.colours import ON_EITHER, Colours
from tui.reports.charts import BarChart
from tui.reports.content import report_of
from tui.reports.findings import Entry
from tui.reports.forks import KEY, Forks
from tui.reports.privacy import redacted
from tui.reports.ranking import sides_by_name
from tui.reports.replies import bracketed, diff_extent, diff_pieces, divergences, reply_comparison
from tui.reports.tables import Table
from tui.reports.view import view_of

_STYLES = {"failure": "bold red", "warning": "bold yellow", "note": ""}
_LEVELS = {"close": "", "shifted": "yellow", "far": "bold red", "fork": "bold reverse", "after": "dim italic"}
_MOST_FORKS = 2
_BLOCKS = dict(zip(SIDES, cycle("█▒"), strict=False))
_BAR_CELLS, _BAR_LABEL_CELLS, _ROW_TITLE_CELLS, _HEADER_CELLS = 30, 13, 22, 11
_FIGURE_CELLS = len("1.17 (1.14–1.21)")
_REPEATS = {
    True: "{each} gives the same reply to the same prompt.",
    False: "{each} gives different replies to the same prompt.",
    None: "No prompt was sent twice to {any}; repeat one, or use --cache allow.",
}


def closing_table(
    experiment: Experiment, colours: Colours = ON_EITHER, detailed: bool = False, links: Mapping[str, str] | None = None
) -> RenderableType:
    """The verdict first. A detailed table is long enough to push findings out of sight, so they go above it.

    `links` name, by a finding's code, where a click on it leads.
    """
    report = report_of(redacted(experiment), detailed)
    verdict = [Text(report.headline, "bold"), *map(Text, report.summary)]
    styles = name_styles(report.names, colours)
    figures: list[RenderableType] = [
        Text.assemble((side.upper(), f"bold {colours[side]}"), f"  {server}") for side, server in report.sides.items()
    ]
    if report.figures.rows:
        figures += [drawn_table(report.figures, styles), *(_bar_chart(chart, colours) for chart in report.bar_charts)]
    for title, table in report.sections.items():
        figures += [Text(), Text(title, "bold"), drawn_table(table, styles)]
    figures += [Text()] * bool(report.sections)
    for side, table in report.token_use.items():
        if side in report.lossy_sides:
            heading = Text.assemble("Where the prompt's tokens go: ", (report.names[side], colours[side]), style="bold")
            figures += [heading, drawn_table(table), Text()]
    if not detailed and report.forks:
        figures += _fork_lines(report.forks.at_most(_MOST_FORKS), colours, with_replies=False)
    findings = _findings(report.findings, links or {})
    body = (findings, Text(), *figures) if detailed else (Text(), *figures, findings)
    commands = (line for command in report.commands.items() for line in _command(*command))
    return Group(*verdict, *body, *commands)


def _fork_lines(forks: Forks, colours: Colours, with_replies: bool) -> list[RenderableType]:
    def coloured(stretches: list[tuple[str, str]], between: str = "") -> Text:
        return Text(between).join(Text.assemble((text, _LEVELS[level])) for level, text in stretches)

    lines: list[RenderableType] = [Text.assemble(("Forks, worst first. ", "bold"), forks.summary)]
    if any(fork.reply for fork in forks.worst):
        lines += [Text(KEY, "dim"), *([coloured(forks.legend, "  ")] if with_replies else [])]
    for fork in forks.worst:
        grid = RichTable.grid(padding=(0, 1))
        grid.add_column(justify="right", no_wrap=True, min_width=len("  prompt"))
        grid.add_column(overflow="fold")
        reply = ("reply", coloured(fork.reply)) if with_replies else ("shared", Text(fork.shared))
        for title, text in (("prompt", Text(fork.prompt, "dim")), reply):
            if text:
                grid.add_row(Text(title, "dim"), text)
        for side, (taken, *others) in fork.choices.items():
            choices = Text("  ").join([Text.assemble((taken, "bold")), *map(Text, others)])
            grid.add_row(Text(side.upper(), f"bold {colours[side]}"), choices)
        lines += [Text(), Text(fork.title, "" if fork.near_tie else "bold"), grid]
    if forks.hidden:
        lines += [Text(), Text(f"--json has {forks.hidden} more, and so has a recording's HTML report.", "dim")]
    return [*lines, Text()]


def _command(title: str, line: str) -> list[RenderableType]:
    """The terminal wraps it, so that it is copied as one line."""
    return [Text(), Text(title, "bold"), Text(line, no_wrap=True, overflow="ignore")]


def name_styles(names: Mapping[Side, str], colours: Colours) -> dict[str, str]:
    return {name: colours[side] for name, side in sides_by_name(names).items()}


def drawn_table(table: Table, styles: Mapping[str, str] | None = None) -> RichTable:
    """`styles` are for the cells that hold a side's name."""

    def cell(text: str, shown: str | None = None) -> Text:
        return Text.assemble((shown or text, (styles or {}).get(text, "")))

    caption = Text(table.caption, "table.caption", justify="left")
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, caption=caption)
    titles = ["  " * (row.kind == "minor") + row.cells[0] for row in table.rows]
    widest = max(map(cell_len, (table.header[0], *titles)))
    drawn.add_column(Text(table.header[0]), overflow="fold", width=min(widest, _ROW_TITLE_CELLS))
    columns = [list(map(cell, titles))]
    for place, title in enumerate(table.header[1:], 1):
        texts = [row.cells[place] for row in table.rows]
        figures = [length for length in map(cell_len, texts) if length <= _FIGURE_CELLS]
        if place in table.numeric:
            # A side's label gives way, as it stands in full above the table. So do words in a figure's place.
            room = max([_HEADER_CELLS, *figures])
            lines = title.split(" ", 1)
            if len(lines[-1]) > room and len(wrapped := wrap(lines[-1], room, break_long_words=False)) == 2:
                lines[-1:] = wrapped
            lines = [wording.squeezed(line, room) for line in lines]
            drawn.add_column(cell(title, "\n".join(lines)), justify="right", no_wrap=True)
            texts = [fill(text, room, break_long_words=False) if cell_len(text) > room else text for text in texts]
        else:
            # Between the figures and the verdict stands a ratio, which must not be split.
            ratios = bool(table.numeric) and place < len(table.header) - 1 and len(figures) == len(texts)
            drawn.add_column(cell(title), overflow="fold", no_wrap=ratios)
        columns.append(list(map(cell, texts)))
    for row, *cells in zip(table.rows, *columns, strict=True):
        drawn.add_row(*cells, style="bold" if row.kind == "differs" else "")
    return drawn


def _findings(entries: list[Entry], links: Mapping[str, str]) -> RichTable:
    table = RichTable.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for entry in entries:
        text = Text.assemble(entry.message, " ", (entry.advice, "dim"))
        label = Text(entry.label, _STYLES[entry.kind])
        if link := links.get(entry.code):
            text.append(" ").append(f"→ {link}".replace(" ", "\N{NO-BREAK SPACE}"), "underline")
            for part in (label, text):
                part.apply_meta({"finding": entry.code})
        table.add_row(label, text)
        if entry.log:
            table.add_row(Text("log", "dim", justify="right"), Text(entry.log, "dim"))
    return table


def _bar_chart(chart: BarChart, colours: Colours) -> RenderableType:
    longest = max((bar.value or 0 for bar in chart.bars), default=0)
    table = RichTable.grid(padding=(0, 1))
    table.add_column(justify="right", overflow="fold", max_width=_BAR_LABEL_CELLS)
    table.add_column(no_wrap=True)
    table.add_column(justify="right", no_wrap=True, min_width=max(cell_len(bar.text) for bar in chart.bars))
    table.add_column(overflow="fold")
    for bar in chart.bars:
        block, colour = _BLOCKS[bar.side], colours[bar.side]
        drawn = block * max(1, round(bar.value / longest * _BAR_CELLS)) + " " if bar.value else ""
        table.add_row(
            Text(bar.point if bar.side == "a" else ""),
            Text(bar.name, colour),
            Text(bar.text),
            Text.assemble((drawn, colour), (", ".join(bar.marks), "bold yellow")),
        )
    unit = "" if chart.unit == "ms" else f" in {chart.unit}"
    return Group(Text(f"{chart.title}{unit}, by {chart.key}", "bold"), table, Text())


def replies_diff(experiment: Experiment, colours: Colours) -> RenderableType:
    duel = experiment.duel
    if duel.untimed and (forks := view_of(experiment).account(experiment, detailed=False).forks):
        return Group(*_fork_lines(forks, colours, with_replies=True))
    lines, names = [Text(reply_comparison(experiment), "bold")] if duel.candidates else [], wording.side_names(duel)
    repeats = {side: agreement.repeatable(duel, side) for side in names}
    for repeat in dict.fromkeys(repeats.values()):
        sides = [side for side in names if repeats[side] is repeat]
        who = [side.upper() for side in sides] if sides[1:] else [names[sides[0]]]
        each = "Each of " * (len(who) > 1) + wording.listed(who)
        lines.append(Text(_REPEATS[repeat].format(each=each, any=wording.listed(who, "or"))))
    for _, found in () if duel.private else divergences(experiment):
        styles = {"both": "", "a": colours["a"], "b": colours[found.side]}
        owners = (("a", names["a"]), ("b", names[found.side]))
        a, b = ((bracketed(whose, f"only {name}"), styles[whose]) for whose, name in owners)
        key = Text.assemble("\n", a, "  ", b, (f"  {diff_extent(found)}".rstrip(), "dim"))
        diff = Text.assemble(*((bracketed(whose, words), styles[whose]) for whose, words in diff_pieces(found)))
        lines += [key, Text(), diff]
    return Group(*lines)
