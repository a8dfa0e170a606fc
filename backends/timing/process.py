"""The timing process. It writes requests, reads sockets and stamps what it reads. It parses nothing.

Its pipes are served by threads of their own, so a parent that is slow or stuck cannot hold up a stamp. Its clock and
its outbox hang on its selector, so they cost no wake-up while text flows.
"""

import asyncio
import gc
import os
import queue
import select
import selectors
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter

import msgspec

from backends.model.events import LATE_MS, now
from backends.system.http import explain_connect_error
from backends.system.ipc import pack, payloads
from backends.timing.messages import BATCH_S, Batch, Command, Flush, Job, Kind, Send, Stamp

_PULSE_S = 0.025
_LATE_S = _PULSE_S + LATE_MS / 1000
_MAX_BYTES = 2**17
"""Some hundreds of tokens. A larger batch would take the parent long enough to be felt at the keyboard."""
_HAPPY_EYEBALLS_S = 0.05
"""How long one of a name's addresses is tried alone. On Windows, localhost's first can take two seconds to fail."""
_CONNECT_TIMEOUT_S = 10
_UPLOAD_TIMEOUT_S = 10
_SETTLE_S = 0.01
"""Lets the server accept the connection, so that its doing so is not part of TTFT."""
_TAIL_BYTES = 16_384
"""All but this much of a long request goes out early, so that two long ones still end together."""
_BODY_END = b"0\r\n\r\n"
"""What ends this way is passed on at once, as the next run may be waiting for it."""
_MAX_BACKLOG_BYTES, _STAMP_BYTES = 4 * 2**20, 100
"""A connection is not read while this much of it waits for the parent. That is some ten thousand tokens."""
_PAUSE_S = 0.01
_REST_SHARE, _SHORTEST_REST_S, _LONGEST_REST_S = 0.0002, 0.0002, 0.002
_READ_BYTES, _MAX_READY = 2**16, 32
_READABLE = selectors.EVENT_READ
"""Equal to EPOLLIN."""
_RECEIVED = Kind.RECEIVED
_FLOW = attrgetter("flow_t", "read_t")
# One buffer for all, since each read is copied out at once. asyncio would allocate a large one for every read.
_buffer = memoryview(bytearray(_READ_BYTES))


def rest_s(t: float, flows: Iterable[tuple[float, float]]) -> float:
    """How long reading may pause in a flood, given when each reply's unbroken flow began and its last read.

    Waking for each chunk is most of what a flood costs. A reply that has yet to begin, or has paused, allows no rest,
    so TTFT and stalls are untouched, and a last stamp is late by a share of the reply too small to show in tok/s.
    """
    allowed_s = _LONGEST_REST_S
    for first_t, last_t in flows:
        if t - last_t >= _PULSE_S:
            return 0
        allowed_s = min(allowed_s, _REST_SHARE * (last_t - first_t))
    return allowed_s if allowed_s >= _SHORTEST_REST_S else 0


