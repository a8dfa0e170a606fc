"""Typed, timestamped, immutable facts: all that the measuring half tells the showing half.

These are also the lines of a recording. A field that has been released keeps its name and meaning,
and a new field needs a default. `t` is seconds on `now`, a clock that all processes of a machine share.
"""

import time
from collections.abc import Callable
from typing import Literal

import msgspec

from backends.model.errors import Failure
from backends.model.invocation import Invocation
from backends.model.observations import (
    AppRequest,
    Backend,
    CallPiece,
    ContextReport,
    Embedding,
    Finding,
    FromText,
    OptionChange,
    Position,
    PromptCount,
    Refusal,
    Unread,
    Usage,
)
from backends.model.readings import CpuReading, ExporterReading, GpuReading, MemoryReading
from backends.model.reasons import LoadCause, Missing, PassCause
from backends.model.requests import Prompt, Record, Settings, Side
from backends.model.setup import Setup, SetupKey, Source
from backends.model.shape import ModelShape
from backends.model.step import Step

now = time.perf_counter
Mode = Literal["alternating", "parallel"]
Cache = Literal["bust", "allow"]
Purpose = Literal["measured", "warmup", "probe", "quality", "repeat"]
"""The last two are the untimed runs of `quality`: a side's reply, and A's second reply to the same prompt."""
Status = Literal["ok", "empty", "incomplete", "error", "cancelled"]
TemplateDifference = Literal["turns", "loses_text", "a_loses_text"]
"""It marks the turns in another way; it lacks the text of a message; or A's template lacks it."""
LATE_MS = 25
"""A timing loop that is held up for longer says so."""
BUSY_PERCENT = 20
"""A machine is busy when other processes take this much of all its cores."""


class Event(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="event"):
    t: float


class Handover(Record, frozen=True):
    """A side that was changed or added during a conversation is sent another side's replies as its own."""

    source: Side
    """The letter that the other side had then."""
    replies: int
    """How many of the first replies in its history are such."""


class DuelStarted(Event, frozen=True, tag="duel_started"):
    date: str
    mode: Mode
    rounds: int | None
    """None goes on until there is a verdict."""
    warmup: int
    cache: Cache
    tolerance: float
    settings: dict[Side, Settings]
    turn: int = 1
    """Above 1, each side continues a conversation from its own replies."""
    resumed: bool = False
    """Another set-up or another duel came between this turn and the one before."""
    handovers: dict[Side, Handover] = {}
    noise: bool = False
    """A runs against itself."""
    workload: str | None = None
    answer: str | None = None
    """What a reply must hold, in a workload that asks for something."""
    at_once: int = 1
    """How many requests a side gets in each round."""
    step: Step | None = None
    """Why a command ran it. None for a plain duel."""
    chosen: dict[Side, tuple[str, ...]] = {}
    """The names of the settings that the user gave. The others are llmduel's defaults."""
    labels: dict[Side, str] = {}
    """Those that the user gave, also for a side that never answers."""
    textless: bool = False
    """In a recording that was made with `--no-text`: stars stand for prompts and replies."""
    untimed: bool = False
    """Nothing is timed. Each round is a prompt, and `rounds` is the most that will be sent."""
    on: tuple[str, ...] = ("decode",)
    """The figures that the duel is about, by their names for `--on`."""
    like: dict[Side, Side] = {}
    """For each side of `--like`, the side whose settings it has."""
    own_servers: dict[Side, int] = {}
    """The sides that llmduel starts. Sides with the same number are one server."""
    restarts: bool = False
    """Whether those are started anew between rounds, to see if a gap holds."""
    shared_by: int = 1
    """How many duels of the command share the 5% chance of a false winner."""
    time_limit_s: float | None = None
    prompts: int = 1
    """How many prompts there are. Automatic rounds send each before they end."""
    invocation: Invocation | None = None
    """The command that repeats the whole experiment."""
    timed_in: str = ""
    """For an untimed duel on the screen: the file name of the recording that has its sides' speeds."""

    @property
    def is_turn(self) -> bool:
        """Whether it is a turn of a conversation. Any single prompt is a first turn."""
        return self.step is None and self.workload is None and not self.noise


class Restarted(Event, frozen=True, tag="restarted"):
    """Between rounds: the servers are stopped, and the following rounds are of a new start."""


class VerdictOutOfReach(Event, frozen=True, tag="verdict_out_of_reach"):
    """The rounds end early, as no verdict is likely to come within their limit."""


