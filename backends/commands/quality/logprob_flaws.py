"""Whether the logprobs of a reply can be used for a grade, and if not, why."""

import math
from functools import lru_cache

from backends.analysis.run import Run
from backends.commands.quality.spelling import is_named, numbers_tokens, spelled, squeezed, steps_of
from backends.model.observations import Position
from backends.model.reasons import NoGradeCause
from backends.protocols.logprobs import LOST

MASKED = -100
"""No model puts its second choice this low. A sampler does."""
_MOST_SUM = 1.02
"""A list in half precision can add up to a little over 1."""


@lru_cache(2**14)
def _could_be_real(position: Position) -> bool:
    logprobs = position.logprobs
    if not (len(position.top) == len(logprobs) > 1 and MASKED < logprobs[1] <= max(logprobs) < 1):
        return False
    return sum(map(math.exp, logprobs)) <= _MOST_SUM


def _lacks_lists(run: Run) -> bool:
    listed = spelled(steps_of(run))
    if run.calls or run.reasoning or numbers_tokens(run):
        # The tokens do not spell the text, so only the count can tell. The last token has no list.
        return len(run.positions) + sum(byte > 127 for byte in listed) + 1 < (run.usage.output_tokens or 0)
    text = run.text.encode(errors="replace").replace(LOST, b"")
    if not all(is_named(position.token) for position in run.positions[:-1]):
        text = run.text.encode("ascii", errors="ignore")
    return len(squeezed(listed)) < len(squeezed(text))


def flaw(run: Run) -> NoGradeCause | None:
    """Why the logprobs of a finished reply cannot be used."""
    if run.usage.draft_tokens:
        return NoGradeCause.SPECULATIVE
    if not run.positions:
        return NoGradeCause.NO_LOGPROBS
    if all(len(position.top) < 2 for position in run.positions):
        return NoGradeCause.NO_LISTS
    if any(not position.top for position in run.positions):
        return NoGradeCause.MISSING_LOGPROBS
    if not all(map(_could_be_real, run.positions)):
        return NoGradeCause.FALSE_LOGPROBS
    return NoGradeCause.MISSING_LOGPROBS if _lacks_lists(run) else None
