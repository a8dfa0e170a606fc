"""Carries out runs: one, or two at once. Nothing else is sent to a server while they stream."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from backends import events
from backends.clients.probe import says_loading
from backends.clients.reply import Patience, Reply
from backends.clients.server import Server
from backends.duel.contender import LOADING_POLL_S, Contender
from backends.duel.sent_before import Sending, SentBefore
from backends.duel.timer import Emit, Timer
from backends.errors import BackendError
from backends.events import Messages, Purpose, RunEnded, Settings, marked, now


@dataclass(frozen=True)
class Order:
    messages: Messages
    purpose: Purpose
    round: int = 0
    marker: str = ""
    overrides: Settings = field(default_factory=dict)

    @property
    def sent(self) -> Messages:
        return marked(self.messages, self.marker)


@dataclass
class _Flight:
    run: int
    contender: Contender
    server: Server
    order: Order
    sending: Sending
    body: dict[str, Any]
    reply: Reply


class Runner:
    def __init__(self, emit: Emit, timer: Timer, patience: Patience) -> None:
        self._emit = emit
        self._timer = timer
        self._patience = patience
        self._ids = itertools.count(1)
        self._prompts: dict[Messages, int] = {}
        self._sent_before = SentBefore()

    def begin_duel(self) -> None:
        self._prompts.clear()

    async def run(self, orders: Sequence[tuple[Contender, Order]]) -> None:
        for contender in dict.fromkeys(contender for contender, _ in orders):
            if contender.server:
                await contender.before_run(contender.server)
        landed = await self._stream(orders)
        servers = [flight.server for flight, _ in landed]
        for flight, ended in landed:
            if ended.status == "ok" and any(flight.server.displaced_by(other) for other in servers):
                # Otherwise the window that is read next would be the other side's.
                with contextlib.suppress(BackendError):
                    await flight.server.keep_awake()
            await self._follow_up(flight, ended)

    async def probe(self, contender: Contender, messages: Messages, max_tokens: int = 1) -> tuple[RunEnded, str]:
        """A run that counts for nothing, on a side that has a server. Gives its end and its text."""
        order = Order(messages, "probe", overrides={"max_tokens": max_tokens})
        ((flight, ended),) = await self._stream([(contender, order)])
        return ended, "".join(flight.reply.pieces)

    async def _stream(self, orders: Sequence[tuple[Contender, Order]]) -> list[tuple[_Flight, RunEnded]]:
        flights: list[_Flight] = []
        try:
            flights += (flight for contender, order in orders if (flight := self._start(contender, order)))
            endings = await self._timer.send([flight.reply for flight in flights])
            landings = asyncio.gather(*map(self._land, flights, endings))
            try:
                return await asyncio.shield(landings)
            except asyncio.CancelledError:
                await self._timer.catch_up()
                landings.cancel()
                await asyncio.gather(landings, return_exceptions=True)
                raise
        except BaseException:
            for flight in flights:
                if flight.reply.ended is None:
                    self._end(flight, flight.reply.end(now(), "cancelled"))
            raise

    def _start(self, contender: Contender, order: Order) -> _Flight | None:
        server = contender.server
        body = server.body(order.sent, order.overrides) if server else {}
        if order.messages not in self._prompts:
            self._prompts[order.messages] = len(self._prompts) + 1
            self._emit(events.PromptAdded(now(), len(self._prompts), order.messages))
        run, prompt = next(self._ids), self._prompts[order.messages]
        sending = self._sent_before.note(server, order.sent) if server else Sending("", 0, None)
        started = events.RunStarted(now(), run, contender.side, order.round, order.purpose, prompt, order.marker)
        self._emit(replace(started, repeated_chars=sending.repeated_chars, first_wait_ms=sending.first_wait_ms))
        if server is None:
            self._emit(RunEnded(now(), run, "error", failure=contender.failure))
            return None
        return _Flight(run, contender, server, order, sending, body, self._reply(run, server, order, body))

    def _reply(self, run: int, server: Server, order: Order, body: dict[str, Any]) -> Reply:
        max_tokens = (server.settings | order.overrides)["max_tokens"]
        return Reply(run, server.target, server.api, body, self._patience, max_tokens)

    def _renew(self, flight: _Flight) -> None:
        flight.reply = self._reply(flight.run, flight.server, flight.order, flight.body)

    async def _send_again(self, flight: _Flight) -> RunEnded:
        return await (await self._timer.send([flight.reply]))[0]

    async def _land(self, flight: _Flight, ending: asyncio.Future[RunEnded]) -> tuple[_Flight, RunEnded]:
        server, ended = flight.server, await ending
        deadline, waited = now() + self._patience.wait_s, False
        while says_loading(flight.reply.status, flight.reply.error_body) and now() < deadline:
            # Replaced before the pause, so that a run which is cancelled meanwhile still gets its end.
            self._renew(flight)
            await asyncio.sleep(LOADING_POLL_S)
            ended, waited = await self._send_again(flight), True
        given_up: frozenset[str] = frozenset()
        while flight.reply.status in (400, 422) and not ended.refusal:
            if not (keys := server.keys_to_give_up(flight.body, flight.reply.error_body)):
                break
            given_up |= keys
            flight.body = {key: value for key, value in flight.body.items() if key not in keys}
            self._renew(flight)
            ended = await self._send_again(flight)
        if flight.reply.status == 200:
            server.refused_keys |= given_up
        if flight.sending.first_wait_ms is None and flight.reply.ttft_ms and ended.status == "ok":
            flight.sending.first_wait_ms = flight.reply.ttft_ms - (ended.usage.load_ms or 0)
        if ended.failure and not ended.refusal:
            ended = replace(ended, failure=flight.contender.with_log(ended.failure))
        self._end(flight, ended)
        # The last request's TTFT leaves out the wait, and so is no cold start.
        flight.contender.note_first_token(server, None if waited else flight.reply.ttft_ms)
        return flight, ended

    def _end(self, flight: _Flight, ended: RunEnded) -> None:
        for text in flight.reply.take_texts():
            self._emit(text)
        self._emit(ended)

    async def _follow_up(self, flight: _Flight, ended: RunEnded) -> None:
        contender, server = flight.contender, flight.server
        if ended.status not in ("ok", "empty") and not ended.refusal:
            # It may be dead or stuck, and a probe would only hold up the other side.
            contender.server = None
            return
        if await contender.after_run(server, ended) or flight.reply.loaded_model:
            self._emit(events.ModelLoaded(now(), flight.run))
        context = server.context

        async def send_probe(messages: Messages) -> int | None:
            return (await self.probe(contender, messages))[0].usage.prompt_tokens

        may_probe = flight.order.purpose == "measured" and not server.asleep
        read = ended.usage.prompt_tokens
        counter = contender.counter(server)
        count = await counter.count(flight.order.sent, read, context, send_probe if may_probe else None)
        self._emit(events.PromptCounted(now(), flight.run, count, context))
