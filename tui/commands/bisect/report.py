"""What `llmduel bisect` says, as it goes and in every format."""

from collections.abc import Iterator

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.run import Run
from backends.analysis.setups.short_names import short_names
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.judging import Verdict
from backends.analysis.speed.verdicts import asked_figures, verdict
from backends.commands.bisect.search import Bisection, Outcome, bisection, may_be_crowding, steps_needed
from backends.commands.bisect.steps import BisectStep, Candidate, part_of
from backends.model.errors import sentence
from backends.model.requests import Side
from tui import wording
from tui.commands.bisect.charts import charts
from tui.commands.bisect.json_types import BisectJson, SkippedJson, StepJson
from tui.commands.quality.forks import forks_of
from tui.reports.gaps import change_cell, gap_clause, signed, sureness
from tui.reports.headline import loss_sentences, ruled_out
from tui.reports.history import NAME_CHARS
from tui.reports.repeat import repeat_of
from tui.reports.tables import Row, Table
from tui.reports.view import Account, HistoryRow, Page, View
from tui.wording import DASH, one_line

_TRAITS = {
    "decode": "decodes more slowly",
    "prefill": "prefills more slowly",
    "load": "loads more slowly",
    "memory": "uses more memory",
    "energy": "uses more energy",
    "quality": "gives worse output",
    "fails": "fails",
}
_SUBJECTS = {"quality": "output", "fails": "failures"}
_STRIP_CELLS, _MOST_NAMED, _SUBJECT_CHARS = 40, 8, 100
_ANSWERS = (Outcome.FOUND, Outcome.RANGE, Outcome.UNCONFIRMED)


class BisectView(View):
    json_key = "bisect"
    shows_memory = True

    def headline(self, experiment: Experiment, on_screen: bool = False) -> str:
        found, ends = bisection(experiment.parts), experiment.parts[0]
        # With no build to blame, the ends may yet differ in a figure that was not asked for.
        names: dict[Side, str] = {"a": _name(found, 0), "b": _name(found, -1)}
        if found.outcome is not Outcome.NO_GAP or not found.figure:
            return _headline(found)
        return " ".join([_headline(found), *_left_open(ends, found.figure), *loss_sentences(ends, names)])

    def account(self, experiment: Experiment, detailed: bool) -> Account:
        found, command = bisection(experiment.parts), repeat_of(experiment).line
        return Account(
            summary=list(_sentences(found)),
            method=f"bisect on {_subject(found)}, over {len(found.search.builds):,} builds",
            figures=_table(found),
            forks=forks_of(experiment.duel),
            commands={"To repeat the search": wording.escape_controls(command)} if command else {},
        )

    def page(self, experiment: Experiment, account: Account) -> Page:
        return Page(charts(bisection(experiment.parts), experiment.duel), {"": account.figures}, {})

    def method(self, experiment: Experiment) -> list[str]:
        found = bisection(experiment.parts)
        search = (
            f"llmduel first compared the two ends of {len(found.search.builds):,} builds. "
            "Where they differ, it halves the builds between them, each against the good end, "
            "and then compares the two at the boundary on new starts."
        )
        if found.search.test == "quality":
            return [search, "A build is bad if its predictions, by their KL divergence, are graded worse."]
        if found.search.test == "fails":
            return [search, "A build is bad if it does not start, or if it fails a request."]
        return [search, *super().method(experiment)]

    def earlier_command(self, experiment: Experiment) -> str:
        return part_of(experiment.parts[0]).command

    def json(self, experiment: Experiment) -> BisectJson:
        return _json(bisection(experiment.parts))

    def announcement(self, experiment: Experiment, place: int) -> str:
        if place:
            found = bisection(experiment.parts[:place])
        else:
            search = bisection(experiment.parts[:1]).search
            found = Bisection(search, list(search.earlier))
        return _progress(found, part_of(experiment.parts[place]).step, after_a_step=place > 0)

    def parts_left(self, experiment: Experiment) -> int | None:
        if len(experiment.parts) == 1:
            return None
        if part_of(experiment.duel).step.kind == "confirmation":
            return 0
        # The steps after this one, and the confirmation.
        return steps_needed(*bisection(experiment.parts[:-1]).bounds)

    def line_start(self, duel: Duel, run: Run) -> str:
        return "  "

    def history_row(self, experiment: Experiment, usual: HistoryRow) -> HistoryRow:
        builds = bisection(experiment.parts[:1]).search.builds
        ends = short_names({place: one_line(builds[place].short_name) for place in (0, -1)}, NAME_CHARS)
        return HistoryRow(list(ends.values()), "bisect")


def _left_open(ends: Duel, searched: JudgedFigure) -> Iterator[str]:
    """A sentence for each other figure of `--on` in which the ends may yet differ."""
    for figure in asked_figures(ends):
        judged = verdict(ends, figure)
        if figure is not searched and judged.outcome == "undecided":
            yield f"No verdict on {figure.title}: {judged.reason}{ruled_out(judged)}."


