"""A side's ceiling in words."""

from backends.analysis.ceiling.limit import ceiling
from backends.analysis.duel import Duel
from backends.model.requests import Side


def ceiling_sentence(duel: Duel, side: Side) -> str:
    """The speed against what the memory allows, or why there is no share."""
    return f"No ceiling: {ceiling(duel, side).reason}."
