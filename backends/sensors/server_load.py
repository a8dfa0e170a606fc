"""How many cores a server keeps busy, and what its container or the machine allows it."""

from collections.abc import Sequence
from pathlib import Path

import psutil
from msgspec.structs import replace

from backends.model.events import now
from backends.model.readings import MemoryReading
from backends.sensors.process_usage import ProcessUsage
from backends.system.procfs import control_groups, read, read_number

_SHORTEST_S = 0.4
"""The kernel counts time in ticks, and a share of a few of them is noise."""


class ServerLoad:
    def __init__(self, pid: int, root: Path = Path("/")) -> None:
        self.pid = pid
        groups = list(control_groups(pid, root))
        sizes = (read_number(group / name) for group in groups for name in ("memory.max", "memory.limit_in_bytes"))
        machine = psutil.virtual_memory().total
        self._memory_limit = min((size for size in sizes if size and size < machine), default=None)
        self._core_limit = min(filter(None, (psutil.cpu_count(), *map(_cpu_quota, groups))), default=None)
        self._last: tuple[float, dict[int, float]] | None = None
        self._cores: float | None = None

    def added_to(self, memory: MemoryReading, usage: ProcessUsage, members: Sequence[psutil.Process]) -> MemoryReading:
        t, used = now(), usage.cpu_seconds(members)
        # The figure stands over a change of processes, as it is not known when a new one did its work.
        if self._last is None or self._last[1].keys() != used.keys():
            self._last = (t, used)
        elif t - self._last[0] >= _SHORTEST_S:
            (since_t, before), self._last = self._last, (t, used)
            self._cores = round((sum(used.values()) - sum(before.values())) / (t - since_t), 1)
        return replace(memory, cores=self._cores, core_limit=self._core_limit, limit_bytes=self._memory_limit)


def _cpu_quota(group: Path) -> float | None:
    words = read(group / "cpu.max").split() or [read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
    try:
        quota, period = map(int, words)
    except ValueError:
        return None
    return round(quota / period, 2) if quota > 0 else None
