"""The CPU's load, and its clock and temperature where the system shows them."""

import psutil

from backends.events import CpuReading, now

_CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "cpu-thermal")
_SLOW_READING_S = 2
"""Clock and temperature mean a file for each core and each sensor, so they are read less often."""
_SHORTEST_LOAD_S = 0.2
"""The kernel counts time in ticks, and a load over a few of them is noise."""
_UNSUPPORTED = (AttributeError, NotImplementedError, OSError, RuntimeError, ValueError)


class Cpu:
    def __init__(self) -> None:
        self._memory_total = psutil.virtual_memory().total
        self._load: float | None = None
        self._load_t = now()
        self._slow: tuple[int | None, int | None] = (None, None)
        self._slow_t = -float("inf")
        psutil.cpu_percent()

    def read(self) -> CpuReading:
        t = now()
        if t - self._load_t >= _SHORTEST_LOAD_S:
            self._load, self._load_t = psutil.cpu_percent(), t
        if t - self._slow_t >= _SLOW_READING_S:
            self._slow, self._slow_t = (_clock_mhz(), _temp_c()), t
        return CpuReading(self._load, *self._slow, self._memory_total)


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
