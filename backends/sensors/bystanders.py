"""How much of the CPU goes to processes that are neither llmduel nor either server."""

import contextlib
from collections.abc import Iterable

import psutil

from backends.events import BUSY_PERCENT, now
from backends.sensors.usage import Usage, descendants

_SHORTEST_S = 0.4


class Bystanders:
    def __init__(self, usage: Usage) -> None:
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
        known = {process.pid for process in (*self._own, *servers)}
        before, self._everyone = self._everyone, Usage().cpu_seconds(psutil.process_iter())
        gains = {pid: used - before[pid] for pid, used in self._everyone.items() if pid in before and pid not in known}
        with contextlib.suppress(psutil.Error, ValueError):
            self.busiest = psutil.Process(max(gains, key=gains.__getitem__)).name()

    def percent(self, servers: Iterable[psutil.Process] | None, worked_s: float | None) -> float | None:
        """Of the whole machine, whose cores have together worked for `worked_s`.

        `servers` is None where one cannot be seen, and would pass for a bystander.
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
