"""A watch as a job: the copies of an app's traffic become the usual events."""

import asyncio
import contextlib
import logging
import socket
from datetime import datetime, timedelta

from msgspec.structs import replace

from backends.commands.watch.requests import Watching
from backends.duel.comparison import Job
from backends.duel.controller import Controller, Workbench
from backends.engines.api_keys import KEYS
from backends.engines.settings import APIS
from backends.engines.target import Address
from backends.model import events
from backends.model.errors import BackendError, Failure, UsageError
from backends.model.events import now
from backends.model.observations import AppRequest, Embedding
from backends.model.reasons import PassCause
from backends.model.requests import Prompt, Side
from backends.protocols.anthropic import MESSAGES, MESSAGES_COUNTED_LAST
from backends.protocols.json_fields import at, parse_json, text_at
from backends.protocols.requests import as_ollama_reads, read_request
from backends.proxy.client import Relay
from backends.proxy.diagnosis import Diagnoser, Exchange
from backends.proxy.embeddings import ROUTE_ENDINGS, EmbeddingChecker, EmbeddingRequest, inputs_of
from backends.proxy.loading import Use, Uses, use_of
from backends.proxy.messages import Access, Began, Dropped, Ended, Ending, Late, Message, Piece, Responded
from backends.proxy.servers import Servers
from backends.recordings.sharing import Copies
from backends.timing.reply import ReplyBody

_ROUTES = {api.route: name for name, api in APIS.items()} | {"/chat/completions": "openai", "/responses": "responses"}
"""By how a path ends."""
_LOADS_NOTHING = ("/api/show", "/api/pull", "/api/push", "/api/create", "/api/copy", "/count_tokens", "/tokenize")
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""Not every system lets an app connect to the address that stands for all."""
_GREETING_S, _LAST_COUNTS_S, _LATE_COPY_S = 2, 3, 0.5
_NAME_CHARS, _MOST_NOTICES = 200, 10
_NOT_COPIED = Failure("llmduel could not keep up, and missed the rest of this reply.", "The app got all of it.")
_FAULT = Failure("llmduel failed to read this reply.", "The app got all of it. `llmduel doctor` says where the log is.")
_log = logging.getLogger(__name__)


def watch_job(access: Access) -> Job:
    """Listens there for side A's app. A cancel is its ordinary end."""

    async def job(controller: Controller) -> None:
        bench = controller.workbench
        servers = Servers(bench)
        greeting = None
        if servers.target.address.other_ports:
            # Which of its engine's usual ports it has must be known before anything is forwarded.
            await servers.find_port()
        relay = await Relay.start(servers.target.address, access)
        observer = _Observer(bench, servers)
        reading = None
        try:
            try:
                await _reach(bench, servers)
            finally:
                # Only now is the address told, as an app that is pointed at it must find the server up.
                bench.emit(_started(servers, relay.address))
            if not relay.address.loopback:
                bench.emit(events.Noticed(now(), exposure(relay.address, access.all_routes)))
            bench.emit(events.MachineSeen(now(), await bench.monitor.machine()))
            await asyncio.wait([greeting := asyncio.create_task(servers.greet())], timeout=_GREETING_S)
            await asyncio.shield(reading := asyncio.create_task(observer.read(relay)))
        except asyncio.CancelledError:
            pass
        finally:
            await relay.stop()
            await asyncio.gather(reading or observer.read(relay), return_exceptions=True)
            await observer.finish()
            if greeting:
                greeting.cancel()

    return job


async def _reach(bench: Workbench, servers: Servers) -> None:
    """Starts a server of llmduel's own, or finds where another's routes are."""
    if not servers.target.managed:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(servers.find_base(), _GREETING_S)
        return
    try:
        await bench.session.start_own_server(bench.timeouts)
    except BackendError as error:
        bench.emit(events.BackendFailed(now(), "a", bench.session.with_log(error.failure)))
        raise


def _started(servers: Servers, listening: Address) -> events.DuelStarted:
    address = Address(_LOOPBACK_OF.get(listening.host, listening.host), listening.port)
    step = Watching(address.url, servers.give_base(address))
    labels: dict[Side, str] = {"a": servers.target.label} if servers.target.label else {}
    started = events.DuelStarted(now(), _date(now()), "alternating", 0, 0, "allow", 0, {"a": {"max_tokens": -1}})
    return replace(started, step=step, labels=labels)