def _subject(found: Bisection) -> str:
    return found.figure.title if found.figure else _SUBJECTS[found.search.test]


def _trait(found: Bisection) -> str:
    """What a bad build does."""
    return _TRAITS.get(found.figure.on if found.figure else found.search.test, f"has a longer {_subject(found)}")


def _progress(found: Bisection, step: BisectStep, after_a_step: bool) -> str:
    """What the last step showed, the builds that are left, and the step that begins."""
    a, b = _name(found, step.a), _name(found, step.b)
    if step.kind == "ends":
        return f"Checking that the ends differ: {a} against {b}."
    last, (good, bad) = found.steps[-1], found.bounds
    name, figure = _name(found, last.b), _figure(found, last)
    said = f"Skipped: {figure}." if figure.startswith(name) else f"{name} is {_result(last)}: {figure}."
    lines = [said] if after_a_step else []
    lines.append(f"{_strip(found)}  {wording.plural(bad - good, 'suspect')} left")
    if step.kind == "confirmation":
        return "\n".join([*lines, f"Confirming on new starts: {a} against {b}."])
    number = len(found.steps)
    return "\n".join([*lines, f"Step {number} of about {number - 1 + steps_needed(good, bad)}: {b} against {a}."])


def _strip(found: Bisection) -> str:
    """The builds as a row of cells, with the good end on the left. A suspect always has a cell."""
    count, (good, bad) = len(found.search.builds), found.bounds
    skipped = {step.b for step in found.steps if step.result == "skipped"}
    cells = min(count, _STRIP_CELLS)

    def cell(places: range) -> str:
        suspects = {place for place in places if good < place <= bad}
        if not suspects:
            return "·"
        return "x" if suspects <= skipped else "█"

    return "".join(cell(range(count * at // cells, count * (at + 1) // cells)) for at in range(cells))


def _name(found: Bisection, place: int) -> str:
    return one_line(found.search.builds[place].short_name)


def _in_full(build: Candidate) -> str:
    return one_line(build.name) + (f" ({one_line(build.subject, _SUBJECT_CHARS)})" if build.subject else "")


def _figure(found: Bisection, step: BisectStep) -> str:
    if step.ratio:
        return f"{change_cell(Verdict('undecided', step.ratio, step.low, step.high))} in {_subject(found)}"
    if step.grade:
        return f"{step.grade}, KL {step.kl or 0:.2g}"
    if step.reason:
        return one_line(step.reason.message).rstrip(".")
    return f"it answered {wording.plural(step.rounds, 'time')}" if found.search.test == "fails" else DASH


def _ratio(step: BisectStep) -> str:
    return change_cell(Verdict("undecided", step.ratio, step.low, step.high))


def _evidence(found: Bisection, step: BisectStep) -> str:
    """A sentence on what a step measured."""
    if not (step.ratio and found.figure):
        said = sentence(_figure(found, step))
        return said if step.reason else said[0].upper() + said[1:]
    judged = Verdict("a" if step.result == "bad" else "undecided", step.ratio, step.low, step.high)
    if judged.has_winner:
        return f"{gap_clause(found.figure, judged, _name(found, step.b), _name(found, step.a))}{sureness(judged)}."
    return f"The gap is {signed(step.ratio)}%{sureness(judged)}."


def _headline(found: Bisection) -> str:
    trait, outcome = _trait(found), found.outcome
    good, bad = (_name(found, place) for place in found.bounds)
    if not found.steps:
        return "The search was stopped before the ends had been compared."
    last = found.steps[-1]
    figure = _evidence(found, last)
    if outcome is Outcome.FOUND and found.partial:
        return f"{bad} {trait} than the build before it, {good}. {figure}"
    if outcome is Outcome.FOUND:
        return f"{bad} is the first build that {trait}. {figure}"
    if outcome is Outcome.RANGE:
        return f"The first build that {trait} is one of the {last.b - last.a} after {good}, up to {bad}. {figure}"
    if outcome is Outcome.UNCONFIRMED and last.at_fault == last.a:
        return f"No build is confirmed: the search ended at {bad}, but then {good} failed too. {figure}"
    if outcome is Outcome.UNCONFIRMED:
        return (
            f"No build is confirmed: the search ended at {bad}, which was not shown to be worse than {good}. {figure}"
        )
    if outcome is Outcome.NO_GAP:
        shown = "is no worse than" if last.result == "good" else "was not shown to be worse than"
        return f"No build is to blame: {bad} {shown} {good} in {_subject(found)}. {figure}"
    if outcome is Outcome.FAILED:
        name = "" if last.at_fault is None else _name(found, last.at_fault)
        culprit = "" if figure.startswith(name) else f", because {name} failed"
        return f"The search could not go on{culprit}. {figure}"
    return f"The search was stopped. The first build that {trait} comes after {good}, up to {bad}."


def _sentences(found: Bisection) -> Iterator[str]:
    yield from _on_the_boundary(found)
    if found.steps:
        yield from _on_no_confirmation(found)
        yield from _on_the_last_step(found)
    if found.to_go_on_from:
        yield "The same command goes on from here, unless it has --no-save."
    if earlier := len(found.search.earlier):
        rows = f"{earlier} rows" if earlier > 1 else "row"
        yield f"The first {rows} came from an earlier, unfinished run."


def _on_the_boundary(found: Bisection) -> Iterator[str]:
    builds = found.search.builds
    good, bad = found.bounds
    if found.outcome in _ANSWERS and builds[0].subject is not None:
        yield f"Good: {_in_full(builds[good])}"
        yield f"Bad: {_in_full(builds[bad])}"
    if found.outcome is Outcome.RANGE:
        names = [_name(found, place) for place in range(good + 1, bad)]
        listed = wording.listed(names) if len(names) <= _MOST_NAMED else f"the {len(names):,} builds between them"
        yield f"The exact build is unknown, as these had to be skipped: {listed}."
    if found.partial:
        share = f"about {found.share:.0%}" if found.share else "a part"
        rest = " and ".join(f"{_name(found, a)} to {_name(found, b)}" for a, b in found.other_stretches)
        yield f"That step is only {share} of the gap between the ends. For the rest, bisect {rest}."


def _on_no_confirmation(found: Bisection) -> Iterator[str]:
    if found.outcome is not Outcome.UNCONFIRMED:
        return
    *before, last = found.steps
    if may_be_crowding(last, before):
        yield "No step found a good build. If the model fits in memory only once, give --one-at-a-time."
    if found.search.test == "fails":
        yield "The failure may come and go. Give more --rounds."
    else:
        yield "The gap may have grown a little at a time, or noise may have misled a step. The table has each figure."


def _on_the_last_step(found: Bisection) -> Iterator[str]:
    last, search = found.steps[-1], found.search
    gap_shown = last.low and last.high and not last.low <= 1 <= last.high
    if last.result == "undecided" and gap_shown:
        yield f"That gap is too near the tolerance of {search.tolerance * 100:g}%. Lower --tolerance to bisect it."
    elif last.result == "undecided" and last.ratio:
        yield wording.TO_NARROW
    elif found.outcome is Outcome.NO_GAP and last.ratio and abs(1 - last.ratio) > search.tolerance:
        yield "The bad end is the better one. To find the build that improved it, swap the two ends."
    bad_end_failed = last.at_fault == len(search.builds) - 1 and last.installed
    if found.outcome is Outcome.FAILED and bad_end_failed and search.test != "fails":
        yield "To find the build that first fails like this, give --on fails."


def _result(step: BisectStep) -> str:
    return "no result" if step.result == "spoiled" else step.result


def _table(found: Bisection) -> Table:
    test, rows = found.search.test, []
    for number, step in enumerate(found.steps):
        title = f"step {number}" if step.kind == "search" else step.kind
        figure = _ratio(step) if step.ratio else _figure(found, step)
        cells = (title, _name(found, step.a), _name(found, step.b), str(step.rounds or DASH), _result(step))
        rows.append(Row((*cells, figure), "differs" if step.kind == "confirmation" else "main"))
    figures = {"quality": "grade", "fails": "seen"}.get(test, "B vs A (95%)")
    caption = f"Gaps are in {_subject(found)}."
    if len(found.steps) > 1:
        caption += " A build counts as bad if its figure is nearer the bad end's than the good end's."
    header = ("", "A", "B", "prompts" if test == "quality" else "rounds", "B is", figures)
    return Table(header, rows, caption=caption if any(step.ratio for step in found.steps) else "")


def _json(found: Bisection) -> BisectJson:
    names = [build.name for build in found.search.builds]
    good, bad = found.bounds
    answered = found.outcome in _ANSWERS
    ends_differ = found.steps and found.steps[0].result == "bad"
    steps = [
        StepJson(
            kind=step.kind,
            a=names[step.a],
            b=names[step.b],
            reason=step.reason.message if step.reason else None,
            result=step.result,
            rounds=step.rounds,
            ratio=step.ratio,
            low=step.low,
            high=step.high,
            kl=step.kl,
            grade=step.grade or None,
        )
        for step in found.steps
    ]
    return BisectJson(
        on=found.search.test,
        figure=found.figure.on if found.figure else None,
        outcome=found.outcome,
        last_good=names[good] if answered else None,
        first_bad=names[bad] if answered else None,
        confirmed=found.outcome is Outcome.FOUND,
        suspects=names[good + 1 : bad + 1] if ends_differ else [],
        share=found.share,
        partial=found.partial,
        builds=len(names),
        skipped=[SkippedJson(step.b, step.reason) for step in steps if step.result == "skipped"],
        steps=steps,
    )
