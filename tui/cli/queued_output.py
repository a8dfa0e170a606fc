"""Output that never makes its writer wait, for a command that must go on while nobody reads it."""

import contextlib
import io
import sys
import threading
from collections import deque
from collections.abc import Iterator
from typing import BinaryIO, TextIO

_MOST_CHARS = 2**20
_PIECE_CHARS = 1024
_PATIENCE_S = 3


class QueuedOutput(io.TextIOBase):
    """A thread of its own writes to the stream. If that falls far behind, the oldest text is left out."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._waiting: deque[str] = deque()
        self._chars = self._lost_lines = 0
        """The first includes the piece that is being written."""
        self._closing = False
        self._changed = threading.Condition()
        threading.Thread(target=self._pass_on, name="output", daemon=True).start()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    @property
    def buffer(self) -> BinaryIO:
        """For a result, of which nothing may be left out."""
        return self._stream.buffer

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, text: str) -> int:
        with self._changed:
            self._waiting.extend(text[start : start + _PIECE_CHARS] for start in range(0, len(text), _PIECE_CHARS))
            self._chars += len(text)
            while self._chars > _MOST_CHARS:
                lost = self._waiting.popleft()
                self._chars -= len(lost)
                self._lost_lines += lost.count("\n")
            self._changed.notify_all()
        return len(text)

    def finish(self) -> bool:
        """Waits for as long as the reader goes on reading. Whether all was written."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
            while self._chars:
                if not self._changed.wait(_PATIENCE_S):
                    return False
        return True

    def _pass_on(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if not self._waiting:
                    return
                piece, lost_lines, self._lost_lines = self._waiting.popleft(), self._lost_lines, 0
            # A terminal that has gone away must end neither the app's traffic nor the JSON.
            with contextlib.suppress(OSError):
                if lost_lines:
                    self._stream.write(f"llmduel left out {lost_lines:,} lines here, as nobody was reading them.\n")
                self._stream.write(piece)
                self._stream.flush()
            with self._changed:
                self._chars -= len(piece)
                self._changed.notify_all()


@contextlib.contextmanager
def queued(name: str) -> Iterator[None]:
    """`name` is stdout or stderr. One that nobody reads stays queued, since to flush it would hang the exit."""
    if isinstance(stream := getattr(sys, name), QueuedOutput):
        yield
        return
    setattr(sys, name, output := QueuedOutput(stream))
    try:
        yield
    finally:
        if output.finish():
            setattr(sys, name, stream)
