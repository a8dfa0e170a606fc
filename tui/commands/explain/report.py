"""What `llmduel explain` says, for every format."""

from collections.abc import Iterator
from dataclasses import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings import RULES
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Undecided, Verdict
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.commands.explain.explanation import (
    Effect,
    Explanation,
    Owner,
    Share,
    StepResult,
    explained_figure,
    explanation,
    has_gap,
    owner,
    part_of,
    shows_no_gap,
)
from backends.engines.table import engine_of
from backends.model.observations import Finding
from backends.model.requests import Side
from tui import wording
from tui.commands.explain.json_types import ExplanationJson, RemainingJson, ShareJson, StepJson
from tui.reports.charts import Chart
from tui.reports.duel_charts import answer_charts, ratio_chart, ratio_row
from tui.reports.figure_words import against_baseline, outcome
from tui.reports.gaps import change_cell, gap_clause, sureness
from tui.reports.headline import loss_sentences, ruled_out
from tui.reports.json_verdict import ratio_json
from tui.reports.overview import overview
from tui.reports.tables import Row, Table
from tui.reports.view import Account, HistoryRow, Page, View
from tui.wording import DASH, one_line

_VALUE_CHARS = 40
_EFFECTS = {
    Effect.FASTER: "faster",
    Effect.SLOWER: "slower",
    Effect.NONE: "no effect",
    Effect.NOT_APPLIED: "did not take effect",
    Effect.CANNOT_SET: "llmduel cannot set it",
    Effect.NOT_MEASURED: "not measured",
}
_OWNERS = {Owner.ENGINE: "the engine and its build", Owner.BUILD: "the build"}


class ExplainView(View):
    json_key = "explanation"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        names = wording.spoken_names(experiment.parts[0])
        return " ".join([_headline(explanation(experiment), names), *_other_gaps(experiment)])

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        found = explanation(experiment)
        method = f"explain, in {wording.plural(len(experiment.parts), 'comparison')}"
        return Account(list(_sentences(found, experiment)), method, _table(found))

    def page(self, experiment: Experiment, account: Account) -> Page:
        first = experiment.parts[0]
        charts = [*_chart(explanation(experiment), first), *answer_charts(first)]
        return Page(charts, {"": account.figures, "The sides as they were": overview(first, detailed=False)}, {})

    def method(self, experiment: Experiment) -> list[str]:
        said = "llmduel measured the gap between the sides as they were."
        if len(experiment.parts) > 1:
            said += (
                " Then it changed one difference at a time on one side, and measured that side before against after."
                " A step's share is the logarithm of its ratio over that of the gap."
            )
        return [said, *super().method(experiment)]

    def json(self, experiment: Experiment) -> ExplanationJson:
        found = explanation(experiment)
        steps = [_step_json(step, found.figure) for step in found.steps]
        return ExplanationJson(found.figure.on, ratio_json(found.gap), found.moved, steps, _remaining_json(found))

    def announcement(self, experiment: Experiment, place: int) -> str:
        duel = experiment.parts[place]
        part = part_of(duel)
        if part.kind == "gap":
            return "Measuring the gap. Then each setting that differs gets a step of its own."
        if part.kind == "remaining":
            return "Measuring what remains."
        found = explanation(experiment)
        moved = found.moved or "b"
        start = f"Step {place} of {part.steps}: {wording.step_name(duel)} on {moved.upper()}, before against after."
        if place > 1:
            return start
        gap = gap_clause(found.figure, found.gap, "B", "A")
        return f"{gap}. They differ in {wording.listed(map(_name, found.steps))}.\n{start}"

    def parts_left(self, experiment: Experiment) -> int | None:
        part = part_of(experiment.duel)
        if part.kind == "gap":
            return None
        return 0 if part.kind == "remaining" else part.steps - len(experiment.parts) + 2

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent="explain")


def _headline(found: Explanation, names: dict[Side, str]) -> str:
    gap, figure = found.gap, found.figure
    if gap.outcome == "same":
        return f"There is no gap to explain: {gap_clause(figure, gap, names['b'], names['a'])}{sureness(gap)}."
    if not has_gap(gap):
        return f"No gap in {figure.title} was shown, so no step was measured: {gap.reason}{ruled_out(gap)}."
    answer = f"{gap_clause(figure, gap, names['b'], names['a'])}{sureness(gap)}."
    if not (causes := _causes(found)):
        return answer
    return f"{answer} The {'causes are' if len(causes) > 1 else 'cause is'} {wording.listed(causes)}."


