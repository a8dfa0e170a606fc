"""What a sweep of one side adds to the JSON result."""

from backends.commands.tune.ranking import Exclusion
from backends.model.requests import Settings
from tui.reports.json_object import JsonObject
from tui.reports.json_verdict import RatioJson


class BestJson(JsonObject):
    """The best combination"""

    settings: Settings
    """Its value for each key."""
    confirmed: bool
    """Whether a fresh duel showed it to be faster than the other finalist."""
    command: str | None
    """The command that starts it."""


class ConfirmationJson(JsonObject):
    """The confirming duel

    Its verdict is on decode speed.
    """

    inlined = ("verdict",)

    a: Settings
    b: Settings
    """The settings of the runner-up, and of the leader."""
    verdict: RatioJson


class CombinationJson(JsonObject):
    """A combination"""

    settings: Settings
    """Its value for each key."""
    rank: int | None
    """From 1. A combination with a fault or no visit has none."""
    visits: int
    """How often it was visited."""
    decode_tps: float | None
    ttft_ms: float | None
    peak_rss_bytes: int | None
    peak_vram_bytes: int | None
    """Its figures over those visits."""
    fault: Exclusion | None
    reason: str | None
    """Why it cannot win, as a code and in words."""
    unconfirmed: list[str]
    """The names of the settings that llmduel could not see take effect."""


class TuneJson(JsonObject):
    """A sweep for the best settings

    In [a sweep of one side](tuning.md), a run's `point` is its combination's settings. `on` and `off` are `true` and
    `false`.
    """

    key: str
    """The keys that were varied, with commas between them."""
    points: list[object]
    """Always empty."""
    best: BestJson | None
    """`null` if no combination can be ranked."""
    confirmation: ConfirmationJson | None
    """`null` if there was no duel."""
    combinations: list[CombinationJson]
    """All of them, best first."""
    check: str | None
    """The `llmduel quality` line that [checks the best](quality.md#after-a-sweep)."""
