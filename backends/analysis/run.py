"""One run, folded from its events."""

from array import array
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import msgspec
from msgspec import Struct

from backends.analysis.devices.power import PowerLog
from backends.analysis.devices.readings import cpus_of, gpus_of, resting
from backends.analysis.devices.slow_signs import RequestSigns
from backends.analysis.prompts.cache_use import CacheUse
from backends.analysis.replies import tool_calls
from backends.analysis.replies.transcript import Kind, Transcript
from backends.analysis.speed.token_bounds import fewest_tokens, most_tokens
from backends.engines.engine import Engine
from backends.engines.table import engine_of
from backends.model import events
from backends.model.errors import Failure
from backends.model.observations import AppRequest, Backend, CallPiece, Position, Unread, Usage
from backends.model.readings import GpuReading, MemoryReading
from backends.model.requests import Messages, Prompt, Settings, Side, ToolCall, marked

_PACE_STEP_S = 0.25
_BACKLOG_S = 0.005
"""What is read this soon after a hold-up had been waiting."""
_HOT_C = 85
"""A hardware slowdown can have other causes, but from here up it is taken for heat."""


class Stream(Struct):
    """Running totals over the chunks that carried output."""

    chunks: int = 0
    opening_chunks: int = 0
    """How many chunks came in the very first read, and so took no measurable time."""
    first_t: float = 0
    last_t: float = 0
    first_tokens: int | None = None
    last_tokens: int | None = None
    gaps_s: "array[float]" = msgspec.field(default_factory=lambda: array("f"))
    """The time between reads. A server is silent while it makes out a tool call, so that gap is left out."""
    offsets_s: "array[float]" = msgspec.field(default_factory=lambda: array("d"))
    chars: "array[int]" = msgspec.field(default_factory=lambda: array("I"))
    """For each chunk: its time from the first, and the characters up to its end."""
    counts: list[int] = []
    """The server's running count, for each chunk that had one."""
    call_chunks: Counter[int] = msgspec.field(default_factory=Counter)
    """How many pieces each tool call's arguments came in."""
    opening_calls: dict[int, ToolCall] = {}
    """Where the reply opens with a tool call: as much of its calls as came at once."""
    pace: list[tuple[float, float]] = []
    """Tokens per second up to each moment, for the eye only."""
    _mark: tuple[float, int] = (0, 0)

    @property
    def tokens_so_far(self) -> int:
        return self.last_tokens or self.chunks

    def add(self, chunk: events.TextArrived) -> None:
        t, calls = chunk.t, chunk.calls
        if not self.chunks:
            self.first_t = t
        elif t > self.last_t and not (calls and self._opens_a_call(calls)):
            self.gaps_s.append(t - self.last_t)
        chars = len(chunk.text) + len(chunk.reasoning)
        for piece in calls:
            chars += len(piece.name) + len(piece.arguments)
            self.call_chunks[piece.index] += bool(piece.arguments)
            if (self.opening_calls or not self.chunks) and t - self.first_t < _BACKLOG_S:
                known = self.opening_calls.get(piece.index, ToolCall(""))
                self.opening_calls[piece.index] = ToolCall(known.name + piece.name, known.arguments + piece.arguments)
        self.offsets_s.append(t - self.first_t)
        self.chars.append(self.chars[-1] + chars if self.chunks else chars)
        if chunk.tokens:
            self.counts.append(chunk.tokens)
        self.chunks += 1
        self.last_t, self.last_tokens = t, chunk.tokens
        if t == self.first_t:
            self.opening_chunks, self.first_tokens = self.chunks, chunk.tokens
            self._mark = (t, self.tokens_so_far)
        elif t - self._mark[0] >= _PACE_STEP_S:
            self.pace.append((t, max(0, self.tokens_so_far - self._mark[1]) / (t - self._mark[0])))
            self._mark = (t, self.tokens_so_far)

    def _opens_a_call(self, pieces: tuple[CallPiece, ...]) -> bool:
        return not all(self.call_chunks[piece.index] for piece in pieces)