class StampingSelector(selectors.DefaultSelector):
    """While a reply is awaited it wakes at least once a pulse, so a longer silence is time that it was held up."""

    def __init__(self) -> None:
        super().__init__()
        self.batch_s = BATCH_S
        self.awaited: dict[int, Connection] = {}
        self.plain: dict[int, tuple[socket.socket, Connection]] = {}
        """By file descriptor, those without TLS. They are read here, as a turn of asyncio's loop costs more."""
        self.drains = 0
        """How many times the parent has taken all the batches that there were."""
        self.stamps: list[Stamp] = []
        self.room = _MAX_BYTES
        """In the batch. With none left, it goes at once."""
        self._awake_t = self._batch_t = now()
        self._batches: queue.SimpleQueue[list[Stamp]] = queue.SimpleQueue()
        self._wait: Callable[[float, int], list[tuple[int, int]]] = self._wait_anywhere
        if sys.platform == "linux":
            self._wait = select.epoll.fromfd(os.dup(self.fileno())).poll
        threading.Thread(target=self._write, daemon=True).start()

    def now(self) -> float:
        t = now()
        if t - self._awake_t > _LATE_S:
            late_ms = (t - self._awake_t - _PULSE_S) * 1000
            self.stamps += [Stamp(job, Kind.LATE, t, late_ms=late_ms) for job in self.awaited]
        self._awake_t = t
        return t

    def put(self, stamp: Stamp, urgent: bool = False) -> None:
        self.stamps.append(stamp)
        if urgent:
            self.room = 0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        """Returns only when asyncio has something to do. This loop runs once for each token, so every call counts."""
        t, wait, plain = self.now(), self._wait, self.plain
        deadline = float("inf") if timeout is None else t + max(0, timeout)
        while True:
            if self.stamps and (self.room <= 0 or t >= self._batch_t + self.batch_s or not self.awaited):
                self._batches.put(self.stamps)
                self.stamps, self.room, self._batch_t = [], _MAX_BYTES, t
            if not self.awaited:
                return super().select(timeout)
            if not (ready := wait(_PULSE_S if deadline - t > _PULSE_S else deadline - t, _MAX_READY)):
                self.now()
            handled = drained = True
            for fd, events in ready:
                try:
                    sock, connection = plain[fd]
                    # At an end or a fault there is no data, and asyncio then meets the same.
                    data = sock.recv(_READ_BYTES) if events == _READABLE else b""
                except (KeyError, OSError):
                    data = b""
                if not (data and connection.take(data)):
                    handled = False
                drained &= len(data) < _READ_BYTES
            waited_s, t = self._awake_t - t, self._awake_t
            if not handled or t >= deadline:
                return super().select(0)
            flooded = drained and waited_s < _LONGEST_REST_S
            if flooded and waited_s < (rest := rest_s(t, map(_FLOW, self.awaited.values()))):
                time.sleep(rest)
                t = self.now()

    def _wait_anywhere(self, timeout: float, most: int) -> list[tuple[int, int]]:
        return [(key.fd, events) for key, events in super().select(timeout)]

    def _write(self) -> None:
        while True:
            sys.stdout.buffer.write(pack(self._batches.get()))
            sys.stdout.buffer.flush()
            self.drains += self._batches.empty()


