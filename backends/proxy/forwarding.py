"""One connection from the app, joined to one connection to the server.

A response is passed on as raw bytes, and only then read for its copy. A request is written anew by h11, since its Host
and base path must be the server's. A close, even of one half, is passed on, as if nothing stood between them.
"""

import asyncio
import contextlib
import socket
import struct
import sys
from collections import deque
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import cast

import h11

from backends.model.errors import Failure
from backends.proxy import refusals
from backends.proxy.copies import Copy
from backends.proxy.messages import Ending
from backends.proxy.refusals import Refusal
from backends.proxy.request_reader import MAX_UNREAD_BYTES, RequestReader
from backends.proxy.route import Ends, Route, ends_of, is_from_this_machine

_HALF_CLOSE_S = 1
"""An app that closes only its sending half does so as soon as its request is out."""
_CLIENT_CLOSED_REQUEST = 499
_RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
_NOT_HTTP = Failure("The server's answer is not valid HTTP/1.1.")


@dataclass
class Exchange:
    request: h11.Request
    copy: Copy
    refusal: Refusal | None
    http: h11.Connection = field(default_factory=lambda: h11.Connection(h11.CLIENT, MAX_UNREAD_BYTES))
    """The server's side of it."""
    sent: bool = False
    sent_t: float = 0
    answered: bool = False


