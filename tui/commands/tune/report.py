"""A sweep with one side: its ranking, its grid, what the confirmation showed, and the line to paste."""

import json
import math
import re
import shlex

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.speed.figure import Figure, JudgedFigure, Unit
from backends.analysis.speed.figures import DECODE, PEAK_RSS, PEAK_VRAM, PREFILL, TTFT
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.commands.tune.ranking import Combination, Exclusion, Ranking, ranking_of, visit_of
from backends.model.errors import Failure
from backends.model.observations import settings_text, value_text
from backends.model.requests import Side
from backends.model.setup import START_SETTINGS, is_start_setting
from tui import wording
from tui.commands.tune.json_types import BestJson, CombinationJson, ConfirmationJson, TuneJson
from tui.commands.tune.sentences import answer, details, losses, name_of
from tui.reports.charts import Bar, BarChart, Chart, HeatCell, HeatMap
from tui.reports.duel_charts import figure_title, ratio_chart, ratio_row
from tui.reports.figure_words import against_baseline, capitalised, cell_text, column_title
from tui.reports.json_object import rounded
from tui.reports.json_verdict import ratio_json
from tui.reports.tables import Row, Table, known_columns, table_of_columns
from tui.reports.view import Account, HistoryRow, Page, View
from tui.wording import DASH, one_line

_MARKS = {
    Exclusion.FAILED: "FAILED",
    Exclusion.TRUNCATED: "TRUNCATED",
    Exclusion.REJECTED: "TOO LONG",
    Exclusion.IGNORED: "IGNORED",
    Exclusion.UNMEASURED: "no figure",
}
_REASONS = {
    Exclusion.TRUNCATED: "it did not read the whole prompt",
    Exclusion.REJECTED: "it refused the prompt",
    Exclusion.UNMEASURED: "its figure could not be measured",
}
_CAUSES = (r"out of memory|cannot allocate|(failed|unable) to allocate", r"error|invalid|unsupported|requires|failed")
"""What a failure's cause looks like in a server's log, the most telling first."""
_BAR_CELLS, _MOST_BARS = 8, 16


class TuneView(View):
    json_key = "sweep"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        ended = experiment.duel.ended
        ranking = ranking_of(experiment)
        stopped = ["Stopped early."] if ended and ended.cancelled else []
        return " ".join([answer(ranking), *losses(ranking), *stopped])

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        ranking = ranking_of(experiment)
        commands = _start_command(ranking)
        if check := _check_line(experiment, ranking):
            commands["To check that its output is still right"] = check
        return Account(
            summary=list(details(ranking)),
            method=f"sweep over {', '.join(ranking.grid)}",
            figures=_ranks(ranking, asked_figures(experiment.duel)),
            sections=_grid(ranking),
            sides=_sides(experiment, ranking),
            commands=commands,
        )

    def page(self, experiment: Experiment, account: Account) -> Page:
        ranking = ranking_of(experiment)
        charts: list[Chart] = []
        if ranking.order:
            charts = [_heat_map(ranking) if len(_varied(ranking)) > 1 else _bars(ranking), *_confirmation(ranking)]
        return Page(charts, {"": account.figures}, {})

    def method(self, experiment: Experiment) -> list[str]:
        said = "Each combination ran alone, and its speed is the geometric mean of its visits."
        if ranking_of(experiment).confirmation:
            said += " The highest of many noisy figures is too high, so the best two then met in a duel of their own."
        return [said, *super().method(experiment)]

    def json(self, experiment: Experiment) -> TuneJson:
        ranking = ranking_of(experiment)
        return _json(ranking, _check_line(experiment, ranking))

    def announcement(self, experiment: Experiment, place: int) -> str:
        sides = visit_of(experiment.parts[place]).sides
        if "b" not in sides:
            return f"Visit {place + 1}: {one_line(settings_text(sides['a']))}"
        runner_up, leader = (one_line(settings_text(own)) for own in sides.values())
        return f"Confirming in a fresh duel: {leader} against {runner_up}."

    def parts_left(self, experiment: Experiment) -> int | None:
        """In the first two passes, the rest of them and the confirmation. What follows depends on the results."""
        if experiment.duel.candidates:
            return 0
        visits = 2 * math.prod(map(len, visit_of(experiment.parts[0]).grid.values()))
        return visits + 1 - len(experiment.parts) if len(experiment.parts) <= visits else None

    def line_start(self, duel: Duel, run: Run) -> str:
        texts = {side: one_line(settings_text(own)) for side, own in visit_of(duel).sides.items()}
        return texts[run.side].ljust(max(map(len, texts.values()))) + "  "

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent=f"sweep of {one_line(visit_of(experiment.duel).key, 40)}")


