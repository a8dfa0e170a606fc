"""Forks as every format shows them: where a side's reply first leaves A's, token by token."""

from msgspec import Struct

from backends.model.requests import Side

BRACKETS = {"close": ("", ""), "shifted": ("‹", "›"), "far": ("«", "»"), "fork": ("⟦", "⟧"), "after": ("", "")}
"""The brackets for each level of a token. The brackets carry the meaning, and the colours only help."""
KEY = "Each side took its first token. ␣ is a space, ↵ a new line and \\xNN part of a character."


class ShownFork(Struct, frozen=True):
    """With `--no-text`, all but the probabilities is empty."""

    side: Side
    title: str
    near_tie: bool
    prompt: str
    shared: str
    choices: dict[Side, list[str]]
    """For A and the other side: its likeliest tokens, each with its probability."""
    reply: list[tuple[str, str]]
    """The other side's reply, in stretches, each with its level."""


class Forks(Struct, frozen=True):
    summary: str
    worst: list[ShownFork]
    legend: list[tuple[str, str]]
    """Each level, with what it means."""
    hidden: int = 0
    """How many forks are not among the worst."""

    def at_most(self, most: int) -> "Forks":
        """The same, with no more than so many forks of each side."""
        kept: list[ShownFork] = []
        for fork in self.worst:
            if sum(each.side == fork.side for each in kept) < most:
                kept.append(fork)
        return Forks(self.summary, kept, self.legend, len(self.worst) - len(kept))
