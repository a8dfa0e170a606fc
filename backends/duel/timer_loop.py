"""The timing process's clock and outbox. They hang on its selector, so they cost no wake-up while text flows."""

import queue
import selectors
import sys
import threading

from backends.children import pack
from backends.duel.timer_protocol import BATCH_S, Kind, Stamp
from backends.events import LATE_MS, now

_PULSE_S = 0.025
_MOST_STAMPS, _MOST_BYTES = 64, 2**17
"""A larger batch would take the parent long enough to be felt at the keyboard."""


class Watch(selectors.DefaultSelector):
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
        if urgent or len(self._stamps) >= _MOST_STAMPS or self._bytes >= _MOST_BYTES:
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
