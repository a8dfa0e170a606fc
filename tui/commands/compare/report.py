"""What `llmduel compare` says, for the terminal and as JSON."""

from msgspec.structs import asdict
from rich.console import Group, RenderableType
from rich.text import Text

from backends.analysis.experiment import Experiment
from backends.analysis.setups.labels import label
from backends.analysis.speed.fairness import Sample
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import judged_figures
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.summary import summarise
from backends.analysis.speed.verdicts import asked_figures
from backends.commands import command_of
from backends.commands.compare import AGES, Difference, Match, differing, method
from tui import wording
from tui.commands.compare.json_types import (
    ChangeJson,
    CompareJson,
    DifferenceJson,
    MatchJson,
    RecordingJson,
    SampleJson,
)
from tui.reports.figure_tables import figure_rows, shown_figures, side_by_side
from tui.reports.figure_words import outcome, side_text
from tui.reports.gaps import change_cell, comparison, equality, gap_clause, in_text, signed, sureness
from tui.reports.headline import loss_text
from tui.reports.json_object import encoded, rounded
from tui.reports.json_report import FORMAT
from tui.reports.json_verdict import verdict_json
from tui.reports.tables import Row, Table
from tui.reports.terminal_table import drawn_table

_UNPAIRED = (
    "The two were recorded at different times, so the interval leaves out drift, such as heat or other load. "
    "To rule that out, run both set-ups in one `llmduel run`."
)
_OUTCOMES = dict(zip("ab", AGES, strict=True))
_CELL_CHARS = 60


def change_table(recordings: dict[str, tuple[str, Experiment]], found: list[Match], choice: str = "") -> RenderableType:
    """`recordings` has the name and the content of each, by age. `choice` says how llmduel chose them, if it did."""
    is_sweep = bool(found[0].new.part.step.varied)
    headlines = [_sweep_headline(found)] if is_sweep else map(_headline, found)
    lines: list[RenderableType] = [Text(headline, "bold") for headline in headlines]
    lines += [Text(_UNPAIRED), Text()]
    if choice:
        lines.append(Text(choice))
    for age, (name, experiment) in recordings.items():
        sides = (f"{side.upper()} {label(experiment.parts[0], side)}" for side in experiment.parts[0].sides)
        lines.append(Text(wording.one_line(" · ".join((f"{age.upper()} {name}", _date(experiment), *sides)), 600)))
        if alone := _unmatched(age, experiment, found):
            lines.append(Text(f"Left out, as only {age.upper()} has them: {', '.join(alone)}."))
    if is_sweep:
        lines.append(drawn_table(_changes(found)))
    else:
        for match in found:
            lines += [Text(), Text(_name(match), "bold"), drawn_table(_figures(match))]
    rows = [
        Row(tuple(wording.one_line(cell, _CELL_CHARS) for cell in (kind, where, each.name, each.old, each.new)))
        for kind, where, each in _differences(found)
    ]
    if not rows:
        return Group(*lines, Text("No difference was recorded in machine, prompt or settings."))
    return Group(*lines, Text("What differs", "bold"), drawn_table(Table(("in", "side", "", "OLD", "NEW"), rows)))


def change_json(recordings: dict[str, tuple[str, Experiment]], found: list[Match]) -> bytes:
    (old_name, old), (new_name, new) = recordings.values()
    differences = [
        DifferenceJson(kind, letter.lower() or None, each.name, each.old, each.new)
        for kind, letter, each in _differences(found)
    ]
    result = CompareJson(
        format=FORMAT,
        old=RecordingJson(old_name, _date(old), _unmatched("old", old, found)),
        new=RecordingJson(new_name, _date(new), _unmatched("new", new, found)),
        matches=[_match_json(match) for match in found],
        differences=differences,
    )
    return encoded(result)


def _match_json(match: Match) -> MatchJson:
    return MatchJson(
        point=match.new.part.step.value_of(match.new.side),
        old=_sample_json(match.old),
        new=_sample_json(match.new),
        verdicts={key: _change_json(judged) for key, judged in match.verdicts.items()},
    )


def _sample_json(sample: Sample) -> SampleJson:
    summary = summarise(sample.part, sample.side)
    medians = {figure.key: rounded(summary.value(figure)) for figure in judged_figures()}
    return SampleJson(sample.side, label(sample.part, sample.side), summary.counted, medians)


def _change_json(judged: Verdict) -> ChangeJson:
    keys = asdict(verdict_json(judged))
    del keys["starts"]
    keys["outcome"] = _OUTCOMES.get(judged.outcome, judged.outcome)
    return ChangeJson(**keys)


def _date(experiment: Experiment) -> str:
    return started.date if (started := experiment.parts[0].started) else ""


def _unmatched(age: str, experiment: Experiment, found: list[Match]) -> list[str]:
    samples: list[Sample] = [getattr(match, age) for match in found]
    sides = [side.upper() for side in experiment.parts[0].sides if all(sample.side != side for sample in samples)]
    matched = [sample.part.step for sample in samples]
    parts = [part for part in command_of(experiment).comparable_parts(experiment) if part.step not in matched]
    return [*sides, *(wording.step_name(part) for part in parts if part.step.name)]


