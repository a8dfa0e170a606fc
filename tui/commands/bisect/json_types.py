"""What `llmduel bisect` adds to the JSON result."""

from backends.commands.bisect.search import Outcome
from tui.reports.json_object import JsonObject


class SkippedJson(JsonObject):
    """A skipped build"""

    build: str
    reason: str | None
    """Its name, and why it has no result."""


class StepJson(JsonObject):
    """A step of a bisect"""

    kind: str
    """`ends`, `search` or `confirmation`."""
    a: str
    b: str
    """The two builds."""
    reason: str | None
    """The last three results have one, and so has a failure under `--on fails`."""
    result: str
    """B is `good`, `bad`, `undecided` or `skipped`, or the step was `spoiled`, which ends the search."""
    rounds: int
    """How many rounds it took."""
    ratio: float | None
    low: float | None
    high: float | None
    """B / A, and its 95% interval."""
    kl: float | None
    grade: str | None
    """Under `--on quality`: B's KL divergence from A, and its grade."""


class BisectJson(JsonObject):
    """A bisect

    In the result of [`llmduel bisect`](../commands/bisect.md), `runs` has every run, with B's build as its `point`. The
    other keys describe the last comparison. A build is named as a side is typed, or by its commit's whole hash.
    """

    on: str
    """The test, as `--on` gave it."""
    figure: str | None
    """The one figure that the steps went by; `null` for `quality` and `fails`."""
    outcome: Outcome
    """How the search ended."""
    last_good: str | None
    first_bad: str | None
    """The two builds of the confirmation; `null` unless the outcome is `found`, `range` or `unconfirmed`."""
    confirmed: bool
    """True only for `found`."""
    suspects: list[str]
    """The builds that may be the first bad one."""
    share: float | None
    partial: bool
    """The confirmation's part of the ends' gap, where 1 is all of it, and whether it is clearly less."""
    builds: int
    """The number of builds, with both ends."""
    skipped: list[SkippedJson]
    """The builds that could not be judged."""
    steps: list[StepJson]
    """Each comparison."""
