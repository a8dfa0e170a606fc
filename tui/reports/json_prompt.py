"""What became of a run's prompt, as JSON: whether it was read, what the cache did, and where its tokens went."""

from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.prompts import lost_text
from backends.analysis.prompts.cache_use import CacheUse, ChangeKind, MissCause
from backends.analysis.prompts.repeated_parts import Repeats, Stretch
from backends.analysis.prompts.token_use import Fate, parts_of
from backends.analysis.prompts.truncation import PromptState, check_prompt
from backends.analysis.run import Run
from backends.model.requests import Side
from tui.reports.json_object import JsonObject, rounded

_MOST_LISTED = 64
"""Of the messages that a watched request lost. A long chat loses the same ones on every turn."""


class SpanJson(JsonObject):
    """A truncated span"""

    message: int
    """The message's position, from 0."""
    start: int
    end: int
    """In characters of the message as it was sent, marker included."""


class PromptJson(JsonObject):
    """A run's prompt"""

    state: PromptState
    """[Whether the server read all of it](../truncation.md#prompt-states)."""
    sent: int | None
    read: int | None
    cached: int | None
    """The tokens that were sent, that the server read, and that it took from its cache."""
    exact: bool
    """Whether `sent` is a count, and not an estimate."""
    reason: str | None
    """Why the state is `unknown`."""
    sent_low: int | None
    sent_high: int | None
    """The bounds of an estimate. Both equal `sent` where that is exact."""
    counted_by: str | None
    """How it was counted, in words."""
    context: int | None
    """The context length in this run."""
    dropped_messages: tuple[int, ...] | None
    """The positions, from 0, of the messages that did not reach the model. In a watch it is `null` past 64."""
    dropped_ranges: list[list[int]]
    """All of those messages, as pairs of a first and a last position."""
    cut: list[SpanJson]
    """The text that is inferred to be truncated."""


def prompt_json(run: Run) -> PromptJson:
    check, missing = check_prompt(run), lost_text.missing_messages(run)
    count = run.counted.count if run.counted else None
    low = high = None
    if check.exact:
        low = high = check.sent
    elif count:
        low, high = count.low, count.high
    return PromptJson(
        state=check.state,
        sent=check.sent,
        read=check.read,
        cached=run.usage.cached_tokens,
        exact=check.exact,
        reason=check.reason or None,
        sent_low=low,
        sent_high=high,
        counted_by=count.method.words if count else None,
        context=check.context,
        dropped_messages=None if run.request and len(missing) > _MOST_LISTED else missing,
        dropped_ranges=_ranges(missing),
        cut=[SpanJson(span.message, span.start, span.end) for span in lost_text.cut_spans(run)],
    )


def _ranges(positions: tuple[int, ...]) -> list[list[int]]:
    """The first and the last of each unbroken row."""
    ranges: list[list[int]] = []
    for position in positions:
        if ranges and ranges[-1][1] == position - 1:
            ranges[-1][1] = position
        else:
            ranges.append([position, position])
    return ranges


class PlaceJson(JsonObject):
    """The place of a change"""

    message: int | None
    """The message's position, from 0; `null` for the tools."""
    char: int
    """The character's position, from 0."""


class CacheJson(JsonObject):
    """A run's prompt cache"""

    continues: int | None
    """The number of the watch's request that it continues, or whose instructions it repeats with a change."""
    reusable: int | None
    """How many of its tokens the server had seen there; 0 if it continues none."""
    first_change: PlaceJson | None
    """Where it first differs from that request."""
    change: ChangeKind | None
    """What kind of change that is."""
    before: str | None
    after: str | None
    """The texts around the change."""
    missed: MissCause | None
    """Why the server read again a start that was the same."""
    lost_tokens: int | None
    """How many of the reusable tokens were read again."""
    lost_ms: float | None
    lost_ms_high: float | None
    """The time which that added, and the most that it can have added."""
    inferred: bool
    """True if the server gave no count of cached tokens."""


def cache_json(use: CacheUse, private: bool) -> CacheJson:
    change = use.change
    quoted = None if private else change
    return CacheJson(
        continues=use.continues,
        reusable=use.reusable,
        first_change=PlaceJson(change.message, change.char) if change else None,
        change=change.kind if change else None,
        before=quoted.lead + quoted.before + quoted.tail if quoted else None,
        after=quoted.lead + quoted.after + quoted.tail if quoted else None,
        missed=use.miss,
        lost_tokens=use.lost_tokens,
        lost_ms=rounded(use.lost_ms),
        lost_ms_high=rounded(use.most_ms),
        inferred=use.inferred,
    )


class PartJson(JsonObject):
    """A part of a prompt

    An app sends its history on every turn. So in a watch, 16 or more messages or tools in a row that earlier requests
    had too, and that share a `fate`, are one part. It has the `index` of the first, their `count` and their sums, and
    no `role` or `tool`.
    """

    kind: Literal["message", "tool", "marker", "template"]
    """What the part is."""
    index: int | None
    """Its position among the messages or among the tools, from 0."""
    tokens: int
    estimated: bool
    """Its tokens, and whether that number is an estimate."""
    fate: Fate
    """Whether the model read it."""
    role: str | None
    """A message's role."""
    tool: str | None
    """The tool that it defines, calls or answers; `null` with `--no-text`."""
    images: int
    """How many images it has. Their tokens are not among `tokens`."""
    count: int
    """How many messages or tools it stands for: 1, except in a watch."""
    share: float | None
    """Its share of the context length."""


class TokenUseJson(JsonObject):
    """Where a prompt's tokens go"""

    side: Side
    round: int
    point: object
    """The run that it is of."""
    context: int | None
    """The context length in that run."""
    parts: list[PartJson]
    """The prompt's parts."""


def token_use_json(run: Run, duel: Duel, repeats: Repeats | None) -> TokenUseJson:
    context = check_prompt(run).context
    stretches = repeats.stretches(run) if repeats else map(Stretch, parts_of(run))
    parts = [
        PartJson(
            kind=part.kind,
            index=part.index,
            tokens=part.tokens,
            estimated=part.estimated,
            fate=part.fate,
            role=part.role,
            tool=None if duel.private else part.tool,
            images=part.images,
            count=count,
            share=rounded(part.tokens / context) if context else None,
        )
        for part, count in stretches
    ]
    return TokenUseJson(run.side, run.started.round, duel.step.value_of(run.side), context, parts)
