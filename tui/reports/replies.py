"""Whether the sides say the same, the round that a report quotes, and a word diff."""

from collections.abc import Iterator

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.analysis.replies import agreement
from backends.analysis.replies.tool_calls import with_calls
from backends.analysis.run import Run
from backends.model.requests import Side
from tui.wording import escape_controls, listed, one_line, side_names, step_name

# The brackets carry the meaning, and the colours only help.
BRACKETS = {"both": ("", ""), "a": ("[-", "-]"), "b": ("{+", "+}")}
LEFT_OUT = "Prompts and replies are left out of this report."


def compared_parts(experiment: Experiment) -> list[Duel]:
    """Requests that are sent together are expected to differ, and so are not compared."""
    return [part for part in experiment.parts if part.at_once == 1]


def divergence_of(experiment: Experiment, side: Side = "b") -> tuple[Duel, agreement.Divergence] | None:
    """Where a side's replies first differ from A's, after the part in which they did."""
    for part in compared_parts(experiment):
        if found := agreement.first_divergence(part, side):
            return part, found
    return None


def divergences(experiment: Experiment) -> list[tuple[Duel, agreement.Divergence]]:
    return [found for side in experiment.duel.candidates if (found := divergence_of(experiment, side))]


def reply_comparison(experiment: Experiment) -> str:
    if not (parts := compared_parts(experiment)):
        return "The replies to requests sent together are not compared."
    rounds = {side: sum(len(agreement.comparable(part, side)) for part in parts) for side in experiment.duel.candidates}
    if not any(rounds.values()):
        return "The replies cannot be compared: the sides have not finished the very same prompt."
    found = divergences(experiment)
    if len(rounds) > 1 and (found or not all(rounds.values())):
        differing = [divergence.side for _, divergence in found]
        groups = {
            "match A's": [side for side in rounds if rounds[side] and side not in differing],
            "differ from A's": differing,
            "cannot be compared with A's": [side for side in rounds if not rounds[side]],
        }
        said = (f"of {listed(map(str.upper, sides))} {words}" for words, sides in groups.items() if sides)
        return f"The replies {'; those '.join(said)}."
    if found:
        part, divergence = found[0]
        return f"The replies differ at word {divergence.word:,} of {divergence.place}{_at_point(part)}."
    alone = " with one request at a time" if len(parts) < len(experiment.parts) else ""
    fewest = min(rounds.values())
    every = f" in all {fewest} rounds" if fewest > 1 and fewest == max(rounds.values()) else ""
    return f"The replies are identical{every}{alone}."


def _at_point(part: Duel) -> str:
    return f", at {step_name(part)}" if part.step.name else ""


def diff_pieces(divergence: agreement.Divergence) -> Iterator[tuple[str, str]]:
    """Whose words they are, and the words. The space before a change is not part of it."""
    for whose, words in agreement.word_diff(divergence.a, divergence.b):
        core = words.lstrip() or words
        yield "both", escape_controls(words[: len(words) - len(core)])
        yield whose, escape_controls(core)


def bracketed(whose: str, words: str) -> str:
    return words.join(BRACKETS[whose])


def diff_extent(divergence: agreement.Divergence) -> str:
    """How much the diff covers. Empty where that is all of both replies."""
    longest = max(len(text.split()) for text in (divergence.a, divergence.b))
    return f"(the first {agreement.MOST_DIFFED_WORDS:,} words)" if longest > agreement.MOST_DIFFED_WORDS else ""


class QuotedRound(Struct, frozen=True):
    place: str
    prompts: list[tuple[str, str]]
    replies: dict[Side, tuple[str, str]]
    """Each prompt and reply comes after its title."""
    diffs: list[tuple[str, str, agreement.Divergence]]
    """For each side that differs from A: the two names, and where it first does."""


def quoted_round(experiment: Experiment, most_chars: int) -> QuotedRound | None:
    """The round in which the replies first differ, or else the first that A and another side finished."""
    if experiment.private:
        return None
    found = divergences(experiment)
    if found:
        part, number = found[0][0], found[0][1].round
    elif first := _first_round(experiment):
        part, number = first
    else:
        return None
    names = side_names(part)
    by_side = {run.side: run for run in part.answers() if run.started.round == number}
    runs = [by_side[side] for side in experiment.duel.sides if side in by_side]
    replies = {}
    for run in runs:
        text = clipped(agreement.whole(run, as_written=True), most_chars)
        replies[run.side] = (_reply_title(run, names[run.side]), text or "(no text)")
    diffs = []
    for seen_in, divergence in found:
        name = names[divergence.side]
        if seen_in is not part or divergence.round != number:
            name += f", in {divergence.place}{_at_point(seen_in)}"
        diffs.append((names["a"], name, divergence))
    return QuotedRound(f"round {number}{_at_point(part)}", _quoted_prompts(runs, most_chars), replies, diffs)


def _quoted_prompts(runs: list[Run], most_chars: int) -> list[tuple[str, str]]:
    """Each distinct prompt after its title, which names the sides that got it unless all did."""
    takers: dict[str, list[str]] = {}
    for run in runs:
        takers.setdefault(_prompt(run), []).append(run.side.upper())
    return [
        (f"Prompt to {listed(sides)}" if len(takers) > 1 else "Prompt", clipped(text, most_chars))
        for text, sides in takers.items()
    ]


def clipped(text: str, most_chars: int) -> str:
    """A text cut down to its two ends, as a long prompt asks its question last."""
    if len(text) > most_chars:
        half = most_chars // 2
        text = f"{text[:half]}\n[… {len(text) - 2 * half:,} characters left out …]\n{text[-half:]}"
    return escape_controls(text, keep_tabs=True)


def _first_round(experiment: Experiment) -> tuple[Duel, int] | None:
    finished = (
        (part, a) for part in experiment.parts for side in part.candidates for a, _ in agreement.comparable(part, side)
    )
    begun = ((part, run) for part in experiment.parts for run in part.measured())
    first = next(finished, None) or next(begun, None)
    return (first[0], first[1].started.round) if first else None


def _prompt(run: Run) -> str:
    messages = run.sent_messages
    if len(messages) == 1:
        return messages[0].content
    return "\n\n".join(f"{one_line(each.role, 40)}: {with_calls(each.content, each.tool_calls)}" for each in messages)


def _reply_title(run: Run, name: str) -> str:
    return f"Reply of {name}{', reasoning first' if run.reasoning else ''}{'' if run.ok else ' (unfinished)'}"
