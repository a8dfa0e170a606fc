"""One side between its runs: finding its server, and asking it what a run cannot show."""

import asyncio
import contextlib
import re
from dataclasses import replace

from msgspec import structs

from backends.duel.model_shape import model_shape
from backends.duel.ollama_gguf import start_explaining
from backends.duel.server_start import files_of, read_defaults, read_start
from backends.engines.detect import detect
from backends.engines.identity import identity
from backends.engines.info_routes import InfoRoutes, StillLoadingError
from backends.engines.server import Server
from backends.engines.start_settings import Logged, asks_for_cpu, read_log, resolve, workers_lines
from backends.engines.target import Target
from backends.launch.fetching import fetch
from backends.launch.launcher import Launcher
from backends.launch.memory_stop import stop_failure
from backends.model.errors import BackendError, Failure, LlmduelError
from backends.model.events import (
    BackendFailed,
    BackendLoading,
    BackendSeen,
    ColdStarted,
    DraftCounted,
    Emit,
    Noticed,
    RunEnded,
    SetupSeen,
    now,
)
from backends.model.requests import Prompt, Settings, Side, Timeouts
from backends.model.setup import SetupKey, Source
from backends.sensors.bandwidth import usable_cores
from backends.sensors.cpu import cpu_features, fast_cores
from backends.sensors.monitor import Monitor
from backends.sensors.processes import LaunchInfo
from backends.sensors.server_location import location_of
from backends.tokens.counter import PromptCounter
from backends.tokens.gguf_file import weights_setup
from backends.tokens.worker import TokenWorker

LOADING_POLL_S = 0.5
SLOWEST_HANDOVER_MS = 1000
"""Ollama reports some load time on every request. More than this is a real load."""
_LINES, _LINE_CHARS, _LOOKED_AT = 6, 240, 600
_LISTENING = (r"Listening on \S*:(\d+) \(version", r"(?m)^(?!\[ *\d+\] ).*listening on http\S*:(\d+)")
_REQUESTS = re.compile(r"\[GIN\]|log_server_r|\"(GET|POST) /")
_TROUBLE = re.compile(r"panic|SIG[A-Z]{3,4}\b|fatal|assert|error|failed|out of memory|Cannot run", re.IGNORECASE)
_STACK = re.compile(r"\s|goroutine |created by |[\w./*()\[\]-]+\(.*\)$|\w+\s+0x[0-9a-f]+$")


