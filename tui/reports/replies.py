"""Whether the two sides say the same, and a word diff where they do not."""

from rich.console import Group, RenderableType
from rich.text import Text

from backends.analysis import outputs
from backends.analysis.state import Duel
from backends.events import SIDES
from tui.wording import harmless

# The brackets carry the meaning, and the colours only help.
_MARKS = {"both": ("", "", ""), "a": ("[-", "-]", "red"), "b": ("{+", "+}", "green")}
_REPEATS = {
    True: "gives the same reply to the same prompt.",
    False: "gives different replies to the same prompt.",
    None: "has not had one prompt twice; repeat it, or use --cache allow.",
}


def sameness(duel: Duel) -> str:
    if not (rounds := len(outputs.comparable(duel))):
        return "The replies cannot be compared: the sides have not finished the very same prompt."
    if parting := outputs.first_parting(duel):
        return f"The replies part at word {parting.word:,} of round {parting.round}."
    return f"The replies are identical in all {rounds} rounds." if rounds > 1 else "The replies are identical."


def replies_report(duel: Duel) -> RenderableType:
    lines = [Text(sameness(duel), "bold")]
    lines += [Text(f"{side.upper()} {_REPEATS[outputs.repeatable(duel, side)]}") for side in SIDES]
    if parting := outputs.first_parting(duel):
        diff = Text()
        for whose, words in outputs.word_diff(parting.a, parting.b):
            opening, closing, style = _MARKS[whose]
            core = words.lstrip() or words
            diff.append(harmless(words[: len(words) - len(core)]))
            diff.append(opening + harmless(core) + closing, style)
        key = Text.assemble("\n", ("[-only A-]", "red"), "  ", ("{+only B+}", "green"))
        if max(len(text.split()) for text in (parting.a, parting.b)) > outputs.MOST_DIFFED_WORDS:
            key.append(f"  (the first {outputs.MOST_DIFFED_WORDS:,} words)", "dim")
        lines += [key, Text(), diff]
    return Group(*lines)
