"""A report for the terminal: at a command's end, and on the results screen."""

from collections.abc import Iterator, Mapping
from itertools import cycle

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.replies import agreement
from backends.model.requests import SIDES, Side
from tui import wording
from tui.colours import ON_EITHER, Colours
from tui.reports.charts import Bar, BarChart, Chart, LineChart
from tui.reports.content import Report, report_of
from tui.reports.findings import Entry
from tui.reports.forks import KEY, Forks
from tui.reports.privacy import redacted
from tui.reports.ranking import sides_by_name
from tui.reports.replies import bracketed, diff_extent, diff_pieces, divergences, reply_comparison
from tui.reports.terminal_table import drawn_table
from tui.reports.view import view_of

_STYLES = {"failure": "bold red", "warning": "bold yellow", "note": ""}
_LEVELS = {"close": "", "shifted": "yellow", "far": "bold red", "fork": "bold reverse", "after": "dim italic"}
_MOST_FORKS = 2
_BLOCKS = dict(zip(SIDES, cycle("█▒"), strict=False))
_BAR_CELLS, _BAR_LABEL_CELLS = 30, 24
_REPEATS = {
    True: "{each} gives the same reply to the same prompt.",
    False: "{each} gives different replies to the same prompt.",
    None: "No prompt was sent twice to {any}; repeat one, or use --cache allow.",
}


def closing_table(
    experiment: Experiment,
    colours: Colours = ON_EITHER,
    detailed: bool = False,
    links: Mapping[str, str] | None = None,
    piped: bool = False,
) -> RenderableType:
    """The verdict, the figures, then the findings. A detailed table pushes those out of sight, so a line names them.

    `links` name, by a finding's code, where a click on it leads. In a pipe, the headline is one line however long.
    """
    report = report_of(redacted(experiment), detailed)
    verdict = [
        Text(report.headline, "bold", no_wrap=piped, overflow="ignore" if piped else None),
        *map(Text, (*_which_turn(experiment), *report.summary)),
    ]
    figures = _figures(report, colours)
    if not detailed and report.forks:
        figures += _fork_lines(report.forks.at_most(_MOST_FORKS), colours, with_replies=False)
    findings = _findings(report.findings, links or {})
    if detailed:
        verdict += _warnings_below(report.findings)
    commands = [part for title, line in report.commands.items() for part in _command(title, line)]
    return Group(*verdict, Text(), *figures, findings, *commands)


def _which_turn(experiment: Experiment) -> Iterator[str]:
    if (turn := experiment.duel.turn) > 1:
        others = " The Markdown and HTML reports show every turn." if experiment.earlier_turns else ""
        yield f"These figures are of the chat's last turn alone, turn {turn}.{others}"


def _figures(report: Report, colours: Colours) -> list[RenderableType]:
    """The sides, the tables and charts, and where the tokens went of each prompt that lost some."""
    styles = name_styles(report.names, colours)
    lines: list[RenderableType] = [
        Text.assemble((side.upper(), f"bold {colours[side]}"), f"  {server}") for side, server in report.sides.items()
    ]
    if report.figures.rows:
        lines.append(drawn_table(report.figures, styles))
        if report.charts and (bars := _as_bars(report.charts[0])):
            lines.append(_bar_chart(bars, colours))
    for title, table in report.sections.items():
        lines += [Text(), Text(title, "bold"), drawn_table(table, styles)]
    if report.sections:
        lines.append(Text())
    for side, table in report.token_use.items():
        if side in report.lossy_sides:
            heading = Text.assemble("Where the prompt's tokens go: ", (report.names[side], colours[side]), style="bold")
            lines += [heading, drawn_table(table), Text()]
    return lines


def _fork_lines(forks: Forks, colours: Colours, with_replies: bool) -> list[RenderableType]:
    def coloured(stretches: list[tuple[str, str]], between: str = "") -> Text:
        return Text(between).join(Text.assemble((text, _LEVELS[level])) for level, text in stretches)

    lines: list[RenderableType] = [Text.assemble(("Forks, worst first. ", "bold"), forks.summary)]
    if any(fork.reply for fork in forks.worst):
        lines.append(Text(KEY, "dim"))
        if with_replies:
            lines.append(coloured(forks.legend, "  "))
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
    """A line to paste, under its title. Only the terminal wraps it, so that it is copied as one line."""
    return [Text(), Text(title, "bold"), Text(line, no_wrap=True, overflow="ignore")]