class MachineSeen(Event, frozen=True, tag="machine_seen"):
    facts: dict[str, str]


class CpuMeasured(Event, frozen=True, tag="cpu_measured"):
    """The bandwidth of this machine's memory, as measured now or earlier. None where the machine was too busy."""

    gbps: float | None


class ColdStarted(Event, frozen=True, tag="cold_started"):
    """From nothing loaded to a first token. It includes the server's own start, where llmduel started it."""

    side: Side
    ms: float


class BackendSeen(Event, frozen=True, tag="backend_seen"):
    side: Side
    backend: Backend


class DownloadProgress(msgspec.Struct, frozen=True):
    title: str
    arrived_bytes: int = 0
    size_bytes: int = 0
    """0 until it has been looked up."""


class BackendLoading(Event, frozen=True, tag="backend_loading"):
    """A side loads its model, unless a field says what else it waits for."""

    side: Side
    starting: bool = False
    download: DownloadProgress | None = None
    building: str = ""
    """A commit."""


class BackendFailed(Event, frozen=True, tag="backend_failed"):
    side: Side
    failure: Failure
    installed: bool = True
    """False where its program could not be downloaded or built."""


class SetupSeen(Event, frozen=True, tag="setup_seen"):
    """How a side was set up for its latest run."""

    side: Side
    setup: Setup
    cpu_share: float | None = None
    sources: dict[SetupKey, Source] = {}
    extras: dict[str, bool | str] | None = None
    """For a server that llmduel started: its flags and variables that have no common name, less any key."""
    unused_cpu_features: tuple[str, ...] = ()
    """The machine has them, and the build was compiled without."""
    sees_gpu: bool | None = None
    cpu_asked: bool | None = None
    """The user kept it off the GPU. None where that was not looked into."""
    shape: ModelShape | None = None
    bandwidth_gbps: float | None = None
    """From --bandwidth."""
    cpu_cores: int | None = None
    """The physical cores of its machine."""
    fast_cores: int | None = None
    """How many of them are known to be fast ones."""
    files: tuple[str, str] | None = None
    """For a server that was already running here: the paths of its program and of its model."""


class WorkloadTooLong(Event, frozen=True, tag="workload_too_long"):
    side: Side
    workload: str
    tokens: int
    context: int
    fitting: int | None = None
    """A length that fits, for a workload that can be made to any."""
    fitting_reply: int | None = None
    """Set where the reply must be shortened too."""


class CoolingStarted(Event, frozen=True, tag="cooling_started"):
    side: Side
    target_c: float
    asked: bool = False


class CoolingEnded(Event, frozen=True, tag="cooling_ended"):
    outcome: Literal["reached", "skipped", "gave_up", "no_sensor"]
    temp_c: int | None = None


class PromptAdded(Event, frozen=True, tag="prompt_added"):
    """A prompt is kept once, however many runs send it."""

    prompt: int
    content: Prompt


class RunStarted(Event, frozen=True, tag="run_started"):
    run: int
    side: Side
    round: int
    """0 outside the rounds. A warm-up in a round is an untimed run, made for its reply."""
    purpose: Purpose
    prompt: int
    marker: str = ""
    """Put before the first message, to keep the server from reusing its cache."""
    repeated_chars: int = 0
    """How much of the prompt's start this server was sent earlier."""
    first_wait_ms: float | None = None
    """Where it was sent this very prompt earlier: the TTFT then, less any model load."""
    request: AppRequest | None = None
    """Set in a watch, where `round` is the request's number."""


class RequestsPassed(Event, frozen=True, tag="requests_passed"):
    """Traffic of a watch that is counted, and not diagnosed."""

    cause: PassCause
    route: str = ""
    """With its method, and without its query. Empty where it is not known."""
    count: int = 1


class Embedded(Event, frozen=True, tag="embedded"):
    """In a watch: an embedding request has ended and has been checked. It is no run, as it has no reply to time."""

    embedding: Embedding


class RunEvent(Event, frozen=True):
    run: int


class RequestSent(RunEvent, frozen=True, tag="request_sent"):
    pass


class TextArrived(RunEvent, frozen=True, tag="text"):
    text: str = ""
    reasoning: str = ""
    tokens: int | None = None
    """The server's running count, where it sends one."""
    calls: tuple[CallPiece, ...] = ()


class TimerLate(RunEvent, frozen=True, tag="timer_late"):
    """The timing process was held up until `t`, for at least this long."""

    ms: float


