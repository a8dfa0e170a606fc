"""Turns the bytes of a response body into frames, however they were split on the way. No I/O."""

import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, Protocol

import msgspec

from backends.model.errors import BackendError
from backends.protocols.json_fields import parse_json

MAX_FRAME_BYTES = 64 * 2**20
_CHUNK_HEAD = re.compile(rb"([0-9A-Fa-f]{1,20})(?:;.*?)?[ \t]*\r\n")
_BLANK_LINE = re.compile(rb"(?:^|\n)\r?\n")
_MAX_LINE_BYTES = 2**14
MAX_INFLATED_BYTES = 64 * 2**20
_STEP_BYTES = 2**16
_ADVICE = "Turn off compression in the server or its proxy."


class Frame(msgspec.Struct):
    data: bytes
    json: Any
    """What `data` parses to, or None if it is not JSON."""


def parsed_frame(data: bytes) -> Frame:
    return Frame(data, parse_json(data))


class Framing(Protocol):
    def feed(self, data: bytes) -> list[Frame]: ...

    def finish(self) -> list[Frame]:
        """What was left unterminated when the body ended."""


class Chunks:
    """HTTP's chunked coding. h11 reads it too, but takes longer over a chunk than all else that is done with it."""

    def __init__(self) -> None:
        self.ended = False
        """True at the end of the body, or at bytes that are not in this coding."""
        self._held = b""
        self._left = 0
        """How many bytes of the present chunk are still to come, with the CRLF that follows it."""
        self._in_trailer = False

    def feed(self, data: bytes) -> list[bytes]:
        if not (self._held or self._left or self._in_trailer):
            # Nearly every read is one whole chunk.
            length, _, rest = data.partition(b"\r\n")
            if len(rest) > 2 and length == b"%x" % (len(rest) - 2) and rest[-2:] == b"\r\n":
                return [rest[:-2]]
        return self._parts_of(self._held + data)

    def _parts_of(self, data: bytes) -> list[bytes]:
        """The body's bytes in any run of whole and partial chunks. What cannot be read yet is held for the next."""
        parts = []
        at, left, size = 0, self._left, len(data)
        while at < size and not self._in_trailer:
            if not left:
                if not (head := _CHUNK_HEAD.match(data, at)):
                    self.ended = b"\r\n" in data[at:]
                    break
                at, left = head.end(), int(head[1], 16) + 2
                if left == 2:
                    self._in_trailer = True
                    break
            end = at + left
            if left > 2 and at < size:
                parts.append(data[at : end - 2])
            if end > size:
                # A CR waits for its LF.
                at = min(size, end - 2)
                left = end - at
                self.ended = data[at:] not in (b"", b"\r")
                break
            if data[end - 2 : end] != b"\r\n":
                self.ended = True
                break
            at, left = end, 0
        self._held, self._left = data[at:], left
        if len(self._held) > _MAX_LINE_BYTES or (self._in_trailer and _BLANK_LINE.search(self._held)):
            self.ended = True
        return parts


class _Unfinished:
    """The bytes of a line or a frame whose end has not come yet."""

    def __init__(self) -> None:
        self.held = bytearray()

    def add(self, data: bytes) -> None:
        self.held += data
        if len(self.held) > MAX_FRAME_BYTES:
            raise BackendError(
                f"The server sent over {MAX_FRAME_BYTES >> 20} MiB without ending a frame.",
                "Check that the address is an LLM server's.",
            )

    def take(self) -> bytes:
        """All that was held, which is then forgotten. White space alone counts as nothing."""
        held, self.held = bytes(self.held), bytearray()
        return held if held.strip() else b""


class WholeBody:
    """For a server that answers with one JSON document although it was asked to stream."""

    def __init__(self) -> None:
        self._body = _Unfinished()

    def feed(self, data: bytes) -> list[Frame]:
        self._body.add(data)
        return []

    def finish(self) -> list[Frame]:
        body = self._body.take()
        return [parsed_frame(body)] if body else []


class _Lines:
    def __init__(self) -> None:
        self._partial = _Unfinished()
        self._after_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        if data[-1:] == b"\n" and not (self._after_cr or self._partial.held):
            return data.splitlines()
        if not data:
            return []
        # A line is given out at its CR, so that its time is not that of a later LF.
        if self._after_cr and data.startswith(b"\n"):
            data = data[1:]
        last = data[-1:]
        self._after_cr = last == b"\r"
        # Only CR and LF end a line of bytes. Unicode's own separators are text, and may stand unescaped inside JSON.
        lines = data.splitlines()
        rest = b"" if last in b"\r\n" else lines.pop()
        if lines and self._partial.held:
            self._partial.add(lines[0])
            lines[0] = self._partial.take()
        if rest:
            self._partial.add(rest)
        return lines


