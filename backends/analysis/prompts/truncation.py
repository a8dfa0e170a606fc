"""Whether a server read the whole prompt. Where the evidence allows two answers, it is `unknown`."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal

from backends.analysis.run import Run
from backends.engines.engine import release
from backends.model.observations import PromptCount
from backends.model.reasons import Doubt

PromptState = Literal["intact", "truncated", "rejected", "unknown"]

_SMALLEST_CONTEXT = 32
_REPEATED_SHARE, _FRESH_MARGIN, _CACHE_BLOCK = 0.1, 1.25, 64


class Unknown(Enum):
    """Why a prompt can be called neither intact nor truncated."""

    NOT_READ_YET = "not read yet"
    FAILED = "the run failed"
    CANCELLED = "the run was cancelled"
    NO_COUNT = "the server reported no prompt count"
    OVER_CONTEXT = "the server's count is more than its context length of {context:,}"
    COUNTS_FIRST = "the counts agree, but {engine} may count a prompt and then truncate it"
    MISCOUNTED = "counted {sent:,}, but the server says {read:,}: a counting fault"
    INEXACT = "{doubt}"
    INEXACT_AT_LIMIT = "{read:,} is just what truncation would leave, but {doubt}"
    OMITS_CACHED = "this release leaves cached tokens out of its count"
    MAY_OMIT_CACHED = "the server's count seems to leave out cached tokens"


@dataclass(frozen=True)
class PromptCheck:
    """Whether a server read the whole of a run's prompt, and the counts that tell."""

    state: PromptState
    sent: int | None = None
    read: int | None = None
    exact: bool = False
    context: int | None = None
    cause: Unknown | None = None
    doubt: Doubt | None = None
    engine: str = ""
    cache_full: bool = False
    """The prompt was rejected for what it came to together with other requests."""

    @property
    def underestimated(self) -> bool:
        """Whether the estimate of the tokens sent is too low: no server reads more than it was sent."""
        return not self.exact and 0 < (self.sent or 0) < (self.read or 0)

    @property
    def reason(self) -> str:
        if not self.cause:
            return ""
        doubt = self.doubt.text if self.doubt else ""
        # The doubt continues a sentence, so only a name such as HTTP keeps its capital.
        if not doubt[:2].isupper():
            doubt = doubt[:1].lower() + doubt[1:]
        return self.cause.value.format_map(vars(self) | {"doubt": doubt})


def check_prompt(run: Run) -> PromptCheck:
    count = run.counted.count if run.counted else None
    context = run.counted.context if run.counted else None
    read = run.usage.prompt_tokens
    check = PromptCheck("unknown", count.tokens if count else None, read, bool(count and count.exact), context)
    if run.ended and (refusal := run.ended.refusal):
        if refusal.prompt_tokens:
            check = replace(check, sent=refusal.prompt_tokens, exact=True)
        context = refusal.context or context
        return replace(check, state="rejected", read=None, context=context, cache_full=refusal.cache_full)
    if count is None:
        return replace(check, cause=_why_not_counted(run))
    if count.dropped or count.omitted or count.tools_omitted or count.ignored_history:
        return replace(check, state="truncated")
    if read is None:
        return _without_servers_count(run, check, count) if run.request else replace(check, cause=Unknown.NO_COUNT)
    if count.exact and read == count.tokens:
        if context is not None and read > context:
            return replace(check, cause=Unknown.OVER_CONTEXT)
        if run.engine.may_count_before_cutting:
            return replace(check, cause=Unknown.COUNTS_FIRST, engine=run.engine.title)
        return replace(check, state="intact")
    if cause := _other_cause(run, count, read, context):
        return replace(check, exact=False, cause=cause, doubt=count.doubt)
    return replace(check, state="truncated")


def _why_not_counted(run: Run) -> Unknown:
    if run.failed:
        return Unknown.FAILED
    return Unknown.CANCELLED if run.ended else Unknown.NOT_READ_YET


def _without_servers_count(run: Run, check: PromptCheck, count: PromptCount) -> PromptCheck:
    """The check where the server gave no count, as many apps ask for none.

    llmduel's own count settles it only for an engine that truncates at its context length, and only there.
    """
    if check.context and count.template is not None and run.engine.truncates_only_at_limit:
        fewest, most = (count.tokens, count.tokens) if count.exact else (count.low, count.high)
        if most < check.context:
            return replace(check, state="intact")
        if fewest > check.context and run.engine.truncation_rules:
            return replace(check, state="truncated")
    return replace(check, cause=Unknown.NO_COUNT)


def _other_cause(run: Run, count: PromptCount, read: int, context: int | None) -> Unknown | None:
    """Why a difference between sent and read need not be truncation; None when it must be."""
    engine = run.engine
    fewest, most = (count.tokens, count.tokens) if count.exact else (count.low, count.high)
    if context is not None and read < fewest and fewest >= context:
        return None
    if read >= count.low:
        if count.exact:
            return Unknown.MISCOUNTED
        return Unknown.INEXACT_AT_LIMIT if engine.truncation_rule(context, read) else Unknown.INEXACT
    if run.backend and release(run.backend.version) in engine.uncached_count_versions:
        return Unknown.OMITS_CACHED
    fits = bool(engine.truncates_only_at_limit and context and most < context)
    if fits or _only_fresh(run, count, read):
        return Unknown.MAY_OMIT_CACHED
    return None


def _only_fresh(run: Run, count: PromptCount, read: int) -> bool:
    """Whether a low count could be that of the uncached part alone."""
    if (cached := run.usage.cached_tokens) is not None:
        return cached > read
    repeated_share = run.started.repeated_chars / max(1, len(run.prompt.text))
    fresh = count.tokens * max(0, 1 - repeated_share)
    if read < _SMALLEST_CONTEXT:
        return True
    return repeated_share > _REPEATED_SHARE and read <= fresh * _FRESH_MARGIN + _CACHE_BLOCK
