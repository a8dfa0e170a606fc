"""What a sweep says in every format, and its JSON."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.speed.figures import FIRST_LOAD, LOAD, MEMORY
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import verdicts
from backends.commands.sweep.forecast import seconds_left
from backends.commands.sweep.points import Point, failure_at, longest_queue, point_of, points, portrait_of
from backends.model.requests import Side
from tui import wording
from tui.commands.grid.charts import sweep_charts
from tui.commands.grid.headline import sweep_headline
from tui.commands.grid.json_types import PointJson, SideAtPointJson, SweepJson
from tui.commands.grid.tables import sweep_table
from tui.reports.json_object import rounded, whole
from tui.reports.json_side import setup_json, summary_json
from tui.reports.json_verdict import verdicts_json
from tui.reports.view import Account, HistoryRow, View


class SweepView(View):
    json_key = "sweep"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        return sweep_headline(experiment)

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        return Account(
            summary=list(_sentences(experiment)),
            method=f"sweep over {wording.listed(experiment.duel.step.varied)}",
            figures=sweep_table(experiment),
            charts=sweep_charts(experiment),
            compares_replies=True,
        )

    def method(self, experiment: Experiment) -> list[str]:
        said = f"The sweep varied {wording.one_line(wording.listed(experiment.duel.step.varied))}."
        if experiment.duel.candidates:
            said += " Sides are compared only at the same point."
        if any(part.at_once > 1 for part in experiment.parts):
            said += " At a concurrency of N, a side got N requests at once in each round."
        return [said, *super().method(experiment)]

    def json(self, experiment: Experiment) -> SweepJson:
        return SweepJson(point_of(experiment.duel).key, list(map(point_json, points(experiment))))

    def announcement(self, experiment: Experiment, place: int) -> str:
        part = experiment.parts[place]
        return f"Point {place + 1} of {point_of(part).count}: {wording.step_name(part)}"

    def seconds_left(self, experiment: Experiment) -> float | None:
        return seconds_left(experiment)

    def places(self, parts: list[Duel]) -> str:
        if len(parts[0].step.varied) > 1:
            return super().places(parts)
        key = point_of(parts[0]).key
        values = dict.fromkeys(wording.point_value(point_of(part).shown[key]) for part in parts)
        return f"{key}={', '.join(values)}"

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent=f"sweep of {wording.one_line(', '.join(experiment.duel.step.varied), 40)}")


def _sentences(experiment: Experiment) -> Iterator[str]:
    duel = experiment.duel
    found, names = points(experiment), wording.spoken_names(portrait_of(experiment))
    for side in duel.sides:
        if queue := longest_queue(found, side):
            figures = queue.sides[side]
            where = f" at {wording.step_name(queue.part)}" if len(duel.step.varied) > 1 else ""
            yield (
                f"{names[side]} queues{where}: of {queue.at_once} requests sent together it served "
                f"{figures.served_at_once} at a time, and the last waited "
                f"{wording.duration(figures.slowest_ttft_ms)} for its first token."
            )
        elif (most := max((point.sides[side].served_at_once or 0 for point in found), default=0)) > 1:
            yield f"{names[side]} served {most} requests at once, with no queue."
    starts = {names[side]: summarise(experiment.parts[0], side).value(FIRST_LOAD) for side in duel.sides}
    if any(starts.values()) and not duel.step.new_servers:
        yield f"First load, once: {wording.listed(f'{wording.duration(ms)} on {name}' for name, ms in starts.items())}."


def point_json(point: Point) -> PointJson:
    part = point.part
    judged = point.at_once == 1
    return PointJson(
        settings=point_of(part).settings,
        value=point_of(part).value,
        at_once=point.at_once,
        sides={side: _side_json(point, side) for side in point.sides},
        verdicts=verdicts_json(verdicts(part)) if judged else None,
        comparisons={side: verdicts_json(verdicts(part, side)) for side in part.candidates} if judged else None,
        summary={side: summary_json(part, side) for side in part.sides},
        setups={side: setup_json(part, side) for side in part.sides},
    )


def _side_json(point: Point, side: Side) -> SideAtPointJson:
    figures, summary, failure = point.sides[side], summarise(point.part, side), failure_at(point.part, side)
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
        reason=failure.message if failure else None,
        memory_bytes=whole(summary.value(MEMORY)),
        cold_start_ms=rounded(summary.value(LOAD)),
    )
