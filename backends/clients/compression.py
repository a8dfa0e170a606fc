"""Undoes a Content-Encoding, which some relays pass on although none was asked for. No I/O."""

import zlib
from collections.abc import Iterator

import h11

from backends.errors import BackendError

MAX_INFLATED_BYTES = 64 * 2**20
_STEP_BYTES = 2**16
_ADVICE = "Turn off compression in the server or its proxy."


class Inflater:
    def __init__(self, response: h11.Response) -> None:
        self._encoding = dict(response.headers).get(b"content-encoding", b"").decode("latin-1").lower()
        if self._encoding not in ("", "identity", "gzip", "x-gzip", "deflate"):
            raise BackendError(
                f"The server's HTTP {response.status_code} answer is compressed with {self._encoding[:40]!r}, "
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
