"""Whether a server read the whole prompt. Where the evidence allows two answers, it is `unknown`."""

from dataclasses import dataclass, replace
from typing import Literal

from backends.analysis.run import Run
from backends.engines.table import release
from backends.model.observations import PromptCount

PromptState = Literal["intact", "truncated", "rejected", "unknown"]

_SMALLEST_CONTEXT = 32
_REPEATED_SHARE, _FRESH_MARGIN, _CACHE_BLOCK = 0.1, 1.25, 64


@dataclass(frozen=True)
class PromptCheck:
    state: PromptState
    sent: int | None = None
    read: int | None = None
    exact: bool = False
    context: int | None = None
    reason: str = ""
    cache_full: bool = False
    """It was rejected for what it came to together with other requests."""


def check_prompt(run: Run) -> PromptCheck:
    count, context = (run.counted.count, run.counted.context) if run.counted else (None, None)
    read = run.usage.prompt_tokens
    check = PromptCheck("unknown", count.tokens if count else None, read, bool(count and count.exact), context)
    if run.ended and (refusal := run.ended.refusal):
        if refusal.prompt_tokens:
            check = replace(check, sent=refusal.prompt_tokens, exact=True)
        context = refusal.context or context
        return replace(check, state="rejected", read=None, context=context, cache_full=refusal.cache_full)
    if count is None:
        stopped = "the run failed" if run.failed else "the run was cancelled" if run.ended else "not read yet"
        return replace(check, reason=stopped)
    if count.dropped or count.omitted:
        return replace(check, state="truncated")
    if read is None:
        return replace(check, reason="the server reported no prompt count")
    if count.exact and read == count.tokens:
        if context is not None and read > context:
            return replace(check, reason=f"the server's count is more than its window of {context:,} can hold")
        if run.engine.may_count_before_cutting:
            return replace(check, reason=f"the counts agree, but {run.engine.title} may count a prompt and then cut it")
        return replace(check, state="intact")
    if doubt := _doubt(run, count, read, context):
        return replace(check, exact=False, reason=doubt)
    return replace(check, state="truncated")


def _doubt(run: Run, count: PromptCount, read: int, context: int | None) -> str:
    """Why a difference between sent and read need not be a cut; empty when it must be."""
    engine = run.engine
    fewest, most = (count.tokens, count.tokens) if count.exact else (count.low, count.high)
    if context is not None and read < fewest and fewest >= context:
        return ""
    if read >= count.low:
        if count.exact:
            return f"counted {count.tokens:,}, but the server says {read:,}: a counting fault"
        hint = f"{read:,} is just what a cut would leave, but " if engine.truncation_rule(context, read) else ""
        return hint + (count.doubt if count.doubt[:2].isupper() else count.doubt[:1].lower() + count.doubt[1:])
    if run.backend and release(run.backend.version) in engine.uncached_count_versions:
        return "this release leaves cached tokens out of its count"
    fits = bool(engine.truncates_only_at_limit and context and most < context)
    if fits or _only_fresh(run, count, read):
        return "the server's count seems to leave out cached tokens"
    return ""


def _only_fresh(run: Run, count: PromptCount, read: int) -> bool:
    """Whether a low count could be that of the uncached part alone."""
    if (cached := run.usage.cached_tokens) is not None:
        return cached > read
    repeated_share = run.started.repeated_chars / max(1, sum(len(message.content) for message in run.messages))
    fresh = count.tokens * max(0, 1 - repeated_share)
    return read < _SMALLEST_CONTEXT or (
        repeated_share > _REPEATED_SHARE and read <= fresh * _FRESH_MARGIN + _CACHE_BLOCK
    )