def name_styles(names: Mapping[Side, str], colours: Colours) -> dict[str, str]:
    return {name: colours[side] for name, side in sides_by_name(names).items()}


def _warnings_below(entries: list[Entry]) -> list[Text]:
    """One line that names the failures and the warnings, or none."""
    names = list(dict.fromkeys(entry.code or entry.kind for entry in entries if entry.kind != "note"))
    if not names:
        return []
    return [Text.assemble(("▲ ", _STYLES["warning"]), f"Below the figures: {', '.join(names)}.")]


def _findings(entries: list[Entry], links: Mapping[str, str]) -> RichTable:
    table = RichTable.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for entry in entries:
        text = Text.assemble(entry.message, " ", (entry.advice, "dim"))
        label = Text(entry.kind, _STYLES[entry.kind])
        if link := links.get(entry.code):
            text.append(" ").append(f"→ {link}".replace(" ", "\N{NO-BREAK SPACE}"), "underline")
            for part in (label, text):
                part.apply_meta({"finding": entry.code})
        table.add_row(label, text)
        if entry.log:
            table.add_row(Text("log", "dim", justify="right"), Text(entry.log, "dim"))
    return table


def _as_bars(chart: Chart) -> BarChart | None:
    """A terminal shows the answer's chart alone, and the measured points of a curve as bars."""
    if not isinstance(chart, LineChart):
        return chart if isinstance(chart, BarChart) else None
    measured = [(point, curve) for curve in chart.curves if not curve.dashed for point in curve.points]
    bars = [
        Bar(f"{point.x:.10g}", curve.side or "a", curve.name, point.value, point.text, point.marks)
        for point, curve in sorted(measured, key=lambda pair: pair[0].x)
    ]
    return BarChart(chart.title, chart.unit, chart.key, bars) if bars else None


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
    unit = f" in {chart.unit}" if chart.unit == "tok/s" else ""
    return Group(Text(f"{chart.title}{unit}, by {chart.key}", "bold"), table, Text())


def replies_diff(experiment: Experiment, colours: Colours) -> RenderableType:
    duel = experiment.duel
    if duel.untimed and (forks := view_of(experiment).account(experiment, detailed=False).forks):
        return Group(*_fork_lines(forks, colours, with_replies=True))
    names = wording.side_names(duel)
    lines = [Text(reply_comparison(experiment), "bold")] if duel.candidates else []
    lines += map(Text, _repeatability(duel, names))
    if not duel.private:
        for _, found in divergences(experiment):
            lines += _word_diff(found, names, colours)
    return Group(*lines)


def _repeatability(duel: Duel, names: Mapping[Side, str]) -> Iterator[str]:
    """Whether each side repeats its own reply. Sides of which the same is said share a sentence."""
    alike: dict[bool | None, list[Side]] = {}
    for side in names:
        alike.setdefault(agreement.repeatable(duel, side), []).append(side)
    for repeats, sides in alike.items():
        if len(sides) == 1:
            each = any_of = names[sides[0]]
        else:
            letters = [side.upper() for side in sides]
            each, any_of = f"Each of {wording.listed(letters)}", wording.listed(letters, "or")
        yield _REPEATS[repeats].format(each=each, any=any_of)


def _word_diff(found: agreement.Divergence, names: Mapping[Side, str], colours: Colours) -> list[Text]:
    styles = {"both": "", "a": colours["a"], "b": colours[found.side]}
    only_a = (bracketed("a", f"only {names['a']}"), styles["a"])
    only_other = (bracketed("b", f"only {names[found.side]}"), styles["b"])
    key = Text.assemble("\n", only_a, "  ", only_other, (f"  {diff_extent(found)}".rstrip(), "dim"))
    diff = Text.assemble(*((bracketed(whose, words), styles[whose]) for whose, words in diff_pieces(found)))
    return [key, Text(), diff]
