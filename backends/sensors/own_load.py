"""What llmduel itself costs: its own process, and those that time and count for it."""

import time
from collections import deque

import psutil

from backends.children import Child
from backends.events import now
from backends.sensors.usage import Usage, descendants, process_of

_WINDOW_S = 3
_SHORTEST_S = 0.9
"""The kernel counts time in ticks, and a share of a few of them is noise."""


class OwnLoad:
    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._children: dict[int, list[psutil.Process]] = {}
        self._children_s: dict[int, float] = {}
        """Those that have ended stay, so that the total never falls."""
        self._history: deque[tuple[float, float]] = deque()

    def look(self) -> None:
        """Between runs. In a virtual environment on Windows, a child is only the launcher of the real one."""
        for family in self._children.values():
            family[1:] = descendants(family[0])

    def percent(self) -> float | None:
        """Of one core."""
        self._children = {
            pid: family
            for pid in tuple(Child.running)
            if (family := self._children.get(pid) or list(filter(None, [process_of(pid)])))
        }
        self._children_s |= self._usage.cpu_seconds(each for family in self._children.values() for each in family)
        t, used_s = now(), time.process_time() + sum(self._children_s.values())
        self._history.append((t, used_s))
        while t - self._history[0][0] > _WINDOW_S and t - self._history[1][0] >= _WINDOW_S - 0.5:
            self._history.popleft()
        since_t, before_s = self._history[0]
        return round(100 * max(0, used_s - before_s) / (t - since_t), 1) if t - since_t >= _SHORTEST_S else None