def _name(match: Match) -> str:
    old, new = (f"{each.side.upper()} ({label(each.part, each.side)})" for each in (match.old, match.new))
    where = f" at {wording.step_name(match.new.part)}" if match.new.part.step.name else ""
    return wording.one_line(new if old == new else f"{new}, which was {old}") + where


def _outcome(judged: Verdict, figure: JudgedFigure) -> str:
    age = _OUTCOMES.get(judged.outcome)
    return f"{age.upper()} {figure.verb} {figure.better}" if age else outcome(judged, figure)


def _headline(match: Match) -> str:
    sentences = [_answer(figure, match.verdicts[figure.key]) for figure in asked_figures(match.new.part)]
    for side, age in _OUTCOMES.items():
        if lost := [loss_text(loss) for loss in match.other_losses if loss.loser == side]:
            sentences.append(f"{age.upper()} loses on {wording.listed(lost)}.")
    return f"{_name(match)}: {' '.join(sentences)}"


def _sweep_headline(found: list[Match]) -> str:
    """Counts the cells, each a side at a point, in which NEW is worse and in which it is better."""
    sentences = []
    for figure in _changed_figures(found):
        for winner in ("a", "b"):
            cells = [match for match in found if match.verdicts[figure.key].outcome == winner]
            if not cells:
                continue
            won = [match.verdicts[figure.key] for match in cells]
            ratios = [each.ratio or 1 for each in won]
            where = f"for {_name(cells[0])}" if len(cells) == 1 else f"in {len(cells)} of {len(found)} cells"
            sentences.append(f"NEW {comparison(figure, ratios)} OLD {where}{in_text(won)}.")
    lead = asked_figures(found[0].new.part)[0]
    judged = [match.verdicts[lead.key] for match in found]
    if not any(each.has_winner for each in judged):
        same = sum(each.outcome == "same" for each in judged)
        reasons = "; ".join(dict.fromkeys(each.reason for each in judged if each.reason))
        shown = f"NEW {equality(lead)} OLD in {same} of {len(found)} cells." if same else ""
        rest = f"No verdict on {lead.title}{' in the rest' if same else ''}: {reasons}." if reasons else ""
        sentences.insert(0, f"{shown} {rest}".strip())
    return " ".join(sentences)


def _changed_figures(found: list[Match]) -> list[JudgedFigure]:
    """Those of `--on`, and any other on which either recording clearly loses in some cell."""
    lost_on = (loss.figure for match in found for loss in match.other_losses)
    return list(dict.fromkeys((*asked_figures(found[0].new.part), *lost_on)))


def _changes(found: list[Match]) -> Table:
    """A sweep's cells, each with a row for every figure that matters."""
    rows = []
    for match in found:
        rows.append(Row((_name(match), "", "", "", "")))
        both = [summarise(sample.part, sample.side) for sample in (match.old, match.new)]
        for figure in _changed_figures([match]):
            judged = match.verdicts[figure.key]
            values = (side_text(figure, summary) for summary in both)
            rows.append(Row((figure.title, *values, change_cell(judged), _outcome(judged, figure)), "minor"))
    return Table(("median", "OLD", "NEW", "change (95%)", "verdict"), rows, range(1, 3))


def _answer(figure: JudgedFigure, judged: Verdict) -> str:
    if judged.outcome != "undecided":
        return f"{gap_clause(figure, judged, 'NEW', 'OLD')}{sureness(judged)}."
    no_verdict = f"No verdict on {figure.title}: {judged.reason}."
    if judged.unfair or judged.ratio is None:
        return no_verdict
    return f"{no_verdict} NEW measured {signed(judged.ratio)}% against OLD{sureness(judged)}."


def _figures(match: Match) -> Table:
    both = [summarise(sample.part, sample.side) for sample in (match.old, match.new)]
    wanted = [*asked_figures(match.new.part), *(loss.figure for loss in match.other_losses)]
    rows = [
        *figure_rows(shown_figures(both, False, wanted), both, match.verdicts, False, _outcome),
        Row(("runs counted", *(str(each.counted) for each in both))),
    ]
    return side_by_side(("median", "OLD", "NEW", "change (95%)", "verdict"), rows, len(both))


def _differences(found: list[Match]) -> list[tuple[str, str, Difference]]:
    """Each difference once, after its kind and the letter of the new recording's side, which may be empty."""
    old, new = found[0].old.part, found[0].new.part
    seen = [("machine", "", difference) for difference in differing(old.machine, new.machine)]
    seen += [("method", "", difference) for difference in differing(method(old), method(new))]
    for match in found:
        if not match.same_prompts and match.old.runs and match.new.runs:
            seen.append(("prompt", "", Difference("text", _prompts(match.old), _prompts(match.new))))
        seen += [("settings", match.new.side.upper(), difference) for difference in match.settings]
    return list(dict.fromkeys(seen))


def _prompts(sample: Sample) -> str:
    prompts = sample.prompts
    words = wording.plural(sum(len(prompt.text) for prompt in prompts), "character")
    if len(prompts) > 1:
        words = f"{len(prompts)} prompts, {words}"
    if not sample.part.private:
        words += f": {wording.one_line(prompts[0].text, 30)}"
    return words
