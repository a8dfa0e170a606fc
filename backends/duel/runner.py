"""Carries out runs: one, or several at once. Nothing else is sent to a server while they stream."""

import asyncio
import contextlib
import itertools
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from backends.duel.cpu_bandwidth import CpuBandwidth
from backends.duel.server_session import LOADING_POLL_S, ServerSession
from backends.engines.info_routes import says_loading
from backends.engines.server import Server
from backends.model import events
from backends.model.errors import BackendError
from backends.model.events import Emit, Purpose, RunEnded, now
from backends.model.requests import Prompt, Settings, Timeouts, marked, shared_start
from backends.protocols.logprobs import shorter_lists
from backends.sensors.quiet import Quiet
from backends.timing.client import TimingClient
from backends.timing.reply import Reply

_REMEMBERED = 16


class SentPrompt(Struct):
    text: str
    repeated_chars: int
    """The length of the longest start that it shares with an earlier prompt."""
    first_wait_ms: float | None
    """How long this very prompt took to be read, the first time that it was sent."""


class PromptHistory:
    def __init__(self) -> None:
        self._sent: defaultdict[tuple[object, ...], deque[SentPrompt]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def note(self, server: Server, prompt: Prompt) -> SentPrompt:
        text = prompt.text
        earlier = self._sent[server.cache_identity]
        sending = SentPrompt(
            text,
            max((shared_start(text, other.text) for other in earlier), default=0),
            next((other.first_wait_ms for other in earlier if other.text == text and other.first_wait_ms), None),
        )
        earlier.append(sending)
        return sending


class Request(Struct, frozen=True):
    prompt: Prompt
    purpose: Purpose
    round: int = 0
    marker: str = ""
    overrides: Settings = {}
    keeps_cache: bool = False
    """No probe follows it, as one could push it out of the server's prompt cache."""

    @property
    def sent(self) -> Prompt:
        return marked(self.prompt, self.marker)


class _InFlight(Struct):
    run: int
    session: ServerSession
    server: Server
    request: Request
    sending: SentPrompt
    body: dict[str, Any]
    reply: Reply


class Runner:
    def __init__(
        self, emit: Emit, timer: TimingClient, timeouts: Timeouts, quiet: Quiet, bandwidth: CpuBandwidth
    ) -> None:
        self._bandwidth = bandwidth
        self._quiet = quiet
        self._emit = emit
        self._timer = timer
        self._timeouts = timeouts
        self._ids = itertools.count(1)
        self._prompts: dict[Prompt, int] = {}
        self._history = PromptHistory()
        self.has_sent = False

    def begin_duel(self) -> None:
        self._prompts.clear()
        self._quiet.reset()

    def number_after(self, run: int) -> None:
        self._ids = itertools.count(run + 1)

    async def until_quiet(self) -> None:
        await self._quiet.wait()

    async def run(self, requests: Sequence[tuple[ServerSession, Request]], from_quiet: bool = False) -> None:
        for session in dict.fromkeys(session for session, _ in requests):
            if session.server:
                await session.before_run(session.server)
        if from_quiet:
            await self.until_quiet()
        finished = await self._stream(requests)
        servers = [flight.server for flight, _ in finished]
        for flight, ended in finished:
            if ended.status == "ok" and any(flight.server.displaced_by(other) for other in servers):
                # Otherwise the context length that is read next would be the other side's.
                with contextlib.suppress(BackendError):
                    await flight.server.keep_awake()
            await self._follow_up(flight, ended)
        await self._bandwidth.find_if_needed(self.until_quiet)

    async def probe(self, session: ServerSession, prompt: Prompt, max_tokens: int = 1) -> tuple[RunEnded, str]:
        """A run that counts for nothing, on a side that has a server. Gives its end and its text."""
        request = Request(prompt, "probe", overrides={"max_tokens": max_tokens})
        ((flight, ended),) = await self._stream([(session, request)])
        return ended, "".join(flight.reply.pieces)

    async def _stream(self, requests: Sequence[tuple[ServerSession, Request]]) -> list[tuple[_InFlight, RunEnded]]:
        self.has_sent = True
        flights: list[_InFlight] = []
        try:
            for session, request in requests:
                if flight := self._start(session, request):
                    flights.append(flight)
            endings = await self._timer.send([flight.reply for flight in flights])
            replies = asyncio.gather(*map(self._await_reply, flights, endings))
            try:
                return await asyncio.shield(replies)
            except asyncio.CancelledError:
                await self._timer.catch_up()
                replies.cancel()
                await asyncio.gather(replies, return_exceptions=True)
                raise
        except BaseException:
            for flight in flights:
                if flight.reply.ended is None:
                    self._end(flight, flight.reply.end(now(), "cancelled"))
            raise

    def _start(self, session: ServerSession, request: Request) -> _InFlight | None:
        server = session.server
        body = server.body(request.sent, request.overrides) if server else {}
        if request.prompt not in self._prompts:
            self._prompts[request.prompt] = len(self._prompts) + 1
            self._emit(events.PromptAdded(now(), len(self._prompts), request.prompt))
        run, number = next(self._ids), self._prompts[request.prompt]
        sending = self._history.note(server, request.sent) if server else SentPrompt("", 0, None)
        started = events.RunStarted(now(), run, session.side, request.round, request.purpose, number, request.marker)
        self._emit(replace(started, repeated_chars=sending.repeated_chars, first_wait_ms=sending.first_wait_ms))
        if server is None:
            self._emit(RunEnded(now(), run, "error", failure=session.failure))
            return None
        return _InFlight(run, session, server, request, sending, body, self._reply(run, server, request, body))

    def _reply(self, run: int, server: Server, request: Request, body: dict[str, Any]) -> Reply:
        max_tokens = (server.requests.settings | request.overrides)["max_tokens"]
        reply = Reply(run, server.target, server.api, body, self._timeouts, max_tokens)
        reply.keeps_logprobs = request.purpose in ("quality", "repeat")
        return reply

    def _renew(self, flight: _InFlight) -> None:
        flight.reply = self._reply(flight.run, flight.server, flight.request, flight.body)

    async def _send_again(self, flight: _InFlight) -> RunEnded:
        (ending,) = await self._timer.send([flight.reply])
        return await ending

    async def _await_reply(self, flight: _InFlight, ending: asyncio.Future[RunEnded]) -> tuple[_InFlight, RunEnded]:
        server, ended = flight.server, await ending
        deadline, waited = now() + self._timeouts.wait_s, False
        while says_loading(flight.reply.status, flight.reply.error_body) and now() < deadline:
            # Replaced before the pause, so that a run which is cancelled meanwhile still gets its end.
            self._renew(flight)
            await asyncio.sleep(LOADING_POLL_S)
            ended = await self._send_again(flight)
            waited = True
        ended = await self._retry_without_refused(flight, ended)
        if flight.sending.first_wait_ms is None and flight.reply.ttft_ms and ended.status == "ok":
            flight.sending.first_wait_ms = flight.reply.ttft_ms - (ended.usage.load_ms or 0)
        if ended.failure and not ended.refusal:
            ended = replace(ended, failure=flight.session.with_log(ended.failure))
        limit = (server.requests.settings | flight.request.overrides)["max_tokens"]
        ended = server.api.with_true_stop(ended, limit)
        self._end(flight, ended)
        # The last request's TTFT leaves out the wait, and so is no cold start.
        flight.session.note_first_token(server, None if waited else flight.reply.ttft_ms)
        return flight, ended

    async def _retry_without_refused(self, flight: _InFlight, ended: RunEnded) -> RunEnded:
        """Sends the request again with shorter logprob lists, or without the keys that the server has refused."""
        requests, saved_keys = flight.server.requests, flight.request.prompt.extra
        dropped: frozenset[str] = frozenset()
        while flight.reply.status in (400, 422) and not ended.refusal:
            if flight.reply.keeps_logprobs and (shorter := shorter_lists(flight.body, flight.reply.error_body)):
                flight.body = flight.body | shorter
            elif keys := requests.keys_to_drop(flight.body, flight.reply.error_body, saved_keys):
                dropped |= keys
                flight.body = {key: value for key, value in flight.body.items() if key not in keys}
            else:
                break
            self._renew(flight)
            ended = await self._send_again(flight)
        if flight.reply.status == 200:
            requests.refused_keys |= dropped
        return ended

    def _end(self, flight: _InFlight, ended: RunEnded) -> None:
        for text in flight.reply.take_texts():
            self._emit(text)
        self._emit(ended)

    async def _follow_up(self, flight: _InFlight, ended: RunEnded) -> None:
        session, server = flight.session, flight.server
        if ended.status not in ("ok", "empty") and not ended.refusal:
            # It may be dead or stuck, and a probe would only hold up the other side.
            session.server = None
            return
        if await session.after_run(server, ended) or flight.reply.loaded_model:
            self._emit(events.ModelLoaded(now(), flight.run))
        context = server.context

        async def send_probe(prompt: Prompt) -> int | None:
            probed, _ = await self.probe(session, prompt)
            return probed.usage.prompt_tokens

        may_probe = flight.request.purpose in ("measured", "quality") and not (
            server.asleep or server.remote_host or flight.request.keeps_cache
        )
        read = ended.usage.prompt_tokens
        counter = session.counter(server)
        count = await counter.count(
            flight.request.prompt, read, context, send_probe if may_probe else None, flight.request.marker
        )
        self._emit(events.PromptCounted(now(), flight.run, count, context))
