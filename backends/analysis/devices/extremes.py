"""The highest that the less common readings went during the measured runs, for a result's tables and JSON."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from backends.analysis.devices.readings import gpus_of
from backends.analysis.devices.slow_states import in_low_power_mode, machine_readings, on_battery, readings_in_runs
from backends.analysis.duel import Duel
from backends.model.requests import Side

_WORST_FIRST: tuple[Literal["critical", "warning", "normal"], ...] = ("critical", "warning", "normal")


class SideExtremes(Struct, frozen=True):
    """Each is None where it was never read."""

    peak_shared_gpu_bytes: int | None
    peak_footprint_bytes: int | None
    wired_limit_bytes: int | None
    gpu_hotspot_max_c: int | None
    gpu_memory_temp_max_c: int | None


class MachineExtremes(Struct, frozen=True):
    """Of this machine, while a side ran on it. Each is None where it was never read."""

    memory_pressure: Literal["normal", "warning", "critical"] | None
    peak_swap_used_bytes: int | None
    cpu_clock_limit_min_percent: int | None
    on_battery: bool | None
    low_power_mode: bool | None


def side_extremes(duel: Duel, side: Side) -> SideExtremes:
    readings = readings_in_runs(duel, side, or_next=True)
    memories = [reading.memory[side] for reading in readings]
    gpus = [gpu for reading in readings for gpu in gpus_of(reading, side)]
    return SideExtremes(
        _highest(memory.shared_gpu_bytes for memory in memories),
        _highest(memory.footprint_bytes for memory in memories),
        _highest(gpu.wired_limit_bytes for gpu in gpus),
        _highest(gpu.hotspot_c for gpu in gpus),
        _highest(gpu.memory_temp_c for gpu in gpus),
    )


def machine_extremes(duel: Duel) -> MachineExtremes:
    readings = machine_readings(duel, duel.sides)
    pressures = {cpu.memory_pressure for cpu in readings}
    return MachineExtremes(
        next((level for level in _WORST_FIRST if level in pressures), None),
        _highest(cpu.swap_used_bytes for cpu in readings),
        min((cpu.clock_limit_percent for cpu in readings if cpu.clock_limit_percent is not None), default=None),
        on_battery(duel),
        in_low_power_mode(duel),
    )


def _highest(values: Iterable[int | None]) -> int | None:
    return max((value for value in values if value is not None), default=None)