def exposure(listening: Address, all_routes: bool) -> Failure:
    """The warning for an address that other machines can reach."""
    host = socket.gethostname() if listening.host in _LOOPBACK_OF else listening.host
    what = "pull and delete the server's models" if all_routes else "send the server prompts"
    advice = "Leave out --allow-all-routes to pass only what an app needs."
    if not all_routes:
        advice = "Other routes, such as model pulls and deletions, pass only with --allow-all-routes."
    return Failure(f"Any machine that can reach {Address(host, listening.port).authority} can {what}.", advice)


class _Observer:
    def __init__(self, bench: Workbench, servers: Servers) -> None:
        self._bench, self._emit, self._servers = bench, bench.emit, servers
        self._uses = Uses()
        self._diagnoser = Diagnoser(servers, self._uses, bench.emit)
        self._checker = EmbeddingChecker(servers, self._uses, bench.emit)
        self._copies = Copies()
        self._number = self._embedding_number = 0
        self._using: dict[int, Use] = {}
        self._exchanges: dict[int, Exchange] = {}
        self._embeddings: dict[int, EmbeddingRequest] = {}
        self._passing: dict[int, tuple[PassCause, str]] = {}
        """These four hold open requests, by the relay's ids."""
        self._noticed: set[Failure] = set()

    async def read(self, relay: Relay) -> None:
        async for message in relay:
            try:
                self._take(message)
            except Exception:
                _log.exception("A copy of the app's traffic could not be read")
                self._give_up(message)

    async def finish(self) -> None:
        for open_id in {*self._using, *self._exchanges, *self._passing}:
            self._take(Ended(open_id, now(), Ending.STOPPED))
        await asyncio.gather(self._diagnoser.finish(_LAST_COUNTS_S), self._checker.finish(_LAST_COUNTS_S))

    def _take(self, message: Message) -> None:
        if isinstance(message, Dropped) or now() - message.t > _LATE_COPY_S:
            self._uses.lose_sight()
        match message:
            case Piece() if (exchange := self._exchanges.get(message.id)) and not exchange.reply.ended:
                exchange.reply.feed(message.t, message.data)
                self._tell(exchange)
            case Piece() if embedding := self._embeddings.get(message.id):
                embedding.feed(message.data)
            case Began():
                self._begin(message)
            case Responded():
                self._respond(message)
            case Late() if exchange := self._exchanges.get(message.id):
                self._emit(events.TimerLate(message.t, exchange.reply.run, message.late_ms))
            case Ended():
                self._end(message)
            case Dropped():
                self._emit(events.RequestsPassed(message.t, PassCause.DROPPED, count=message.requests))

    def _give_up(self, message: Message) -> None:
        """A fault costs the diagnosis of its own request, and nothing else."""
        if not isinstance(message, Dropped) and (exchange := self._exchanges.get(message.id)):
            exchange.reply.end(message.t, "cancelled", _FAULT)
            if isinstance(message, Ended):
                self._end(message)
            else:
                self._tell(exchange)

    def _begin(self, began: Began) -> None:
        KEYS.add_likely(began.keys)
        route = self._servers.target.shown(f"{began.method} {began.path}")[:_NAME_CHARS]
        self._passing[began.id] = (PassCause.OTHER_ROUTE, route)
        if began.method != "POST" or began.path.endswith(_LOADS_NOTHING):
            return
        api = next((name for ending, name in _ROUTES.items() if began.path.rstrip("/").endswith(ending)), "")
        self._passing[began.id] = (PassCause.FAULT, route)
        document = parse_json(began.body or b"")
        self._using[began.id] = use = use_of(document, "/api/" in began.path and "/v1/" not in began.path, began.t)
        alone = self._uses.begin(use)
        model = text_at(document, "model")[:_NAME_CHARS]
        if began.path.rstrip("/").endswith(ROUTE_ENDINGS) and (texts := inputs_of(document)):
            self._embedding_number += 1
            sent = Embedding(_date(began.t), model, len(texts), number=self._embedding_number, after_run=self._number)
            self._embeddings[began.id] = EmbeddingRequest(sent, texts, use)
            return
        if isinstance(prompt := _prompt_of(document, api), PassCause):
            self._passing[began.id] = (prompt, route)
            return
        native, server = APIS[api].native, self._servers.latest
        streamed = at(document, "stream") is not False if native else at(document, "stream") is True
        asked = AppRequest(_date(began.t), model, api, route.partition(" ")[2], streamed)
        counts_last = api == MESSAGES.name and (server is None or server.engine.guesses_opening_count)
        prompt, run = self._copies.shared(prompt), self._number + 1
        reply = ReplyBody(
            run, self._servers.target, MESSAGES_COUNTED_LAST if counts_last else APIS[api], bool(prompt.tools)
        )
        self._number = run
        self._emit(events.PromptAdded(began.t, run, prompt))
        self._emit(events.RunStarted(began.t, run, "a", run, "measured", run, request=asked))
        self._emit(events.RequestSent(began.t, run))
        del self._passing[began.id]
        self._exchanges[began.id] = exchange = Exchange(prompt, model, streamed, use, alone, reply)
        self._bench.monitor.busy = True
        self._diagnoser.start(exchange)

    def _respond(self, head: Responded) -> None:
        exchange = self._exchanges.get(head.id)
        if use := self._using.get(head.id):
            before = self._uses.serve(use) if head.status == 200 else None
            if exchange:
                exchange.before, exchange.displaced = before, bool(before and before.followed)
            use.answered.set()
        if embedding := self._embeddings.get(head.id):
            embedding.status = head.status
        if exchange:
            exchange.reply.begin(head.t, head.status, head.content_type, exchange.streamed)

    def _end(self, ended: Ended) -> None:
        if ended.how in (Ending.SERVER_DOWN, Ending.SERVER_BROKE_OFF):
            self._servers.forget()
        if exchange := self._exchanges.get(ended.id):
            _close(exchange.reply, ended)
            self._tell(exchange)
            del self._exchanges[ended.id]
            self._diagnoser.note_end(exchange)
            if not self._exchanges:
                self._bench.monitor.busy, self._bench.monitor.resting_since = False, ended.t
        if use := self._using.pop(ended.id, None):
            self._uses.end(use, ended.t)
        if embedding := self._embeddings.pop(ended.id, None):
            del self._passing[ended.id]
            self._checker.check(embedding, hung_up=ended.how in (Ending.APP_HUNG_UP, Ending.STOPPED))
        if passing := self._passing.pop(ended.id, None):
            cause = PassCause.REFUSED if ended.how is Ending.REFUSED else passing[0]
            self._emit(events.RequestsPassed(ended.t, cause, passing[1]))
        failure = ended.failure if ended.how is Ending.REFUSED else None
        if failure and failure not in self._noticed and len(self._noticed) < _MOST_NOTICES:
            self._noticed.add(failure)
            self._emit(events.Noticed(ended.t, failure))

    def _tell(self, exchange: Exchange) -> None:
        if texts := exchange.reply.take_texts():
            self._bench.emit_texts(texts)
        if (ended := exchange.reply.ended) and not exchange.told:
            exchange.told, limit = True, exchange.prompt.options.get("max_tokens", 0)
            if ended.failure:
                ended = replace(ended, failure=replace(ended.failure, advice=_advice(ended, ended.failure.advice)))
            self._emit(APIS[exchange.prompt.api].with_true_stop(ended, limit))


