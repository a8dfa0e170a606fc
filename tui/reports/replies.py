"""Whether the two sides say the same, and a word diff where they do not."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from backends.analysis import outputs
from backends.analysis.state import Duel
from backends.model.requests import SIDES
from tui.wording import escape_controls, point_name

# The brackets carry the meaning, and the colours only help.
BRACKETS = {"both": ("", ""), "a": ("[-", "-]"), "b": ("{+", "+}")}
_STYLES = {"both": "", "a": "cyan", "b": "green"}
_REPEATS = {
    True: "gives the same reply to the same prompt.",
    False: "gives different replies to the same prompt.",
    None: "has not had one prompt twice; repeat it, or use --cache allow.",
}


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
        return f"The replies part at word {divergence.word:,} of {divergence.place}{where}."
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


def replies_report(duel: Duel) -> RenderableType:
    lines = [Text(reply_comparison(duel), "bold")]
    lines += [Text(f"{side.upper()} {_REPEATS[outputs.repeatable(duel, side)]}") for side in SIDES]
    if not duel.private and (found := divergence_of(duel)):
        a, b = ((bracketed(side, f"only {side.upper()}"), _STYLES[side]) for side in SIDES)
        key = Text.assemble("\n", a, "  ", b, (f"  {diff_extent(found[1])}".rstrip(), "dim"))
        diff = Text.assemble(*((bracketed(whose, words), _STYLES[whose]) for whose, words in diff_pieces(found[1])))
        lines += [key, Text(), diff]
    return Group(*lines)