def _sides(experiment: Experiment, ranking: Ranking) -> dict[Side, str]:
    """The server, and after a confirming duel the combination that each side had in it."""
    # The last part may be one that failed, and then knows no server.
    backend = next((run.backend for part in experiment.parts for run in part.runs if run.ok and run.backend), None)
    server = wording.engine_name(backend) if backend else "not reached"
    if backend and "model" not in ranking.grid:
        server += f" · {one_line(backend.model)}"
    return {side: f"{server} · {name_of(each)}" for side, each in ranking.finalists.items()} or {"a": server}


def _reason(combination: Combination) -> str | None:
    if combination.fault is Exclusion.IGNORED:
        return f"{', '.join(combination.ignored)} did not take effect"
    if combination.fault is Exclusion.FAILED:
        return _cause(combination.failure) if combination.failure else "a run failed"
    return _REASONS[combination.fault] if combination.fault else None


def _cause(failure: Failure) -> str:
    lines = (line for words in _CAUSES for line in failure.log.splitlines() if re.search(words, line, re.IGNORECASE))
    return next(lines, failure.message).strip()


def _in_order(ranking: Ranking) -> list[tuple[int | None, Combination]]:
    """Every combination with its rank, best first. Those without a rank come last."""
    unranked = [(None, each) for each in ranking.combinations if each not in ranking.order]
    return [*enumerate(ranking.final, 1), *unranked]


def _note(combination: Combination) -> str:
    if combination.fault:
        return f"{_MARKS[combination.fault]}: {one_line(_reason(combination) or '', 160)}"
    if combination.unconfirmed:
        return "unconfirmed"
    return "" if combination.visits else "not reached"


def _varied(ranking: Ranking) -> list[str]:
    return [key for key, values in ranking.grid.items() if len(values) > 1]


def _title(key: str) -> str:
    """A narrow column can wrap a common name between its words."""
    return key.replace("_", " ") if key in START_SETTINGS else one_line(key)


def _ranks(ranking: Ranking, asked: list[JudgedFigure]) -> Table:
    ranks, rows = zip(*_in_order(ranking), strict=True)
    names = [("#", [str(rank or DASH) for rank in ranks])]
    for key in _varied(ranking) or ranking.grid:
        names.append((_title(key), [one_line(value_text(each.settings[key])) for each in rows]))
    shown = dict.fromkeys((*asked, DECODE, PREFILL, TTFT, PEAK_VRAM, PEAK_RSS))
    figures = [(column_title(figure), [_cell(figure, each) for each in rows]) for figure in shown]
    figures.append(("visits", [str(each.visits) for each in rows]))
    notes = [_note(each) for each in rows]
    remarks = [("note", notes)] if any(notes) else []
    return table_of_columns(names, known_columns(figures), remarks, "Each ran alone. Only the duel tests a gap.")


def _cell(figure: Figure, combination: Combination) -> str:
    return cell_text(figure, combination.values[figure.key], combination.exact or not figure.counts_tokens)


def _grid(ranking: Ranking) -> dict[str, Table]:
    """The last key that varies makes the columns, and the others the rows."""
    if len(keys := _varied(ranking)) < 2:
        return {}
    *down, across = keys
    figure = ranking.figure
    largest = max((each.values[figure.key] or 0 for each in ranking.order), default=0)

    def cell(each: Combination) -> str:
        if each.fault:
            return _MARKS[each.fault]
        if not (value := each.values[figure.key]):
            return DASH
        star = "* " if each is ranking.final[0] else ""
        bar = ("█" * math.ceil(value / largest * _BAR_CELLS - 0.5)).ljust(_BAR_CELLS, "░")
        return f"{star}{_cell(figure, each)} {bar}"

    rows: dict[str, list[str]] = {}
    for each in ranking.combinations:
        rows.setdefault(", ".join(value_text(each.settings[key]) for key in down), []).append(cell(each))
    header = (", ".join(down), *map(value_text, ranking.grid[across]))
    table = Table(
        tuple(map(one_line, header)),
        [Row((one_line(title), *cells)) for title, cells in rows.items()],
        range(1, len(header)),
        "* ranks first",
    )
    return {one_line(f"{capitalised(column_title(figure))}: {header[0]} down, {across} across"): table}


