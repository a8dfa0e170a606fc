"""The round that a report quotes: where the sides part, or else the first that both finished."""

from dataclasses import dataclass

from backends.analysis import outputs
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.model.requests import SIDES
from tui.reports.replies import divergence_of
from tui.wording import escape_controls, one_line, point_name

LEFT_OUT = "Prompts and replies are left out of this report."


@dataclass(frozen=True)
class Sample:
    place: str
    prompts: list[tuple[str, str]]
    replies: list[tuple[str, str]]
    """Each with its title."""
    divergence: outputs.Divergence | None


def sample(duel: Duel, most_chars: int) -> Sample | None:
    if duel.private or not (chosen := _chosen_round(duel)):
        return None
    part, number, divergence = chosen
    by_side = {run.side: run for run in part.answers() if run.started.round == number}
    runs = [by_side[side] for side in SIDES if side in by_side]
    prompts = [(f"Prompt to {run.side.upper()}", _prompt(run)) for run in runs]
    if len({text for _, text in prompts}) == 1:
        prompts = [("Prompt", prompts[0][1])]
    replies = [(_reply_title(run), outputs.whole(run)) for run in runs]
    return Sample(
        f"round {number}" + (f", at {point_name(part.point)}" if part.point else ""),
        [(title, clipped(text, most_chars)) for title, text in prompts],
        [(title, clipped(text, most_chars) or "(no text)") for title, text in replies],
        divergence,
    )


def clipped(text: str, most_chars: int) -> str:
    """Keeps both ends: a long prompt asks its question last."""
    if len(text) > most_chars:
        half = most_chars // 2
        text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"
    return escape_controls(text, keep_tabs=True)


def _chosen_round(duel: Duel) -> tuple[Duel, int, outputs.Divergence | None] | None:
    if found := divergence_of(duel):
        return found[0], found[1].round, found[1]
    finished = ((part, a) for part in duel.parts for a, _ in outputs.comparable(part))
    begun = ((part, run) for part in duel.parts for run in part.measured())
    first = next(finished, None) or next(begun, None)
    return (first[0], first[1].started.round, None) if first else None


def _prompt(run: Run) -> str:
    messages = run.sent_messages
    if len(messages) == 1:
        return messages[0].content
    return "\n\n".join(f"{one_line(message.role, 40)}: {message.content}" for message in messages)


def _reply_title(run: Run) -> str:
    return (
        f"{run.side.upper()}'s reply{', reasoning first' if run.reasoning else ''}{'' if run.ok else ' (unfinished)'}"
    )
