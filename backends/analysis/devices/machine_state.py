"""The worst state that this machine was in during the measured runs, for a result's tables and JSON."""

from typing import Literal

from msgspec import Struct

from backends.analysis.devices.slow_states import machine_readings, machine_signs
from backends.analysis.duel import Duel

_WORST_FIRST: tuple[Literal["critical", "warning", "normal"], ...] = ("critical", "warning", "normal")


class MachineState(Struct, frozen=True):
    """Of this machine, while a side ran on it. Each is None where it was never read."""

    memory_pressure: Literal["normal", "warning", "critical"] | None
    peak_swap_used_bytes: int | None
    cpu_clock_limit_min_percent: int | None
    on_battery: bool | None
    low_power_mode: bool | None


def machine_state(duel: Duel) -> MachineState:
    readings = machine_readings(duel, duel.sides)
    signs = machine_signs(duel)
    return MachineState(
        next((level for level in _WORST_FIRST if level in signs.pressures), None),
        max((cpu.swap_used_bytes for cpu in readings if cpu.swap_used_bytes is not None), default=None),
        min((cpu.clock_limit_percent for cpu in readings if cpu.clock_limit_percent is not None), default=None),
        signs.on_battery,
        signs.low_power_mode,
    )
