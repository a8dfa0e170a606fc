"""`llmduel quality`: each side's grade, the figures behind it, and the speed of a separate timed duel."""

from collections.abc import Iterator, Mapping

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.replies.reply_faults import Check, Checked, Expected
from backends.analysis.speed.figures import PEAK_RSS, PEAK_VRAM
from backends.commands.quality.divergence import ends_by_itself
from backends.commands.quality.grades import Measure, Quality, checked_sides, qualities
from backends.model.requests import Side
from backends.protocols.logprobs import TOP
from tui import wording
from tui.commands.quality.forks import fork_json, forks_of
from tui.commands.quality.json_types import ChecksJson, DivergenceJson, QualityJson, TimedJson
from tui.commands.quality.page import kl_chart, method, sides_table
from tui.commands.quality.sentences import answer, details
from tui.reports.duel_charts import answer_charts
from tui.reports.json_object import rounded, whole
from tui.reports.json_side import ExpectedJson
from tui.reports.json_verdict import ratio_json
from tui.reports.ranking import Standing, memory_column, ranking
from tui.reports.tables import Row, Table, table_of_columns
from tui.reports.view import Account, HistoryRow, Page, View
from tui.wording import DASH, kl_text, listed, one_line, plural

_WITH_SPEED = "Speed, memory and quality"
_LIMIT = "A grade is closeness to A on these prompts. It does not prove that any side is right or suits your task."


class QualityView(View):
    json_key = "quality"
    title = "quality check"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        return answer(experiment.duel, on_screen)

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        duel = experiment.duel
        found, checked = qualities(duel), checked_sides(duel)
        sections = {
            _WITH_SPEED: _with_speed(experiment, found),
            "KL by kind of prompt": _kinds(duel, found),
            "Checks that need no logprobs": _checks(duel, checked),
            "Faults in replies to prompts that side A answered cleanly": _own_faults(duel, checked),
        }
        prompts = len({run.started.round for run in duel.judged()})
        return Account(
            summary=[*details(found), *_unseen_endings(duel, found), _LIMIT],
            method=f"quality check of {plural(prompts, 'prompt')}",
            figures=_figures(duel, found),
            sections={title: table for title, table in sections.items() if table.rows},
            forks=forks_of(duel),
        )

    def page(self, experiment: Experiment, account: Account) -> Page:
        duel, found, timed = experiment.duel, qualities(experiment.duel), experiment.earlier
        charts = [*kl_chart(duel, found), *(answer_charts(timed) if timed else ())]
        details = {"The grades in full": account.figures, **account.sections}
        details.pop(_WITH_SPEED, None)
        return Page(charts, {_WITH_SPEED: sides_table(duel, found, timed)}, details)

    def method(self, experiment: Experiment) -> list[str]:
        return method(experiment.duel, experiment.earlier)

    def json(self, experiment: Experiment) -> dict[Side, QualityJson]:
        duel, speeds = experiment.duel, _speeds(experiment)
        checked = checked_sides(duel)
        return {side: _json(duel, each, speeds, checked) for side, each in qualities(duel).items()}

    def announcement(self, experiment: Experiment, place: int) -> str:
        return "Checking quality, with logprobs and untimed."

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent=self.title)


def _speeds(experiment: Experiment) -> dict[Side, Standing]:
    return {each.side: each for each in ranking(experiment.earlier)} if experiment.earlier else {}


def _unseen_endings(duel: Duel, found: Mapping[Side, Quality]) -> Iterator[str]:
    passed = any(each.outcome in ("same", "shifted") for each in found.values())
    if passed and not duel.running and not any(map(ends_by_itself, duel.judged("a"))):
        yield "None of A's replies ended within --max-tokens. Raise it to check that the sides stop where A does."


def _figures(duel: Duel, found: Mapping[Side, Quality]) -> Table:
    names = wording.side_names(duel)
    rows = [
        Row(
            (
                names[side],
                each.outcome,
                kl_text(each.kl),
                DASH if each.low is None else f"{kl_text(each.low)}–{kl_text(each.high)}",
                DASH if each.top1 is None else f"{each.top1:.1%}",
                f"{each.positions:,}",
            )
        )
        for side, each in found.items()
    ]
    floor = next((each.floor_kl for each in found.values() if each.floor_kl is not None), None)
    short_lists = "".join(
        f" · {side.upper()} is compared on the top {length} tokens"
        for side, each in found.items()
        if (length := each.list_length) and length < TOP
    )
    return Table(
        ("against A", "grade", "mean KL", "95% interval", "top-token match", "positions"),
        rows,
        range(2, 6),
        f"KL divergence in nats · the floor, A against itself: {kl_text(floor)}{short_lists}",
    )


def _kinds(duel: Duel, found: Mapping[Side, Quality]) -> Table:
    """The KL divergence by kind of prompt. Each side has a row and not a column, as there may be seven."""
    kinds = list(dict.fromkeys(kind for each in found.values() for kind in each.kinds))
    names = wording.side_names(duel)
    rows = [
        Row((names[side], *(kl_text(each.kinds.get(kind, Measure()).kl) for kind in kinds)))
        for side, each in found.items()
        if each.kinds and len(kinds) > 1
    ]
    return Table(("against A", *(one_line(kind, 40) or "other" for kind in kinds)), rows, range(1, len(kinds) + 1))


