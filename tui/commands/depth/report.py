"""A depth curve's table, charts and JSON, for every format."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from backends.analysis.ceiling.words import share_text
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figures import DECODE
from backends.commands.depth.curve import Figures, curves, decode_verdict, figures, ran_in_turns
from backends.commands.depth.part import DEPTH, DepthDuel, Stop, at_depth
from backends.commands.depth.reuse import reuse
from backends.model.observations import settings_text
from backends.model.requests import SIDES, Side
from tui import wording
from tui.commands.depth import sentences
from tui.commands.depth.json_types import DepthJson, DepthSweepJson, SideAtDepthJson
from tui.reports.charts import Chart, Curve, CurvePoint, LineChart
from tui.reports.figure_words import against_baseline
from tui.reports.gaps import change_cell, reversed_verdict
from tui.reports.json_object import rounded
from tui.reports.json_side import setup_json
from tui.reports.json_verdict import verdicts_json
from tui.reports.tables import Column, Row, Table, known_columns, table_of_columns
from tui.reports.view import Account, HistoryRow, View
from tui.wording import DASH

_STOP_MARKS: dict[Stop, str] = {
    "truncated": "TRUNCATED",
    "rejected": "TOO LONG",
    "context_full": "CONTEXT FULL",
    "may_be_truncated": "TRUNCATED?",
    "failed": "FAILED",
}
_RECALL = {True: "yes", False: "NO", None: DASH}
_MIB = 2**20
_MOST_IN_HEADLINE = 2


class DepthView(View):
    json_key = "sweep"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        found = curves(experiment)
        said = list(map(_answer, found))
        if len(found) > _MOST_IN_HEADLINE:
            said = [f"Decode speed by depth, in {len(found)} combinations."]
        duel = experiment.duel
        if duel.ended and duel.ended.cancelled:
            said.append(f"Stopped at {wording.step_name(duel)}.")
        return " ".join(said)

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        found = curves(experiment)
        summary = list(map(_answer, found)) if len(found) > _MOST_IN_HEADLINE else []
        summary += [_of_curve(curve, details) for curve in found if (details := " ".join(sentences.details(curve)))]
        return Account(
            summary=summary,
            method="one context, filled step by step",
            figures=_table(experiment),
            charts=[chart for curve in found for chart in _charts(curve)],
        )

    def method(self, experiment: Experiment) -> list[str]:
        parts = list(map(at_depth, experiment.parts))
        said = [
            "llmduel filled one context step by step, so that a server could reuse its cache from the depth before.",
            "A depth is the prompt's length in tokens, and prefill speed is that of the part that was added.",
        ]
        if not any(map(ran_in_turns, parts)):
            return [*said, *super().method(experiment)]
        return [
            *said,
            "At each depth, one side had all its rounds before the next, so there are no pairs and no verdict.",
            "Decode speed is the median of the rounds, timed at the client's socket from the first output to the last.",
        ]

    def json(self, experiment: Experiment) -> DepthSweepJson:
        return DepthSweepJson(DEPTH, [_depth_json(at_depth(part)) for part in experiment.parts])

    def announcement(self, experiment: Experiment, place: int) -> str:
        """The first miss of a cache is said at once, as it makes all that follows slow."""
        shallower = at_depth(experiment.parts[place]).shallower
        missing = []
        for side, name in wording.spoken_names(experiment.duel).items():
            missed = [reuse(part, side).reused is False for part in shallower]
            if missed and missed[-1] and not any(missed[:-1]):
                missing.append(name)
        if not missing:
            return ""
        missed_cache = "did not reuse the prompt cache, so each round may take a whole prefill."
        return f"{wording.listed(missing)} {missed_cache}\n{wording.step_name(experiment.parts[place])}"

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent=f"sweep of {wording.one_line(at_depth(experiment.duel).point.setting, 40)}")


class _Entry(NamedTuple):
    part: DepthDuel
    side: Side
    figures: Figures

    @property
    def marks(self) -> tuple[str, ...]:
        found = self.figures
        marks = [_STOP_MARKS[found.stop]] if found.stop else []
        if found.reuse.reused is False:
            marks.append("cache missed")
        if found.too_short:
            marks.append("replies too short")
        if not (marks or any(run.ok for run in self.part.rounds_of(self.side))):
            marks.append("unfinished")
        return tuple(marks)


def _entries(parts: list[DepthDuel]) -> list[_Entry]:
    """A side has none after the depth at which it stopped."""
    going = ((part, side) for part in parts for side in part.sides if not part.stopped_earlier(side))
    return [_Entry(part, side, figures(part, side)) for part, side in going]


def _combination(part: DepthDuel) -> str:
    return wording.point_value(settings_text(part.point.combination))


def _of_curve(curve: list[DepthDuel], text: str) -> str:
    return f"With {_combination(curve[0])}: {text}" if curve[0].point.combination else text


def _answer(curve: list[DepthDuel]) -> str:
    return _of_curve(curve, " ".join([sentences.answer(curve), *sentences.stops(curve)]))


def _table(experiment: Experiment) -> Table:
    duel, entries = experiment.duel, _entries(list(map(at_depth, experiment.parts)))
    opens = [place == 0 or entries[place - 1].part is not entry.part for place, entry in enumerate(entries)]

    def once(text_of: Callable[[DepthDuel], str]) -> list[str]:
        return [text_of(entry.part) if first else "" for entry, first in zip(entries, opens, strict=True)]

    names: list[Column] = [(DEPTH, once(lambda part: f"{part.point.depth:,}"))]
    if at_depth(duel).point.combination:
        names.insert(0, ("with", once(lambda part: _combination(part) if part.point.first else "")))
    if duel.candidates:
        names.append(("side", [entry.side.upper() for entry in entries]))
    each = [entry.figures for entry in entries]
    numbers: list[Column] = [
        ("tokens", [f"{found.tokens:,}" if found.tokens else DASH for found in each]),
        ("decode tok/s", [wording.rate(found.decode_tps, found.exact) for found in each]),
        *known_columns([("ceiling", list(map(_ceiling_cell, each)))]),
        ("prefill tok/s", [wording.rate(found.reuse.prefill_tps) for found in each]),
        *known_columns([("memory", [wording.size(found.memory_bytes) for found in each])]),
    ]
    remarks: list[Column] = [("recall", [_RECALL[found.recall] for found in each])]
    if duel.candidates:
        remarks.append(("decode lead (95%)", list(map(_verdict_cell, entries))))
    if any(entry.marks for entry in entries):
        remarks.append(("problem", [", ".join(entry.marks) for entry in entries]))
    table = table_of_columns(names, numbers, remarks, " ".join(_caption(duel, entries)))
    rows = [row if first else Row(row.cells, "continued") for row, first in zip(table.rows, opens, strict=True)]
    return replace(table, rows=rows)


def _ceiling_cell(found: Figures) -> str:
    if found.ceiling_tps is None:
        return DASH
    share = f" ({share_text(found.ceiling.share)})" if found.ceiling.share else ""
    return wording.rate(found.ceiling_tps) + share


def _verdict_cell(entry: _Entry) -> str:
    if entry.side == "a" or not (entry.part.measured("a") and entry.part.measured(entry.side)):
        return ""
    judged = decode_verdict(entry.part, entry.side)
    if judged.has_winner:
        lead = reversed_verdict(judged) if judged.outcome == "a" else judged
        return f"{judged.outcome.upper()} {change_cell(lead)}"
    words = against_baseline(judged, DECODE)
    return f"{change_cell(judged)} {words}" if judged.ratio else words


def _caption(duel: Duel, entries: list[_Entry]) -> Iterator[str]:
    yield "Prefill is that of the part added since the depth before."
    later = [entry for entry in entries if entry.figures.tokens and entry.part.point.depth]
    if any(entry.figures.reuse.prefill_tps is None for entry in later):
        yield "It needs 256 new tokens, and a cache that was seen to hold the rest."
    judged = (decode_verdict(entry.part, entry.side) for entry in entries if entry.side != "a")
    if any(each.low for each in judged):
        started = any(map(duel.has_own_server, duel.candidates))
        allowance = ", and a winner's interval allows for its luck" if started else ""
        yield f"The depths share the 5% chance of a false winner. Each server had one start{allowance}."


def _charts(curve: list[DepthDuel]) -> Iterator[Chart]:
    entries, names = _entries(curve), wording.side_names(curve[0])

    def lines(
        read: Callable[[Figures], float | None], text: Callable[[float], str], dashed: bool = False
    ) -> list[Curve]:
        found = []
        for side, name in names.items():
            points = []
            for entry in entries:
                if entry.side == side:
                    value = read(entry.figures)
                    marks = () if dashed else entry.marks
                    points.append(CurvePoint(entry.part.point.depth, value, text(value) if value else DASH, marks))
            if any(point.value for point in points):
                found.append(Curve(side, f"{side.upper()}'s ceiling" if dashed else name, points, dashed))
        return found

    decode = lines(lambda found: found.decode_tps, wording.rate)
    ceilings = lines(lambda found: found.ceiling_tps, wording.rate, dashed=True)
    prefill = lines(lambda found: found.reuse.prefill_tps, wording.rate)
    memory = lines(lambda found: found.memory_bytes and found.memory_bytes / _MIB, lambda mib: f"{mib:,.0f}")
    charts = (
        ("Decode speed", "tok/s", decode + ceilings),
        ("Prefill speed of the newest part", "tok/s", prefill),
        ("Memory", "MiB", memory),
    )
    combination = f" with {_combination(curve[0])}" if curve[0].point.combination else ""
    for title, unit, drawn in charts:
        if drawn:
            yield LineChart(title + combination, unit, DEPTH, drawn)


def _depth_json(part: DepthDuel) -> DepthJson:
    judged = {side: verdicts_json({DECODE.key: decode_verdict(part, side)}) for side in (SIDES[1], *part.candidates)}
    return DepthJson(
        settings=part.point.settings,
        value=part.point.depth,
        sides={side: _side_json(figures(part, side)) for side in part.sides},
        verdicts=judged["b"],
        comparisons={side: judged[side] for side in part.candidates},
        setups={side: setup_json(part, side) for side in part.sides},
    )


def _side_json(found: Figures) -> SideAtDepthJson:
    return SideAtDepthJson(
        prompt_tokens=found.tokens,
        decode_tps=rounded(found.decode_tps),
        ceiling_tps=rounded(found.ceiling_tps),
        prefill_tps=rounded(found.reuse.prefill_tps),
        new_tokens=found.reuse.new_tokens,
        memory_bytes=found.memory_bytes,
        cache_reused=found.reuse.reused,
        recall=found.recall,
        stopped=found.stop,
    )
