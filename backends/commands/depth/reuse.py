"""Whether a side reused its prompt cache at a depth, and from that the prefill speed of the newest part alone.

Where the server counts its cached tokens, that decides. Otherwise the waits do. The request that adds the newest part
follows straight on one with the shallower context, and differs from it only at the end, just as the later rounds differ
from it. So if all of those were quick, it was read from the cache up to the newest part.
"""

from msgspec import Struct

from backends.analysis.run import Run
from backends.analysis.speed import metrics
from backends.commands.depth.part import DepthDuel, overflow
from backends.model.requests import Side, shared_start

_CHARS_PER_TOKEN = 4.5
_LEAST_REUSED = 0.5
"""A server that reuses less of what it has read has missed its cache. Some go back to a checkpoint, or a block."""
_MOST_READ_AGAIN = 0.25
"""Beyond this share of the newest part, a prefill is no longer that part's."""
_MOST_INFERRED_AGAIN = 0.1
"""The same where the tokens that were read again are not counted, and so make the speed look lower."""
_TELLING_WAIT = 3
"""A prefill must take this many times the shortest wait, to stand out from a request's overhead."""
_LONGEST_HICCUP_MS = 250


class Reuse(Struct, frozen=True):
    reused: bool | None = None
    """None where the context is too short, or the waits too alike, to tell."""
    inferred: bool = False
    """The server counts no cached tokens."""
    prefill_tps: float | None = None
    new_tokens: int | None = None


def prompt_tokens(run: Run) -> int | None:
    """The server's count, unless that leaves out what was cached."""
    read, count = run.usage.prompt_tokens, run.counted.count if run.counted else None
    if count and (read is None or read < count.low):
        return count.tokens if count.exact else None
    return read


def reuse(part: DepthDuel, side: Side) -> Reuse:
    runs = [run for run in part.answers(side) if run.ok]
    rounds = part.rounds_of(side)
    if not (rounds and rounds[0].ok) or any(map(overflow, rounds)):
        return Reuse()
    fill, later = runs[0], runs[1:]
    if (tokens := prompt_tokens(fill)) is None:
        return Reuse()
    held = _held_before(part, fill)
    if any(run.usage.cached_tokens is not None for run in runs):
        return _counted(fill, later, tokens, held)
    return _inferred(part, fill, later, tokens, held)


def _held_before(part: DepthDuel, fill: Run) -> int | None:
    """The tokens that this prompt shares with the shallower depth's: all of that but its task."""
    if not part.shallower:
        return 0
    before = part.shallower[-1].rounds_of(fill.side)
    tokens = prompt_tokens(before[0]) if before else None
    if tokens is None:
        return None
    text = before[0].prompt.text
    task_chars = len(text) - shared_start(text, fill.prompt.text)
    return max(0, tokens - round(task_chars / _CHARS_PER_TOKEN))


def _counted(fill: Run, later: list[Run], tokens: int, held: int | None) -> Reuse:
    # Some servers leave out a count of 0.
    cached = fill.usage.cached_tokens or 0
    expected = [(fill, held or 0), *((run, tokens) for run in later)]
    hits = [
        (run.usage.cached_tokens or 0) >= _LEAST_REUSED * reusable
        for run, reusable in expected
        if reusable >= metrics.MIN_PREFILL_TOKENS
    ]
    reused = all(hits) if hits else None
    if held is None or held - cached > _MOST_READ_AGAIN * (tokens - held):
        return Reuse(reused)
    return _with_speed(Reuse(reused), fill, tokens - cached)


def _inferred(part: DepthDuel, fill: Run, later: list[Run], tokens: int, held: int | None) -> Reuse:
    side, found = fill.side, Reuse(inferred=True)
    curve = [run for each in (*part.shallower, part) for run in each.runs if run.side == side and run.ok]
    waits = list(filter(None, map(_wait_ms, curve)))
    again = list(filter(None, map(_wait_ms, later)))
    fill_ms = _wait_ms(fill)
    if again and tokens >= metrics.MIN_PREFILL_TOKENS and max(waits) >= _TELLING_WAIT * min(waits):
        slowest_ms, longest_prefill_ms = max(again) - min(waits), max(waits) - min(waits)
        if slowest_ms < _LEAST_REUSED * longest_prefill_ms:
            found = Reuse(reused=True, inferred=True)
        elif slowest_ms > _LONGEST_HICCUP_MS:
            found = Reuse(reused=False, inferred=True)
    if held == 0:
        return _with_speed(found, fill, tokens)
    if not (found.reused and held and fill_ms):
        return found
    # The middle one, as each round also reads its own task, and one may be held up.
    usual_ms = sorted(again)[len(again) // 2]
    if usual_ms - min(waits) > _MOST_INFERRED_AGAIN * fill_ms:
        return found
    return _with_speed(found, fill, tokens - held)


def _wait_ms(run: Run) -> float | None:
    """The server's own prefill time has no overhead in it, and no load."""
    return run.usage.prefill_ms or (None if run.loaded_model else metrics.ttft_ms(run))


def _with_speed(found: Reuse, fill: Run, new_tokens: int) -> Reuse:
    wait_ms = metrics.ttft_ms(fill)
    if not wait_ms or fill.loaded_model or fill.mistimed or new_tokens < metrics.MIN_PREFILL_TOKENS:
        return found
    return Reuse(found.reused, found.inferred, new_tokens / wait_ms * 1000, new_tokens)
