"""One side between its runs: finding its server, and asking it what a run cannot show."""

import asyncio
import contextlib

from backends.clients.detect import StillLoadingError, detect
from backends.clients.reply import Patience
from backends.clients.server import Server
from backends.clients.target import Target
from backends.duel.timer import Emit
from backends.errors import BackendError, Problem
from backends.events import BackendFailed, BackendLoading, BackendSeen, Failure, RunEnded, Side, now
from backends.sensors.monitor import Monitor
from backends.sensors.processes import Whereabouts
from backends.tokens.counter import Counter
from backends.tokens.worker import TokenWorker

_LOADING_POLL_S = 0.5
_SLOWEST_HANDOVER_MS = 1000
"""Ollama reports some load time on every request. More than this is a real load."""


class Contender:
    def __init__(self, side: Side, target: Target, emit: Emit, monitor: Monitor, worker: TokenWorker) -> None:
        self.side = side
        self.target = target
        self.server: Server | None = None
        self.failure: Failure | None = None
        """Why there is no server."""
        self._emit = emit
        self._monitor = monitor
        self._worker = worker
        self._counter: Counter | None = None

    async def connect(self, patience: Patience) -> None:
        """Looks at the address afresh: another build may be there by now. Only a UsageError is raised."""
        self.server = None
        try:
            server = await self._detect(patience)
            await server.open()
            if self.target.tokenizer:
                await self._worker.open_source(self.target.tokenizer)
        except Problem as problem:
            self.failure = Failure(self.target.without_key(problem.message), problem.advice)
            self._emit(BackendFailed(now(), self.side, self.failure))
            if not isinstance(problem, BackendError):
                raise
        else:
            self.server, self.failure = server, None
            await self._announce(server)

    def counter(self, server: Server) -> Counter:
        if self._counter is None or Counter.identity(self._counter.server) != Counter.identity(server):
            self._counter = Counter(server, self._worker)
        self._counter.server = server
        return self._counter

    async def before_run(self, server: Server) -> None:
        # A server that has gone is reported by the run itself.
        with contextlib.suppress(BackendError):
            await server.refresh()

    async def after_run(self, server: Server, ended: RunEnded) -> bool:
        """Reads the window that the run really had, and says whether the run had to load the model."""
        was_loaded, old_context = server.loaded, server.context
        try:
            await server.refresh()
        except BackendError:
            server.loaded = server.context = None
        await self._announce(server)
        appeared = was_loaded is False and server.loaded is True
        resized = None not in (old_context, server.context) and old_context != server.context
        return appeared or resized or (ended.usage.load_ms or 0) > _SLOWEST_HANDOVER_MS

    async def _announce(self, server: Server) -> None:
        self._emit(BackendSeen(now(), self.side, server.describe()))
        await self._monitor.watch(self.side, Whereabouts(server.target.address, server.engine.program, server.weights))

    async def _detect(self, patience: Patience) -> Server:
        deadline = now() + patience.wait_s
        while True:
            try:
                return await detect(self.target)
            except StillLoadingError:
                if now() > deadline:
                    raise
                self._emit(BackendLoading(now(), self.side))
                await asyncio.sleep(_LOADING_POLL_S)
