"""A conversation as a report shows it: each turn's prompt, and each side's reply with its speed."""

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.tool_calls import with_calls
from backends.analysis.speed import metrics
from backends.model.requests import Side
from tui import wording
from tui.reports.replies import clipped

_LEAST_CHARS = 300


class Reply(Struct, frozen=True):
    name: str
    figures: str
    text: str
    """Empty in a private report."""
    notes: list[str]


class Turn(Struct, frozen=True):
    title: str
    prompt: str
    """Empty in a private report."""
    replies: dict[Side, Reply]


def chat_of(experiment: Experiment, most_chars: int) -> list[Turn]:
    """Empty for a single prompt. The texts share `most_chars`."""
    if not experiment.earlier_turns:
        return []
    duels = [*experiment.earlier_turns, experiment.duel]
    each_chars = max(_LEAST_CHARS, most_chars // sum(len(duel.sides) + 1 for duel in duels))
    return [_turn(duel, before, each_chars) for before, duel in zip([None, *duels], duels, strict=False)]


def _turn(duel: Duel, before: Duel | None, most_chars: int) -> Turn:
    runs = duel.measured()
    title = f"Turn {duel.turn}, sent again" if before and before.turn == duel.turn else f"Turn {duel.turn}"
    prompt = clipped(runs[-1].messages[-1].content, most_chars) if runs and not duel.private else ""
    return Turn(title, prompt, {side: _reply(duel, before, side, most_chars) for side in duel.sides})


def _reply(duel: Duel, before: Duel | None, side: Side, most_chars: int) -> Reply:
    """Of several rounds the last, from which the side went on."""
    name, notes = _name(duel, side), []
    handover = duel.started.handovers.get(side) if duel.started else None
    if handover and not (before and before.started and before.started.handovers.get(side) == handover):
        source = handover.source.upper()
        notes.append(f"Changed or added at this turn. It continues from the replies that side {source} gave above.")
    run = duel.measured(side)[-1] if duel.measured(side) else None
    if failure := (run.failure if run else duel.failures.get(side)):
        notes.append(wording.one_line(failure.message))
    if run is None:
        return Reply(name, "no reply", "", notes)
    speed = wording.rate(metrics.decode_tps(run), metrics.output_tokens_exact(run))
    figures = [f"{speed} tok/s", f"TTFT {wording.duration(metrics.ttft_ms(run))}"]
    if run.loaded_model:
        figures[-1] += " with model load"
    if (check := check_prompt(run)).state in ("truncated", "rejected"):
        figures.append(" ".join(wording.prompt_flag(check)))
    if not run.ok:
        figures.append("unfinished")
    text = "" if duel.private else clipped(with_calls(run.text, run.calls) or run.reasoning, most_chars)
    return Reply(name, " · ".join(figures), text, notes)


def _name(duel: Duel, side: Side) -> str:
    """With the engine and the model, which may change from turn to turn."""
    label = wording.side_labels(duel)[side]
    if backend := duel.backends.get(side):
        words = (wording.extra_label(label, backend), wording.engine_name(backend), wording.one_line(backend.model))
        label = " · ".join(filter(None, words))
    return f"{side.upper()} {label}".rstrip()
