"""A sweep's rows, bars and sentences, for every format."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import unapplied_settings
from backends.analysis.speed.figure import JudgedFigure, Unit
from backends.analysis.speed.figures import DECODE, FIRST_LOAD
from backends.analysis.speed.judging import Undecided
from backends.analysis.speed.summary import Summary, summarise
from backends.analysis.speed.verdicts import asked_figures, lead_figure, verdict, verdicts
from backends.commands.sweep.points import CONCURRENCY, PROMPT_TOKENS, Figures, Point, longest_queue, point_of, points
from backends.model.requests import Side
from tui import wording
from tui.commands.sweep.json_types import PointJson, SideAtPointJson, SweepJson
from tui.reports.charts import Bar, BarChart
from tui.reports.figure_words import (
    against_baseline,
    capitalised,
    column_title,
    outcome,
    short_title,
    side_cell,
    side_text,
)
from tui.reports.headline import loss_sentences
from tui.reports.json_object import rounded
from tui.reports.json_side import setup_json, summary_json
from tui.reports.json_verdict import verdicts_json
from tui.reports.tables import Column, Row, Table, table_of_columns
from tui.reports.view import Account, HistoryRow, View
from tui.wording import DASH

_TITLES = {
    "decode_tps": "request tok/s",
    "ttft_ms": "TTFT",
    "prefill_tps": "prefill tok/s",
    "total_tps": "total tok/s",
    "slowest_ttft_ms": "slowest TTFT",
    "served_at_once": "served at once",
}
_CHARTS = {
    "decode_tps": ("Decode speed", "tok/s"),
    "ttft_ms": ("Time to first token", "ms"),
    "total_tps": ("Total speed", "tok/s"),
    "slowest_ttft_ms": ("Slowest time to first token", "ms"),
}
_CHART_UNITS = {
    Unit.TOKENS_PER_S: ("tok/s", 1),
    Unit.MS: ("ms", 1),
    Unit.BYTES: ("MiB", 2**20),
    Unit.JOULES_PER_TOKEN: ("J/token", 1),
}
"""The name of an axis for a figure of `--on`, and the size of its step."""
_LABEL_CHARS = 11
_USUAL = ("decode_tps", "ttft_ms")
_COLUMNS = {
    CONCURRENCY: (*_USUAL, "total_tps", "slowest_ttft_ms", "served_at_once"),
    PROMPT_TOKENS: (*_USUAL, "prefill_tps"),
}
_CHARTED = {CONCURRENCY: ("total_tps", "slowest_ttft_ms")}


class SweepView(View):
    json_key = "sweep"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        duel, reached = experiment.duel, len(experiment.parts)
        point = point_of(duel)
        answer = _total_speeds(points(experiment)) if point.key == CONCURRENCY else _outcomes_by_point(experiment)
        if duel.ended and duel.over and (duel.ended.cancelled or reached < point.count):
            answer += f" Stopped in point {reached} of {point.count}."
        return answer

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        return Account(
            summary=list(_sentences(experiment)),
            method=f"sweep over {point_of(experiment.duel).key}",
            figures=_table(experiment),
            charts=list(_charts(experiment)),
            compares_replies=True,
        )

    def json(self, experiment: Experiment) -> SweepJson:
        found = list(map(_point_json, points(experiment), experiment.parts))
        return SweepJson(point_of(experiment.duel).key, found)

    def places(self, parts: list[Duel]) -> str:
        values = dict.fromkeys(wording.point_value(point_of(part).value) for part in parts)
        return f"{point_of(parts[0]).key}={', '.join(values)}"

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent=f"sweep of {_key(experiment.duel)}")


class _SideAtPoint(Struct, frozen=True):
    point: str
    side: Side
    part: Duel
    figures: Figures
    summary: Summary

    @property
    def marks(self) -> tuple[str, ...]:
        figures, runs = self.figures, self.part.measured(self.side)
        failed = sum(run.failed and not (run.ended and run.ended.refusal) for run in runs)
        key, backend = point_of(self.part).key, self.part.backends.get(self.side)
        held = {
            "TRUNCATED": figures.truncated,
            "REFUSED": figures.rejected,
            "IGNORED": key in unapplied_settings(self.part, self.side),
            "unconfirmed": backend is not None and key in backend.unconfirmed,
            f"FAILED {failed}/{len(runs)}": failed,
            "unfinished": not any(run.ok or run.failed for run in runs),
        }
        return tuple(mark for mark, holds in held.items() if holds)

    def cell(self, name: str) -> str:
        value = getattr(self.figures, name)
        if name == "served_at_once":
            served = self.figures.served_at_once
            return DASH if served is None else f"{served} of {self.part.at_once}"
        if name.endswith("_ms"):
            return wording.duration(value)
        return wording.rate(value, self.summary.output_tokens_exact or name != DECODE.key)


def _table(experiment: Experiment) -> Table:
    duel = experiment.duel
    key, entries, sides = _key(duel), _entries(experiment), _short_names(duel)
    names = [(key, [entry.point if entry.side == "a" else "" for entry in entries])]
    if duel.candidates:
        names.append(("side", [sides[entry.side] for entry in entries]))
    figures = [(_TITLES[name], [entry.cell(name) for entry in entries]) for name in _COLUMNS.get(key, _USUAL)]
    lead = lead_figure(duel)
    for figure in asked_figures(duel):
        if figure.key not in _COLUMNS.get(key, _USUAL):
            figures.append((column_title(figure), [side_cell(figure, entry.summary) for entry in entries]))
    remarks: list[Column] = []
    caption = ""
    if key != CONCURRENCY and duel.candidates:
        against = "B / A" if len(duel.sides) == 2 else "vs A"
        for figure in asked_figures(duel):
            remarks.append((f"{short_title(figure)} {against} (95%)", [_verdict(entry, figure) for entry in entries]))
        judged = (verdict(part, lead, side) for part in experiment.parts for side in duel.candidates)
        if len(duel.sides) > 2 and any(each.cause is Undecided.TOO_FEW_ROUNDS for each in judged):
            caption = "A ratio alone has too few rounds for a verdict. Give --rounds 5 or more."
    if any(entry.marks for entry in entries):
        remarks.append(("problem", [", ".join(entry.marks) for entry in entries]))
    table = table_of_columns(names, figures, remarks, caption)
    # Only a point's first row has its value.
    return replace(table, rows=[row if row.cells[0] else Row(row.cells, "continued") for row in table.rows])


def _charts(experiment: Experiment) -> list[BarChart]:
    duel = experiment.duel
    key, entries, sides = _key(duel), _entries(experiment), _short_names(duel)

    def bar(entry: _SideAtPoint, value: float | None, text: str) -> Bar:
        return Bar(entry.point, entry.side, sides[entry.side], value, text, entry.marks)

    charts = []
    for figure in asked_figures(duel):
        if figure.key not in _USUAL:
            unit, size = _CHART_UNITS[figure.unit]
            values = [(entry, entry.summary.value(figure)) for entry in entries]
            bars = [bar(entry, value and value / size, side_cell(figure, entry.summary)) for entry, value in values]
            charts.append(BarChart(capitalised(figure.title), unit, key, bars))
    for name in _CHARTED.get(key, _USUAL):
        bars = [bar(entry, getattr(entry.figures, name), entry.cell(name)) for entry in entries]
        charts.append(BarChart(*_CHARTS[name], key, bars))
    return charts


def _sentences(experiment: Experiment) -> Iterator[str]:
    duel = experiment.duel
    found = points(experiment)
    for side in duel.sides:
        if queue := longest_queue(found, side):
            figures = queue.sides[side]
            yield (
                f"{side.upper()} queues: of {queue.at_once} requests sent together it served {figures.served_at_once} "
                f"at a time, and the last waited {wording.duration(figures.slowest_ttft_ms)} for its first token."
            )
        elif (most := max((point.sides[side].served_at_once or 0 for point in found), default=0)) > 1:
            yield f"{side.upper()} served {most} requests at once, with no queue."
    starts = {side.upper(): summarise(experiment.parts[0], side).value(FIRST_LOAD) for side in duel.sides}
    if any(starts.values()):
        yield f"First load, once: {', '.join(f'{side} {wording.duration(ms)}' for side, ms in starts.items())}."


def _short_names(duel: Duel) -> dict[Side, str]:
    """Each side's letter with a short label, as a sweep's table has many columns."""
    labels = wording.side_labels(duel).items()
    return {side: f"{side.upper()} {wording.squeezed(label, _LABEL_CHARS)}".rstrip() for side, label in labels}


def _key(duel: Duel) -> str:
    return wording.one_line(point_of(duel).key, 40)


def _entries(experiment: Experiment) -> list[_SideAtPoint]:
    return [
        _SideAtPoint(wording.point_value(point.value), side, part, figures, summarise(part, side))
        for part, point in zip(experiment.parts, points(experiment), strict=True)
        for side, figures in point.sides.items()
    ]


def _verdict(entry: _SideAtPoint, figure: JudgedFigure) -> str:
    """A row's verdict. With two sides it spans a point's rows: the ratio, and under it the outcome."""
    if len(entry.part.sides) == 2:
        judged = verdict(entry.part, figure)
        return wording.ratio(judged) if entry.side == "a" else outcome(judged, figure)
    if entry.side == "a":
        return ""
    judged = verdict(entry.part, figure, entry.side)
    words = [wording.ratio(judged)] if judged.ratio else []
    in_caption = judged.cause is Undecided.TOO_FEW_ROUNDS
    in_next_column = entry.marks and judged.culprits == (entry.side,)
    if not (in_caption or in_next_column):
        words.append(against_baseline(judged, figure))
    return " ".join(words)


def _total_speeds(found: list[Point]) -> str:
    measured = [point for point in found if any(figures.total_tps for figures in point.sides.values())]
    if not measured:
        return f"No total speed has been measured.{_who_queues(found)}"
    most = max(measured, key=lambda point: point.at_once)
    speeds = ", ".join(f"{side.upper()} {wording.rate(figures.total_tps)}" for side, figures in most.sides.items())
    return f"Total tok/s with {wording.plural(most.at_once, 'request')} at once: {speeds}.{_who_queues(found)}"


def _who_queues(found: list[Point]) -> str:
    """A sentence after a space, or nothing if no side queues."""
    sides = found[0].sides
    queueing = [side.upper() for side in sides if longest_queue(found, side)]
    if not queueing:
        return ""
    if len(queueing) == 1:
        return f" {queueing[0]} queues."
    return " Both queue." if len(sides) == 2 else f" {wording.listed(queueing)} queue."


def _outcomes_by_point(experiment: Experiment) -> str:
    sentences = []
    for figure in asked_figures(experiment.duel):
        values: dict[str, list[str]] = {}
        for part in experiment.parts:
            values.setdefault(_outcome_at(part, figure), []).append(wording.point_value(point_of(part).value))
        outcomes = "; ".join(f"{said} at {', '.join(each)}" for said, each in values.items())
        sentences.append(f"{capitalised(figure.title)} by {_key(experiment.duel)}: {outcomes}.")
    for part in experiment.parts:
        if part.ended:
            sentences += [f"At {wording.step_name(part)}, {sentence}" for sentence in loss_sentences(part)]
    return " ".join(sentences)


def _outcome_at(part: Duel, figure: JudgedFigure) -> str:
    if not part.candidates:
        summary, check = summarise(part, "a"), wording.worst_check(part.measured())
        value = side_text(figure, summary) if summary.value(figure) else "not measured"
        return value + (" (TRUNCATED)" if check and check.state == "truncated" else "")
    judged = {side: verdict(part, figure, side) for side in part.candidates}
    if all(each.outcome == "undecided" for each in judged.values()):
        return "no verdict"
    if len(judged) == 1:
        return outcome(judged["b"], figure)
    better = [side.upper() for side, each in judged.items() if each.outcome == side]
    return f"{wording.listed(better) if better else 'none shown'} {figure.better} than A"


def _point_json(point: Point, part: Duel) -> PointJson:
    judged = point.at_once == 1
    return PointJson(
        settings=point_of(part).settings,
        value=point.value,
        at_once=point.at_once,
        sides={side: _side_json(figures) for side, figures in point.sides.items()},
        verdicts=verdicts_json(verdicts(part)) if judged else None,
        comparisons={side: verdicts_json(verdicts(part, side)) for side in part.candidates} if judged else None,
        summary={side: summary_json(part, side) for side in part.sides},
        setups={side: setup_json(part, side) for side in part.sides},
    )


def _side_json(figures: Figures) -> SideAtPointJson:
    return SideAtPointJson(
        decode_tps=rounded(figures.decode_tps),
        total_tps=rounded(figures.total_tps),
        ttft_ms=rounded(figures.ttft_ms),
        slowest_ttft_ms=rounded(figures.slowest_ttft_ms),
        prefill_tps=rounded(figures.prefill_tps),
        served_at_once=figures.served_at_once,
        truncated=figures.truncated,
        rejected=figures.rejected,
        failed=figures.failed,
    )
