"""What `llmduel explain` adds to the JSON result."""

from msgspec import field

from backends.commands.explain.explanation import Owner
from backends.model.requests import Side
from tui.reports.json_object import JsonObject
from tui.reports.json_verdict import RatioJson


class ShareJson(JsonObject):
    """A share of the gap"""

    share: float | None
    share_low: float | None
    share_high: float | None
    """Its part of the gap, where 1 is all of it, and that part's interval; `null` unless an effect was shown."""


class StepJson(JsonObject):
    """A step of an explanation"""

    inlined = ("share",)

    setting: str
    """The setting that differs."""
    before: object = field(name="from")
    after: object = field(name="to")
    """The moved side's value before the step, and after it."""
    outcome: str
    """`faster`, `slower`, `none`, `undecided`, `failed`, `not_applied`, `cannot_set` or `not_measured`. For
    memory and energy, `faster` is less."""
    ratio: float | None
    low: float | None
    high: float | None
    """The moved side's figure after over before, and its 95% interval."""
    reason: str | None
    """Every outcome but the first two has one."""
    share: ShareJson


class RemainingJson(JsonObject):
    """What remains of the gap

    This is B / A after all steps.
    """

    inlined = ("verdict", "share")

    verdict: RatioJson
    share: ShareJson
    belongs_to: Owner | None
    """What a remaining gap belongs to. A step that was not made may also be its cause."""
    cause: str | None
    """`generic_build`, where that holds for the slower side."""


class ExplanationJson(JsonObject):
    """An explanation

    In the result of [`llmduel explain`](../commands/explain.md#two-sides), `runs` has every run. The other keys
    describe the first comparison, of A and B as they were given. In a step's runs, `a` is the moved side before and `b`
    after.
    """

    on: str
    """The figure that is explained: the first of the top-level `on` that has a gap."""
    gap: RatioJson
    """B / A in that figure."""
    moved: Side | None
    """The side that llmduel can start, and so changes."""
    steps: list[StepJson]
    """One for each difference."""
    remaining: RemainingJson | None
    """`null` if there was no gap, or the command was stopped before it."""
