"""The timing process. It writes requests, reads sockets and stamps what it reads. It parses nothing.

Its pipes are served by threads of their own, so a parent that is slow or stuck cannot hold up a stamp.
"""

import asyncio
import gc
import os
import queue
import ssl
import sys
import threading
import time
from functools import cache

import msgspec

from backends.children import pack, payloads
from backends.duel.timer_protocol import Close, Job, Kind, Send, Stamp
from backends.events import now

_CONNECT_LIMIT_S = 10
_UPLOAD_LIMIT_S = 10
_SETTLE_S = 0.01
"""Lets the server accept the connection, so that its doing so is not part of TTFT."""
_TAIL_BYTES = 16_384
"""All but this much of a long request goes out early, so that two long ones still end together."""
_BATCH_S = 0.04

_outbox: queue.SimpleQueue[Stamp] = queue.SimpleQueue()


class Connection(asyncio.Protocol):
    def __init__(self, job: Job) -> None:
        self.job = job
        self.transport: asyncio.Transport | None = None
        self.abandoned = False

    def data_received(self, data: bytes) -> None:
        _outbox.put(Stamp(self.job.id, Kind.RECEIVED, now(), data))

    def connection_lost(self, exc: Exception | None) -> None:
        _outbox.put(Stamp(self.job.id, Kind.CLOSED, now()))

    async def open(self) -> None:
        """Connects, and writes all of the request but its tail."""
        job, loop = self.job, asyncio.get_running_loop()
        try:
            async with asyncio.timeout(_CONNECT_LIMIT_S):
                self.transport, _ = await loop.create_connection(
                    lambda: self,
                    job.host,
                    job.port,
                    ssl=_tls() if job.tls else None,
                    happy_eyeballs_delay=0.05,
                )
        except OSError as error:
            _outbox.put(Stamp(job.id, Kind.UNREACHABLE, now(), _cause(error).encode()))
            return
        if self.abandoned:
            self.close()
            return
        self.transport.write(job.request[:-_TAIL_BYTES])
        deadline = now() + _UPLOAD_LIMIT_S
        while self.transport.get_write_buffer_size() and not self.transport.is_closing() and now() < deadline:
            await asyncio.sleep(0.005)

    def write_tail(self) -> Stamp | None:
        if self.transport is None or self.transport.is_closing():
            return None
        tail = self.job.request[-_TAIL_BYTES:]
        # Stamped first: the server may take this core the moment that the bytes reach it.
        t = now()
        self.transport.write(tail)
        return Stamp(self.job.id, Kind.SENT, t)

    def close(self) -> None:
        self.abandoned = True
        if self.transport:
            self.transport.abort()


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _cause(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {_CONNECT_LIMIT_S} s"
    return "nothing is listening" if "Connect call failed" in str(error) else str(error)


class Switchboard:
    def __init__(self) -> None:
        self._connections: dict[int, Connection] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def obey(self, command: Send | Close) -> None:
        if isinstance(command, Send):
            connections = {job.id: Connection(job) for job in command.jobs}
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
        for stamp in [connection.write_tail() for connection in connections]:
            if stamp:
                _outbox.put(stamp)
        while connections := [connection for connection in connections if not connection.abandoned]:
            await asyncio.sleep(1)
            for connection in connections:
                connection.data_received(b"")


def _read_commands(loop: asyncio.AbstractEventLoop, switchboard: Switchboard) -> None:
    decoder = msgspec.msgpack.Decoder(Send | Close)
    for payload in payloads(sys.stdin.buffer):
        loop.call_soon_threadsafe(switchboard.obey, decoder.decode(payload))
    os._exit(0)


def _write_stamps() -> None:
    while True:
        batch = [_outbox.get()]
        time.sleep(_BATCH_S)
        batch += [_outbox.get() for _ in range(_outbox.qsize())]
        sys.stdout.buffer.write(pack(batch))
        sys.stdout.buffer.flush()


def main() -> None:
    # Garbage is collected before each send, and never during a reply.
    gc.disable()
    gc.freeze()
    loop = asyncio.new_event_loop()
    threading.Thread(target=_read_commands, args=(loop, Switchboard()), daemon=True).start()
    threading.Thread(target=_write_stamps, daemon=True).start()
    loop.run_forever()


if __name__ == "__main__":
    main()