def _other_gaps(experiment: Experiment) -> list[str]:
    """What else the first comparison showed, which the steps do not explain."""
    first = experiment.parts[0]
    sentences = loss_sentences(first)
    for figure in asked_figures(first):
        if figure is not explained_figure(first) and has_gap(judged := verdict(first, figure)):
            sentences.append(f"{gap_clause(figure, judged, 'B', 'A')}: --on {figure.on} explains that.")
    return sentences


def _causes(found: Explanation) -> list[str]:
    """What was shown to make the gap, the largest share first."""
    shares = [(step.share.value, _name(step)) for step in found.steps if step.share and step.share.value > 0]
    rest = found.remaining_share
    if found.last and rest and rest.value > 0 and (cause := _remaining_cause(found, found.last)):
        shares.append((rest.value, cause))
    return [name for _, name in sorted(shares, reverse=True)]


def _name(step: StepResult) -> str:
    return one_line(step.change.setting, _VALUE_CHARS)


def _unmatched(found: Explanation) -> list[str]:
    return [_name(step) for step in found.steps if not step.kept]


def _generic_build(found: Explanation) -> Finding | None:
    """The finding of a generic build on the side that is still the slower. On the other, it is no cause."""
    if not (found.last and found.remaining and has_gap(found.remaining)):
        return None
    slower = "a" if found.remaining.outcome == "b" else "b"
    return next((each for each in RULES["generic_build"](found.last) if each.side == slower), None)


def _remaining_cause(found: Explanation, last: Duel) -> str | None:
    """The cause of the gap that remains. None where a setting that still differs could be it."""
    if _unmatched(found):
        return None
    if (generic := _generic_build(found)) and generic.side:
        return f"{generic.side.upper()}'s generic build"
    return _OWNERS.get(owner(last))


def _sentences(found: Explanation, experiment: Experiment) -> Iterator[str]:
    if not has_gap(found.gap):
        if found.gap.outcome != "same" and shows_no_gap(found.gap):
            yield wording.TO_NARROW
        elif found.gap.cause is Undecided.TOO_FEW_ROUNDS:
            yield "A verdict takes at least four rounds: give a longer --time-limit, or more --rounds."
        return
    if not found.steps:
        yield "No setting that llmduel can see differs."
    elif not found.moved:
        yield _what_to_run(experiment.parts[0])
    elif found.moved == "a":
        yield "llmduel cannot restart B, so it gave side A the settings of B, one at a time."
    if found.last and found.remaining:
        yield from _on_remaining(found, found.last, found.remaining)
    if (ended := experiment.duel.ended) and ended.cancelled:
        yield "It was stopped early, so the explanation is incomplete."
    if sum(step.kept for step in found.steps) > 1:
        yield "The changes add up from the top row down, so the shares depend on that order."


def _on_remaining(found: Explanation, last: Duel, remaining: Verdict) -> Iterator[str]:
    if shows_no_gap(remaining):
        yield "After these steps the sides cannot be told apart."
    if not has_gap(remaining):
        return
    suspects = []
    if owned_by := _OWNERS.get(owner(last)):
        suspects.append(owned_by)
    if unmatched := _unmatched(found):
        suspects.append(f"what still differs ({', '.join(unmatched)})")
    subject = "What remains" if any(step.kept for step in found.steps) else "The gap"
    if suspects:
        yield f"{subject} belongs to {', or to '.join(suspects)}."
    else:
        yield f"{subject} has no cause that llmduel can see: no difference in build or settings was found for it."
    if generic := _generic_build(found):
        yield wording.escape_controls(generic.message)


def _what_to_run(first: Duel) -> str:
    program = engine_of(first.backends["b"]).program
    side = f"PATH/TO/{program}" if program else "NAME"
    how = "with B's flags in --args" if program else "with B's command under [backends.NAME] in llmduel.toml"
    return (
        "llmduel can start neither server, so it measured no step. Restart B with one of A's values at a time, "
        f"or let llmduel start it: `llmduel explain {one_line(first.backends['a'].url)} {side} --model MODEL`, {how}."
    )


