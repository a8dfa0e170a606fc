"""States of a machine that slow a server with no throttling: spilled VRAM, short memory, and low power."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from statistics import median_low

from msgspec import Struct

from backends.analysis.devices.readings import gpus_of
from backends.analysis.duel import Duel
from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading
from backends.model.requests import Side
from backends.model.setup import SetupKey

_LEAST_SPILL_BYTES, _LEAST_SPILL_SHARE = 2**30, 0.15
"""A sound server pins its input layer and its transfer buffers in the machine's memory, and they count as shared."""
_FULL_WITHIN_BYTES, _FULL_WITHIN_SHARE = 768 * 2**20, 0.05
"""A driver keeps a reserve, so it spills before its memory is all used."""
FEWEST_READINGS = 4
_BUSY_PERCENT = 80
_LOW_CLOCK_SHARE, _LOW_CLOCK_MHZ = 0.4, 600
"""Of the highest clock; and where that is not known."""
_STAYS_SHARE = 0.9
_WARM_C, _WARM_PART_C, _FAR_BELOW_POWER_LIMIT = 75, 90, 0.6
_TIME = attrgetter("t")


class Spill(Struct, frozen=True):
    shared_bytes: int
    gpu: GpuReading
    """The GPU whose own memory is full."""
    neighbours: tuple[Side, ...]
    """The other sides that hold memory on it."""


class MemoryShortage(Struct, frozen=True):
    share: float
    """Of the readings during the runs."""
    critical: bool
    swap_growth_bytes: int


def readings_in_runs(duel: Duel, side: Side, or_next: bool = False) -> list[SensorsRead]:
    """The readings during a side's measured runs. With `or_next`, a run too short for any has the one after it."""
    places: set[int] = set()
    for run in duel.measured(side):
        if run.sent_t is None or run.loaded_model:
            continue
        first = bisect_left(duel.timeline, run.sent_t, key=_TIME)
        end = bisect_right(duel.timeline, run.ended.t, key=_TIME) if run.ended else len(duel.timeline)
        if or_next and end == first:
            end = min(first + 1, len(duel.timeline))
        places.update(range(first, end))
    return [duel.timeline[place] for place in sorted(places) if side in duel.timeline[place].memory]


def machine_readings(duel: Duel, sides: Iterable[Side]) -> list[CpuReading]:
    """This machine's readings during the runs of those of the sides that run on it, in their order."""
    by_time = {
        reading.t: reading.cpu
        for side in sides
        for reading in readings_in_runs(duel, side, or_next=True)
        if not reading.memory[side].elsewhere
    }
    return [by_time[t] for t in sorted(by_time)]


def discrete_gpus(reading: SensorsRead, side: Side) -> list[GpuReading]:
    """The side's GPUs on this machine that have memory of their own."""
    return [gpu for gpu in gpus_of(reading, side) if not (gpu.unified or gpu.exporter)]


def spill_in(reading: SensorsRead, side: Side) -> Spill | None:
    """Much shared memory beside a full GPU. Either alone is usual."""
    memory = reading.memory[side]
    shared_bytes = memory.shared_gpu_bytes or 0
    if shared_bytes < max(_LEAST_SPILL_BYTES, _LEAST_SPILL_SHARE * (memory.vram_bytes or 0)):
        return None
    full = next(filter(_is_full, discrete_gpus(reading, side)), None)
    if full is None:
        return None
    others = [other for other, its in reading.memory.items() if other != side and its.vram_bytes]
    return Spill(shared_bytes, full, tuple(other for other in others if full.index in reading.memory[other].gpus))


def _is_full(gpu: GpuReading) -> bool:
    if gpu.used_bytes is None or not gpu.total_bytes:
        return False
    return gpu.total_bytes - gpu.used_bytes <= max(_FULL_WITHIN_BYTES, _FULL_WITHIN_SHARE * gpu.total_bytes)


