"""The raw readings of Apple silicon, and the pure functions that turn them into samples."""

import re
from collections.abc import Collection
from itertools import dropwhile
from statistics import fmean
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpu_sample import GpuSample, megahertz, percent, watts
from backends.sensors.native_reader import RawReadings

GPU_TABLE, CPU_TABLE = "voltage-states9", "voltage-states5-sram"
"""The power manager's tables of clocks for the GPU, and for the fastest kind of core."""
_KNOWN_CHIP = re.compile(r"Apple M[1-5]( Pro| Max| Ultra)?")
"""The tables are not documented, and another chip may number them differently."""
_RESTING_STATES = ("OFF", "IDLE", "DOWN")
_UNITS_PER_JOULE = {"mJ": 1e3, "uJ": 1e6, "nJ": 1e9}
_COLDEST_C, _HOTTEST_C = 15, 130
"""The sensor of a part that is switched off gives a few degrees."""
_THERMAL_LIMITS: dict[int | None, tuple[str, ...]] = {0: (), 1: (), 2: ("thermal",), 3: ("thermal",), 4: ("thermal",)}
"""By thermal pressure: nominal, moderate, heavy and two critical levels. Throttling sets in at heavy."""
_MEMORY_PRESSURES: dict[int | None, Literal["normal", "warning", "critical"]] = {
    1: "normal",
    2: "warning",
    4: "critical",
}


class Chip(Struct, frozen=True):
    name: str = ""
    gpu_cores: int | None = None
    memory_bytes: int | None = None


class Channel(Struct, frozen=True):
    """What one of IOReport's counters gained between two samples."""

    name: str
    unit: str = ""
    value: int = 0
    states: list[tuple[str, int]] = []
    """The time spent in each state, in the order of the table of clocks."""


class Report(Struct, frozen=True):
    span_s: float
    channels: list[Channel]


class AppleReadings(RawReadings, frozen=True):
    chip: Chip | None = None
    thermal_pressure: int | None = None
    memory_pressure: int | None = None
    swap_used_bytes: int | None = None
    footprints: dict[int, int] | None = None
    """Bytes, by process id. A process that has ended has 0, and another user's is left out."""
    low_power_mode: bool | None = None
    utilisation_percent: int | None = None
    clock_tables: dict[str, list[int]] | None = None
    """In Hz, or in kHz for the CPU of an M4 or later."""
    gpu_energy: Report | None = None
    gpu_states: Report | None = None
    cpu_states: Report | None = None
    wired_limit_bytes: int | None = None
    gpu_temperatures: dict[str, float] | None = None
    """In °C, by the sensor's key, as are the CPU's."""
    cpu_temperatures: dict[str, float] | None = None


def gpu_sample(raw: AppleReadings, index: int) -> GpuSample:
    chip = raw.chip or Chip()
    clocks = _clock_table_mhz(raw, GPU_TABLE)
    temp_c, clock_mhz = _mean_temperature(raw.gpu_temperatures), _mean_clock(raw.gpu_states, clocks)
    failure = raw.failures.get("gpu_temperatures") if temp_c is None else None
    wired_limit = raw.wired_limit_bytes or None
    if wired_limit and chip.memory_bytes and wired_limit > chip.memory_bytes:
        wired_limit = None
    reading = GpuReading(
        index,
        chip.name or "Apple GPU",
        temp_c=temp_c,
        clock_mhz=clock_mhz,
        # The table is not always in rising order.
        max_clock_mhz=max(clocks, default=None),
        limits=_THERMAL_LIMITS.get(raw.thermal_pressure),
        busy_percent=percent(raw.utilisation_percent),
        unified=True,
        missing=Missing(MissingCause.SENSOR_FAILED, failure) if failure else None,
        power_w=_power_w(raw.gpu_energy),
        wired_limit_bytes=wired_limit,
        cores=chip.gpu_cores,
    )
    return GpuSample(reading, unlisted=MissingCause.UNIFIED_MEMORY)


def with_cpu_figures(raw: AppleReadings, cpu: CpuReading) -> CpuReading:
    """The clock is that of the fastest kind of core. Thermal pressure is the whole chip's."""
    return replace(
        cpu,
        clock_mhz=_mean_clock(raw.cpu_states, _clock_table_mhz(raw, CPU_TABLE)),
        temp_c=_mean_temperature(raw.cpu_temperatures),
        throttled=bool(_THERMAL_LIMITS.get(raw.thermal_pressure)),
        memory_pressure=_MEMORY_PRESSURES.get(raw.memory_pressure),
        swap_used_bytes=raw.swap_used_bytes,
        low_power_mode=raw.low_power_mode,
    )


def footprint(raw: AppleReadings, pids: Collection[int]) -> int | None:
    """None unless that of every process is known."""
    footprints = raw.footprints or {}
    if not all(pid in footprints for pid in pids):
        return None
    return sum(footprints[pid] for pid in set(pids)) or None


def _mean_temperature(sensors: dict[str, float] | None) -> int | None:
    possible = [value for value in (sensors or {}).values() if _COLDEST_C <= value <= _HOTTEST_C]
    return round(fmean(possible)) if possible else None


def _clock_table_mhz(raw: AppleReadings, name: str) -> list[int]:
    """The clock of each working state. Empty for a chip or a table that is not known."""
    if not (raw.chip and _KNOWN_CHIP.fullmatch(raw.chip.name)):
        return []
    table = (raw.clock_tables or {}).get(name, [])
    if name == GPU_TABLE:
        table = table[1:]  # The first entry is for the state OFF.
    for per_mhz in (1e6, 1e3):
        clocks = [round(entry / per_mhz) for entry in table]
        if all(100 <= clock <= 7000 for clock in clocks):
            return clocks
    return []


def _mean_clock(report: Report | None, clocks_mhz: list[int]) -> int | None:
    """Over the time at work. None for a part that rested throughout, or whose states do not fit the table."""
    if report is None or not clocks_mhz:
        return None
    worked = cycles = 0
    for channel in report.channels:
        times = [time for _, time in dropwhile(lambda state: state[0] in _RESTING_STATES, channel.states)]
        # A GPU lists more states than it has, and spends no time in those.
        if len(times) < len(clocks_mhz) or any(times[len(clocks_mhz) :]) or min(times) < 0:
            return None
        worked += sum(times)
        cycles += sum(time * clock for time, clock in zip(times, clocks_mhz, strict=False))
    return megahertz(cycles / worked) if worked else None


def _power_w(report: Report | None) -> float | None:
    if report is None or report.span_s <= 0 or any(each.unit not in _UNITS_PER_JOULE for each in report.channels):
        return None
    joules = sum(channel.value / _UNITS_PER_JOULE[channel.unit] for channel in report.channels)
    return watts(joules / report.span_s)