class JsonLines:
    def __init__(self) -> None:
        self._lines = _Lines()

    def feed(self, data: bytes) -> list[Frame]:
        return [parsed_frame(line) for line in self._lines.feed(data) if line.strip()]

    def finish(self) -> list[Frame]:
        return self.feed(b"\n")


def _as_error(data: bytes) -> Frame:
    error = data.strip()
    if not error.startswith(b"{"):
        error = msgspec.json.encode(error.decode(errors="replace"))
    return parsed_frame(b'{"error":%s}' % error)


class ServerSentEvents:
    def __init__(self) -> None:
        self._lines = _Lines()
        self._event = _Unfinished()
        self._is_error = False

    def feed(self, data: bytes) -> list[Frame]:
        frames: list[Frame] = []
        for line in self._lines.feed(data):
            if not line.strip():
                if self._event.held or self._is_error:
                    frames += self._end_event()
                continue
            name, _, value = line.partition(b":")
            if name == b"data":
                # Some servers leave out the blank line, so data that is whole does not wait for it.
                frame = None if self._event.held else Frame(value.strip(), parse_json(value))
                if frame and (isinstance(frame.json, dict) or frame.data == b"[DONE]"):
                    frames.append(_as_error(frame.data) if self._is_error else frame)
                    self._is_error = False
                else:
                    self._event.add(value + b"\n")
            elif name == b"event":
                self._is_error = value.strip() == b"error"
            elif name == b"error":
                # Older llama-server builds put errors in this field, which is not in the standard.
                frames.append(_as_error(value))
            elif line.startswith(b'{"'):
                # A gateway that fails may write its error into the stream as it is.
                frames.append(parsed_frame(line))
        return frames

    def _end_event(self) -> list[Frame]:
        is_error, self._is_error = self._is_error, False
        data = self._event.take()
        if not data:
            return []
        return [_as_error(data) if is_error else parsed_frame(data.strip())]

    def finish(self) -> list[Frame]:
        return self.feed(b"\n\n\n")


class _Zlib:
    def __init__(self) -> None:
        self.error: type[Exception] = zlib.error
        # With 32 added, zlib takes either header.
        self._stream = zlib.decompressobj(zlib.MAX_WBITS + 32)

    def pieces(self, data: bytes) -> Iterator[bytes]:
        while not self._stream.eof and (piece := self._stream.decompress(data, _STEP_BYTES)):
            yield piece
            data = self._stream.unconsumed_tail


class _Zstd:
    def __init__(self) -> None:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        self.error: type[Exception] = zstd.ZstdError
        self._new_frame = zstd.ZstdDecompressor
        self._frame = self._new_frame()

    def pieces(self, data: bytes) -> Iterator[bytes]:
        """A body may hold several frames, one after the other."""
        while data or not self._frame.needs_input:
            if piece := self._frame.decompress(data, _STEP_BYTES):
                yield piece
            data = b""
            if self._frame.eof:
                data, self._frame = self._frame.unused_data, self._new_frame()


class Inflater:
    def __init__(self, status: int, content_encoding: str) -> None:
        self._encoding = content_encoding.lower()
        if self._encoding not in ("", "identity", "gzip", "x-gzip", "deflate", "zstd"):
            raise BackendError(
                f"The server's HTTP {status} answer is compressed with {self._encoding[:40]!r}, "
                "and llmduel reads only gzip, deflate and zstd.",
                _ADVICE,
            )
        self._stream: _Zlib | _Zstd | None = None
        if self._encoding not in ("", "identity"):
            self._stream = _Zstd() if self._encoding == "zstd" else _Zlib()
        self._bytes = 0

    def feed(self, parts: list[bytes]) -> Iterable[bytes]:
        return parts if self._stream is None else chain.from_iterable(map(self._inflated, parts))

    def _inflated(self, data: bytes) -> Iterator[bytes]:
        """Unpacks the data in small pieces, as one read can stand for a thousand times its size."""
        assert self._stream
        try:
            for piece in self._stream.pieces(data):
                self._bytes += len(piece)
                if self._bytes > MAX_INFLATED_BYTES:
                    raise BackendError(
                        f"The server's {self._encoding} answer unpacks to over {MAX_INFLATED_BYTES >> 20} MiB.", _ADVICE
                    )
                yield piece
        except self._stream.error:
            raise BackendError(f"The server's answer is not valid {self._encoding}.", _ADVICE) from None
