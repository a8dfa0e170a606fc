"""The timing process. It writes requests, reads sockets and stamps what it reads. It parses nothing.

Its pipes are served by threads of their own, so a parent that is slow or stuck cannot hold up a stamp. Its clock and
its outbox hang on its selector, so they cost no wake-up while text flows.
"""

import asyncio
import gc
import os
import queue
import selectors
import ssl
import sys
import threading
from functools import cache

import msgspec

from backends.model.events import LATE_MS, now
from backends.system.http import explain_connect_error
from backends.system.ipc import pack, payloads
from backends.timing.messages import BATCH_S, Batch, Command, Flush, Job, Kind, Send, Stamp

_PULSE_S = 0.025
_MAX_STAMPS, _MAX_BYTES = 64, 2**17
"""A larger batch would take the parent long enough to be felt at the keyboard."""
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
# One buffer for all, since each read is copied out at once. asyncio would allocate a large one for every read.
_buffer = memoryview(bytearray(2**16))


class StampingSelector(selectors.DefaultSelector):
    """While a reply is awaited it wakes at least once a pulse, so a longer silence is time that it was held up."""

    def __init__(self) -> None:
        super().__init__()
        self.batch_s = BATCH_S
        self.awaited: set[int] = set()
        self.drains = 0
        """How many times the parent has taken all the batches that there were."""
        self._stamps: list[Stamp] = []
        self._bytes = 0
        self._awake_t = self._batch_t = now()
        self._batches: queue.SimpleQueue[list[Stamp]] = queue.SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()

    def now(self) -> float:
        t = now()
        late_ms = (t - self._awake_t - _PULSE_S) * 1000
        self._awake_t = t
        if late_ms > LATE_MS:
            self._stamps += (Stamp(job, Kind.LATE, t, late_ms=late_ms) for job in self.awaited)
        return t

    def put(self, stamp: Stamp, urgent: bool = False) -> None:
        self._stamps.append(stamp)
        self._bytes += len(stamp.data)
        if urgent or len(self._stamps) >= _MAX_STAMPS or self._bytes >= _MAX_BYTES:
            self._batch_t = -float("inf")

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        t = self.now()
        deadline = float("inf") if timeout is None else t + timeout
        while True:
            if self._stamps and (t >= self._batch_t + self.batch_s or not self.awaited):
                self._batches.put(self._stamps)
                self._stamps, self._bytes, self._batch_t = [], 0, t
            if not self.awaited:
                return super().select(timeout)
            ready = super().select(min(_PULSE_S, deadline - t))
            if ready or (t := self.now()) >= deadline:
                return ready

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

    def get_buffer(self, sizehint: int) -> memoryview:
        return _buffer

    def buffer_updated(self, nbytes: int) -> None:
        t, data = self._selector.now(), bytes(_buffer[:nbytes])
        self._selector.put(Stamp(self.job.id, Kind.RECEIVED, t, data), urgent=data.endswith(_BODY_END))
        if self._drains != self._selector.drains:
            self._backlog, self._drains = 0, self._selector.drains
        self._backlog += nbytes + _STAMP_BYTES
        if self._backlog > _MAX_BACKLOG_BYTES and self.transport:
            self.transport.pause_reading()
            self._resume_when_drained(self.transport, t)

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
            self.buffer_updated(0)

    def connection_lost(self, exc: Exception | None) -> None:
        self._selector.put(Stamp(self.job.id, Kind.CLOSED, self._selector.now()), urgent=True)
        self._selector.awaited.discard(self.job.id)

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
        self._selector.awaited.add(self.job.id)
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
