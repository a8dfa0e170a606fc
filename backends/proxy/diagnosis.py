"""Finds out, beside the traffic, what a request's own reply does not show: its true length, and any model load."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from backends.duel.server_session import SLOWEST_HANDOVER_MS
from backends.engines.info_routes import Probe, Response
from backends.engines.server import Server
from backends.model import events
from backends.model.errors import BackendError, Failure, LlmduelError
from backends.model.events import Emit, now
from backends.model.observations import Backend, PromptCount
from backends.model.reasons import CountMethod, Doubt, DoubtCause, LoadCause
from backends.model.requests import Prompt
from backends.proxy.history import References
from backends.proxy.loading import Use, Uses, changes, expired, load_cause
from backends.proxy.pending import finish_tasks
from backends.proxy.servers import Servers, for_request
from backends.timing.reply import ReplyBody

_MOST_PENDING = 64
"""Beyond that many requests that have ended and wait for their count, further ones get none."""
_FIRST_TRY_S = 0.2
"""By then the server has refused a bad request, or has queued a good one."""
_LEAST_LIFE_S = 5
_UNSEEN_KEYS = {"previous_response_id", "conversation", "context", "suffix"}
_NO_LIMIT = 2**31
_log = logging.getLogger(__name__)


@dataclass
class Exchange:
    """A request of the app that is a run."""

    prompt: Prompt
    model: str
    streamed: bool
    use: Use
    alone: bool
    """No other request for its model was open when it began."""
    reply: ReplyBody
    before: Use | None = None
    displaced: bool = False
    was_loaded: bool | None = None
    backend: Backend | None = None
    told: bool = False
    counted: bool = False
    """Whether its end, and its count, have been emitted."""

    @property
    def read(self) -> bool:
        """Whether the server took in the prompt, or refused it for its length."""
        return self.use.served or bool(self.reply.ended and self.reply.ended.refusal)


class _Renders:
    """A probe that asks for renders only while that is harmless, and has them for the count that comes later."""

    def __init__(self, probe: Probe, uses: Uses, use: Use) -> None:
        self.kept: dict[bytes, Response] = {}
        self.closed = False
        self._probe, self._uses, self._use = probe, uses, use

    async def get(self, route: str) -> Response:
        return await self._probe.get(route)

    async def post(self, route: str, body: dict[str, Any]) -> Response:
        if not body.get("_debug_render_only"):
            return await self._probe.post(route, body)
        # Without one, the model keeps the keep_alive that it has.
        body = {name: value for name, value in body.items() if name != "keep_alive"}
        if (key := msgspec.json.encode(body)) not in self.kept and not self.closed:
            if not self._uses.holds(self._use):
                raise asyncio.CancelledError
            if (answer := await self._probe.post(route, body)).status != 200:
                raise answer.error()
            self.kept[key] = answer
        return self.kept.get(key, Response(503, {}, b""))


class Diagnoser:
    def __init__(self, servers: Servers, uses: Uses, emit: Emit) -> None:
        self._servers, self._uses, self._emit = servers, uses, emit
        self._tasks: dict[asyncio.Task[None], Exchange] = {}
        self._rendering, self._counting = asyncio.Lock(), asyncio.Lock()
        self._behind: set[int] = set()
        self._references = References()

    def start(self, exchange: Exchange) -> None:
        self._tasks[task := asyncio.create_task(self._diagnose(exchange))] = exchange
        task.add_done_callback(self._settle)

    def note_end(self, exchange: Exchange) -> None:
        self._behind.add(exchange.reply.run)
        if len(self._behind) > _MOST_PENDING:
            next(task for task, each in reversed(self._tasks.items()) if each is exchange).cancel()

    async def finish(self, timeout_s: float) -> None:
        await finish_tasks(self._tasks, timeout_s)

    def _settle(self, task: asyncio.Task[None]) -> None:
        exchange, doubt = self._tasks.pop(task), _doubt(task)
        self._behind.discard(run := exchange.reply.run)
        if exchange.read and not exchange.counted:
            # Certain of nothing, so that no verdict can rest on it.
            guess = PromptCount(len(exchange.prompt.text) // 4, 0, _NO_LIMIT, CountMethod.LENGTH, doubt=doubt)
            self._emit(events.PromptCounted(now(), run, guess, exchange.use.context))
        self._emit(events.RunSettled(now(), run, exchange.backend))

    async def _diagnose(self, exchange: Exchange) -> None:
        try:
            await self._follow(exchange)
        except Exception as error:
            if not isinstance(error, LlmduelError):
                _log.exception("Request %d could not be diagnosed", exchange.reply.run)
            await exchange.use.ended.wait()
            raise

    async def _follow(self, exchange: Exchange) -> None:
        use, servers = exchange.use, self._servers
        with contextlib.suppress(LlmduelError):
            if exchange.alone and not use.answered.is_set():
                exchange.was_loaded = await servers.is_loaded(exchange.model, exchange.prompt)
            if not servers.knows(exchange.model):
                await servers.open(exchange.model)
        await _wait(use.answered, _FIRST_TRY_S)
        if use.answered.is_set() and not use.served:
            await use.ended.wait()
            if not exchange.read:
                return
        server = for_request(await servers.open(exchange.model), exchange.prompt)
        renders = server.renders_by_scheduler and not (server.target.raw or server.remote_host)
        doubt = await self._render(server, exchange) if renders else None
        await use.ended.wait()
        if not exchange.read:
            return
        async with self._counting:
            await self._look(server, use)
            exchange.backend = replace(server.describe(), context=use.context)
            self._uses.remember_context(use)
            if load := use.served and not server.remote_host and _load(server, exchange, self._uses):
                self._emit(load)
            await self._count(server, exchange, doubt)
            await servers.announce(server, loaded_anew=bool(load))

    async def _look(self, server: Server, use: Use) -> None:
        """What is loaded now is what the request had only as long as no other has changed it."""
        stood = self._uses.stands(use)
        await server.refresh()
        if not server.renders_by_scheduler:
            use.context = server.context
        elif stood and self._uses.stands(use) and use.served:
            use.context = use.context or server.context
            if use.ended.is_set():
                use.unloads_t = use.ended_t if server.loaded is False and use.context else server.unloads_t

    async def _render(self, server: Server, exchange: Exchange) -> Doubt | None:
        """Gets every render that the count will need, or else none."""
        use, prompt, pause_s = exchange.use, exchange.prompt, _FIRST_TRY_S
        server.probe = renders = _Renders(server.probe, self._uses, use)

        async def fetch() -> None:
            if await server.render(prompt):
                # An answer shows that the model is loaded with these options, even before the app has had its own.
                await server.refresh()
                use.context = server.context
                if prompt.tools:
                    await server.whole_render(replace(prompt, tools=(), tool_choice=""))

        doubt = Doubt(DoubtCause.WOULD_LOAD)
        try:
            while True:
                last_try = use.ended.is_set()
                async with self._rendering:
                    await self._look(server, use)
                    lasting = server.loaded and (server.unloads_t or float("inf")) > now() + _LEAST_LIFE_S
                    if lasting and self._uses.holds(use) and await self._uses.while_held(use, fetch()):
                        return None
                if last_try:
                    break
                await _wait(use.ended if use.answered.is_set() else use.answered, pause_s := 1.5 * pause_s)
        except BackendError as error:
            doubt = Doubt(DoubtCause.FAILED, failure=error.failure)
        finally:
            renders.closed = True
        renders.kept.clear()
        return doubt

    async def _count(self, server: Server, exchange: Exchange, doubt: Doubt | None) -> None:
        prompt, ended, context = exchange.prompt, exchange.reply.ended, exchange.use.context
        read = ended.usage.prompt_tokens if ended else None
        unseen = any(prompt.extra.get(key) for key in _UNSEEN_KEYS)
        count = await self._servers.counter(server).count(prompt, None if unseen else read, context, None)
        read_only_this = count.tokens == read and bool(count.template)
        if unseen and not read_only_this:
            count = replace(count, low=0, high=_NO_LIMIT, exact=False, doubt=Doubt(DoubtCause.UNSEEN_INPUT))
        elif doubt:
            count = replace(count, exact=False, doubt=doubt)
        elif read_only_this:
            count = replace(count, ignored_history=self._references.key_of(prompt))
        self._references.note_answered(prompt)
        exchange.counted = True
        self._emit(events.PromptCounted(now(), exchange.reply.run, count, context))


def _load(server: Server, exchange: Exchange, uses: Uses) -> events.ModelLoaded | None:
    use, before, ended = exchange.use, exchange.before, exchange.reply.ended
    changed = changes(before, use) if before and server.renders_by_scheduler else ()
    sizes = {uses.likely_context(each, server.trained_context) for each in (before, use) if each}
    resized = None not in sizes and len(sizes) > 1
    if None not in sizes and not resized:
        changed = tuple(change for change in changed if change.name != "num_ctx")
    evidence = (
        exchange.reply.loaded_model,
        exchange.was_loaded is False and (server.loaded or use.context),
        server.renders_by_scheduler and (resized or any(map(server.reloads_for, changed))),
        # A model is still listed while it is being unloaded.
        before
        and (exchange.was_loaded is None or before.brief_s == 0)
        and server.renders_by_scheduler
        and expired(before, use),
        # The time that a request waits behind others is part of what Ollama calls its load.
        exchange.alone and exchange.was_loaded is None and ended and (ended.usage.load_ms or 0) > SLOWEST_HANDOVER_MS,
    )
    if not any(evidence):
        return None
    cause = load_cause(before, use, exchange.was_loaded, exchange.displaced)
    if cause is LoadCause.OPTIONS and not changed:
        cause = LoadCause.UNKNOWN
    return events.ModelLoaded(now(), exchange.reply.run, cause, changed if cause is LoadCause.OPTIONS else ())


def _doubt(task: asyncio.Task[None]) -> Doubt:
    if task.cancelled():
        return Doubt(DoubtCause.BEHIND)
    error = task.exception()
    failure = error.failure if isinstance(error, LlmduelError) else Failure("llmduel failed to count it; see its log")
    return Doubt(DoubtCause.FAILED, failure=failure)


async def _wait(event: asyncio.Event, timeout_s: float | None) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