def _figure_text(ranking: Ranking, each: Combination) -> str:
    unit = " tok/s" if ranking.figure.unit is Unit.TOKENS_PER_S and each.values[ranking.figure.key] else ""
    return _cell(ranking.figure, each) + unit


def _marks(each: Combination) -> tuple[str, ...]:
    return (_MARKS[each.fault],) if each.fault else ()


def _bars(ranking: Ranking) -> BarChart:
    bars = [
        Bar("", "a", name_of(each), each.values[ranking.figure.key], _figure_text(ranking, each), _marks(each))
        for _, each in _in_order(ranking)
    ]
    note = "The best come first. Each ran alone, and only the duel of the best two tests a gap."
    if len(bars) > _MOST_BARS:
        note += f" The table has the other {len(bars) - _MOST_BARS}."
    return BarChart(figure_title(ranking.figure), "", "", bars[:_MOST_BARS], note)


def _heat_map(ranking: Ranking) -> HeatMap:
    """The last key that varies makes the columns, and the others the rows."""
    *down, across = _varied(ranking)
    figure = ranking.figure
    rows: dict[str, list[HeatCell]] = {}
    for each in ranking.combinations:
        remark = "ranks first" if each is ranking.final[0] else ""
        cell = HeatCell(each.values[figure.key], _cell(figure, each), _marks(each), remark)
        rows.setdefault(", ".join(value_text(each.settings[key]) for key in down), []).append(cell)
    columns = [one_line(value_text(value)) for value in ranking.grid[across]]
    title = figure_title(figure).replace("speed", "speed in tok/s")
    return HeatMap(title, ", ".join(down), across, columns, rows, figure.higher_is_better)


def _confirmation(ranking: Ranking) -> list[Chart]:
    if not (ranking.confirmation and ranking.verdict):
        return []
    runner_up, leader = map(name_of, ranking.finalists.values())
    figures = [ranking.figure, *([ranking.tie_break[0]] if ranking.tie_break else [])]
    judged = {figure: verdict(ranking.confirmation, figure) for figure in figures}
    ratios = [ratio_row(figure.title, each, against_baseline(each, figure), "a") for figure, each in judged.items()]
    return ratio_chart(f"The duel of the best two: {leader} against {runner_up}", ratios, ranking.confirmation)


def _start_command(ranking: Ranking) -> dict[str, str]:
    """The line that gives the best combination, under its title. Empty where there is none."""
    if not ranking.order:
        return {}
    best = ranking.final[0]
    sent = {name: value for name, value in best.settings.items() if not is_start_setting(name)}
    if best.command:
        fields = json.dumps(sent, ensure_ascii=False).removeprefix("{").removesuffix("}")
        comment = f"  # in each request: {fields}" if sent else ""
        return {f"To start it with {name_of(best)}": wording.escape_controls(best.command + comment)}
    if sent != best.settings:
        return {}
    flags = shlex.join(word for name, value in sent.items() for word in ("--set", settings_text({name: value})))
    return {"To send it with llmduel": wording.escape_controls(flags)}


def _check_line(experiment: Experiment, ranking: Ranking) -> str:
    """The `llmduel quality` line for the best combination. Empty where there is none."""
    if not ranking.order:
        return ""
    for visit in map(visit_of, experiment.parts):
        if visit.sides == {"a": ranking.final[0].settings}:
            return wording.escape_controls(visit.check)
    return ""


def _json(ranking: Ranking, check: str) -> TuneJson:
    best = confirmation = None
    if ranking.final:
        first = ranking.final[0]
        best = BestJson(
            first.settings,
            ranking.confirmed,
            first.command or None,
            ranking.tie_break[0].on if ranking.tie_break else None,
        )
    if ranking.verdict:
        runner_up, leader = ranking.finalists.values()
        confirmation = ConfirmationJson(a=runner_up.settings, b=leader.settings, verdict=ratio_json(ranking.verdict))
    combinations = [
        CombinationJson(
            settings=each.settings,
            rank=rank,
            visits=each.visits,
            figures={key: rounded(value) for key, value in each.values.items()},
            fault=each.fault,
            reason=_reason(each),
            unconfirmed=each.unconfirmed,
        )
        for rank, each in _in_order(ranking)
    ]
    return TuneJson(",".join(ranking.grid), [], best, confirmation, combinations, check or None)
