"""What became of the prompt cache in one request, for the prompt view."""

from collections.abc import Iterator

from rich.cells import cell_len

from backends.analysis.prompts.cache_use import CacheUse, Change
from tui import wording
from tui.widgets.spans import Span, shortened

_LABELS = ("before: ", "now:    ")
_LEAD_SHARE = 3


def cache_rows(use: CacheUse | None, width: int) -> Iterator[Span]:
    """Paragraphs. The one with both versions has lines that fit `width`, and a mark under the first difference."""
    if not use:
        return
    again = f"~{use.lost_tokens:,} tokens were read again" if use.lost_tokens else ""
    if again and (ms := use.lost_ms or use.most_ms):
        again += f", which cost {'~' if use.lost_ms else 'up to '}{wording.duration(ms)}"
    if again and use.inferred:
        again += " (inferred: the server reports no cached tokens)"
    if change := use.change:
        earlier = f"request {use.continues:,}" if use.continues else "the turn before"
        where = f"It differs from {earlier} at character {change.char + 1:,} of {change.place}"
        cost = again or ("That cost next to nothing" if use.lost_tokens == 0 else "Its cost is not known")
        yield f"Prefix changed: {change.words}. {where}. {cost}.", "warning" if use.code else "muted"
        yield _versions(change, width), "plain"
    elif use.miss:
        yield f"Cache missed: {use.miss.words}. The start was the same, and {again}.", "warning"
    elif use.reusable and use.lost_tokens == 0:
        reused = "seems to have reused" if use.inferred else "reused"
        yield f"The server {reused} the start of the prompt from its cache.", "muted"


def _versions(change: Change, width: int) -> str:
    room = max(width - len(_LABELS[0]), 2 * _LEAD_SHARE)
    lead = shortened(_flat(change.lead)[::-1], room // _LEAD_SHARE)[::-1]
    texts = (shortened(lead + _flat(version + change.tail), room) for version in (change.before, change.after))
    lines = [label + text for label, text in zip(_LABELS, texts, strict=True)]
    return "\n".join((*lines, " " * cell_len(_LABELS[0] + lead) + "^"))


def _flat(text: str) -> str:
    return wording.escape_controls(text.replace("\r", "␍")).replace("\n", "↵")
