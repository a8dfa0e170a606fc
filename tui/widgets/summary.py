"""The top line, which says what is going on, and the lines that say what came of it."""

from collections.abc import Iterable

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.findings.setup import workload_too_long
from backends.model.errors import sentence
from backends.model.events import Mode
from backends.model.observations import Finding
from tui import wording
from tui.keys import key_name
from tui.reports.findings import warning_lines
from tui.reports.view import headline, view_of
from tui.widgets.spans import Row, labelled, shortened, spread, width_of, wrap


def status_row(experiment: Experiment, mode: Mode, width: int, end: Row = ()) -> Row:
    duel, prompt = experiment.duel, ""
    parts: list[str] = [mode] if len(duel.sides) > 1 else []
    if parts and duel.running and duel.started and duel.started.mode != mode:
        parts = [f"{duel.started.mode}, then {mode}"]
    if title := view_of(experiment).title:
        parts = [title]
    if duel.step.name:
        parts.append(wording.step_name(duel))
    if duel.runs and duel.started:
        run, rounds = duel.runs[-1], duel.started.rounds
        parts.append(
            wording.round_name(run, duel.turn)
            + (f" of {rounds}" if run.started.purpose == "measured" and rounds not in (None, 1) else "")
        )
        if duel.starts > 1:
            parts.append(f"start {duel.starts}")
        if run.started.round and run.started.marker:
            parts.append("cache marker added")
        if run.started.round:
            prompt = f"   › {wording.one_line(run.messages[-1].content)}"
    parts += filter(None, [wording.cooling(duel), "A against itself" if duel.started and duel.started.noise else ""])
    if duel.ended and duel.ended.cancelled:
        parts.append("cancelled")
    start: Row = (("llmduel", "strong"), ("  " + " · ".join(parts), "plain"))
    end = end if width_of(start + end) <= width else ()
    room = width - width_of(start + end)
    return spread((*start, (shortened(prompt, room) if room else "", "muted")), end, width)


def own_load(duel: Duel, low_cpu_mode: bool) -> Row:
    percent = duel.readings[-1].cpu.own_percent if duel.readings else None
    figure = wording.DASH if percent is None else f"{percent:.0f}%"
    pace = "slow redraw · " if low_cpu_mode else ""
    return ((f"  {pace}own CPU {figure:>3}", "muted"),)


def summary_rows(experiment: Experiment, found: Iterable[Finding], width: int, hint: str, can_fix: bool) -> list[Row]:
    """The verdict, and the warning that matters most."""
    duel = experiment.duel
    if duel.ended and (failure := duel.ended.failure):
        said = wording.one_line(f"{sentence(failure.message)} {failure.advice}")
        return labelled(("✗", "bad"), (said, "plain"), width, 3)
    warnings = warning_lines(experiment, found)
    warnings += [notice.message for notice in duel.notices]
    count: Row = (
        ((f"  {wording.plural(len(warnings), 'warning')} · {key_name('results')}", "warning"),) if warnings else ()
    )
    decided = duel.ended is not None or any(run.started.round > 1 for run in duel.runs)
    hint = "" if duel.running else hint
    verdict = headline(experiment, on_screen=True) if decided else hint
    if decided and (ahead := wording.forecast(duel)):
        verdict += f" Expect {ahead}."
    style = "strong" if decided else "muted"
    first, *rest = wrap(verdict, width - width_of(count))
    rows = [spread(((first, style),), count, width)]
    rows += [((shortened(" ".join(rest), width), style),)] if rest else []
    if can_fix and duel.fitting_length:
        warnings[0] = (
            f"{next(workload_too_long(duel)).message} {key_name('fix')} runs it at {duel.fitting_length:,} tokens."
        )
    if warnings:
        return [*rows, *labelled(("▲", "warning"), (wording.one_line(warnings[0]), "plain"), width, 2)]
    return [*rows, ((shortened(hint, width) if decided else "", "muted"),)][:2]
