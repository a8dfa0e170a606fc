"""Whether the sides say the same, the round that a report quotes, and a word diff."""

from collections.abc import Iterator

from msgspec import Struct

from backends.analysis import outputs
from backends.analysis.run import Run
from backends.analysis.state import Duel
from backends.analysis.tool_calls import with_calls
from tui.wording import escape_controls, one_line, point_name

# The brackets carry the meaning, and the colours only help.
BRACKETS = {"both": ("", ""), "a": ("[-", "-]"), "b": ("{+", "+}")}
LEFT_OUT = "Prompts and replies are left out of this report."


def compared_parts(duel: Duel) -> list[Duel]:
    """Requests that are sent together are expected to differ, and so are not compared."""
    return [part for part in duel.parts if part.at_once == 1]


def divergence_of(duel: Duel) -> tuple[Duel, outputs.Divergence] | None:
    """With the point of a sweep at which it was seen."""
    return next(((part, found) for part in compared_parts(duel) if (found := outputs.first_divergence(part))), None)


def reply_comparison(duel: Duel) -> str:
    if not (parts := compared_parts(duel)):
        return "The replies to requests sent together are not compared."
    if not (rounds := sum(len(outputs.comparable(part)) for part in parts)):
        return "The replies cannot be compared: the sides have not finished the very same prompt."
    if found := divergence_of(duel):
        part, divergence = found
        where = f", at {point_name(part.point)}" if part.point else ""
        return f"The replies differ at word {divergence.word:,} of {divergence.place}{where}."
    alone = " with one request at a time" if len(parts) < len(duel.parts) else ""
    return f"The replies are identical{f' in all {rounds} rounds' if rounds > 1 else ''}{alone}."


def diff_pieces(divergence: outputs.Divergence) -> Iterator[tuple[str, str]]:
    """Whose words they are, and the words. The space before a change is not part of it."""
    for whose, words in outputs.word_diff(divergence.a, divergence.b):
        core = words.lstrip() or words
        yield "both", escape_controls(words[: len(words) - len(core)])
        yield whose, escape_controls(core)


def bracketed(whose: str, words: str) -> str:
    return words.join(BRACKETS[whose])


def diff_extent(divergence: outputs.Divergence) -> str:
    """Empty where the diff covers both replies."""
    longest = max(len(text.split()) for text in (divergence.a, divergence.b))
    return f"(the first {outputs.MOST_DIFFED_WORDS:,} words)" if longest > outputs.MOST_DIFFED_WORDS else ""


class QuotedRound(Struct, frozen=True):
    place: str
    prompts: list[tuple[str, str]]
    replies: list[tuple[str, str]]
    """Each with its title."""
    divergence: outputs.Divergence | None


def quoted_round(duel: Duel, most_chars: int) -> QuotedRound | None:
    """The round in which the replies first differ, or else the first that both sides finished."""
    if duel.private or not (chosen := _chosen_round(duel)):
        return None
    part, number, divergence = chosen
    by_side = {run.side: run for run in part.answers() if run.started.round == number}
    runs = [by_side[side] for side in duel.sides if side in by_side]
    prompts = [(f"Prompt to {run.side.upper()}", _prompt(run)) for run in runs]
    if len({text for _, text in prompts}) == 1:
        prompts = [("Prompt", prompts[0][1])]
    replies = [(_reply_title(run), outputs.whole(run, as_written=True)) for run in runs]
    return QuotedRound(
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
    return "\n\n".join(f"{one_line(each.role, 40)}: {with_calls(each.content, each.tool_calls)}" for each in messages)


def _reply_title(run: Run) -> str:
    return (
        f"{run.side.upper()}'s reply{', reasoning first' if run.reasoning else ''}{'' if run.ok else ' (unfinished)'}"
    )