class AppConnection(asyncio.Protocol):
    _app: asyncio.Transport

    def __init__(self, route: Route) -> None:
        self.route = route
        self._reader = RequestReader()
        self._server: asyncio.Transport | None = None
        self._connecting: asyncio.Task[None] | None = None
        self._exchange: Exchange | None = None
        self._unread = 0
        self._passed: deque[tuple[float, bytes]] = deque()
        """What the app has been sent, and is yet to be read for its copy."""
        self._server_is_full = self._tunnel = self._refused = False
        self._app_closed = False
        """It sends no more. Whether it still reads shows only once something is written to it."""
        self._all_routes = route.all_routes
        self._paused_t = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._app = cast(asyncio.Transport, transport)
        # Without it a token would wait for the app to acknowledge the one before.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._all_routes |= is_from_this_machine(ends_of(transport))
        self.route.apps.add(self)

    def data_received(self, data: bytes) -> None:
        if self._tunnel and self._server:
            self._server.write(data)
        elif not self._refused:
            self._unread += len(data)
            self._reader.receive(data)
            self._forward()

    def eof_received(self) -> bool:
        """True keeps the other half open."""
        self._read_passed()
        self._app_closed = True
        self._pass_close()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self.route.apps.discard(self)
        self.hang_up(Ending.APP_HUNG_UP)

    def pause_writing(self) -> None:
        self._paused_t = self.route.outbox.now()
        if self._server:
            self._server.pause_reading()

    def resume_writing(self) -> None:
        if self._exchange:
            self._exchange.copy.late(self.route.outbox.now(), self._paused_t)
        if self._server:
            self._server.resume_reading()

    def hang_up(self, how: Ending) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._server:
            self._server.close() if self._tunnel else self._server.abort()
        self._app.close()
        self._read_passed()
        self._end(how)

    def server_connected(self, server: asyncio.Transport) -> None:
        self._server, self._connecting = server, None
        self._forward()

    def server_is_full(self, full: bool) -> None:
        self._server_is_full = full
        self._throttle()

    def server_sent(self, data: bytes) -> None:
        self._passed.append((self.route.outbox.now(), data))
        self._app.write(data)
        if self._app_closed and self._app_has_reset():
            self._passed.pop()
            self.hang_up(Ending.APP_HUNG_UP)
        # A server that batches sends all its replies a token at once, and none should wait for another's copy.
        asyncio.get_running_loop().call_soon(self._read_passed)

    def server_closed(self, reset: bool) -> None:
        if self._app.is_closing():
            return
        if reset:
            # A body with no length ends with the connection, so a plain close would make it look whole.
            self._app.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._app.close()
        if not reset:
            self._passed.append((self.route.outbox.now(), b""))
        self._read_passed()
        self._end(Ending.APP_HUNG_UP if self._app_closed else Ending.SERVER_BROKE_OFF)

    def _app_has_reset(self) -> bool:
        """As one that closed both halves does at the first byte. asyncio would tell only at the next write."""
        if self._app.is_closing():
            return True
        return bool(self._app.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    def _pass_close(self) -> None:
        """After the app's last request. The server decides whether that is a hang-up, as it would without llmduel."""
        server, exchange = self._server, self._exchange
        if not self._app_closed or self._connecting or self._app.is_closing():
            return
        if not (server and (self._tunnel or (exchange and exchange.sent))):
            self.hang_up(Ending.APP_HUNG_UP)
        elif exchange and self._reader.unparsed.strip():
            return
        elif server.can_write_eof():
            try:
                server.write_eof()
            except OSError:
                self.hang_up(Ending.APP_HUNG_UP)
        elif not exchange or self.route.outbox.now() - exchange.sent_t > _HALF_CLOSE_S:
            # asyncio cannot close half of a TLS connection.
            self.hang_up(Ending.APP_HUNG_UP)

    def _forward(self) -> None:
        """Passes on as much as can be. A request that was sent early waits for the response before it."""
        try:
            while not (self._connecting or self._refused or self._app.is_closing()):
                if not (exchange := self._exchange):
                    if not isinstance(request := self._reader.http.next_event(), h11.Request):
                        break
                    self._begin(request)
                elif exchange.sent or not self._forward_request(exchange):
                    break
        except (h11.RemoteProtocolError, h11.LocalProtocolError):
            # h11's own words may quote a header, and so a key.
            if self._exchange and not self._exchange.refusal:
                self.hang_up(Ending.APP_HUNG_UP)
            else:
                self._refuse(refusals.NOT_HTTP)
        self._pass_close()
        self._throttle()

    def _begin(self, request: h11.Request) -> None:
        route = self.route
        looped = ends_of(self._app)[::-1] in route.outgoing
        refusal = refusals.LOOP if looped else refusals.check(request, route.names, self._all_routes)
        self._exchange = exchange = Exchange(request, Copy(route.outbox, request, with_body=not refusal), refusal)
        if not (refusal or self._server):
            self._connecting = asyncio.create_task(self._connect(exchange))

    async def _connect(self, exchange: Exchange) -> None:
        if refusal := await self.route.connect(lambda: ServerConnection(self), wanted=lambda: not self._app_closed):
            exchange.refusal, self._connecting = refusal, None
            self._forward()

    def _forward_request(self, exchange: Exchange) -> bool:
        """All that has come of it, in one write. Whether that was the last of it."""
        events: list[h11.Data | h11.EndOfMessage] = []
        while not exchange.sent and isinstance(event := self._reader.http.next_event(), h11.Data | h11.EndOfMessage):
            events.append(event)
            exchange.sent = isinstance(event, h11.EndOfMessage)
        self._unread = 0
        exchange.sent_t = t = self.route.outbox.now()
        if self._server and not exchange.refusal:
            head = self._head(exchange) if exchange.http.our_state is h11.IDLE else b""
            self._server.write(b"".join([head, *(exchange.http.send(event) or b"" for event in events)]))
        for event in events:
            exchange.copy.upload(event.data) if isinstance(event, h11.Data) else exchange.copy.sent(t)
        # Many clients read no answer until they have sent all.
        if exchange.refusal and (exchange.sent or self._reader.http.they_are_waiting_for_100_continue):
            self._refuse(exchange.refusal)
        elif exchange.sent and exchange.answered:
            self._next_request()
        return exchange.sent

    def _head(self, exchange: Exchange) -> bytes:
        request, server = exchange.request, self.route.server
        headers = [(name, value) for name, value in request.headers.raw_items() if name.lower() != b"host"]
        head = exchange.http.send(
            h11.Request(method=request.method, target=b"/", headers=[(b"Host", server.authority.encode()), *headers])
        )
        # h11 writes only ASCII targets, and only 1.1, whose chunked answers an older client cannot read.
        target = b"*" if request.target == b"*" else server.path.encode() + self._reader.raw_target
        version = b"HTTP/1.0" if request.http_version == b"1.0" else b"HTTP/1.1"
        return b" ".join((request.method, target, version)) + head[head.index(b"\r\n") :]

    def _read_passed(self) -> None:
        while self._passed:
            t, data = self._passed.popleft()
            if (exchange := self._exchange) and not exchange.answered:
                self._read_response(t, exchange, data)

    def _read_response(self, t: float, exchange: Exchange, data: bytes) -> None:
        """Follows the server's answer in the bytes that were passed on. Empty data is the end of the connection."""
        http = exchange.http
        try:
            http.receive_data(data)
            while not exchange.answered and isinstance(event := http.next_event(), h11.Event):
                self._note_response_event(t, exchange, event)
        except h11.RemoteProtocolError:
            if data and self._all_routes:
                self._become_tunnel(Ending.UNREADABLE, _NOT_HTTP)
            elif data:
                # Further requests could not be checked, so only the server's bytes go on passing.
                self._end(Ending.UNREADABLE, _NOT_HTTP)
                self._refused = True
        if exchange.sent and exchange.answered:
            self._next_request()
            self._forward()

    def _note_response_event(self, t: float, exchange: Exchange, event: h11.Event) -> None:
        copy = exchange.copy
        if isinstance(event, h11.Data):
            copy.download(t, bytes(event.data))
        elif isinstance(event, h11.Response):
            if self._app_closed and event.status_code >= _CLIENT_CLOSED_REQUEST:
                copy.end(t, Ending.APP_HUNG_UP)
            copy.respond(t, event)
        elif not isinstance(event, h11.InformationalResponse):
            exchange.answered = True
            copy.end(t, Ending.APP_CLOSED_FIRST if self._app_closed else Ending.COMPLETE)
        elif event.status_code == HTTPStatus.SWITCHING_PROTOCOLS:
            copy.respond(t, event)
            self._become_tunnel(Ending.UPGRADED)

    def _next_request(self) -> None:
        """A new parser, as this one was never shown the response, and so would wait for it."""
        early, self._exchange = self._reader.unparsed, None
        self._reader, self._unread = RequestReader(), 0
        self._reader.receive(early)

    def _become_tunnel(self, how: Ending, failure: Failure | None = None) -> None:
        self._end(how, failure)
        self._tunnel, self._unread = True, 0
        self.data_received(self._reader.unparsed)
        self._throttle()

    def _refuse(self, refusal: Refusal) -> None:
        """What the app still sends is read and thrown away: closing on it could lose the answer."""
        self._app.write(refusal.answer(self._exchange.request if self._exchange else None))
        with contextlib.suppress(OSError):
            self._app.write_eof()
        self._refused, self._unread = True, 0
        self._end(refusal.ending, refusal.failure)

    def _end(self, how: Ending, failure: Failure | None = None) -> None:
        if self._exchange:
            self._exchange.copy.end(self.route.outbox.now(), how, failure)
            self._exchange = None

    def _throttle(self) -> None:
        waiting = self._connecting or (self._exchange and self._exchange.sent)
        if self._app_closed:
            # To resume would have asyncio report the close again.
            return
        if self._server_is_full or (waiting and self._unread > MAX_UNREAD_BYTES):
            self._app.pause_reading()
        else:
            self._app.resume_reading()


class ServerConnection(asyncio.Protocol):
    def __init__(self, app: AppConnection) -> None:
        self._app = app
        self._ends: Ends = ()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._ends = ends_of(transport)
        self._app.route.outgoing.add(self._ends)
        self._app.server_connected(cast(asyncio.Transport, transport))

    def data_received(self, data: bytes) -> None:
        self._app.server_sent(data)

    def eof_received(self) -> None:
        self._app.server_closed(reset=False)

    def connection_lost(self, exc: Exception | None) -> None:
        self._app.route.outgoing.discard(self._ends)
        self._app.server_closed(reset=exc is not None)

    def pause_writing(self) -> None:
        self._app.server_is_full(True)

    def resume_writing(self) -> None:
        self._app.server_is_full(False)
