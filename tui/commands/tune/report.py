"""A sweep with one side: its ranking, its grid, what the confirmation showed, and the line to paste."""

import json
import math
import re
import shlex
from collections.abc import Iterator
from typing import Any

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.speed.same_work import Basis
from backends.commands.tune.ranking import Combination, Fault, Ranking, ranking_of, visit_of
from backends.model.errors import Failure
from backends.model.observations import settings_text, value_text
from backends.model.setup import START_SETTINGS, is_start_setting
from tui import wording
from tui.reports.tables import Row, Table
from tui.reports.view import Account, HistoryRow, View
from tui.wording import DASH, one_line

_MARKS = {
    Fault.FAILED: "FAILED",
    Fault.TRUNCATED: "TRUNCATED",
    Fault.REJECTED: "TOO LONG",
    Fault.IGNORED: "IGNORED",
    Fault.UNMEASURED: "no figure",
}
_REASONS = {
    Fault.TRUNCATED: "it did not read the whole prompt",
    Fault.REJECTED: "it refused the prompt",
    Fault.UNMEASURED: "its decode speed could not be measured",
}
_CAUSES = (r"out of memory|cannot allocate|(failed|unable) to allocate", r"error|invalid|unsupported|requires|failed")
"""In a server's log, the most telling first."""
_BAR_CELLS = 8


class TuneView(View):
    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        ended = experiment.duel.ended
        return _headline(ranking_of(experiment)) + (" Stopped early." if ended and ended.cancelled else "")

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        ranking = ranking_of(experiment)
        # The last part may be one that failed, and then knows no server.
        backend = next((run.backend for part in experiment.parts for run in part.runs if run.ok and run.backend), None)
        server = wording.engine_name(backend) if backend else "not reached"
        server += f" · {one_line(backend.model)}" if backend and "model" not in ranking.grid else ""
        finalists = zip(experiment.duel.sides, ranking.order[1::-1], strict=False) if ranking.confirmation else ()
        return Account(
            summary=list(_sentences(ranking)),
            method=f"sweep over {', '.join(ranking.grid)}",
            figures=_ranks(ranking),
            sections=_grid(ranking),
            sides={side: f"{server} · {_name(each)}" for side, each in finalists} or {"a": server},
            commands=dict(filter(None, (_command(ranking), _check(experiment, ranking)))),
        )

    def json(self, experiment: Experiment) -> dict[str, Any]:
        ranking = ranking_of(experiment)
        check = _check(experiment, ranking)
        return {"sweep": _json(ranking) | {"check": check[1] if check else None}}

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
    if combination.fault is Fault.IGNORED:
        return f"{', '.join(combination.ignored)} did not take effect"
    if combination.fault is Fault.FAILED:
        return _cause(combination.failure) if combination.failure else "a run failed"
    return _REASONS[combination.fault] if combination.fault else None


def _cause(failure: Failure) -> str:
    lines = (line for words in _CAUSES for line in failure.log.splitlines() if re.search(words, line, re.IGNORECASE))
    return next(lines, failure.message).strip()


def _in_order(ranking: Ranking) -> list[tuple[int | None, Combination]]:
    """Each with its rank. Those without one follow."""
    return [*enumerate(ranking.final, 1), *((None, each) for each in ranking.combinations if each not in ranking.order)]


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
    keys = _varied(ranking) or list(ranking.grid)
    names = {"#": [str(rank or DASH) for rank in ranks]}
    names |= {_title(key): [one_line(value_text(each.settings[key])) for each in rows] for key in keys}
    figures = {
        "decode tok/s": [wording.rate(each.decode_tps, each.exact) for each in rows],
        "TTFT": [wording.duration(each.ttft_ms) for each in rows],
        "peak VRAM": [wording.size(each.peak_vram_bytes) for each in rows],
        "peak RSS": [wording.size(each.peak_rss_bytes) for each in rows],
        "visits": [str(each.visits) for each in rows],
    }
    figures = {title: cells for title, cells in figures.items() if set(cells) != {DASH}}
    notes = [*map(_note, rows)]
    columns = names | figures | ({"note": notes} if any(notes) else {})
    return Table(
        tuple(columns),
        [Row(cells) for cells in zip(*columns.values(), strict=True)],
        range(len(names), len(names) + len(figures)),
        "Each ran alone. Only the duel tests a gap.",
    )


def _grid(ranking: Ranking) -> dict[str, Table]:
    """The last key that varies makes the columns, and the others the rows."""
    if len(keys := _varied(ranking)) < 2:
        return {}
    *down, across = keys
    fastest = max((each.decode_tps or 0 for each in ranking.order), default=0)

    def cell(each: Combination) -> str:
        if each.fault or not each.decode_tps:
            return _MARKS[each.fault] if each.fault else DASH
        bar = ("█" * math.ceil(each.decode_tps / fastest * _BAR_CELLS - 0.5)).ljust(_BAR_CELLS, "░")
        return f"{'* ' * (each is ranking.final[0])}{wording.rate(each.decode_tps, each.exact)} {bar}"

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


def _command(ranking: Ranking) -> tuple[str, str] | None:
    if not ranking.order:
        return None
    best = ranking.final[0]
    sent = {name: value for name, value in best.settings.items() if not is_start_setting(name)}
    if best.command:
        comment = f"  # in each request: {json.dumps(sent, ensure_ascii=False)[1:-1]}" if sent else ""
        return f"To start it with {_name(best)}", wording.escape_controls(best.command + comment)
    flags = shlex.join(word for name, value in sent.items() for word in ("--set", settings_text({name: value})))
    return ("To send it with llmduel", wording.escape_controls(flags)) if sent == best.settings else None


def _check(experiment: Experiment, ranking: Ranking) -> tuple[str, str] | None:
    visits = map(visit_of, experiment.parts) if ranking.order else ()
    line = next((each.check for each in visits if each.sides == {"a": ranking.final[0].settings}), "")
    return ("To check that its output is still right", wording.escape_controls(line)) if line else None


def _json(ranking: Ranking) -> dict[str, Any]:
    best, judged = next(iter(ranking.final), None), ranking.verdict
    return {
        "key": ",".join(ranking.grid),
        "points": [],
        "best": best and {"settings": best.settings, "confirmed": ranking.confirmed, "command": best.command or None},
        "confirmation": judged
        and {
            "a": ranking.order[1].settings,
            "b": ranking.order[0].settings,
            **{name: getattr(judged, name) for name in ("outcome", "ratio", "low", "high", "reason")},
        },
        "combinations": [
            {
                "settings": each.settings,
                "rank": rank,
                "visits": each.visits,
                "decode_tps": each.decode_tps and round(each.decode_tps, 3),
                "ttft_ms": each.ttft_ms and round(each.ttft_ms, 3),
                "peak_rss_bytes": each.peak_rss_bytes,
                "peak_vram_bytes": each.peak_vram_bytes,
                "fault": each.fault,
                "reason": _reason(each),
                "unconfirmed": each.unconfirmed,
            }
            for rank, each in _in_order(ranking)
        ],
    }
