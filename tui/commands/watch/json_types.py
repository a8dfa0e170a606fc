"""What a watch adds to the JSON result."""

from backends.analysis.prompts.truncation import PromptState
from backends.model.events import Status
from backends.model.reasons import PassCause
from tui.reports.json_object import JsonObject


class FlagJson(JsonObject):
    """A flag of a watch"""

    count: int
    """How many requests had it."""
    first: int
    latest: int
    """The numbers of the first and the latest of them."""


class PassedJson(JsonObject):
    """Traffic that was only counted"""

    route: str
    """The method and the route, or a dash where they are not known."""
    cause: PassCause
    """Why it was not diagnosed."""
    count: int
    """How many requests there were."""


class WatchJson(JsonObject):
    """A watch

    `runs` has a [watch](../watching.md)'s latest 200 requests, or all of them from `llmduel report`, and `summary` is
    of those. The keys here cover every request.
    """

    address: str
    """Where the app connected."""
    requests: int
    """How many were diagnosed."""
    statuses: dict[Status, int]
    prompts: dict[PromptState, int]
    models: dict[str, int]
    """How many had each status, prompt state and model."""
    read_tokens: int
    output_tokens: int
    """The sums of the server's own counts."""
    flags: dict[str, FlagJson]
    """By a finding's code."""
    passed: list[PassedJson]
    """The traffic that was passed on, and not diagnosed."""
