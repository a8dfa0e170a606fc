"""Folds events into the state of a duel. The screen, the table and the JSON all read this one state."""

from collections import deque
from dataclasses import dataclass, field

from backends import events
from backends.engines import Engine, engine_of
from backends.events import Backend, Failure, Messages, Side

_PACE_STEP_S = 0.25
_HISTORY = 120
_RECENT_RUNS = 12


@dataclass
class Stream:
    """Running totals over the chunks that carried text."""

    chunks: int = 0
    opening_chunks: int = 0
    """Those that came in the very first read, and so took no measurable time."""
    first_t: float = 0
    last_t: float = 0
    first_tokens: int | None = None
    last_tokens: int | None = None
    pace: deque[float] = field(default_factory=lambda: deque(maxlen=_HISTORY))
    """Recent tokens per second, for the eye only."""
    _mark: tuple[float, int] = (0, 0)

    @property
    def tokens_so_far(self) -> int:
        return self.last_tokens or self.chunks

    def add(self, chunk: events.TextArrived) -> None:
        if not self.chunks:
            self.first_t = chunk.t
        self.chunks += 1
        self.last_t, self.last_tokens = chunk.t, chunk.tokens
        if chunk.t == self.first_t:
            self.opening_chunks, self.first_tokens = self.chunks, chunk.tokens
            self._mark = (chunk.t, self.tokens_so_far)
        elif chunk.t - self._mark[0] >= _PACE_STEP_S:
            self.pace.append(max(0, self.tokens_so_far - self._mark[1]) / (chunk.t - self._mark[0]))
            self._mark = (chunk.t, self.tokens_so_far)


@dataclass
class Peaks:
    rss_bytes: int | None = None
    vram_bytes: int | None = None
    gpu_temp_c: int | None = None
    lowest_clock_mhz: int | None = None
    gpus: set[int] = field(default_factory=set)
    limits: set[str] = field(default_factory=set)

    def add(self, reading: events.SensorsRead, side: Side, streaming: bool) -> None:
        if (memory := reading.memory.get(side)) is None:
            return
        self.rss_bytes = _highest(self.rss_bytes, memory.rss_bytes)
        self.vram_bytes = _highest(self.vram_bytes, memory.vram_bytes)
        self.gpus.update(memory.gpus)
        for gpu in reading.gpus:
            if gpu.index not in memory.gpus:
                continue
            self.gpu_temp_c = _highest(self.gpu_temp_c, gpu.temp_c)
            self.limits.update(gpu.limits or ())
            # A card at rest clocks down by design, which says nothing about the run.
            if streaming and gpu.clock_mhz and "idle" not in (gpu.limits or ()):
                self.lowest_clock_mhz = min(gpu.clock_mhz, self.lowest_clock_mhz or gpu.clock_mhz)


def _highest(*values: int | None) -> int | None:
    return max((value for value in values if value is not None), default=None)


@dataclass
class Run:
    started: events.RunStarted
    messages: Messages
    """As given, without the marker."""
    backend: Backend | None
    settings: events.Settings
    sent_t: float | None = None
    pieces: list[tuple[str, bool]] = field(default_factory=list)
    """Each piece of the reply, and whether it is reasoning."""
    stream: Stream = field(default_factory=Stream)
    peaks: Peaks = field(default_factory=Peaks)
    ended: events.RunEnded | None = None
    loaded_model: bool = False
    counted: events.PromptCounted | None = None

    @property
    def side(self) -> Side:
        return self.started.side

    @property
    def sent_messages(self) -> Messages:
        return events.marked(self.messages, self.started.marker)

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
    def failure(self) -> Failure | None:
        return self.ended.failure if self.ended else None

    @property
    def usage(self) -> events.Usage:
        return self.ended.usage if self.ended else events.Usage()

    @property
    def text(self) -> str:
        return "".join(piece for piece, reasoning in self.pieces if not reasoning)

    @property
    def reasoning(self) -> str:
        return "".join(piece for piece, reasoning in self.pieces if reasoning)

    def apply(self, event: events.RunEvent) -> None:
        match event:
            case events.TextArrived():
                self.stream.add(event)
                self.pieces += [piece for piece in ((event.reasoning, True), (event.text, False)) if piece[0]]
            case events.RequestSent():
                self.sent_t = event.t
            case events.RunEnded():
                self.ended = event
            case events.ModelLoaded():
                self.loaded_model = True
            case events.PromptCounted():
                self.counted = event


class Duel:
    """The latest duel. What is known of the backends and the machine carries over from one to the next."""

    def __init__(self) -> None:
        self.backends: dict[Side, Backend] = {}
        self.failures: dict[Side, Failure] = {}
        self.loading: set[Side] = set()
        self.readings: deque[events.SensorsRead] = deque(maxlen=_HISTORY)
        self.recent: deque[Run] = deque(maxlen=_RECENT_RUNS)
        """Of this duel and of those before it."""
        self.drafts: dict[Side, events.DraftCounted] = {}
        self.surveys: dict[Side, events.Survey] = {}
        self.clear()

    def clear(self) -> None:
        self.started: events.DuelStarted | None = None
        self.ended: events.DuelEnded | None = None
        self.runs: list[Run] = []
        """In the order that they started, without probes."""
        self.notices: list[Failure] = []
        self._prompts: dict[int, Messages] = {}
        self._by_id: dict[int, Run] = {}
        self._watched: list[Run] = []

    @property
    def running(self) -> bool:
        return self.started is not None and self.ended is None

    @property
    def turn(self) -> int:
        return self.started.turn if self.started else 1

    def measured(self, side: Side | None = None) -> list[Run]:
        return [run for run in self.runs if run.started.purpose == "measured" and side in (None, run.side)]

    def latest(self, side: Side) -> Run | None:
        return next((run for run in reversed(self.runs) if run.side == side), None)

    def apply(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunEvent():
                if run := self._by_id.get(event.run):
                    run.apply(event)
            case events.SensorsRead():
                self.readings.append(event)
                for run in self._watched:
                    run.peaks.add(event, run.side, streaming=run.sent_t is not None and run.ended is None)
            case events.RunStarted():
                self._start_run(event)
            case events.PromptAdded():
                self._prompts[event.prompt] = event.messages
            case events.BackendSeen():
                self.backends[event.side] = event.backend
                self.failures.pop(event.side, None)
                self.loading.discard(event.side)
            case events.BackendLoading():
                self.failures.pop(event.side, None)
                self.loading.add(event.side)
            case events.BackendFailed():
                self.failures[event.side] = event.failure
                self.loading.discard(event.side)
            case events.DraftCounted():
                self.drafts[event.side] = event
            case events.SurveyAdvanced():
                self.surveys[event.side] = event.survey
            case events.Noticed():
                self.notices.append(event.failure)
            case events.DuelStarted():
                self.clear()
                self.started, self.drafts = event, {}
            case events.DuelEnded():
                self.ended, self._watched = event, []
                self.loading.clear()

    def _start_run(self, event: events.RunStarted) -> None:
        # A run that has ended is watched until the next one starts, so that the shortest has a reading.
        if all(run.ended for run in self._watched):
            self._watched = []
        if event.purpose != "probe":
            settings = self.started.settings[event.side] if self.started else {}
            run = Run(event, self._prompts[event.prompt], self.backends.get(event.side), settings)
            self.recent.append(run)
            self.runs.append(run)
            self._by_id[event.run] = run
            self._watched.append(run)