def _value(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value is None else one_line(str(value), _VALUE_CHARS)


def _reason(step: StepResult, figure: JudgedFigure) -> str:
    if step.share:
        return against_baseline(step.judged, figure)
    if step.failure:
        return f"failed: {one_line(step.failure.message)}"
    if step.effect is Effect.NONE and step.judged.outcome != "same":
        return "no effect shown"
    if step.effect is not Effect.UNDECIDED:
        return _EFFECTS[step.effect]
    # The sides of a step are one server, before and after.
    names = {"a": "before", "b": "after"}
    return outcome(replace(step.judged, culprits=tuple(names.get(each, each) for each in step.judged.culprits)), figure)


def _share(share: Share | None) -> str:
    return f"{share.value:.0%} ({share.low:.0%} to {share.high:.0%})" if share else DASH


def _values(step: StepResult) -> list[str]:
    """The setting's value before the step, and after it."""
    pairs = zip((step.change.before, step.change.after), step.change.assumed, strict=True)
    return [f"{_value(value)} (assumed)" if assumed else _value(value) for value, assumed in pairs]


def _differences_table(found: Explanation) -> Table:
    """The settings that differ, for an explanation in which no step was measured."""
    rows = []
    for step in found.steps:
        before, after = _values(step)
        of_a, of_b = (before, after) if found.moved == "a" else (after, before)
        rows.append(Row((_name(step), of_a, of_b)))
    return Table(("differs", "A", "B"), rows)


def _table(found: Explanation) -> Table:
    moved = (found.moved or "b").upper()
    if all(step.effect in (Effect.CANNOT_SET, Effect.NOT_MEASURED) for step in found.steps):
        return _differences_table(found)
    rows = [Row(("gap", "B vs A", change_cell(found.gap), "", outcome(found.gap, found.figure)))]
    for step in found.steps:
        change = " → ".join(_values(step))
        cells = (_name(step), change, change_cell(step.judged), _share(step.share), _reason(step, found.figure))
        rows.append(Row(cells, "differs" if step.share else "main"))
    if rest := found.remaining:
        said = "none shown" if shows_no_gap(rest) else outcome(rest, found.figure)
        rows.append(Row(("remaining", "B vs A", change_cell(rest), _share(found.remaining_share), said)))
    caption = f"A step's effect is on {moved}'s {found.figure.title}, after the change against before it."
    return Table(("", "change", "effect (95%)", "share of the gap", "result"), rows, caption=caption)


def _chart(found: Explanation, first: Duel) -> list[Chart]:
    """The gap, each step and what remains. There is none before a step has been measured."""
    if not any(step.judged.ratio for step in found.steps):
        return []
    moved = found.moved or "b"
    ratios = [ratio_row("The gap: B against A", found.gap, "")]
    for step in found.steps:
        said = f"{step.share.value:.0%} of the gap" if step.share else _reason(step, found.figure)
        ratios.append(ratio_row(f"{_name(step)}: {' → '.join(_values(step))}", step.judged, said, moved))
    if found.remaining:
        ratios.append(ratio_row("What remains: B against A", found.remaining, ""))
    note = f"A step is {moved.upper()} after the change against {moved.upper()} before it."
    return ratio_chart(f"What each difference does to {found.figure.title}", ratios, first, note)


def _step_json(step: StepResult, figure: JudgedFigure) -> StepJson:
    return StepJson(
        setting=step.change.setting,
        before=step.change.before,
        after=step.change.after,
        outcome=step.effect.name.lower(),
        ratio=step.judged.ratio,
        low=step.judged.low,
        high=step.judged.high,
        reason=None if step.share else _reason(step, figure),
        share=_share_json(step.share),
    )


def _remaining_json(found: Explanation) -> RemainingJson | None:
    if not (found.last and found.remaining):
        return None
    generic = _generic_build(found)
    return RemainingJson(
        verdict=ratio_json(found.remaining),
        share=_share_json(found.remaining_share),
        belongs_to=owner(found.last) if has_gap(found.remaining) else None,
        cause=generic.code if generic else None,
    )


def _share_json(share: Share | None) -> ShareJson:
    return ShareJson(share.value, share.low, share.high) if share else ShareJson(None, None, None)
