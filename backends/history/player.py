"""Gives out a recording's events at the pace at which they happened."""

from collections.abc import Callable, Sequence

from backends.model.events import AnyEvent, now

SLOWEST, FASTEST = 1 / 8, 64


class Player:
    def __init__(self, events: Sequence[AnyEvent], speed: float = 1, clock: Callable[[], float] = now) -> None:
        self.speed = min(FASTEST, max(SLOWEST, speed))
        self.paused = False
        self._events = events
        self._clock = clock
        self._end_t = max(event.t for event in events)
        self.rewind()

    def rewind(self) -> None:
        self.t = self._events[0].t
        self._next = 0
        self._last_asked = self._clock()

    @property
    def position_s(self) -> tuple[float, float]:
        """How far it has come, and how long the recording is."""
        return self.t - self._events[0].t, self._end_t - self._events[0].t

    def change_speed(self, factor: float) -> None:
        self.speed = min(FASTEST, max(SLOWEST, self.speed * factor))

    def skip_to_end(self) -> None:
        self.t = self._end_t

    def take(self) -> list[AnyEvent]:
        asked, first = self._clock(), self._next
        if not self.paused:
            self.t = min(self._end_t, self.t + (asked - self._last_asked) * self.speed)
        self._last_asked = asked
        while self._next < len(self._events) and self._events[self._next].t <= self.t:
            self._next += 1
        return list(self._events[first : self._next])
