"""A sweep with one side: its ranking, its grid, what the confirmation showed, and the line to paste."""

import json
import math
import re
import shlex
from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.speed.same_work import Basis
from backends.commands.tune.ranking import Combination, Exclusion, Ranking, ranking_of, visit_of
from backends.model.errors import Failure
from backends.model.observations import settings_text, value_text
from backends.model.requests import Side
from backends.model.setup import START_SETTINGS, is_start_setting
from tui import wording
from tui.commands.tune.json_types import BestJson, CombinationJson, ConfirmationJson, TuneJson
from tui.reports.json_object import rounded
from tui.reports.json_verdict import ratio_json
from tui.reports.tables import Row, Table, known_columns, table_of_columns
from tui.reports.view import Account, HistoryRow, View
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
    Exclusion.UNMEASURED: "its decode speed could not be measured",
}
_CAUSES = (r"out of memory|cannot allocate|(failed|unable) to allocate", r"error|invalid|unsupported|requires|failed")
"""What a failure's cause looks like in a server's log, the most telling first."""
_BAR_CELLS = 8


class TuneView(View):
    json_key = "sweep"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        ended = experiment.duel.ended
        return _headline(ranking_of(experiment)) + (" Stopped early." if ended and ended.cancelled else "")

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        ranking = ranking_of(experiment)
        commands = _start_command(ranking)
        if check := _check_line(experiment, ranking):
            commands["To check that its output is still right"] = check
        return Account(
            summary=list(_sentences(ranking)),
            method=f"sweep over {', '.join(ranking.grid)}",
            figures=_ranks(ranking),
            sections=_grid(ranking),
            sides=_sides(experiment, ranking),
            commands=commands,
        )

    def json(self, experiment: Experiment) -> TuneJson:
        ranking = ranking_of(experiment)
        return _json(ranking, _check_line(experiment, ranking))

    def announcement(self, experiment: Experiment, place: int) -> str:
        sides = visit_of(experiment.parts[place]).sides
        if "b" not in sides:
            return ""
        runner_up, leader = (one_line(settings_text(own)) for own in sides.values())
        return f"Confirming in a fresh duel: {leader} against {runner_up}."

    def line_start(self, duel: Duel, run: Run) -> str:
        texts = {side: one_line(settings_text(own)) for side, own in visit_of(duel).sides.items()}
        return texts[run.side].ljust(max(map(len, texts.values()))) + "  "

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent=f"sweep of {one_line(visit_of(experiment.duel).key, 40)}")


def _name(combination: Combination) -> str:
    return one_line(settings_text(combination.settings))


def _sides(experiment: Experiment, ranking: Ranking) -> dict[Side, str]:
    """The server, and after a confirming duel the combination that each side had in it."""
    # The last part may be one that failed, and then knows no server.
    backend = next((run.backend for part in experiment.parts for run in part.runs if run.ok and run.backend), None)
    server = wording.engine_name(backend) if backend else "not reached"
    if backend and "model" not in ranking.grid:
        server += f" · {one_line(backend.model)}"
    if not ranking.confirmation or len(ranking.order) < 2:
        return {"a": server}
    leader, runner_up = ranking.order[:2]
    return {"a": f"{server} · {_name(runner_up)}", "b": f"{server} · {_name(leader)}"}


def _headline(ranking: Ranking) -> str:
    if not ranking.order:
        return "No combination can be ranked."
    best, *others = map(_name, ranking.final)
    if not (judged := ranking.verdict):
        return f"Fastest, but not confirmed: {best}." if others else f"Only {best} can be ranked."
    if ranking.confirmed:
        return f"Best, confirmed: {best}."
    if judged.outcome == "same":
        return f"A tie: {best} and {others[0]} decode at the same speed."
    if judged.low and not judged.unfair:
        return f"No confirmed best: {best} and {others[0]} cannot be told apart."
    return f"Fastest, but not confirmed: {best}."


