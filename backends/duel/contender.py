"""One side between its runs: finding its server, and asking it what a run cannot show."""

import asyncio
import contextlib

from backends.clients.detect import detect
from backends.clients.probe import StillLoadingError
from backends.clients.reply import Patience
from backends.clients.server import Server
from backends.clients.target import Target
from backends.duel.logs import telling_lines
from backends.duel.timer import Emit
from backends.duel.weights import weight_traits
from backends.errors import BackendError, Problem
from backends.events import (
    BackendFailed,
    BackendLoading,
    BackendSeen,
    ColdStarted,
    DraftCounted,
    Failure,
    Messages,
    RunEnded,
    SetupSeen,
    Side,
    now,
)
from backends.sensors.monitor import Monitor
from backends.sensors.whereabouts import whereabouts_of
from backends.tokens.counter import Counter
from backends.tokens.worker import TokenWorker

LOADING_POLL_S = 0.5
_SLOWEST_HANDOVER_MS = 1000
"""Ollama reports some load time on every request. More than this is a real load."""


class Contender:
    def __init__(self, side: Side, target: Target, emit: Emit, monitor: Monitor, worker: TokenWorker) -> None:
        self.side = side
        self.target = target
        self.server: Server | None = None
        self.failure: Failure | None = None
        """Why there is no server."""
        self.models: list[str] = []
        self._emit = emit
        self._monitor = monitor
        self._worker = worker
        self._counter: Counter | None = None
        self._start_s: float | None = None
        """How long its own server took to start, until that has given a first token."""
        self._timed_cold = False
        """Whether a run has been made since the server was last asked what it has loaded."""
        self._workers: frozenset[int] | None = None

    async def count_draft(self, messages: Messages) -> None:
        """Loads no model, and so leaves a cold start cold."""
        if not messages or (server := self.server) is None:
            self._emit(DraftCounted(now(), self.side))
            return
        await self.announce(server)
        count = await self.counter(server).estimate(messages)
        asked = server.asked_context
        context = min(asked, server.trained_context or asked) if asked and asked > 0 else server.context
        self._emit(DraftCounted(now(), self.side, count, context, context == server.context))

    async def connect(self, patience: Patience) -> None:
        """Looks at the address afresh: another build may be there by now. Only a UsageError is raised."""
        self.server = None
        try:
            await self._start_own_server(patience)
            server = await self._detect(patience)
            self.models = [self.target.shown(name) for name in server.models]
            await server.open()
            server.refuse_start_settings(self.side)
            if self.target.tokenizer:
                await self._worker.open_source(self.target.tokenizer)
        except Problem as problem:
            self.failure = self.with_log(Failure(problem.message, problem.advice))
            self._emit(BackendFailed(now(), self.side, self.failure))
            if not isinstance(problem, BackendError):
                raise
        else:
            self.server, self.failure = server, None
            await self._announce(server)

    async def _start_own_server(self, patience: Patience) -> None:
        if (owned := self.target.owned) and not owned.running:
            self._emit(BackendLoading(now(), self.side))
            self._start_s = await asyncio.to_thread(owned.start, patience.wait_s)

    async def release(self) -> None:
        """Frees this side's memory: stops a server that llmduel started, and has any other unload its model."""
        if self.target.owned:
            self.server = None
            await asyncio.to_thread(self.target.owned.stop)
        elif self.server:
            with contextlib.suppress(BackendError):
                await self.server.unload()

    def with_log(self, failure: Failure) -> Failure:
        return Failure(failure.message, failure.advice, telling_lines(self.target.log()))

    def note_first_token(self, server: Server, ttft_ms: float | None) -> None:
        """None for a run that gave no text, and so no figure for the start before it."""
        if ttft_ms and (self._start_s is not None or server.loaded is False) and not self._timed_cold:
            self._emit(ColdStarted(now(), self.side, (self._start_s or 0) * 1000 + ttft_ms))
        self._start_s, self._timed_cold = None, True

    def counter(self, server: Server) -> Counter:
        if self._counter is None or not self._counter.serves(server):
            self._counter = Counter(server, self._worker)
        self._counter.tallier.server = server
        return self._counter

    async def before_run(self, server: Server) -> None:
        await self._worker.idle()
        await self.announce(server)

    async def after_run(self, server: Server, ended: RunEnded) -> bool:
        """Reads the window that the run really had, and says whether the run had to load the model."""
        was_loaded, was_asleep, old_context, old_workers = server.loaded, server.asleep, server.context, self._workers
        await self.announce(server)
        await self._read_setup(server)
        # It may have gone back to sleep since.
        appeared = was_asleep or (was_loaded is False and server.loaded is True)
        resized = None not in (old_context, server.context) and old_context != server.context
        # The server may still have listed a worker that had died.
        replaced = old_workers is not None and bool(self._workers) and old_workers.isdisjoint(self._workers or ())
        return appeared or resized or replaced or (ended.usage.load_ms or 0) > _SLOWEST_HANDOVER_MS

    async def _read_setup(self, server: Server) -> None:
        traits, launch = dict(server.traits), await self._monitor.launch(self.side)
        command, environment = (launch.command, launch.environment) if launch else ([], None)
        for knob in server.engine.knobs:
            if value := knob.value(command, environment, server.load_settings):
                traits[knob.trait] = value
        if launch and server.weights_file and (path := launch.path(server.weights_file)):
            traits |= await asyncio.to_thread(weight_traits, path)
        share = server.cpu_share
        if (
            share is None
            and self._monitor.has_cards(self.side)
            and traits.get("GPU layers", "").isdigit()
            and traits.get("layers")
        ):
            share = round(max(0, 1 - int(traits["GPU layers"]) / int(traits["layers"])), 2)
        self._emit(SetupSeen(now(), self.side, traits, share))

    async def announce(self, server: Server) -> None:
        """Says what the server has loaded now."""
        try:
            await server.refresh()
        except BackendError:
            # A server that has gone is reported by its next run.
            server.loaded = server.context = None
        await self._announce(server)

    async def _announce(self, server: Server) -> None:
        self._timed_cold = False
        self._emit(BackendSeen(now(), self.side, server.describe()))
        self._workers = await self._monitor.watch(self.side, whereabouts_of(server))

    async def _detect(self, patience: Patience) -> Server:
        deadline = now() + patience.wait_s
        while True:
            try:
                return await detect(self.target)
            except StillLoadingError:
                if now() > deadline:
                    raise
                self._emit(BackendLoading(now(), self.side))
                await asyncio.sleep(LOADING_POLL_S)
