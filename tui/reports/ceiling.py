"""A side's ceiling in words, and its rows in the results."""

from collections.abc import Iterable

from backends.analysis.ceiling import words
from backends.analysis.ceiling.limit import ceiling
from backends.analysis.ceiling.shortfall import few_threads
from backends.analysis.duel import Duel
from backends.analysis.prompts.conversation import listed
from backends.model.requests import Side
from tui import wording
from tui.reports.tables import Row
from tui.wording import DASH


def ceiling_sentence(duel: Duel, side: Side) -> str:
    """The speed against what the memory allows, or why there is no share."""
    limit = ceiling(duel, side)
    if limit.share is None:
        return f"No share of a ceiling: {wording.one_line(limit.reason or '')}."
    sentence = f"{wording.rate(limit.decode_tps)} tok/s, {wording.one_line(words.share_of_memory(limit))}."
    if few := few_threads(duel, side, limit):
        sentence += f" {words.on_few_threads(few)}"
    return sentence


def ceiling_rows(duel: Duel, sides: Iterable[Side]) -> list[Row]:
    """The ceiling and the share, where any side has a share."""
    limits = [ceiling(duel, side) for side in sides]
    if all(limit.share is None for limit in limits):
        return []
    most = (DASH if limit.share is None else f"{wording.rate(limit.tps)} tok/s" for limit in limits)
    shares = (DASH if limit.share is None else words.share_text(limit.share) for limit in limits)
    return [Row(("memory's ceiling", *most)), Row(("share reached", *shares), "minor")]


def ceiling_notes(duel: Duel) -> list[str]:
    """Why sides have no share. Nothing is said of one whose tensors are not known, unless it was given --bandwidth."""
    sides_by_reason: dict[str, list[str]] = {}
    for side, seen in sorted(duel.setups.items()):
        if (seen.shape or seen.bandwidth_gbps) and duel.measured(side) and (reason := ceiling(duel, side).reason):
            sides_by_reason.setdefault(wording.one_line(reason), []).append(side.upper())
    return [f"no share of a ceiling for {listed(sides)}: {reason}" for reason, sides in sides_by_reason.items()]