def _sentences(ranking: Ranking) -> Iterator[str]:
    if ranking.basis is Basis.TEXT:
        yield "The models' tokens differ in size, so they are ranked by text per second, and not by tok/s."
    if (duel := ranking.confirmation) and (judged := ranking.verdict):
        rounds = wording.plural(len({run.started.round for run in duel.measured()}), "round")
        if judged.ratio:
            yield f"In a fresh duel of {rounds}, leader / runner-up = {wording.ratio(judged)}{wording.footing(judged)}."
        if ranking.reversed:
            yield f"That reverses the ranking, in which {_name(ranking.order[0])} led."
        elif judged.outcome == "undecided":
            yield f"The duel gave no verdict: {judged.reason}."
        if ranking.retried:
            yield "With both up, one failed, swapped or left the GPU, so the duel was run again, one at a time."
    if ranking.order and (unseen := ranking.final[0].unconfirmed):
        yield f"llmduel cannot see whether {one_line(', '.join(unseen))} took effect."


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


def _ranks(ranking: Ranking) -> Table:
    ranks, rows = zip(*_in_order(ranking), strict=True)
    names = [("#", [str(rank or DASH) for rank in ranks])]
    for key in _varied(ranking) or ranking.grid:
        names.append((_title(key), [one_line(value_text(each.settings[key])) for each in rows]))
    figures = [
        ("decode tok/s", [wording.rate(each.decode_tps, each.exact) for each in rows]),
        ("TTFT", [wording.duration(each.ttft_ms) for each in rows]),
        ("peak VRAM", [wording.size(each.peak_vram_bytes) for each in rows]),
        ("peak RSS", [wording.size(each.peak_rss_bytes) for each in rows]),
        ("visits", [str(each.visits) for each in rows]),
    ]
    notes = [_note(each) for each in rows]
    remarks = [("note", notes)] if any(notes) else []
    return table_of_columns(names, known_columns(figures), remarks, "Each ran alone. Only the duel tests a gap.")


def _grid(ranking: Ranking) -> dict[str, Table]:
    """The last key that varies makes the columns, and the others the rows."""
    if len(keys := _varied(ranking)) < 2:
        return {}
    *down, across = keys
    fastest = max((each.decode_tps or 0 for each in ranking.order), default=0)

    def cell(each: Combination) -> str:
        if each.fault:
            return _MARKS[each.fault]
        if not each.decode_tps:
            return DASH
        star = "* " if each is ranking.final[0] else ""
        bar = ("█" * math.ceil(each.decode_tps / fastest * _BAR_CELLS - 0.5)).ljust(_BAR_CELLS, "░")
        return f"{star}{wording.rate(each.decode_tps, each.exact)} {bar}"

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
    return {one_line(f"Decode tok/s: {header[0]} down, {across} across"): table}


def _start_command(ranking: Ranking) -> dict[str, str]:
    """The line that gives the best combination, under its title. Empty where there is none."""
    if not ranking.order:
        return {}
    best = ranking.final[0]
    sent = {name: value for name, value in best.settings.items() if not is_start_setting(name)}
    if best.command:
        fields = json.dumps(sent, ensure_ascii=False).removeprefix("{").removesuffix("}")
        comment = f"  # in each request: {fields}" if sent else ""
        return {f"To start it with {_name(best)}": wording.escape_controls(best.command + comment)}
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
        best = BestJson(first.settings, ranking.confirmed, first.command or None)
    if ranking.verdict:
        leader, runner_up = ranking.order[:2]
        confirmation = ConfirmationJson(a=runner_up.settings, b=leader.settings, verdict=ratio_json(ranking.verdict))
    combinations = [
        CombinationJson(
            settings=each.settings,
            rank=rank,
            visits=each.visits,
            decode_tps=rounded(each.decode_tps),
            ttft_ms=rounded(each.ttft_ms),
            peak_rss_bytes=each.peak_rss_bytes,
            peak_vram_bytes=each.peak_vram_bytes,
            fault=each.fault,
            reason=_reason(each),
            unconfirmed=each.unconfirmed,
        )
        for rank, each in _in_order(ranking)
    ]
    return TuneJson(",".join(ranking.grid), [], best, confirmation, combinations, check or None)
