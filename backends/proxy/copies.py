"""The relay's copies of the traffic, and the bounded queue that takes them to the main process."""

import asyncio
import itertools
import queue
import threading
from typing import BinaryIO
from urllib.parse import parse_qsl

import h11

from backends.engines.key_search import is_key_name
from backends.model.errors import BackendError, Failure
from backends.model.events import LATE_MS, now
from backends.protocols.framing import Inflater
from backends.proxy.messages import MAX_BODY_BYTES, Began, Dropped, Ended, Ending, Late, Message, Piece, Responded
from backends.system.ipc import pack

_BATCH_S, _BATCH_BYTES = 0.1, 2**20
_MAX_BACKLOG_BYTES, _MESSAGE_BYTES = 48 * 2**20, 100
_PULSE_S, _NEWS_S, _LATEST_NEWS_S = 0.025, 0.005, 0.025


class Outbox:
    """Never blocks: a thread of its own writes to the pipe."""

    def __init__(self, pipe: BinaryIO) -> None:
        self.ids = itertools.count()
        self._loop = asyncio.get_running_loop()
        self._awaited: set[int] = set()
        self._awake_t = now()
        self._pulse: asyncio.TimerHandle | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._news_due: float | None = None
        self._batch: list[Message] = []
        self._dropped: Dropped | None = None
        self._put = self._batched = self._written = 0
        """Bytes so far. Only the writer's thread changes the last."""
        self._batches: queue.SimpleQueue[tuple[bytes, int] | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, args=(pipe,), daemon=True)
        self._writer.start()

    @property
    def full(self) -> bool:
        return self._put - self._written > _MAX_BACKLOG_BYTES

    def now(self) -> float:
        """While a response is awaited this is called once a pulse, so a longer gap is time that it was held up."""
        t = now()
        late_ms, self._awake_t = (t - self._awake_t - _PULSE_S) * 1000, t
        if late_ms > LATE_MS and not self.full:
            for request in self._awaited:
                self.put(Late(request, t, late_ms))
        return t

    def put(self, message: Message, size: int = 0) -> None:
        if isinstance(message, Began):
            self._awaited.add(message.id)
            self._flush_news()
            self._pulse = self._pulse or self._loop.call_later(_PULSE_S, self._beat)
        elif isinstance(message, Ended):
            self._awaited.discard(message.id)
        self._batch.append(message)
        self._put += size + _MESSAGE_BYTES
        if self._put - self._batched > _BATCH_BYTES:
            self._flush()
        self._flush_soon()

    def drop(self, t: float) -> None:
        earlier = self._dropped or Dropped(t, t, 0)
        self._dropped = Dropped(t, earlier.since_t, earlier.requests + 1)
        self._flush_soon()

    def close(self) -> None:
        """Blocks until all is written."""
        self._flush(last=True)
        self._batches.put(None)
        self._writer.join()

    def _beat(self) -> None:
        self.now()
        self._pulse = self._loop.call_later(_PULSE_S, self._beat) if self._awaited else None

    def _flush_news(self) -> None:
        """Word of a new request decides whether a count may still ask the server, so it cannot wait long.

        But it sets the main process to work, which would take a core from the rest of a burst of requests.
        """
        t = self._loop.time()
        self._news_due = self._news_due or t + _LATEST_NEWS_S
        if self._timer:
            self._timer.cancel()
        self._timer = self._loop.call_at(min(t + _NEWS_S, self._news_due), self._flush)

    def _flush_soon(self) -> None:
        self._timer = self._timer or self._loop.call_later(_BATCH_S, self._flush)

    def _flush(self, last: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._news_due = None
        if self._dropped and (last or not self.full):
            self._batch.append(self._dropped)
            self._dropped = None
        if self._batch:
            self._batches.put((pack(self._batch), self._put))
            self._batch, self._batched = [], self._put
        if self._dropped:
            self._flush_soon()

    def _write(self, pipe: BinaryIO) -> None:
        while batch := self._batches.get():
            pipe.write(batch[0])
            pipe.flush()
            self._written = batch[1]


class Copy:
    """Of one request and its response. Each method is called after the bytes themselves have been passed on."""

    def __init__(self, outbox: Outbox, request: h11.Request, with_body: bool) -> None:
        self._outbox = outbox
        self._request = request
        self._id = next(outbox.ids)
        with_body = with_body and int(_header(request, b"content-length") or 0) <= MAX_BODY_BYTES
        self._body = bytearray() if with_body else None
        self._sent_t: float | None = None
        self._began = self._ended = False
        self._inflater = Inflater(200, "")
        self._size = 0

    def upload(self, data: bytes) -> None:
        if self._body is not None:
            self._body += data
            if len(self._body) > MAX_BODY_BYTES:
                self._body = None

    def sent(self, t: float) -> None:
        """Other requests that have come are passed on first."""
        self._sent_t = t
        asyncio.get_running_loop().call_soon(self._begin, t)

    def _begin(self, t: float) -> None:
        if self._began:
            return
        self._began, t = True, self._sent_t or t
        sent, self._body = self._body, None
        if self._outbox.full:
            self._ended = True
            self._outbox.drop(t)
            return
        body = self._unpacked(bytes(sent)) if self._sent_t and sent is not None else None
        path = self._request.target.partition(b"?")[0].decode()
        began = Began(self._id, t, self._request.method.decode(), path, body, _keys_of(self._request))
        self._outbox.put(began, len(path) + len(body or b""))

    def respond(self, t: float, response: h11.Response | h11.InformationalResponse) -> None:
        self._begin(t)
        if self._ended:
            return
        self._outbox.put(Responded(self._id, t, response.status_code, _header(response, b"content-type").lower()))
        try:
            self._inflater = Inflater(response.status_code, _header(response, b"content-encoding"))
        except BackendError as error:
            self.end(t, Ending.UNREADABLE, Failure(error.failure.summary))

    def download(self, t: float, data: bytes) -> None:
        if self._ended:
            return
        if self._outbox.full:
            self.end(t, Ending.DROPPED)
            return
        try:
            for part in self._inflater.feed([data]):
                self._size += len(part)
                if self._size > MAX_BODY_BYTES:
                    raise BackendError(f"The server's answer is over {MAX_BODY_BYTES >> 20} MiB.")
                self._outbox.put(Piece(self._id, t, part), len(part))
        except BackendError as error:
            self.end(t, Ending.UNREADABLE, Failure(error.failure.summary))

    def late(self, t: float, since_t: float) -> None:
        if self._began and not self._ended and (late_ms := (t - since_t) * 1000) > LATE_MS and not self._outbox.full:
            self._outbox.put(Late(self._id, t, late_ms))

    def end(self, t: float, how: Ending, failure: Failure | None = None) -> None:
        """The first ending stands."""
        self._begin(t)
        if not self._ended:
            self._ended = True
            self._outbox.put(Ended(self._id, t, how, failure))

    def _unpacked(self, sent: bytes) -> bytes | None:
        try:
            body = b"".join(Inflater(200, _header(self._request, b"content-encoding")).feed([sent]))
        except BackendError:
            return None
        return body if len(body) <= MAX_BODY_BYTES else None


def _keys_of(request: h11.Request) -> tuple[str, ...]:
    """Those in its headers, cookies and query."""
    fields = [(name.decode(), value.decode("latin-1")) for name, value in request.headers]
    # A + in a key is seldom meant as a space.
    fields += parse_qsl(request.target.partition(b"?")[2].decode().replace("+", "%2B"))
    keys: list[str] = []
    for name, value in fields:
        if name == "cookie":
            keys += (cookie.partition("=")[2] for cookie in value.split(";"))
        elif is_key_name(name):
            keys.append(value.rpartition(" ")[2])
    return tuple(keys)


def _header(head: h11.Request | h11.Response | h11.InformationalResponse, name: bytes) -> str:
    return next((value.decode("latin-1") for each, value in head.headers if each == name), "")
