"""What `llmduel explain` says of one side, for every format."""

import shlex
from collections.abc import Iterator

from backends.analysis.ceiling.limit import ceiling
from backends.analysis.ceiling.shortfall import why_not_judged
from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings import RULES
from backends.analysis.setups.slow_settings import spelled_change
from backends.analysis.setups.start_settings import effective
from backends.analysis.speed.figures import DECODE, PREFILL, TTFT
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import asked_figures, lead_figure, verdict, verdicts
from backends.commands.diagnose.diagnosis import Case, Diagnosis, Outcome, Trial, diagnosis, part_of
from backends.commands.diagnose.suspects import unchecked
from backends.engines.llama_cpp import LLAMA_CPP
from backends.model.requests import Settings
from backends.model.setup import SetupKey
from tui import wording
from tui.commands.diagnose.json_types import DiagnosisJson, SuspectJson, TrialJson
from tui.reports.ceiling import ceiling_sentence
from tui.reports.duel_charts import answer_charts, ratio_chart, ratio_row
from tui.reports.figure_tables import figures_table
from tui.reports.figure_words import capitalised, short_title, side_text
from tui.reports.gaps import change_cell, gap_clause, sureness
from tui.reports.json_verdict import verdicts_json
from tui.reports.overview import overview
from tui.reports.tables import Row, Table
from tui.reports.view import Account, HistoryRow, Page, View
from tui.wording import escape_controls, listed, one_line

_OUTCOMES = {
    Outcome.FASTER: "kept",
    Outcome.SLOWER: "worse",
    Outcome.TRADE_OFF: "loses on the other speed",
    Outcome.NONE: "no gain shown",
    Outcome.NOT_APPLIED: "did not take effect",
}
_SPOIL_THE_RUNS = {
    "truncated": "It truncated the prompt",
    "rejected_too_long": "It refused a prompt as too long",
    "server_changed": "The server changed during the runs",
    "slowing_down": "It slowed down from run to run",
}
"""The findings with which a server cannot be called sound, by code."""


class DiagnosisView(View):
    title = "why is it slow?"
    json_key = "explanation"

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        found = diagnosis(experiment)
        if not any(run.ok for run in found.alone.measured()):
            return "No reply was finished, so there is nothing to explain."
        if not experiment.duel.over:
            return _speed(found.alone)
        return _answer(found) if on_screen else f"{_speed(found.alone)} {_answer(found)}"

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        found = diagnosis(experiment)
        trials = sum(case.trial is not None for case in found.cases)
        figures = figures_table(experiment.only(found.alone).duel, detailed)
        return Account(
            summary=list(_sentences(found, experiment)),
            method=f"explain, with {wording.plural(trials, 'change')} tried",
            figures=figures,
            sections={"Suspects, likeliest first": _table(found)} if found.cases else {},
            commands=_commands(found),
        )

    def page(self, experiment: Experiment, account: Account) -> Page:
        found = diagnosis(experiment)
        alone = experiment.only(found.alone).duel
        ratios = [
            ratio_row(
                f"{_spelled(found.alone, case.suspect.change)}: {lead_figure(case.trial.part).title}",
                case.trial.judged,
                _OUTCOMES.get(case.trial.outcome, "no verdict"),
            )
            for case in found.cases
            if case.trial
        ]
        trials = ratio_chart("Each change, after against before", ratios, experiment.duel)
        tables = {"": overview(alone, detailed=False), **account.sections}
        return Page([*trials, *answer_charts(alone)], tables, {"Every figure": overview(alone, detailed=True)})

    def method(self, experiment: Experiment) -> list[str]:
        said = "llmduel measured the server as it was, and looked for known causes in its settings and sensors."
        if len(experiment.parts) > 1:
            said += " Then it measured each change that it could make, before against after."
        return [said, *super().method(experiment)]

    def json(self, experiment: Experiment) -> DiagnosisJson:
        found = diagnosis(experiment)
        own = [case.suspect for case in found.cases]
        tried = sorted((case for case in found.cases if case.trial), key=lambda case: _place(experiment, case))
        last = part_of(found.result) if found.result else None
        return DiagnosisJson(
            suspects=[SuspectJson(each.code, each.title, each.cost, each.change) for each in own],
            steps=[_trial_json(found.alone, case, case.trial) for case in tried if case.trial],
            gain=verdicts_json(verdicts(found.result)) if found.result else None,
            command=(last and last.command) or None,
            check=(last and last.check) or None,
            unchecked=unchecked(found.alone),
        )

    def announcement(self, experiment: Experiment, place: int) -> str:
        part = part_of(experiment.parts[place])
        if part.kind == "alone":
            return "Measuring decode and prefill."
        if part.kind == "together":
            return "Measuring all the changes that won, against the server as it was."
        start = f"Trial {place} of {part.trials}: {_spelled(experiment.parts[0], part.change)}, before against after."
        return f"{start} The server reloads its model for that option, and back." if part.reloads else start

    def parts_left(self, experiment: Experiment) -> int | None:
        part = part_of(experiment.duel)
        if part.kind == "alone":
            return None
        return 0 if part.kind == "together" else part.trials + 1 - len(experiment.parts)

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        return usual._replace(sent="explain")