class Connection(asyncio.BufferedProtocol):
    def __init__(self, job: Job, selector: StampingSelector) -> None:
        self.job = job
        self.transport: asyncio.Transport | None = None
        self.abandoned = False
        self._selector = selector
        self._backlog = self._drains = 0
        self._fd = -1
        self.flow_t = self.read_t = -float("inf")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if not self.job.tls:
            shared = transport.get_extra_info("socket")
            self._fd = shared.fileno()
            self._selector.plain[self._fd] = (shared.dup(), self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _buffer

    def buffer_updated(self, nbytes: int) -> None:
        self.take(bytes(_buffer[:nbytes]))

    def take(self, data: bytes) -> bool:
        """Whether the connection is still being read."""
        selector = self._selector
        t, size = selector.now(), len(data) + _STAMP_BYTES
        selector.stamps.append(Stamp(self.job.id, _RECEIVED, t, data))
        if t - self.read_t > _PULSE_S:
            self.flow_t = t
        self.read_t = t
        selector.room = 0 if data.endswith(_BODY_END) else selector.room - size
        if self._drains != selector.drains:
            self._backlog, self._drains = 0, selector.drains
        self._backlog += size
        if self._backlog > _MAX_BACKLOG_BYTES and self.transport:
            self.transport.pause_reading()
            self._resume_when_drained(self.transport, t)
            return False
        return True

    def _resume_when_drained(self, transport: asyncio.Transport, paused_t: float) -> None:
        if transport.is_closing():
            return
        if self._drains == self._selector.drains:
            asyncio.get_running_loop().call_later(_PAUSE_S, self._resume_when_drained, transport, paused_t)
            return
        t = self._selector.now()
        self._selector.put(Stamp(self.job.id, Kind.LATE, t, late_ms=(t - paused_t) * 1000))
        self._backlog = 0
        transport.resume_reading()

    def tick(self) -> None:
        """Time in which the connection is not read is no silence of the server's."""
        if self._backlog <= _MAX_BACKLOG_BYTES:
            self.take(b"")

    def connection_lost(self, exc: Exception | None) -> None:
        self._selector.put(Stamp(self.job.id, Kind.CLOSED, self._selector.now()), urgent=True)
        self._selector.awaited.pop(self.job.id, None)
        if plain := self._selector.plain.pop(self._fd, None):
            plain[0].close()

    async def open(self) -> None:
        """Connects, and writes all of the request but its tail."""
        job, loop = self.job, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                self.transport, _ = await loop.create_connection(
                    lambda: self,
                    job.host,
                    job.port,
                    ssl=_tls() if job.tls else None,
                    happy_eyeballs_delay=_HAPPY_EYEBALLS_S,
                )
        except OSError as error:
            explained = msgspec.json.encode(explain_connect_error(error, _CONNECT_TIMEOUT_S))
            self._selector.put(Stamp(job.id, Kind.UNREACHABLE, now(), explained))
            return
        if self.abandoned:
            self.close()
            return
        self.transport.write(job.request[:-_TAIL_BYTES])
        deadline = now() + _UPLOAD_TIMEOUT_S
        while self.transport.get_write_buffer_size() and not self.transport.is_closing() and now() < deadline:
            await asyncio.sleep(0.005)

    def write_tail(self) -> None:
        if self.transport is None or self.transport.is_closing():
            return
        tail = self.job.request[-_TAIL_BYTES:]
        # Stamped first: the server may take this core the moment that the bytes reach it.
        t = self._selector.now()
        self.transport.write(tail)
        self._selector.awaited[self.job.id] = self
        self._selector.put(Stamp(self.job.id, Kind.SENT, t))

    def close(self) -> None:
        self.abandoned = True
        if self.transport:
            self.transport.abort()


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


class ConnectionPool:
    def __init__(self, selector: StampingSelector) -> None:
        self._selector = selector
        self._connections: dict[int, Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def handle(self, command: Command) -> None:
        if isinstance(command, Batch):
            self._selector.batch_s = command.seconds
        elif isinstance(command, Flush):
            self._selector.put(Stamp(-1, Kind.FLUSHED, now()), urgent=True)
        elif isinstance(command, Send):
            connections = {job.id: Connection(job, self._selector) for job in command.jobs}
            self._connections |= connections
            task = asyncio.create_task(self._send(list(connections.values())))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif connection := self._connections.pop(command.id, None):
            connection.close()

    async def _send(self, connections: list[Connection]) -> None:
        gc.collect()
        await asyncio.gather(*(connection.open() for connection in connections))
        await asyncio.sleep(_SETTLE_S)
        for connection in connections:
            connection.write_tail()
        while connections := [connection for connection in connections if not connection.abandoned]:
            await asyncio.sleep(1)
            for connection in connections:
                connection.tick()


def _read_commands(loop: asyncio.AbstractEventLoop, pool: ConnectionPool) -> None:
    decoder = msgspec.msgpack.Decoder(Command)
    for payload in payloads(sys.stdin.buffer):
        loop.call_soon_threadsafe(pool.handle, decoder.decode(payload))
    os._exit(0)


def main() -> None:
    # Garbage is collected before each send, and never during a reply.
    gc.disable()
    gc.freeze()
    loop = asyncio.SelectorEventLoop(selector := StampingSelector())
    threading.Thread(target=_read_commands, args=(loop, ConnectionPool(selector)), daemon=True).start()
    loop.run_forever()


if __name__ == "__main__":
    main()
