"""What a watch adds to the JSON result."""

from backends.analysis.prompts.truncation import PromptState
from backends.model.events import Status
from backends.model.observations import EmbeddingState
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


class EmbeddingsJson(JsonObject):
    """A watch's embedding requests"""

    requests: dict[EmbeddingState, int]
    """How many had each outcome. They are not among `runs`."""
    inputs: int
    truncated_inputs: int
    """How many texts they held, and how many of those the server surely cut short."""


class WatchJson(JsonObject):
    """A watch

    `runs` has a [watch](../commands/watch.md)'s latest 200 requests, or all of them from `llmduel report`, and
    `summary` is of those. The keys here cover every request.
    """

    address: str
    """Where the app connected."""
    requests: int
    """How many chats and completions were diagnosed."""
    statuses: dict[Status, int]
    prompts: dict[PromptState, int]
    models: dict[str, int]
    """How many had each status, prompt state and model."""
    read_tokens: int
    output_tokens: int
    """The sums of the server's own counts."""
    cached_tokens: int | None
    cached_share: float | None
    """How many of `read_tokens` came from the prompt cache, and their share from 0 to 1, if the server said so."""
    without_cached_count: int
    """How many requests had no count of cached tokens. Where some had none, the two figures above are the least."""
    embeddings: EmbeddingsJson
    flags: dict[str, FlagJson]
    """By a finding's code."""
    passed: list[PassedJson]
    """The traffic that was passed on, and not diagnosed."""