def _place(experiment: Experiment, case: Case) -> int:
    return next(place for place, part in enumerate(experiment.parts) if case.trial and part is case.trial.part)


def _spelled(alone: Duel, change: Settings) -> str:
    return one_line(spelled_change(alone, "a", change))


def _speed(alone: Duel) -> str:
    if ceiling(alone, "a").share is not None:
        return ceiling_sentence(alone, "a")
    summary = summarise(alone, "a")
    if summary.value(DECODE) is None:
        return "Its replies gave no decode speed."
    return f"It decodes at {side_text(DECODE, summary)}."


def _answer(found: Diagnosis) -> str:
    if found.result:
        change = part_of(found.result).change
        causes = [
            case.suspect.title for case in found.cases if case.proved and case.suspect.change.items() <= change.items()
        ]
        return f"It is slowed by {listed(causes)}: with {_spelled(found.alone, change)} it {_gains(found.result)}."
    # A sound GPU reaches its power limit too.
    cases = [case for case in found.cases if case.suspect.code != "power_cap"]
    if open_cases := [case for case in cases if not case.cleared]:
        first = open_cases[0]
        if first.trial and first.trial.outcome is Outcome.NONE:
            return f"The first suspect is {first.suspect.title}, but its change showed no gain."
        return f"The likeliest cause, not proved: {first.suspect.title}."
    if any(case.suspect.code == "cpu_offload" for case in cases):
        return "Part of the model is on the CPU, and no change that was tried made it faster."
    return _without_a_suspect(found.alone)


def _without_a_suspect(alone: Duel) -> str:
    trouble = next((words for code, words in _SPOIL_THE_RUNS.items() if any(RULES[code](alone))), "")
    if failed := sum(run.failed for run in alone.runs):
        trouble = trouble or f"{failed} of its {len(alone.runs)} requests failed"
    if trouble:
        return f"{trouble}, so llmduel cannot say that it is healthy."
    if not alone.ran_to_end:
        return "It was not measured to the end."
    if any(RULES["below_ceiling"](alone)):
        return "It is far below its ceiling, and llmduel found no cause."
    if why_not_judged(alone, "a"):
        return "llmduel found no suspect, but has no ceiling to judge its speed by."
    return "Nothing is wrong that llmduel can see."


def _gains(part: Duel) -> str:
    """Each speed on which B has won."""
    gains = []
    for figure in (DECODE, TTFT if TTFT in asked_figures(part) or not verdict(part, PREFILL).ratio else PREFILL):
        if (judged := verdict(part, figure)).outcome == "b":
            gains.append(f"{gap_clause(figure, judged, '', 'before').strip()}{sureness(judged)}")
    return ", and ".join(gains)


