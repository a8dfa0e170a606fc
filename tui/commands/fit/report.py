"""What fits, as tables, a chart and JSON."""

from collections.abc import Iterator

from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.summary import summarise
from backends.commands import subject_of
from backends.commands.fit.answer import Fit, fit_of
from backends.commands.fit.lengths import Length, fit_point
from backends.model.requests import Side
from tui import wording
from tui.commands.fit.sentences import answer, per_thousand, remarks
from tui.commands.grid.json_types import MemoryJson, SweepJson
from tui.commands.grid.report import SweepView
from tui.reports.charts import Chart, Curve, CurvePoint, LineChart
from tui.reports.json_object import whole
from tui.reports.tables import Row, Table, known_columns, table_of_columns
from tui.reports.view import Account, HistoryRow, View
from tui.wording import DASH

_MARKS = {"failed": "FAILED", "off_gpu": "OFF THE GPU", "unfinished": "unfinished"}


class FitView(View):
    json_key = "sweep"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        said = answer(_fits(experiment), wording.spoken_names(subject_of(experiment).duel))
        ended = experiment.duel.ended
        if ended and ended.cancelled:
            said.append(f"Stopped at {wording.step_name(experiment.duel)}.")
        return " ".join(said)

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        fits, names = _fits(experiment), wording.side_names(subject_of(experiment).duel)
        summary = remarks(fits, wording.spoken_names(subject_of(experiment).duel))
        tried = len(_swept(experiment).parts)
        ended = experiment.duel.ended
        if ended and not (ended.more or ended.cancelled or ended.failure) and tried < fit_point(experiment.duel).count:
            summary.append("Longer lengths were not tried, as a shorter one took too much memory.")
        return Account(
            summary=summary,
            method=f"memory at {wording.plural(tried, 'context length')}",
            figures=_by_length(fits, names),
            sections={"What fits": _by_side(fits, names)} if len(fits) > 1 else {},
            charts=list(_charts(fits, names)),
        )

    def method(self, experiment: Experiment) -> list[str]:
        return [
            "llmduel ran each side alone at each context length, and read its memory during a short reply.",
            "The cost of a token is the slope of a straight line through those sizes.",
            "The prediction is the KV cache that the model's shape, the cache's type and the slots give.",
        ]

    def json(self, experiment: Experiment) -> SweepJson:
        memory = {side: _memory_json(fit) for side, fit in _fits(experiment).items()}
        return replace(SweepView().json(_swept(experiment)), memory=memory)

    def announcement(self, experiment: Experiment, place: int) -> str:
        is_check = fit_point(experiment.parts[place]).checked
        return "Checking the longest context that seems to fit." if is_check else ""

    def line_start(self, duel: Duel, run: Run) -> str:
        return f"context={fit_point(duel).value_of(run.side)}  "

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent="sweep of context")


def _fits(experiment: Experiment) -> dict[Side, Fit]:
    return {side: fit_of(experiment.parts, side) for side in experiment.duel.sides}


def _swept(experiment: Experiment) -> Experiment:
    return experiment.with_parts([part for part in experiment.parts if not fit_point(part).checked])


def _remark(length: Length) -> str:
    words = ["check"] if length.is_check else []
    if length.asked is None:
        words.append("its default")
    if length.problem == "other_length":
        words.append(f"ran with {length.context:,}")
    elif length.problem:
        words.append(_MARKS[length.problem])
    return ", ".join(words)


def _by_length(fits: dict[Side, Fit], names: dict[Side, str]) -> Table:
    rows = [(side, length) for side, fit in fits.items() for length in fit.lengths]
    sides = [names[side] if length is fits[side].lengths[0] else "" for side, length in rows]
    figures = [
        ("context", [f"{length.tokens:,}" if length.tokens else DASH for _, length in rows]),
        ("memory", [wording.size(length.memory_bytes) for _, length in rows]),
        ("VRAM", [wording.size(length.run.peaks.vram_bytes if length.run else None) for _, length in rows]),
        ("KV cache by shape", [wording.size(_cache_bytes(fits[side], length)) for side, length in rows]),
        ("decode tok/s", [wording.rate(summarise(length.part, side).value(DECODE)) for side, length in rows]),
    ]
    notes = [_remark(length) for _, length in rows]
    table = table_of_columns(
        [("side", sides)],
        known_columns(figures),
        [("", notes)] if any(notes) else [],
        "memory is RSS; on a GPU, VRAM and RSS less mapped files · to rank the speeds, give --on decode",
    )
    return replace(table, rows=[row if row.cells[0] else Row(row.cells, "continued") for row in table.rows])


def _cache_bytes(fit: Fit, length: Length) -> int | None:
    if not (fit.cost and fit.cost.bits and length.tokens) or length.problem == "other_length":
        return None
    return fit.cost.cache_bytes(length.context or length.tokens)


def _by_side(fits: dict[Side, Fit], names: dict[Side, str]) -> Table:
    figures = [
        ("with no context", [wording.size(whole(fit.line.base_bytes) if fit.line else None) for fit in fits.values()]),
        ("each 1,000 tokens", [per_thousand(fit.line.bytes_per_token if fit.line else None) for fit in fits.values()]),
        ("by shape", [per_thousand(fit.predicted_per_token) for fit in fits.values()]),
        ("largest context", [f"{fit.largest.tokens:,}" if fit.largest else DASH for fit in fits.values()]),
    ]
    return table_of_columns([("side", [names[side] for side in fits])], figures)


def _charts(fits: dict[Side, Fit], names: dict[Side, str]) -> Iterator[Chart]:
    sizes = [length.memory_bytes or 0 for fit in fits.values() for length in fit.lengths]
    unit, unit_bytes = ("GiB", 2**30) if max(sizes) >= 2**31 else ("MiB", 2**20)

    def point(length: Length, size: int | None) -> CurvePoint:
        marks = (_MARKS[length.problem],) if length.problem in _MARKS else ()
        return CurvePoint(length.tokens, size and size / unit_bytes, wording.size(size), marks)

    curves = []
    for side, fit in fits.items():
        shown = [length for length in fit.lengths if length.tokens and length.problem != "other_length"]
        curves.append(Curve(side, names[side], [point(length, length.memory_bytes) for length in shown]))
        first = fit.working[0] if fit.working else None
        if first and first.memory_bytes and (first_cache := _cache_bytes(fit, first)) is not None:
            # The shape says only how the memory grows, so its curve starts where the measured one does.
            rest = first.memory_bytes - first_cache
            predicted = [point(length, rest + (_cache_bytes(fit, length) or 0)) for length in shown]
            curves.append(
                Curve(side, f"{side.upper()} by shape", [replace(p, marks=()) for p in predicted], dashed=True)
            )
    if any(sizes):
        yield LineChart("Memory", unit, "context", curves)


def _memory_json(fit: Fit) -> MemoryJson:
    line, largest = fit.line, fit.largest
    return MemoryJson(
        base_bytes=whole(line.base_bytes) if line else None,
        bytes_per_token=whole(line.bytes_per_token) if line else None,
        predicted_bytes_per_token=whole(fit.predicted_per_token),
        largest_context=largest.tokens if largest else None,
        bound=largest.bound if largest else None,
        checked=largest.checked if largest else None,
        reason=fit.reason or None,
    )