class ServerSession:
    def __init__(self, side: Side, target: Target, emit: Emit, monitor: Monitor, worker: TokenWorker) -> None:
        self.side = side
        self.target = target
        self.server: Server | None = None
        self.failure: Failure | None = None
        """Why there is no server."""
        self.runs_elsewhere = False
        """Whether its server forwards the model's requests, as last seen. A failed run leaves it as it is."""
        self._emit = emit
        self._monitor = monitor
        self._worker = worker
        self._counter: PromptCounter | None = None
        self._start_s: float | None = None
        """How long its own server took to start, until that has given a first token."""
        self._timed_cold = False
        """Whether a run has been made since the server was last asked what it has loaded."""
        self._workers: frozenset[int] | None = None
        self._identity: tuple[str, ...] | None = None
        self._logged = Logged()
        """What the log has said so far. It is kept, as only the end of a log is read."""

    @property
    def local_server(self) -> Server | None:
        """The server, unless it forwards the model's requests: then it is sent no prompt of llmduel's own."""
        return None if self.runs_elsewhere else self.server

    @property
    def is_cold(self) -> bool:
        """Whether its next request will be the first since its server started, or will load the model."""
        return self._start_s is not None or (self.server is not None and self.server.loaded is False)

    @property
    def memory_failure(self) -> Failure | None:
        """Set once its own server has been stopped for its memory. It is not started again in this duel."""
        managed = self.target.managed
        if isinstance(managed, Launcher) and (stop := managed.memory_stop):
            return stop_failure(stop, managed.spec, self.side, self.target.given.get("num_ctx"))
        return None

    def use_options(self, options: Settings) -> bool:
        """Uses a saved request's options from now on. Returns whether they make the model load again."""
        self.target = replace(self.target, options=options)
        if (server := self.server) is None:
            return False
        before = server.load_settings
        server.requests.target = replace(server.requests.target, options=options)
        return server.load_settings != before

    async def count_draft(self, prompt: Prompt) -> None:
        """Emits the token count of a prompt that is being typed. It loads no model, and so leaves a cold start cold."""
        server = self.server
        if not prompt or server is None:
            self._emit(DraftCounted(now(), self.side))
            return
        await self.publish_state(server)
        count = await self.counter(server).estimate(prompt)
        asked = server.asked_context
        context = min(asked, server.trained_context or asked) if asked and asked > 0 else server.context
        self._emit(DraftCounted(now(), self.side, count, context, context == server.context))

    async def connect(self, timeouts: Timeouts) -> None:
        """Looks at the address afresh: another build may be there by now. Only a UsageError is raised."""
        self.server = None
        if not self.target.managed:
            self._logged = Logged()
        installed = False
        try:
            await self.install()
            installed = True
            await self.start_own_server(timeouts)
            server = await self._detect(timeouts)
            await server.open()
            self._identity = await self._identity_of(server, server.first_look)
            server.requests.refuse_start_settings(self.side, server.context, server.setup)
            if self.target.tokenizer:
                await self._worker.open_source(self.target.tokenizer)
        except LlmduelError as problem:
            self.failure = self.with_log(problem.failure)
            self._emit(BackendFailed(now(), self.side, self.failure, installed))
            if not isinstance(problem, BackendError):
                raise
        else:
            self.server, self.failure, self.runs_elsewhere = server, None, server.remote_host is not None
            await self._publish_state(server)
            server.start = await read_start(self.side, server, self._monitor)

    async def reconnect_if_replaced(self, timeouts: Timeouts) -> None:
        """Connects again if another build or model is at the address by now, which would fail no request."""
        if (server := self.server) and self._identity:
            present = await self._identity_of(server, InfoRoutes(server.probe))
            if present not in (None, self._identity):
                await self.connect(timeouts)

    async def _identity_of(self, server: Server, pages: InfoRoutes) -> tuple[str, ...] | None:
        """What tells this server from its replacement. None if llmduel started it, or if it does not answer."""
        if self.target.managed:
            return None
        try:
            return await identity(server, pages)
        except BackendError:
            # Its next run reports that.
            return None

    async def start_own_server(self, timeouts: Timeouts) -> None:
        managed = self.target.managed
        if not managed or managed.running:
            return
        if stopped := self.memory_failure:
            raise BackendError(stopped.summary, stopped.advice)
        self._emit(BackendLoading(now(), self.side, starting=True))
        self._start_s = await asyncio.to_thread(start_explaining, managed, timeouts.wait_s)
        if isinstance(managed, Launcher):
            for notice in managed.notices():
                self._emit(Noticed(now(), notice))

    async def install(self) -> None:
        if not isinstance(self.target.managed, Launcher) or self.target.managed.running:
            return
        spec = self.target.managed.spec
        if spec.commit and not spec.commit.built:
            self._emit(BackendLoading(now(), self.side, building=str(spec.commit)))
            await spec.commit.build()
        try:
            await fetch(spec, lambda progress: self._emit(BackendLoading(now(), self.side, download=progress)))
        except asyncio.CancelledError:
            self._emit(BackendFailed(now(), self.side, Failure("The download was stopped.", "The next run starts it.")))
            raise

    async def release(self) -> None:
        """Frees this side's memory: stops a server that llmduel started, and has any other unload its model."""
        if self.target.managed:
            self.server = None
            await asyncio.to_thread(self.target.managed.stop)
        elif self.server:
            with contextlib.suppress(BackendError):
                await self.server.unload()

    def with_log(self, failure: Failure) -> Failure:
        if stopped := self.memory_failure:
            return stopped
        return Failure(failure.summary, failure.advice, failure.log or log_excerpt(self.target.log()), failure.detail)

    def note_first_token(self, server: Server, ttft_ms: float | None) -> None:
        """Emits the time of a cold start, if this run had one. `ttft_ms` is None for a run that cannot tell it."""
        was_cold = (self._start_s is not None or server.loaded is False) and not self.runs_elsewhere
        if ttft_ms and was_cold and not self._timed_cold:
            self._emit(ColdStarted(now(), self.side, (self._start_s or 0) * 1000 + ttft_ms))
        self._start_s, self._timed_cold = None, True

    def counter(self, server: Server) -> PromptCounter:
        if self._counter is None or not self._counter.serves(server):
            self._counter = PromptCounter(server, self._worker)
        self._counter.prompt_tokenizer.server = server
        return self._counter

    async def before_run(self, server: Server) -> None:
        await self._worker.idle()
        await self.publish_state(server)
        if server.loaded is False:
            self._emit(BackendLoading(now(), self.side))

    async def after_run(self, server: Server, ended: RunEnded) -> bool:
        """Reads the context length that the run really had, and says whether the run had to load the model."""
        was_loaded, was_asleep, old_context, old_workers = server.loaded, server.asleep, server.context, self._workers
        await self.publish_state(server)
        if self.runs_elsewhere:
            return False
        await self._read_setup(server)
        # It may have gone back to sleep since.
        appeared = was_asleep or (was_loaded is False and server.loaded is True)
        resized = None not in (old_context, server.context) and old_context != server.context
        # The server may still have listed a worker that had died.
        replaced = old_workers is not None and bool(self._workers) and old_workers.isdisjoint(self._workers or ())
        return appeared or resized or replaced or (ended.usage.load_ms or 0) > SLOWEST_HANDOVER_MS

    async def _read_setup(self, server: Server) -> None:
        launch = await self._monitor.launch(self.side)
        command, environment = (launch.command, launch.environment) if launch else ([], None)
        logged = await asyncio.to_thread(self._read_log, server, launch) or self._logged
        self._logged = logged
        chosen = server.stored_settings | server.load_settings
        found = {key: (value, Source.SERVER) for key, value in server.setup.items()}
        if server.cpu_share == 1:
            found[SetupKey.DEVICE] = ("CPU", Source.SERVER)
        found |= resolve(server.engine, command, environment, chosen, logged, await read_defaults(server))
        path = launch.path(server.weights_file) if launch and server.weights_file else None
        if path:
            in_file = await asyncio.to_thread(weights_setup, path)
            found |= {key: (value, Source.FILE) for key, value in in_file.items()}
        setup = {key: value for key, (value, _) in found.items()}
        share = server.cpu_share
        match setup.get(SetupKey.GPU_LAYERS), setup.get(SetupKey.LAYERS):
            case int(on_gpu), int(layers) if share is None and on_gpu >= 0 and self._monitor.has_gpus(self.side):
                share = round(max(0, 1 - on_gpu / layers), 2)
        sources = {key: source for key, (value, source) in found.items() if value is not None}
        extras = self.target.managed.extras() if self.target.managed else None
        unused = tuple(name for name in cpu_features() if logged.cpu_features and name not in logged.cpu_features)
        # A GPU that the user hid from the server is no fault of its build.
        hidden = any(name.endswith("VISIBLE_DEVICES") for name in environment or ())
        sees_gpu = None if logged.gpus is None or hidden else bool(logged.gpus)
        managed = self.target.managed
        cpu_build = isinstance(managed, Launcher) and managed.spec.asks_for_cpu
        cpu_asked = asks_for_cpu(server.engine, command, environment, chosen) or cpu_build
        seen = SetupSeen(now(), self.side, setup, share, sources, extras, unused, sees_gpu, cpu_asked)
        shape = await asyncio.to_thread(model_shape, server.tensor_table, path)
        seen = structs.replace(seen, shape=shape, bandwidth_gbps=self.target.bandwidth_gbps)
        if launch:
            cores, files = usable_cores(), None if managed else files_of(server, launch)
            seen = structs.replace(seen, cpu_cores=cores, fast_cores=fast_cores(cores), files=files)
        self._emit(seen)

    def _read_log(self, server: Server, launch: LaunchInfo | None) -> Logged | None:
        log = self.target.log() or (launch.log if launch else "")
        # Several servers may write to one file. A worker says where it listens too, so its server's line comes first.
        ports = next(filter(None, (re.findall(line, log) for line in _LISTENING)), [])
        ours = self.target.managed or not ports or int(ports[-1]) == self.target.address.port
        if server.relays_workers_logs:
            log = workers_lines(log, launch.command if launch and self._workers else ())
        # Later on, the start of a long log may be gone.
        one_load = bool(self.target.managed and server.has_one_model and not self._logged.setup)
        return read_log(server.engine, log, server.weights, one_load) if ours else None

    async def publish_state(self, server: Server) -> None:
        """Says what the server has loaded now."""
        try:
            await server.refresh()
        except BackendError:
            # A server that has gone is reported by its next run.
            server.loaded = server.context = None
        await self._publish_state(server)

    async def _publish_state(self, server: Server) -> None:
        self._timed_cold = False
        self._emit(BackendSeen(now(), self.side, server.describe()))
        self._workers = await self._monitor.watch(self.side, location_of(server))

    async def _detect(self, timeouts: Timeouts) -> Server:
        deadline = now() + timeouts.wait_s
        while True:
            try:
                return await detect(self.target)
            except StillLoadingError:
                if now() > deadline:
                    raise
                self._emit(BackendLoading(now(), self.side))
                await asyncio.sleep(LOADING_POLL_S)


def log_excerpt(log: str) -> str:
    """The last lines, less requests and stack frames; and before them, any trouble that a long trace pushed out."""
    lines = [
        line for line in log.splitlines()[-_LOOKED_AT:] if line and not (_REQUESTS.search(line) or _STACK.match(line))
    ]
    earlier = [line for line in lines[:-_LINES] if _TROUBLE.search(line)][-2:]
    return "\n".join(line[:_LINE_CHARS] for line in (*earlier, *lines[-_LINES:]))