def _cautions(found: Diagnosis) -> Iterator[str]:
    """What to know before pasting a line."""
    check = "the line below" if found.result and part_of(found.result).check else "llmduel quality"
    if found.result and sum(case.proved for case in found.cases) > 1 and part_of(found.result).kind == "trial":
        yield "The changes were not shown to win together, so that gain and the line to paste are the first one's."
    if _on_a_copy(found) and any(run.peaks.gpus for run in found.alone.measured()):
        yield "The copy needs room on the GPU too. If there is none, stop the server and give explain its program."
    for case in found.cases:
        if case.proved and case.suspect.alters_output:
            yield f"{_spelled(found.alone, case.suspect.change)} can alter the replies: check it with {check}."
        if case.proved and SetupKey.CONTEXT in case.suspect.change:
            yield f"Prompts of over {case.suspect.change[SetupKey.CONTEXT]:,} tokens will no longer fit."


def _sentences(found: Diagnosis, experiment: Experiment) -> Iterator[str]:
    yield from _cautions(found)
    if (ended := experiment.duel.ended) and ended.cancelled and any(case.suspect.change for case in found.cases):
        yield "It was stopped early, so not every change was tried."
    if not any(run.ok for run in found.alone.measured()):
        return
    if ceiling(found.alone, "a").share is None:
        yield ceiling_sentence(found.alone, "a")
    elif unjudged := why_not_judged(found.alone, "a"):
        yield f"That share is not judged: {unjudged}."
    elif not found.cases:
        yield "Sound set-ups reach a third to nine tenths of the ceiling, so the share cannot show a fault of 20%."
    if missing := unchecked(found.alone):
        yield f"Not checked, as llmduel cannot see them here: {listed(missing)}."


def _table(found: Diagnosis) -> Table:
    rows = []
    for case in found.cases:
        change = _spelled(found.alone, case.suspect.change) if case.suspect.change else ""
        cells = (capitalised(case.suspect.title), case.suspect.cost, change, _result(case))
        rows.append(Row(cells, "differs" if case.proved else "main"))
    caption = "Each is measured after the change against before it. In brackets: the 95% interval."
    has_ratio = any(case.trial and case.trial.judged.ratio for case in found.cases)
    return Table(("suspect", "expected cost", "change", "measured"), rows, caption=caption if has_ratio else "")


def _result(case: Case) -> str:
    if (trial := case.trial) is None:
        return "not tried"
    if trial.failure:
        what = "failed" if trial.outcome is Outcome.FAILED else "the server failed without it"
        return f"{what}: {one_line(trial.failure.message, 120)}"
    said = _OUTCOMES.get(trial.outcome) or trial.judged.reason or "not measured"
    if trial.judged.ratio is None or trial.judged.unfair:
        return said
    return f"{short_title(lead_figure(trial.part))} {change_cell(trial.judged)}, {said}"


def _commands(found: Diagnosis) -> dict[str, str]:
    lines = {}
    if found.result:
        part = part_of(found.result)
        lines["To send in each request" if part.reloads else "To start it so"] = part.command
        lines["To check that its output is still right"] = part.check
    lines["To try the changes, on a copy that llmduel starts"] = _on_a_copy(found)
    return {title: escape_controls(line) for title, line in lines.items() if line}


def _on_a_copy(found: Diagnosis) -> str:
    """For a llama-server that was already running, which llmduel must leave as it is."""
    alone, backend = found.alone, found.alone.backends.get("a")
    change = {name: value for case in found.cases if not case.trial for name, value in case.suspect.change.items()}
    if not (change and backend and backend.engine == LLAMA_CPP.name and backend.origin is None):
        return ""
    program, weights = alone.setups["a"].files or ("PATH/TO/llama-server", "MODEL.gguf")
    arguments = f"b:{spelled_change(alone, 'a', change)}"
    sides = backend.url, f"{program}#{weights}"
    return shlex.join(["llmduel", "run", *sides, "--like", "b:a", "--args", arguments, "--on", "decode,prefill"])


def _trial_json(alone: Duel, case: Case, trial: Trial) -> TrialJson:
    name, value = next(iter(case.suspect.change.items()))
    return TrialJson(
        setting=name,
        before=effective(alone, "a").get(name),
        after=value,
        change=case.suspect.change,
        on=lead_figure(trial.part).on,
        outcome=trial.outcome,
        ratio=trial.judged.ratio,
        low=trial.judged.low,
        high=trial.judged.high,
        reason=trial.failure.message if trial.failure else trial.judged.reason,
        alters_output=case.suspect.alters_output,
    )
