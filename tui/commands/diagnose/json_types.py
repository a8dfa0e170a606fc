"""What `llmduel explain` with one side adds to the JSON result."""

from msgspec import field

from backends.commands.diagnose.diagnosis import Outcome
from backends.model.requests import Settings
from tui.reports.json_object import JsonObject, JudgedKey
from tui.reports.json_verdict import VerdictJson


class SuspectJson(JsonObject):
    """A suspect"""

    code: str
    """The code of its finding, or `threads`, `batch` or `flash_attention`."""
    seen: str
    expected_cost: str
    """The evidence, and what such a thing usually costs, as text for people."""
    change: Settings
    """The settings that should remove it; empty if none would."""


class TrialJson(JsonObject):
    """A change that was tried"""

    setting: str
    """The first of its settings."""
    before: object = field(name="from")
    after: object = field(name="to")
    """That setting's value before the change, and after it."""
    change: Settings
    """All its settings."""
    on: str
    """The figure that it was judged on."""
    outcome: Outcome
    """Only a change that is `faster` is kept. A `trade_off` clearly lost on the other speed."""
    ratio: float | None
    low: float | None
    high: float | None
    """That figure after over before, and its 95% interval."""
    reason: str | None
    """Why there is no verdict."""
    alters_output: bool
    """Whether the change can alter the replies."""


class DiagnosisJson(JsonObject):
    """An explanation of one side

    In the result of [`llmduel explain A`](../guides/why-is-it-slow.md), `runs` has every run. The other keys describe
    the server as it was given. In a change's runs, `a` is before and `b` after.
    """

    suspects: list[SuspectJson]
    """Likeliest first."""
    steps: list[TrialJson]
    """Each change that was tried, on top of the earlier ones that were kept."""
    gain: dict[JudgedKey, VerdictJson] | None
    """The set-up of `command` against the server as it was given; `null` if no change won."""
    command: str | None
    """The line that starts that set-up, or the options to send."""
    check: str | None
    """The `llmduel quality` line for it, where it can alter the replies."""
    unchecked: list[str]
    """What llmduel had no evidence on, as text for people."""
