"""The CPU's load, and its clock and temperature where the system shows them."""

from pathlib import Path

import psutil

from backends.events import CpuReading, now

_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "cpu-thermal")
_SLOW_READING_S = 2
"""Clock, temperature and throttle counters mean a file for each core and each sensor, so they are read less often."""
_SHORTEST_LOAD_S = 0.2
"""The kernel counts time in ticks, and a load over a few of them is noise."""
_UNSUPPORTED = (AttributeError, NotImplementedError, OSError, RuntimeError, ValueError)


class Cpu:
    def __init__(self, folder: Path = Path("/sys/devices/system/cpu")) -> None:
        # Intel's counters on Linux. They count from boot, so only a rise matters.
        self._counters = list(folder.glob("cpu[0-9]*/thermal_throttle/*_throttle_count"))
        self._throttles = self._count_throttles()
        self._memory_total = psutil.virtual_memory().total
        self._load: float | None = None
        self._load_t = now()
        self._slow: tuple[int | None, int | None] = (None, None)
        self._slow_t = -float("inf")
        psutil.cpu_percent()

    def read(self) -> CpuReading:
        t, throttled = now(), False
        if t - self._load_t >= _SHORTEST_LOAD_S:
            self._load, self._load_t = psutil.cpu_percent(), t
        if t - self._slow_t >= _SLOW_READING_S:
            self._slow, self._slow_t = (_clock_mhz(), _temp_c()), t
            before, self._throttles = self._throttles, self._count_throttles()
            throttled = None not in (before, self._throttles) and self._throttles != before
        return CpuReading(self._load, *self._slow, self._memory_total, throttled)

    def _count_throttles(self) -> int | None:
        try:
            return sum(int(counter.read_bytes()) for counter in self._counters)
        except (OSError, ValueError):
            return None


def _clock_mhz() -> int | None:
    try:
        clock = psutil.cpu_freq()
    except _UNSUPPORTED:
        return None
    return round(clock.current) if clock and clock.current else None


def _temp_c() -> int | None:
    try:
        chips = psutil.sensors_temperatures()
    except _UNSUPPORTED:
        return None
    readings = [sensor.current for chip in _CHIPS for sensor in chips.get(chip, ())]
    return round(max(readings)) if readings else None