class RunEnded(RunEvent, frozen=True, tag="run_ended"):
    status: Status
    stop_reason: str | None = None
    usage: Usage = Usage()
    failure: Failure | None = None
    refusal: Refusal | None = None
    http_status: int | None = None
    runaway: bool = False
    """The reply went on far past max_tokens, and llmduel hung up."""
    unread: Unread | None = None
    positions: tuple[Position, ...] = ()
    """In `quality`: the reply's logprobs, as the server gave them."""


class ModelLoaded(RunEvent, frozen=True, tag="model_loaded"):
    """The server loaded its model inside this run."""

    cause: LoadCause | None = None
    """Only a watch tells."""
    changes: tuple[OptionChange, ...] = ()
    """Against the request for which the model was loaded before."""


class PromptCounted(RunEvent, frozen=True, tag="prompt_counted"):
    count: PromptCount
    context: int | None = None
    """The context length that was loaded for this run."""


class RunSettled(RunEvent, frozen=True, tag="run_settled"):
    """In a watch, the last event of each run: all that can be known of it has been told."""

    backend: Backend | None = None
    """With this request's model and API."""
    from_text: FromText | None = None


class TemplateDiffered(Event, frozen=True, tag="template_differed"):
    """In `quality`: a side's render of a prompt is unlike A's in a way that matters, so it answers with its own."""

    side: Side
    round: int
    difference: TemplateDifference


class DraftCounted(Event, frozen=True, tag="draft_counted"):
    """A prompt that has not been sent yet. Without a count, there is no draft any more."""

    side: Side
    count: PromptCount | None = None
    context: int | None = None
    context_loaded: bool = True
    """False where the context length is only the one that the request will ask for."""


class ContextProbed(Event, frozen=True, tag="survey_advanced"):
    side: Side
    survey: ContextReport
    doing: str = ""
    done: str = ""
    """The request that is about to go, or the one that has just been answered, in words."""


class SensorsRead(Event, frozen=True, tag="sensors"):
    cpu: CpuReading
    memory: dict[Side, MemoryReading]
    gpus: tuple[GpuReading, ...] = ()
    gpus_missing: Missing | None = None
    exporters: tuple[ExporterReading, ...] = ()
    at_rest: bool = False
    """llmduel has sent no request lately, so any load is someone else's."""

    def exporters_of(self, *sides: Side) -> list[ExporterReading]:
        names = {name for side in sides if side in self.memory for name in self.memory[side].exporters}
        return [exporter for exporter in self.exporters if exporter.name in names]

    def has_gpus(self, side: Side) -> bool:
        """Whether a machine that this side runs on is known to have a GPU."""
        here = side in self.memory and not self.memory[side].elsewhere
        # The graphics of an AMD or Intel processor, the only shared memory that has a size, mostly go unused.
        own = any(not (gpu.unified and gpu.total_bytes) for gpu in self.gpus)
        return (here and own) or any(exporter.gpus for exporter in self.exporters_of(side))


class Noticed(Event, frozen=True, tag="noticed"):
    """Trouble of llmduel's own, such as a recording that cannot be written."""

    failure: Failure


class DuelEnded(Event, frozen=True, tag="duel_ended"):
    cancelled: bool = False
    failure: Failure | None = None
    """Set when the fault is llmduel's, or the user's, and not one side's."""
    usage_error: bool = msgspec.field(default=False, name="misused")
    more: bool = False
    """Another duel of the same command follows."""
    findings: tuple[Finding, ...] = ()
    """In a textless recording: those that cannot be found without the text."""


AnyEvent = (
    DuelStarted
    | Restarted
    | VerdictOutOfReach
    | MachineSeen
    | CpuMeasured
    | ColdStarted
    | BackendSeen
    | BackendLoading
    | BackendFailed
    | SetupSeen
    | WorkloadTooLong
    | CoolingStarted
    | CoolingEnded
    | PromptAdded
    | RunStarted
    | RequestsPassed
    | Embedded
    | RequestSent
    | TextArrived
    | TimerLate
    | RunEnded
    | ModelLoaded
    | PromptCounted
    | RunSettled
    | TemplateDiffered
    | DraftCounted
    | ContextProbed
    | SensorsRead
    | Noticed
    | DuelEnded
)


Emit = Callable[[AnyEvent], None]
EmitTexts = Callable[[list[TextArrived]], None]
"""The same as to emit each in turn, at less cost."""