class Peaks(Struct):
    rss_bytes: int | None = None
    rss_file_bytes: int | None = None
    """The part of the RSS that mapped files had at its peak."""
    large_swap_bytes: int | None = None
    vram_bytes: int | None = None
    footprint_bytes: int | None = None
    shared_gpu_bytes: int | None = None
    hotspot_c: int | None = None
    memory_temp_c: int | None = None
    gpu_temp_c: int | None = None
    cpu_temp_c: int | None = None
    lowest_clock_mhz: int | None = None
    gpus: set[int] = set()
    """The indexes of the GPUs of this machine that the side used."""
    latest_gpus: list[GpuReading] = []
    """Its GPUs in the latest reading in which it had any, those of an exporter included."""
    limits: set[str] = set()
    throttled_t: float | None = None
    throttled_device: str = ""
    """The device that throttled first: GPU or CPU."""
    throttled_at: str = ""
    """The exporter of that device. Empty for a device of this machine."""
    location: MemoryReading | None = None
    """The latest reading, for what it says of where the side runs."""
    background_percents: list[float] = []
    signs: RequestSigns = msgspec.field(default_factory=RequestSigns)
    """Counted only in a watch, which judges each request alone."""

    @property
    def rss_anonymous_bytes(self) -> int | None:
        if self.rss_bytes is None or self.rss_file_bytes is None:
            return None
        return self.rss_bytes - self.rss_file_bytes

    def add(self, reading: events.SensorsRead, side: Side, streaming: bool) -> None:
        if (memory := reading.memory.get(side)) is None:
            return
        if (memory.rss_bytes or 0) > (self.rss_bytes or 0):
            self.rss_bytes, self.rss_file_bytes = memory.rss_bytes, memory.rss_file_bytes
        self.vram_bytes = _highest(self.vram_bytes, memory.vram_bytes)
        self.footprint_bytes = _highest(self.footprint_bytes, memory.footprint_bytes)
        self.shared_gpu_bytes = _highest(self.shared_gpu_bytes, memory.shared_gpu_bytes)
        if memory.swapping:
            self.large_swap_bytes = _highest(self.large_swap_bytes, memory.swap_bytes)
        if memory.relayed:
            # Until the model was loaded, the proxy passed for the server.
            self.rss_bytes = self.rss_file_bytes = self.large_swap_bytes = None
        self.location = memory
        self.gpus.update(memory.gpus)
        gpus = gpus_of(reading, side)
        self.latest_gpus = gpus or self.latest_gpus
        for gpu in gpus:
            self._add_gpu(reading.t, gpu, streaming)
        for exporter, cpu in cpus_of(reading, side).items():
            self.cpu_temp_c = _highest(self.cpu_temp_c, cpu.temp_c)
            if cpu.throttled:
                self._throttled(reading.t, "CPU", exporter)
        if streaming and not memory.elsewhere and reading.cpu.background_percent is not None:
            self.background_percents.append(reading.cpu.background_percent)

    def _add_gpu(self, t: float, gpu: GpuReading, streaming: bool) -> None:
        self.gpu_temp_c = _highest(self.gpu_temp_c, gpu.temp_c)
        self.hotspot_c = _highest(self.hotspot_c, gpu.hotspot_c)
        self.memory_temp_c = _highest(self.memory_temp_c, gpu.memory_temp_c)
        limits = gpu.limits or ()
        self.limits.update(limits)
        if "thermal" in limits or ("hardware" in limits and (gpu.temp_c or 0) >= _HOT_C):
            self._throttled(t, "GPU", gpu.exporter)
        # A GPU at rest clocks down by design, which says nothing about the run.
        if streaming and gpu.clock_mhz and not resting(gpu):
            self.lowest_clock_mhz = min(gpu.clock_mhz, self.lowest_clock_mhz or gpu.clock_mhz)

    def _throttled(self, t: float, device: str, exporter: str) -> None:
        self.limits.add("thermal")
        if self.throttled_t is None:
            self.throttled_t, self.throttled_device, self.throttled_at = t, device, exporter


def _highest(*values: int | None) -> int | None:
    return max((value for value in values if value is not None), default=None)


