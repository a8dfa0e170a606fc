"""What `llmduel quality` adds to the JSON result."""

from backends.analysis.replies.reply_faults import Check
from backends.commands.quality.grades import Grade
from backends.model.reasons import DamageCause, NoGradeCause
from backends.model.requests import Side
from tui.reports.json_object import JsonObject
from tui.reports.json_side import ExpectedJson
from tui.reports.json_verdict import RatioJson


class DivergenceJson(JsonObject):
    """A divergence from A"""

    kl: float | None
    low: float | None
    high: float | None
    """The KL divergence from A in nats, as the mean of the prompts' own means, and its 95% interval."""
    top1: float | None
    """The share of positions at which both sides have the same top token."""
    positions: int
    prompts: int
    """How many were compared."""


class TokenJson(JsonObject):
    """A likely token"""

    token: str | None
    p: float
    """Its text, and its probability."""


class ChoiceJson(JsonObject):
    """A side's choice at a fork"""

    token: str | None
    """The token that it took."""
    top: list[TokenJson]
    """Its likeliest tokens; empty where the server gave no list for that place."""


class ForkJson(JsonObject):
    """A fork

    With `--no-text`, texts and tokens are `null`.
    """

    inlined = ("choices",)

    round: int
    kind: str | None
    """The prompt's number, and its kind."""
    position: int
    """The first token at which the replies differ, from 0."""
    kl: float
    """The KL divergence there."""
    margin: float
    """How far a side puts its own token above the other's, in nats: the larger of the two."""
    near_tie: bool
    """False for a confident disagreement."""
    ended: Side | None
    """The side whose reply ends there."""
    shared: str | None
    """The reply up to there."""
    choices: dict[Side, ChoiceJson]
    """For A and this side."""


class ChecksJson(JsonObject):
    """The checks of a side's replies"""

    replies: int
    """How many were checked."""
    faults: dict[Check, int]
    """How many failed each check."""
    expected: ExpectedJson | None
    """`null` if no prompt has an `expect`."""
    worse_than_a: bool
    """Whether its faults go clearly beyond A's."""


class TimedJson(JsonObject):
    """A side in the timed duel"""

    decode_tps: float | None
    peak_rss_bytes: int | None
    peak_vram_bytes: int | None
    """Its median decode speed, and its memory."""
    verdict: RatioJson | None
    """On decode speed. A has none."""


class QualityJson(JsonObject):
    """A quality check

    [`llmduel quality`](../commands/quality.md) gives one for each side but A. Its `runs` have a `purpose` of `quality`,
    or `repeat` for A's second reply to a prompt. Their times and rates are `null`, and empty in CSV. `llmduel compare`
    refuses a quality check, as it has no timed runs of its own.
    """

    inlined = ("divergence",)

    outcome: Grade
    """The grade."""
    divergence: DivergenceJson
    floor_kl: float | None
    """A against itself."""
    reason: str | None
    reason_code: NoGradeCause | None
    """[Why the outcome is `unknown`](../commands/quality.md#when-there-is-no-grade), as words and as a code."""
    clear: bool
    """Whether more prompts would leave the grade as it is."""
    deciding_kind: str | None
    """The kind of prompt that decided the grade."""
    cause: str | None
    cause_code: DamageCause | None
    """[A fault](../commands/quality.md#faults-that-a-mean-would-miss) that decided the grade or explains it, as
    words and as a code."""
    top_tokens: int | None
    """The length of the lists that were compared: 20, unless a server caps them."""
    kinds: dict[str, DivergenceJson]
    """By kind of prompt."""
    forks: list[ForkJson]
    """Where the replies part, worst first."""
    checks: dict[Side, ChecksJson]
    """For A and this side."""
    timed: dict[Side, TimedJson] | None
    """For A and this side, from the separate timed duel; `null` with no such duel."""
