"""llmduel's end of the relay process."""

import asyncio
from collections.abc import AsyncIterator

import msgspec

from backends.engines.target import Address
from backends.model.errors import BackendError, UsageError
from backends.proxy.messages import Access, CannotListen, Listen, Listening, Message, Stop
from backends.system.ipc import Child

_STOP_S = 2
_ENDED = ("llmduel's relay process was ended, so the app's requests no longer pass.", "Start llmduel watch again.")


class Relay:
    """`async for message in relay` gives the copies. They end after `stop`, or with a BackendError if it dies."""

    def __init__(self, child: Child, address: Address) -> None:
        self.address = address
        """Where the app is to send its requests."""
        self._child = child
        self._batches: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._wanted = asyncio.Event()
        self._stopping = False
        self._listener = asyncio.create_task(self._listen())

    @classmethod
    async def start(cls, server: Address, access: Access) -> "Relay":
        """A UsageError says why it cannot listen."""
        child = await Child.start("backends.proxy.process")
        try:
            child.send(Listen(access, server.scheme, server.host, server.port, server.path))
            if (payload := await child.receive()) is None:
                raise BackendError(*_ENDED)
            answer = msgspec.msgpack.Decoder(Listening | CannotListen).decode(payload)
            if isinstance(answer, CannotListen):
                raise UsageError(answer.failure.summary, answer.failure.advice, answer.failure.detail)
        except BaseException:
            await child.stop()
            raise
        return cls(child, Address(answer.host, answer.port))

    async def __aiter__(self) -> AsyncIterator[Message]:
        decoder = msgspec.msgpack.Decoder(list[Message])
        while (payload := await self._batches.get()) is not None:
            self._wanted.set()
            for message in decoder.decode(payload):
                yield message
        if not self._stopping:
            raise BackendError(*_ENDED)

    async def stop(self) -> None:
        """Hangs up on open requests. The last copies can still be read afterwards."""
        self._stopping = True
        self._wanted.set()
        self._child.send(Stop())
        try:
            await asyncio.wait([self._listener], timeout=_STOP_S)
        finally:
            await self._child.stop()
        await self._listener

    async def _listen(self) -> None:
        """Reads one batch ahead and no more, so that a backlog stays in the relay, which bounds it."""
        while (payload := await self._child.receive()) is not None:
            self._batches.put_nowait(payload)
            if not self._stopping:
                self._wanted.clear()
                await self._wanted.wait()
        self._batches.put_nowait(None)
