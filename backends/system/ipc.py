"""llmduel's own child interpreters, and the length-prefixed messages that pass through their pipes."""

import asyncio
import contextlib
import os
import signal
import struct
import sys
from collections.abc import Iterator
from typing import BinaryIO, ClassVar

import msgspec

from backends.system.processes import AWAY_FROM_CTRL_C

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_LENGTH = struct.Struct("!I")


def python_command(module: str) -> list[str]:
    # -P keeps the working folder off the path: a user's own `backends` folder must never be imported.
    return [sys.executable, "-P", "-m", module]


def pack(message: object) -> bytes:
    payload = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(payload)) + payload


def payloads(pipe: BinaryIO) -> Iterator[bytes]:
    """The child's view of its input, which ends when the parent does."""
    while len(header := pipe.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(header)
        if len(payload := pipe.read(length)) < length:
            return
        yield payload


def private_output() -> BinaryIO:
    """The child's pipe to its parent. From here on, whatever a library prints cannot land among the messages."""
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return pipe


class Child:
    """The parent's end of a child interpreter."""

    running: ClassVar[set[int]] = set()
    """The process ids of all of them, whose work is part of what llmduel costs."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process = process
        self._input = process.stdin
        self._output = process.stdout
        self.running.add(process.pid)

    @classmethod
    async def start(cls, module: str) -> "Child":
        pipe, null = asyncio.subprocess.PIPE, asyncio.subprocess.DEVNULL
        return cls(
            await asyncio.create_subprocess_exec(
                *python_command(module), stdin=pipe, stdout=pipe, stderr=null, **AWAY_FROM_CTRL_C
            )
        )

    def send(self, message: object) -> None:
        if not self._input.is_closing():
            self._input.write(pack(message))

    async def receive(self) -> bytes | None:
        """The next message, or None once the child has ended."""
        try:
            (length,) = _LENGTH.unpack(await self._output.readexactly(_LENGTH.size))
            return await self._output.readexactly(length)
        except asyncio.IncompleteReadError:
            return None

    async def wait(self) -> int:
        """The child's exit status, once it has ended by itself."""
        return await self._process.wait()

    async def stop(self) -> None:
        self.running.discard(self._process.pid)
        self._input.close()
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                self._process.kill()
        await self._process.wait()
