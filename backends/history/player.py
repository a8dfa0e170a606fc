"""Gives out a recording's events at the pace at which they happened."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from backends.model.events import AnyEvent, DuelEnded, now

SLOWEST, FASTEST = 1 / 8, 64
_BETWEEN_TURNS_S = 3
"""The rest of the time that a person took over a follow-up is skipped."""


class Player:
    def __init__(self, events: Sequence[AnyEvent], speed: float = 1, clock: Callable[[], float] = now) -> None:
        self.speed = min(FASTEST, max(SLOWEST, speed))
        self.paused = False
        self._events = events
        self._clock = clock
        self._end_t = max(event.t for event in events)
        self._skipped = [
            (ended.t + _BETWEEN_TURNS_S, following.t)
            for ended, following in pairwise(events)
            if isinstance(ended, DuelEnded) and not ended.more and following.t > ended.t + _BETWEEN_TURNS_S
        ]
        self.rewind()

    def rewind(self) -> None:
        self.t = self._events[0].t
        self._next = 0
        self._last_asked = self._clock()

    @property
    def position_s(self) -> tuple[float, float]:
        """How far it has come, and how long the recording is."""
        return self._played_s(self.t), self._played_s(self._end_t)

    def _played_s(self, t: float) -> float:
        return t - self._events[0].t - sum(end - start for start, end in self._skipped if end <= t)

    def change_speed(self, factor: float) -> None:
        self.speed = min(FASTEST, max(SLOWEST, self.speed * factor))

    def skip_to_end(self) -> None:
        self.t = self._end_t

    def take(self) -> list[AnyEvent]:
        asked, first = self._clock(), self._next
        if not self.paused:
            self.t = min(self._end_t, self.t + (asked - self._last_asked) * self.speed)
            self.t = next((end for start, end in self._skipped if start < self.t < end), self.t)
        self._last_asked = asked
        while self._next < len(self._events) and self._events[self._next].t <= self.t:
            self._next += 1
        return list(self._events[first : self._next])
