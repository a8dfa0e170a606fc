"""Turns the bytes of a response body into frames, however they were split on the way. No I/O."""

import re
from typing import Protocol

import msgspec

from backends.clients.fields import parse_json
from backends.errors import BackendError

MAX_FRAME_BYTES = 64 * 2**20

# Only these end a line. Unicode's own separators are text, and may stand unescaped inside JSON.
_LINE_END = re.compile(rb"\r\n|\r|\n")


class Framing(Protocol):
    def feed(self, data: bytes) -> list[bytes]: ...

    def finish(self) -> list[bytes]:
        """What was left unterminated when the body ended."""


class WholeBody:
    """For a server that answers with one JSON document although it was asked to stream."""

    def __init__(self) -> None:
        self._held = bytearray()

    @property
    def empty(self) -> bool:
        return not self._held

    def feed(self, data: bytes) -> list[bytes]:
        self._held += data
        if len(self._held) > MAX_FRAME_BYTES:
            raise BackendError(
                f"The server sent over {MAX_FRAME_BYTES >> 20} MiB without ending a frame.",
                "Check that the address is an LLM server's.",
            )
        return []

    def finish(self) -> list[bytes]:
        held, self._held = bytes(self._held), bytearray()
        return [held] if held.strip() else []


class _Lines:
    def __init__(self) -> None:
        self._partial = WholeBody()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if not data:
            return []
        # A line is given out at its CR, so that its time is not that of a later LF.
        skip = self._after_cr and data.startswith(b"\n")
        self._after_cr = data.endswith(b"\r")
        *lines, rest = _LINE_END.split(data[1:] if skip else data)
        if lines:
            self._partial.feed(lines[0])
            lines[0] = b"".join(self._partial.finish())
        self._partial.feed(rest)
        return lines


class JsonLines:
    def __init__(self) -> None:
        self._lines = _Lines()

    def feed(self, data: bytes) -> list[bytes]:
        return [line for line in self._lines.feed(data) if line.strip()]

    def finish(self) -> list[bytes]:
        return self.feed(b"\n")


def _as_error(data: bytes) -> bytes:
    data = data.strip()
    return b'{"error":%s}' % (data if data.startswith(b"{") else msgspec.json.encode(data.decode(errors="replace")))


class ServerSentEvents:
    def __init__(self) -> None:
        self._lines = _Lines()
        self._event = WholeBody()
        self._is_error = False

    def feed(self, data: bytes) -> list[bytes]:
        frames: list[bytes] = []
        for line in self._lines.feed(data):
            name, _, value = line.partition(b":")
            if not line.strip():
                frames += self._end_event()
            elif name == b"event":
                self._is_error = value.strip() == b"error"
            elif name == b"data":
                # Some servers leave out the blank line, so data that is whole does not wait for it.
                whole = self._event.empty and (value.strip() == b"[DONE]" or isinstance(parse_json(value), dict))
                self._event.feed(value + b"\n")
                frames += self._end_event() if whole else ()
            elif name == b"error":
                # Older llama-server builds put errors in this field, which is not in the standard.
                frames.append(_as_error(value))
            elif line.startswith(b'{"'):
                # A gateway that fails may write its error into the stream as it is.
                frames.append(line)
        return frames

    def _end_event(self) -> list[bytes]:
        is_error, self._is_error = self._is_error, False
        return [_as_error(data) if is_error else data.strip() for data in self._event.finish()]

    def finish(self) -> list[bytes]:
        return self.feed(b"\n\n\n")
