"""Typed, timestamped, immutable facts: all that the measuring half tells the showing half.

These are also the lines of a recording. A field that has been released keeps its name and meaning,
and a new field needs a default. `t` is seconds on `now`, a clock that all processes of a machine share.
"""

import time
from typing import Any, Literal

import msgspec

now = time.perf_counter

Side = Literal["a", "b"]
SIDES: tuple[Side, Side] = ("a", "b")
Mode = Literal["alternating", "parallel"]
Cache = Literal["bust", "allow"]
Purpose = Literal["measured", "warmup", "probe"]
Status = Literal["ok", "empty", "incomplete", "error", "cancelled"]
Settings = dict[str, Any]


class Fact(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Message(Fact, frozen=True):
    role: str
    content: str


Messages = tuple[Message, ...]


class Failure(Fact, frozen=True):
    message: str
    advice: str = ""


class Refusal(Fact, frozen=True):
    """A prompt refused as too long, with the counts that the server gave."""

    prompt_tokens: int | None = None
    context: int | None = None


class Backend(Fact, frozen=True):
    engine: str
    url: str
    model: str
    api: str
    version: str | None = None
    context: int | None = None
    """The window really loaded: never the one asked for, nor the model's trained maximum."""
    ignored: tuple[str, ...] = ()
    """Settings that this server refused, or is known to pass over on this route."""
    local: bool = False


class Usage(Fact, frozen=True):
    """The server's own account of a request."""

    prompt_tokens: int | None = None
    """The whole prompt, cached part included."""
    cached_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    load_ms: float | None = None
    prefill_ms: float | None = None
    decode_ms: float | None = None


class PromptCount(Fact, frozen=True):
    """The length of a templated prompt, found apart from the reply."""

    tokens: int
    low: int
    high: int
    """No fault of counting could put the text's true length outside `low` to `high`."""
    method: str
    exact: bool = False
    doubt: str = ""
    """Why the count is not exact."""
    dropped: tuple[int, ...] = ()
    """Positions of the messages that the server left out of its render."""
    read_before: int | None = None
    """The most that this server has reported for the very same prompt."""


class GpuReading(Fact, frozen=True):
    index: int
    name: str
    temp_c: int | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    limits: tuple[str, ...] | None = None
    """What holds the clock down: thermal, power, hardware, idle. None when the driver does not say."""


class CpuReading(Fact, frozen=True):
    load_percent: float | None = None
    clock_mhz: int | None = None
    temp_c: int | None = None
    memory_total_bytes: int | None = None


class MemoryReading(Fact, frozen=True):
    """Of the processes that serve one side's model. Each missing figure has its reason."""

    rss_bytes: int | None = None
    rss_missing: str = ""
    vram_bytes: int | None = None
    vram_missing: str = ""
    gpus: tuple[int, ...] = ()
    elsewhere: bool = False
    """The model may run on another machine, whose devices are not this one's."""


class Event(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="event"):
    t: float


class DuelStarted(Event, frozen=True, tag="duel_started"):
    date: str
    mode: Mode
    rounds: int | None
    """None goes on until decode speed is decided."""
    warmup: int
    cache: Cache
    tolerance: float
    settings: dict[Side, Settings]


class BackendSeen(Event, frozen=True, tag="backend_seen"):
    side: Side
    backend: Backend


class BackendLoading(Event, frozen=True, tag="backend_loading"):
    side: Side


class BackendFailed(Event, frozen=True, tag="backend_failed"):
    side: Side
    failure: Failure


class PromptAdded(Event, frozen=True, tag="prompt_added"):
    """A prompt is kept once, however many runs send it."""

    prompt: int
    messages: Messages


class RunStarted(Event, frozen=True, tag="run_started"):
    run: int
    side: Side
    round: int
    purpose: Purpose
    prompt: int
    marker: str = ""
    """Put before the first message, to keep the server from reusing its cache."""
    repeated_chars: int = 0
    """How much of the prompt's start this server was sent earlier."""


class RunEvent(Event, frozen=True):
    run: int


class RequestSent(RunEvent, frozen=True, tag="request_sent"):
    pass


class TextArrived(RunEvent, frozen=True, tag="text"):
    text: str = ""
    reasoning: str = ""
    tokens: int | None = None
    """The server's running count, where it sends one."""


class RunEnded(RunEvent, frozen=True, tag="run_ended"):
    status: Status
    stop_reason: str | None = None
    usage: Usage = Usage()
    failure: Failure | None = None
    refusal: Refusal | None = None


class ModelLoaded(RunEvent, frozen=True, tag="model_loaded"):
    """The server loaded its model inside this run."""


class PromptCounted(RunEvent, frozen=True, tag="prompt_counted"):
    count: PromptCount
    context: int | None = None
    """The window that was loaded for this run."""


class SensorsRead(Event, frozen=True, tag="sensors"):
    cpu: CpuReading
    memory: dict[Side, MemoryReading]
    gpus: tuple[GpuReading, ...] = ()
    gpus_missing: str = ""


class Noticed(Event, frozen=True, tag="noticed"):
    """Trouble of llmduel's own, such as a recording that cannot be written."""

    failure: Failure


class DuelEnded(Event, frozen=True, tag="duel_ended"):
    cancelled: bool = False
    failure: Failure | None = None
    """Set when the fault is llmduel's, or the user's, and not one side's."""
    misused: bool = False


AnyEvent = (
    DuelStarted
    | BackendSeen
    | BackendLoading
    | BackendFailed
    | PromptAdded
    | RunStarted
    | RequestSent
    | TextArrived
    | RunEnded
    | ModelLoaded
    | PromptCounted
    | SensorsRead
    | Noticed
    | DuelEnded
)
