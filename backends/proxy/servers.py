"""The watched server, as each of its models shows it. It may be down, restart, or be asked for any model."""

import asyncio
import contextlib
import copy
from dataclasses import dataclass, replace

from backends.duel.controller import Workbench
from backends.duel.model_shape import model_shape
from backends.duel.server_start import read_start
from backends.engines.detect import detect
from backends.engines.probe import UnreachableError
from backends.engines.server import Server, Start
from backends.engines.settings import RequestBuilder
from backends.engines.start_settings import Defaults, Logged, resolve
from backends.engines.table import START_SETTINGS
from backends.engines.target import Address
from backends.model.errors import Failure, LlmduelError
from backends.model.events import BackendFailed, BackendSeen, Noticed, SetupSeen, now
from backends.model.requests import Prompt
from backends.model.setup import Setup, SetupKey
from backends.sensors.server_location import location_of
from backends.tokens.counter import PromptCounter

_FRESH_S, _RETRY_S = 30, 5
_MOST_MODELS = 16
_CACHE_KEYS = (SetupKey.KV_CACHE, SetupKey.KV_CACHE_VALUES, SetupKey.SLOTS)


@dataclass
class _Opened:
    outcome: Server | LlmduelError
    until: float


class Servers:
    def __init__(self, bench: Workbench) -> None:
        self.latest: Server | None = None
        """For what holds whichever model is asked for."""
        self.target = replace(bench.session.target, chosen={}, defaults={}, api=None, raw=False, context=None)
        self._bench = bench
        self._opened: dict[str, _Opened] = {}
        self._counters: dict[tuple[str, str], PromptCounter] = {}
        self._turn = asyncio.Lock()
        self._told: object = None
        self._start = Start()
        """How the server was started, once the sensors have found its process."""
        self._base_url: tuple[str, str] | None = None
        """The address and the base that the user was given for an OpenAI client."""

    async def find_port(self) -> None:
        await self.find_base()
        self.target = replace(self.target, address=replace(self.target.address, other_ports=()))

    async def find_base(self) -> None:
        with contextlib.suppress(LlmduelError):
            self.target = replace(self.target, address=(await detect(self.target)).target.address)

    def give_base(self, relay: Address) -> str:
        """Where the server's OpenAI routes are. For one that is down this is a guess, which is corrected later."""
        self._base_url = (relay.url, self.target.address.bases[0])
        return self._base_url[1]

    def _correct_base(self) -> None:
        base = self.target.address.bases[0]
        if self._base_url and self._base_url[1] != base:
            url = self._base_url[0]
            self._base_url = (url, base)
            said = f"The server's routes are not where llmduel expected: use OPENAI_BASE_URL={url}{base}."
            self._bench.emit(Noticed(now(), Failure(said)))

    async def greet(self) -> None:
        """Before any request, when there may be no model to speak of."""
        try:
            await self.announce(await self.open(self.target.model or ""))
        except LlmduelError:
            if self.latest:
                await self.announce(self.latest)

    def forget(self) -> None:
        """For when the server has gone: another may take its place."""
        self._opened.clear()
        self._start = Start()

    def knows(self, model: str) -> bool:
        return model in self._opened

    async def open(self, model: str) -> Server:
        async with self._turn:
            if (opened := self._opened.pop(model, None)) is None or opened.until < now():
                try:
                    opened = _Opened(await self._open(model), now() + _FRESH_S)
                except LlmduelError as error:
                    opened = _Opened(error, now() + (0 if isinstance(error, UnreachableError) else _RETRY_S))
            self._opened[model] = opened
            if len(self._opened) > _MOST_MODELS:
                del self._opened[next(iter(self._opened))]
        if isinstance(opened.outcome, LlmduelError):
            raise opened.outcome.with_traceback(None)
        opened.outcome.start = self._start
        return opened.outcome

    async def _open(self, model: str) -> Server:
        address = replace(self.target.address, api=None)
        try:
            server = await detect(replace(self.target, address=address, model=model or None))
        except LlmduelError as error:
            if self._told != error.failure:
                self._told = error.failure
                self._bench.emit(BackendFailed(now(), "a", self._bench.session.with_log(error.failure)))
            raise
        self.latest, self.target = server, replace(self.target, address=server.target.address)
        self._correct_base()
        await server.open()
        return server

    async def is_loaded(self, model: str, prompt: Prompt) -> bool | None:
        """Asks one quick question, as the answer is about to change."""
        opened = self._opened.get(model)
        known = opened.outcome if opened and isinstance(opened.outcome, Server) else None
        if (server := known or self.latest) is None or (known and known.loaded is None):
            return None
        server = for_request(server, prompt)
        server.model = known.model if known else model
        await server.refresh()
        return server.loaded

    def counter(self, server: Server) -> PromptCounter:
        """For one count at a time."""
        key = (server.model, server.api.name)
        if key not in self._counters or not self._counters[key].serves(server):
            if len(self._counters) >= _MOST_MODELS:
                self._counters.clear()
            self._counters[key] = PromptCounter(server, self._bench.worker, watching=True)
        self._counters[key].prompt_tokenizer.server = server
        return self._counters[key]

    async def announce(self, server: Server, loaded_anew: bool = False) -> None:
        """Tells what has changed, and has the sensors find the model's process."""
        backend = server.describe()
        seen = (backend.version, backend.model, backend.runner, backend.context, server.cpu_share)
        if seen == self._told and not loaded_anew:
            return
        self._told = seen
        await self._bench.monitor.watch("a", location_of(server))
        self._start = server.start = await read_start("a", server, self._bench.monitor)
        self._bench.emit(BackendSeen(now(), "a", server.describe()))
        if server.loaded:
            self._bench.emit(await self._setup_of(server))

    async def _setup_of(self, server: Server) -> SetupSeen:
        """What the server says of itself, and what sets the size of its KV cache."""
        launch = await self._bench.monitor.launch("a")
        path = launch.path(server.weights_file) if launch and server.weights_file else None
        shape = await asyncio.to_thread(model_shape, server.tensor_table, path)
        asked = resolve(server.engine, server.start.command, server.start.variables, {}, Logged(), Defaults())
        setup: Setup = {key: value for key, (value, _) in asked.items() if key in _CACHE_KEYS and value is not None}
        if server.start.slots:
            setup.setdefault(SetupKey.SLOTS, server.start.slots)
        return SetupSeen(now(), "a", setup | server.setup, server.cpu_share, shape=shape)


def for_request(opened: Server, prompt: Prompt) -> Server:
    """A server of the request's own, with its API and options, as requests overlap."""
    engine = opened.engine
    raw = prompt.api == engine.raw_api and (prompt.api == "completions" or prompt.extra.get("raw") is True)
    server = copy.copy(opened)
    server.target = replace(opened.target, api=prompt.api, raw=raw, options=prompt.options)
    server.requests = RequestBuilder(engine, server.target, START_SETTINGS)
    server.api = server.requests.api
    if server.api.native and type(head := prompt.options.get("num_keep")) is int and head >= 0:
        server.head_tokens = head
    return server
