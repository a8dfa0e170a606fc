"""What a sweep adds to the JSON result."""

from typing import Literal

from backends.model.requests import Settings, Side
from tui.reports.json_object import JsonObject, JudgedKey
from tui.reports.json_side import SummaryJson
from tui.reports.json_verdict import VerdictJson


class SideAtPointJson(JsonObject):
    """A side at a point"""

    decode_tps: float | None
    """The median of one request."""
    total_tps: float | None
    """A round's tokens over the time from sending its requests to the last token; the median of the rounds."""
    ttft_ms: float | None
    """The median of one request."""
    slowest_ttft_ms: float | None
    """The longest wait in a round; the median of the rounds."""
    prefill_tps: float | None
    """The median of one request; `null` with several at once."""
    served_at_once: int | None
    """The most replies streaming at one moment. Fewer than `at_once` means a queue. It is `null` if replies came in
    one burst."""
    truncated: bool
    rejected: bool
    """Whether a prompt was truncated, or refused as too long."""
    failed: int
    """How many runs failed."""
    reason: str | None
    """Why, or why the server did not start."""
    memory_bytes: int | None
    cold_start_ms: float | None
    """The medians of its memory use, and of its load time where it was loaded more than once."""


class PointJson(JsonObject):
    """A point of a sweep"""

    inlined = ("sides",)

    settings: Settings
    """The value of each key of `--over`."""
    value: object
    """That of `key`."""
    at_once: int
    """How many requests a side got in each round."""
    sides: dict[Side, SideAtPointJson]
    """That side's figures."""
    verdicts: dict[JudgedKey, VerdictJson] | None
    comparisons: dict[Side, dict[JudgedKey, VerdictJson]] | None
    """As at the top level, for this point; `null` with several requests at once."""
    summary: dict[Side, SummaryJson]
    setups: dict[Side, dict[str, str | None]]
    """As at the top level, for this point."""


class MemoryJson(JsonObject):
    """What fits"""

    base_bytes: int | None
    bytes_per_token: int | None
    """The line through the side's memory at each context length: its start, and its slope."""
    predicted_bytes_per_token: int | None
    """What the KV cache needs, by the model's shape."""
    largest_context: int | None
    """The longest context that fits."""
    bound: Literal["limit", "gpu", "trained", "failure"] | None
    """What a longer one would pass: `--memory-limit`, the GPU, the trained length, or a length that failed."""
    checked: bool | None
    """Whether the side ran at that length, or a longer one."""
    reason: str | None
    """Why there is no line, or else no longest context."""


class SweepJson(JsonObject):
    """A sweep

    `runs` and `findings` cover every point. The top-level `summary` holds only `null`, and once there are two points
    the top-level `verdicts` are `undecided`: read both from `sweep.points`. `backends` and `setups` are those of the
    last point. `outputs` covers the points with one request at once.
    """

    key: str
    """The setting that was varied; of several, the one that changed fastest."""
    points: list[PointJson]
    """One for each value that was reached."""
    memory: dict[Side, MemoryJson] | None = None
    """`null` unless the sweep is over `context` alone."""
