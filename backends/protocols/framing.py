"""Turns the bytes of a response body into frames, however they were split on the way. No I/O."""

import re
import zlib
from collections.abc import Iterator
from typing import Protocol

import msgspec

from backends.model.errors import BackendError
from backends.protocols.json_fields import parse_json

MAX_FRAME_BYTES = 64 * 2**20
# Only these end a line. Unicode's own separators are text, and may stand unescaped inside JSON.
_LINE_END = re.compile(rb"\r\n|\r|\n")
MAX_INFLATED_BYTES = 64 * 2**20
_STEP_BYTES = 2**16
_ADVICE = "Turn off compression in the server or its proxy."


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


class Inflater:
    def __init__(self, status: int, content_encoding: str) -> None:
        self._encoding = content_encoding.lower()
        if self._encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
            raise BackendError(
                f"The server's HTTP {status} answer is compressed with {self._encoding[:40]!r}, "
                "and llmduel reads only gzip and deflate.",
                _ADVICE,
            )
        # With 32 added, zlib takes either header.
        self._zlib = None if self._encoding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS + 32)
        self._bytes = 0

    def feed(self, data: bytes) -> Iterator[bytes]:
        """In small pieces, as one read can stand for a thousand times its size."""
        if self._zlib is None:
            yield data
            return
        try:
            while not self._zlib.eof and (piece := self._zlib.decompress(data, _STEP_BYTES)):
                self._bytes += len(piece)
                if self._bytes > MAX_INFLATED_BYTES:
                    raise BackendError(
                        f"The server's {self._encoding} answer unpacks to over {MAX_INFLATED_BYTES >> 20} MiB.", _ADVICE
                    )
                yield piece
                data = self._zlib.unconsumed_tail
        except zlib.error:
            raise BackendError(f"The server's answer is not valid {self._encoding}.", _ADVICE) from None
