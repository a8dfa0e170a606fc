"""Reads one request of the app with h11, and keeps its target as the app wrote it."""

import string
from urllib.parse import quote_from_bytes

import h11

MAX_UNREAD_BYTES = 2**20
"""Of a head, or of what the app sends while it cannot be passed on. Below this, a hang-up is seen at once."""


class RequestReader:
    """Servers take letters outside ASCII in a target, and h11 does not. So h11 is shown them percent-encoded."""

    def __init__(self) -> None:
        self.http = h11.Connection(h11.SERVER, MAX_UNREAD_BYTES)
        self.raw_target = b""
        self._start: bytearray | None = bytearray()
        """What has come, until the request line is whole."""

    @property
    def unparsed(self) -> bytes:
        return self.http.trailing_data[0]

    def receive(self, data: bytes) -> None:
        if self._start is None:
            self.http.receive_data(data)
            return
        # Some clients end a body with a line break that its length does not count.
        self._start += data if self._start else data.lstrip(b"\r\n")
        line, line_end, rest = bytes(self._start).partition(b"\n")
        # A TLS greeting has no line to wait for.
        may_be_http = not line or line[:1].isalpha()
        if may_be_http and not line_end and len(line) <= MAX_UNREAD_BYTES:
            return
        self._start = None
        words = line.split(b" ")
        if len(words) == 3:
            self.raw_target = words[1]
            words[1] = quote_from_bytes(words[1], safe=string.punctuation).encode()
        self.http.receive_data(b" ".join(words) + line_end + rest)