def keeps_weights_on_cpu(duel: Duel, side: Side) -> bool:
    """A server may pin such weights, which then count as shared memory although nothing has spilled."""
    seen = duel.setups.get(side)
    return bool(seen and (seen.cpu_share or seen.setup.get(SetupKey.CPU_MOE)))


def spill_of(duel: Duel, side: Side) -> Spill | None:
    """The largest spill, if there was one in at least half of the readings of the side's runs."""
    readings = readings_in_runs(duel, side, or_next=True)
    spills = [spill for reading in readings if (spill := spill_in(reading, side))]
    if not spills or 2 * len(spills) < len(readings) or keeps_weights_on_cpu(duel, side):
        return None
    return max(spills, key=attrgetter("shared_bytes"))


def memory_shortage(duel: Duel) -> MemoryShortage | None:
    """Pressure in at least half of the readings. Swap in use is no evidence: it may not have been touched for days."""
    readings = [cpu for cpu in machine_readings(duel, duel.sides) if cpu.memory_pressure]
    levels = [cpu.memory_pressure for cpu in readings if cpu.memory_pressure != "normal"]
    if len(readings) < FEWEST_READINGS or 2 * len(levels) < len(readings):
        return None
    swap = [cpu.swap_used_bytes for cpu in readings if cpu.swap_used_bytes is not None]
    return MemoryShortage(len(levels) / len(readings), "critical" in levels, max(swap) - swap[0] if swap else 0)


def on_battery(duel: Duel) -> bool | None:
    """Whether this machine was on battery during any run. None if it has none, or no side runs on it."""
    return _ever(cpu.on_battery for cpu in machine_readings(duel, duel.sides))


def in_low_power_mode(duel: Duel) -> bool | None:
    return _ever(cpu.low_power_mode for cpu in machine_readings(duel, duel.sides))


def _ever(states: Iterable[bool | None]) -> bool | None:
    known = [state for state in states if state is not None]
    return any(known) if known else None


def busy_gpu_readings(duel: Duel, side: Side) -> dict[int, list[GpuReading]]:
    """By index, for each discrete GPU that has enough of them: the readings in which it was busy and gave a clock."""
    busy = defaultdict(list)
    for reading in readings_in_runs(duel, side):
        for gpu in discrete_gpus(reading, side):
            if gpu.clock_mhz and (gpu.busy_percent or 0) >= _BUSY_PERCENT:
                busy[gpu.index].append(gpu)
    return {index: readings for index, readings in busy.items() if len(readings) >= FEWEST_READINGS}


def low_clock_of(duel: Duel, side: Side) -> GpuReading | None:
    """A typical reading of a busy GPU that stayed at a low clock, with neither heat nor a power limit to blame."""
    for readings in busy_gpu_readings(duel, side).values():
        low = [gpu for gpu in readings if _has_low_clock(gpu) and not _may_be_limited(gpu)]
        if len(low) >= _STAYS_SHARE * len(readings):
            usual_mhz = median_low(gpu.clock_mhz or 0 for gpu in low)
            return next(gpu for gpu in low if gpu.clock_mhz == usual_mhz)
    return None


def _has_low_clock(gpu: GpuReading) -> bool:
    return (gpu.clock_mhz or 0) <= (_LOW_CLOCK_SHARE * gpu.max_clock_mhz if gpu.max_clock_mhz else _LOW_CLOCK_MHZ)


def can_rule_out_limits(gpu: GpuReading) -> bool:
    """Where the driver gives no reasons, it takes the temperature, the power and the power limit."""
    return gpu.limits is not None or bool(gpu.temp_c and gpu.power_w and gpu.power_limit_w)


def _may_be_limited(gpu: GpuReading) -> bool:
    if gpu.limits is not None:
        return bool(set(gpu.limits) - {"idle"})
    if not can_rule_out_limits(gpu):
        return True
    warm = (gpu.temp_c or 0) >= _WARM_C or max(gpu.hotspot_c or 0, gpu.memory_temp_c or 0) >= _WARM_PART_C
    return warm or (gpu.power_w or 0) >= _FAR_BELOW_POWER_LIMIT * (gpu.power_limit_w or 0)
