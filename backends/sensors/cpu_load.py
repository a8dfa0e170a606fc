"""How much of the CPU goes to llmduel itself, and how much to processes that are neither llmduel nor a server."""

import contextlib
import time
from collections import deque
from collections.abc import Iterable

import psutil

from backends.model.events import BUSY_PERCENT, now
from backends.sensors.process_usage import ProcessUsage, descendants, process_of
from backends.system.ipc import Child

_SHORTEST_S = 0.4
_SPAN_S = 3
_SHORTEST_OWN_S = 0.9
"""The kernel counts time in ticks, and a share of a few of them is noise."""
_IDLE_PID = 0
"""Windows counts the time in which the cores do nothing as that of its System Idle Process."""


class BackgroundLoad:
    def __init__(self, usage: ProcessUsage) -> None:
        self.busiest: str | None = None
        self._usage = usage
        self._cores = psutil.cpu_count() or 1
        self._own = [psutil.Process()]
        self._last: tuple[float, float, dict[int, float]] | None = None
        self._percent = 0.0
        self._everyone: dict[int, float] = {}

    def look(self, servers: Iterable[psutil.Process]) -> None:
        """Between runs: finds llmduel's own children and, on a busy machine, the process that is most to blame."""
        self._own = [self._own[0], *descendants(self._own[0])]
        if self._percent < BUSY_PERCENT:
            return
        known = {_IDLE_PID, *(process.pid for process in (*self._own, *servers))}
        before, self._everyone = self._everyone, ProcessUsage().cpu_seconds(psutil.process_iter())
        gains = {pid: used - before[pid] for pid, used in self._everyone.items() if pid in before and pid not in known}
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            self.busiest = psutil.Process(max(gains, key=gains.__getitem__)).name()

    def percent(self, servers: Iterable[psutil.Process] | None, worked_s: float | None) -> float | None:
        """Of the whole machine, whose cores have together worked for `worked_s`.

        `servers` is None where one cannot be seen, and would pass for background load.
        """
        if servers is None or worked_s is None:
            self._last = None
            return None
        if self._last and now() - self._last[0] < _SHORTEST_S:
            return None
        latest = (now(), worked_s, self._usage.cpu_seconds((*self._own, *servers)))
        earlier, self._last = self._last, latest
        if earlier is None or earlier[2].keys() != latest[2].keys():
            return None
        known_s = sum(latest[2].values()) - sum(earlier[2].values())
        share = (latest[1] - earlier[1] - known_s) / (latest[0] - earlier[0]) / self._cores
        self._percent = round(100 * min(1, max(0, share)), 1)
        return self._percent


class OwnLoad:
    def __init__(self, usage: ProcessUsage) -> None:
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
        while t - self._history[0][0] > _SPAN_S and t - self._history[1][0] >= _SPAN_S - 0.5:
            self._history.popleft()
        since_t, before_s = self._history[0]
        return round(100 * max(0, used_s - before_s) / (t - since_t), 1) if t - since_t >= _SHORTEST_OWN_S else None