def _checks(duel: Duel, checked: Mapping[Side, Checked]) -> Table:
    def passed(seen: Expected | None) -> str:
        return DASH if not seen or seen.rate is None else f"{seen.passed} of {seen.passed + seen.failed}"

    def faults(each: Checked) -> str:
        # A wrong answer shows in the pass rate.
        said = ", ".join(f"{one.count} {one.check.words}" for one in each.faults if one.check != Check.WRONG_ANSWER)
        if not each.worse_than_a:
            return said or "none"
        return f"{said}; clearly worse than A" if said else "clearly worse than A"

    names = wording.side_names(duel)
    rows = [
        Row((names[side], f"{each.replies:,}", passed(each.expected), faults(each)))
        for side, each in checked.items()
        if each.replies
    ]
    return Table(("side", "replies", "expect passed", "faults"), rows, range(1, 3))


def _own_faults(duel: Duel, checked: Mapping[Side, Checked]) -> Table:
    rows = []
    for side, each in checked.items():
        for found in each.faults:
            if not found.own:
                continue
            example = f"prompt {found.example.started.round}"
            if found.quote and not duel.private:
                example += f": {one_line(found.quote)}"
            rows.append(Row((side.upper(), f"{found.own} {found.check.words}", example)))
    return Table(("side", "replies", "the first of them"), rows)


def _with_speed(experiment: Experiment, found: Mapping[Side, Quality]) -> Table:
    speeds, timed = _speeds(experiment), experiment.earlier
    standings = [speeds[side] for side in experiment.duel.sides if side in speeds]
    grades = [found.get(each.side) for each in standings]
    names = [("side", [each.name for each in standings])]
    figures = [
        ("decode tok/s", [each.cell for each in standings]),
        ("decode vs A (95%)", [_speed_gap(each) for each in standings]),
        memory_column(standings),
        ("mean KL", [kl_text(grade.kl) if grade else "" for grade in grades]),
    ]
    remarks = [("grade", [grade.outcome if grade else "baseline" for grade in grades])]
    rounds = len({run.started.round for run in timed.measured()}) if timed else 0
    source = f"Speed and memory are from a separate timed duel of {plural(rounds, 'round')} before the check"
    caption = " ".join([f"{source}, with no logprobs.", *_speed_doubts(standings)])
    return table_of_columns(names, figures, remarks, caption)


def _speed_gap(standing: Standing) -> str:
    if standing.flags:
        return " ".join(standing.flags)
    return DASH if standing.verdict and standing.verdict.unfair else standing.gap


def _speed_doubts(standings: list[Standing]) -> list[str]:
    """A sentence for each reason that left sides without a verdict on their speed."""
    sides_by_reason: dict[str, list[str]] = {}
    for each in standings:
        if each.verdict and each.verdict.outcome == "undecided":
            sides_by_reason.setdefault(each.outcome, []).append(each.side.upper())
    return [f"No verdict on the speed of {listed(sides)}: {reason}." for reason, sides in sides_by_reason.items()]


def _divergence_json(measure: Measure) -> DivergenceJson:
    kl, low, high, top1 = (rounded(value, 6) for value in (measure.kl, measure.low, measure.high, measure.top1))
    return DivergenceJson(kl, low, high, top1, measure.positions, measure.prompts)


def _timed_json(standing: Standing) -> TimedJson:
    return TimedJson(
        decode_tps=rounded(standing.value),
        peak_rss_bytes=whole(standing.summary.value(PEAK_RSS)),
        peak_vram_bytes=whole(standing.summary.value(PEAK_VRAM)),
        verdict=ratio_json(standing.verdict) if standing.verdict else None,
    )


def _checks_json(checked: Checked) -> ChecksJson:
    seen = checked.expected
    return ChecksJson(
        replies=checked.replies,
        faults={found.check: found.count for found in checked.faults},
        expected=ExpectedJson(seen.passed, seen.failed, seen.unfinished, seen.rate) if seen else None,
        worse_than_a=checked.worse_than_a,
    )


def _json(duel: Duel, found: Quality, speeds: Mapping[Side, Standing], checked: Mapping[Side, Checked]) -> QualityJson:
    both: tuple[Side, Side] = ("a", found.side)
    return QualityJson(
        outcome=found.outcome,
        divergence=_divergence_json(found),
        floor_kl=rounded(found.floor_kl, 6),
        reason=found.reason_text or None,
        reason_code=found.reason,
        clear=found.clear,
        deciding_kind=found.deciding_kind,
        cause=found.sign.text(found.side) if found.sign else None,
        cause_code=found.sign.cause if found.sign else None,
        top_tokens=found.list_length,
        kinds={kind: _divergence_json(each) for kind, each in found.kinds.items()},
        forks=[fork_json(pair, pair.fork, duel.private) for pair in found.forks if pair.fork],
        checks={side: _checks_json(checked[side]) for side in both},
        timed={side: _timed_json(speeds[side]) for side in both} if speeds else None,
    )
