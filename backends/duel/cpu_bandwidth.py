"""Finds the bandwidth of the CPU's memory, between runs, once a side turns out to need it."""

from collections.abc import Awaitable, Callable

from backends.analysis.ceiling.limit import needs_cpu_bandwidth
from backends.analysis.duel import Duel
from backends.model.events import CpuMeasured, Emit, now
from backends.sensors import bandwidth

_RETRY_S = 300
"""A command of many duels on a busy machine must not try before each."""


class CpuBandwidth:
    def __init__(self, emit: Emit, duel: Callable[[], Duel]) -> None:
        self._emit = emit
        self._duel = duel
        self._measured: CpuMeasured | None = None

    async def find_if_needed(self, until_quiet: Callable[[], Awaitable[None]]) -> None:
        """Call it only while no request is under way, and no server is starting."""
        duel = self._duel()
        if duel.cpu_measured or duel.untimed:
            return
        latest = filter(None, map(duel.latest, duel.sides))
        location = next((run.peaks.location for run in latest if needs_cpu_bandwidth(run)), None)
        if location is None:
            return
        cores = bandwidth.usable_cores(location.core_limit)
        gbps = bandwidth.kept_gbps(cores) or (self._measured.gbps if self._measured else None)
        if gbps is None and (self._measured is None or now() - self._measured.t > _RETRY_S):
            await until_quiet()
            free_bytes = location.limit_bytes - (location.rss_bytes or 0) if location.limit_bytes else None
            gbps = await bandwidth.measure_gbps(cores, free_bytes)
            self._measured = CpuMeasured(now(), gbps)
            if gbps:
                bandwidth.keep_gbps(cores, gbps)
        self._emit(CpuMeasured(now(), gbps))
