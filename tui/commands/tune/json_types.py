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
    """Whether a fresh duel showed it to be better than the other finalist in the first figure of `on`."""
    command: str | None
    """The command that starts it."""
    tie_broken_by: str | None
    """Where the finalists tied: the figure that chose between them."""


class ConfirmationJson(JsonObject):
    """The confirming duel

    Its verdict is on the first figure of `on`.
    """

    inlined = ("verdict",)

    a: Settings
    b: Settings
    """The settings of the runner-up, and of the leader."""
    verdict: RatioJson


class CombinationJson(JsonObject):
    """A combination"""

    inlined = ("figures",)

    settings: Settings
    """Its value for each key."""
    rank: int | None
    """From 1. A combination with a fault or no visit has none."""
    visits: int
    """How often it was visited."""
    figures: dict[str, float | None]
    """Over those visits: each figure that gets a verdict, `peak_vram_bytes` and `peak_rss_bytes`."""
    fault: Exclusion | None
    reason: str | None
    """Why it cannot win, as a code and in words."""
    unconfirmed: list[str]
    """The names of the settings that llmduel could not see take effect."""


class TuneJson(JsonObject):
    """A sweep for the best settings

    In [a sweep of one side](../commands/sweep.md#the-best-settings), a run's `point` is its combination's settings.
    `on` and `off` are `true` and `false`.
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
    """The `llmduel quality` line that [checks the best](../commands/sweep.md#the-best-settings)."""