@dataclass
class Run:
    """One request to one side, as far as its events have come."""

    started: events.RunStarted
    prompt: Prompt
    """The prompt as it was given, without the marker."""
    backend: Backend | None
    settings: Settings
    sent_t: float | None = None
    transcript: Transcript = field(default_factory=Transcript)
    stream: Stream = field(default_factory=Stream)
    peaks: Peaks = field(default_factory=Peaks)
    power: PowerLog = field(default_factory=PowerLog)
    timer_delays: list[events.TimerLate] = field(default_factory=list)
    ended: events.RunEnded | None = None
    load: events.ModelLoaded | None = None
    counted: events.PromptCounted | None = None
    watched_setup: events.SetupSeen | None = None
    """In a watch: the little that is seen of its model's set-up, which says what a longer context would cost."""
    setup: events.SetupSeen | None = None
    """What its server was seen to run with, just after it."""
    start: int = 1
    """Which start of llmduel's own servers it ran in."""
    first_load_ms: float | None = None
    load_ms: float | None = None
    """The cold start just before it, or inside it: the side's first of the duel, or a later one."""
    drafts_repeated: bool = False
    """Speculative decoding took much of its reply from earlier replies."""
    cache: CacheUse | None = None
    """What became of the prompt cache. Set in a watch and in a conversation's later turns, once the server answers."""
    flags: tuple[str, ...] | None = None
    """In a watch, once the run has settled: the codes of the findings that it has."""

    def __post_init__(self) -> None:
        if self.raw and not self.transcript.chars:
            self.transcript = Transcript(reads_think_tags=False)

    @property
    def raw(self) -> bool:
        """Whether the prompt was sent without a chat template. An old recording tells that only by the route."""
        return self.backend is not None and (self.backend.raw or self.backend.api == "completions")

    @property
    def request(self) -> AppRequest | None:
        """The app's request in a watch, and otherwise None."""
        return self.started.request

    @property
    def timed(self) -> bool:
        """Whether the run has a speed. One that asks for logprobs has none, as that can slow a server by a third."""
        return self.started.purpose not in ("quality", "repeat")

    @property
    def streamed(self) -> bool:
        return self.request is None or self.request.streamed

    @property
    def reply_limit(self) -> str:
        """What a person changes to allow a longer or a shorter reply."""
        return "the app's max_tokens" if self.request else "--max-tokens"

    @property
    def loaded_model(self) -> bool:
        return self.load is not None

    @property
    def side(self) -> Side:
        return self.started.side

    @property
    def messages(self) -> Messages:
        return self.prompt.messages

    @property
    def sent_messages(self) -> Messages:
        return marked(self.prompt, self.started.marker).messages

    @property
    def engine(self) -> Engine:
        return engine_of(self.backend)

    @property
    def ok(self) -> bool:
        return self.ended is not None and self.ended.status == "ok"

    @property
    def failed(self) -> bool:
        return self.ended is not None and self.ended.status not in ("ok", "cancelled")

    @property
    def runaway(self) -> bool:
        return self.ended is not None and self.ended.runaway

    @property
    def unread(self) -> Unread | None:
        return self.ended.unread if self.ended else None

    @property
    def positions(self) -> tuple[Position, ...]:
        return self.ended.positions if self.ended else ()

    @property
    def mistimed(self) -> bool:
        """Whether the first or the last chunk was stamped late. TTFT and tok/s rest on those two stamps alone."""
        ends = (self.stream.first_t, self.stream.last_t)
        return any(0 <= t - late.t < _BACKLOG_S for late in self.timer_delays for t in ends)

    @property
    def failure(self) -> Failure | None:
        return self.ended.failure if self.ended else None

    @property
    def usage(self) -> Usage:
        return self.ended.usage if self.ended else Usage()

    @property
    def text(self) -> str:
        return self.transcript.text(Kind.TEXT)

    @property
    def reasoning(self) -> str:
        return self.transcript.text(Kind.REASONING)

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return self.transcript.calls()

    @property
    def tools(self) -> dict[str, object]:
        return tool_calls.offered_tools(self.prompt, self.settings)

    @cached_property
    def call_faults(self) -> list[tool_calls.CallFault]:
        """What is wrong with the reply's tool calls. The result is cached, so ask only once the run has ended."""
        at_limit = self.runaway or (self.ended is not None and self.ended.stop_reason == "length")
        return list(tool_calls.faults(self.calls, self.text, self.tools, at_limit))

    @cached_property
    def most_text_tokens(self) -> float:
        """The most tokens that the reply's text can be. The result is cached, so ask only once the run has ended."""
        return most_tokens(self.transcript.chunks())

    @cached_property
    def fewest_text_tokens(self) -> float:
        """The fewest tokens that the reply's text can be. The result is cached, so ask only once the run has ended."""
        return fewest_tokens(self.transcript.chunks())

    def add_texts(self, chunks: list[events.TextArrived]) -> None:
        for chunk in chunks:
            self.stream.add(chunk)
        self.transcript.add_chunks(chunks)

    def apply(self, event: events.RunEvent) -> None:
        match event:
            case events.TextArrived():
                self.add_texts([event])
            case events.TimerLate():
                self.timer_delays.append(event)
            case events.RequestSent():
                self.sent_t = event.t
            case events.RunEnded():
                self.ended = event
                self.transcript.join()
            case events.ModelLoaded():
                self.load = event
            case events.PromptCounted():
                self.counted = event
            case events.RunSettled():
                self.backend = event.backend or self.backend
                if event.backend and event.backend.remote_host:
                    # Until now, the sensors followed the model of the request before.
                    self.peaks = Peaks()
                if event.from_text:
                    self.flags, self.most_text_tokens = event.from_text.flags, event.from_text.most_text_tokens