def _advice(ended: events.RunEnded, usual: str) -> str:
    """The usual advice may name llmduel's flags, which change nothing of an app's request."""
    if ended.http_status in (401, 403):
        return "Check the key that the app sends, and that the server accepts its origin."
    if 300 <= (ended.http_status or 0) < 400:
        return "The app got the redirect. To see the requests that follow it, watch the address that it leads to."
    return "" if ended.status == "empty" else usual


def _prompt_of(document: object, api: str) -> Prompt | PassCause:
    if not api:
        return PassCause.OTHER_ROUTE
    if not isinstance(document, dict):
        return PassCause.UNREADABLE
    if document.get("_debug_render_only") or not any(document.get(key) for key in ("messages", "prompt", "input")):
        return PassCause.NO_PROMPT
    try:
        prompt = read_request(as_ollama_reads(document, api) if APIS[api].native else document, "The request", api)
    except UsageError as error:
        # Its words may quote the prompt, and the log is not private.
        _log.info("A request on %s cannot be read: %s", APIS[api].route, error.advice)
        return PassCause.UNREADABLE
    return prompt or PassCause.NO_PROMPT


def _close(reply: ReplyBody, ended: Ended) -> None:
    if reply.ended:
        return
    if ended.how in (Ending.SERVER_DOWN, Ending.REFUSED):
        reply.end(ended.t, "error", ended.failure)
    elif ended.how in (Ending.COMPLETE, Ending.SERVER_BROKE_OFF):
        reply.finish(ended.t)
    elif ended.how is Ending.APP_CLOSED_FIRST:
        reply.finish(ended.t)
        if reply.ended and reply.ended.status in ("incomplete", "empty"):
            reply.ended = replace(reply.ended, status="cancelled", failure=None)
    else:
        reply.give_up(ended.t, _NOT_COPIED if ended.how is Ending.DROPPED else ended.failure)


def _date(t: float) -> str:
    return (datetime.now().astimezone() - timedelta(seconds=now() - t)).isoformat(timespec="seconds")
