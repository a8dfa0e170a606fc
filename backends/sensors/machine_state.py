"""What slows a whole machine: too little memory, a battery, or a low-power mode.

The battery is read on every system. The rest is Linux's here; a Mac's comes with its GPU's readings.
"""

import re
from pathlib import Path
from typing import Literal

import psutil
from msgspec.structs import replace

from backends.model.events import now
from backends.model.readings import CpuReading
from backends.sensors.raw_files import raw_files
from backends.system.procfs import read

Pressure = Literal["normal", "warning", "critical"]

_MEMORY_READING_S = 1
_POWER_READING_S = 10
"""A laptop's firmware can take tens of milliseconds to answer for its battery."""
_WARNING_SHARE, _CRITICAL_SHARE = 0.1, 0.4
"""Of the time: in which some program waited for memory, and in which all of them did."""
_PRESSURE = "proc/pressure/memory"
_SUPPLIES = "sys/class/power_supply"
_PROFILE = "sys/firmware/acpi/platform_profile"
_POLICY = "sys/devices/system/cpu/cpufreq/policy0"
_SELF_SCALING_DRIVERS = (b"intel_pstate", b"amd-pstate-epp")
"""Under these, `powersave` is the usual governor and reaches the full clock. Under others it holds the lowest."""
_SWAP = re.compile(rb"^Swap(Total|Free): +(\d+) kB", re.MULTILINE)


class MachineState:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._waited_t, self._waited_us = now(), self._read_waits()
        self._pressure: Pressure | None = None
        self._swap_bytes = self._read_swap()
        self._power_t = -float("inf")
        self._on_battery: bool | None = None
        self._low_power: bool | None = None

    def added_to(self, cpu: CpuReading) -> CpuReading:
        t = now()
        if t - self._waited_t >= _MEMORY_READING_S:
            waited_us = self._read_waits()
            self._pressure = _pressure(self._waited_us, waited_us, t - self._waited_t)
            self._waited_t, self._waited_us, self._swap_bytes = t, waited_us, self._read_swap()
        if t - self._power_t >= _POWER_READING_S:
            self._power_t, self._on_battery, self._low_power = t, self._read_battery(), self._read_low_power()
        return replace(
            cpu,
            memory_pressure=self._pressure,
            swap_used_bytes=self._swap_bytes,
            on_battery=self._on_battery,
            low_power_mode=self._low_power,
        )

    def wait_s(self) -> float:
        """How long it is until memory pressure is known."""
        return max(0, self._waited_t + _MEMORY_READING_S - now()) if self._waited_us and not self._pressure else 0

    def capture(self) -> dict[str, str]:
        policy = (f"{_POLICY}/{name}" for name in ("scaling_driver", "scaling_governor", "energy_performance_*"))
        files = raw_files(self._root, (_PRESSURE, _PROFILE, *policy))
        if swap := [found[0] for found in _SWAP.finditer(read(self._root / "proc/meminfo"))]:
            files["proc/meminfo"] = b"\n".join(swap).decode()
        return files

    def _read_waits(self) -> list[int]:
        """The kernel's totals. Its averages would go on showing a model's load for long after that had ended."""
        return [int(total) for total in re.findall(rb"total=(\d+)", read(self._root / _PRESSURE))]

    def _read_swap(self) -> int | None:
        sizes = {name: int(size) * 1024 for name, size in _SWAP.findall(read(self._root / "proc/meminfo"))}
        if len(sizes) < 2 or sizes[b"Free"] > sizes[b"Total"]:
            return None
        return sizes[b"Total"] - sizes[b"Free"]

    def _read_battery(self) -> bool | None:
        """None for a machine that has none."""
        supplies = self._root / _SUPPLIES
        # On a desktop, psutil would take a wireless mouse's battery for the machine's.
        if supplies.is_dir() and not any(map(_powers_the_machine, supplies.iterdir())):
            return None
        try:
            battery = psutil.sensors_battery()
        except (OSError, ValueError, AttributeError, NotImplementedError, RuntimeError):
            return None
        if battery is None or battery.power_plugged is None:
            return None
        return not battery.power_plugged

    def _read_low_power(self) -> bool | None:
        profile = read(self._root / _PROFILE).strip()
        preference, governor, driver = (
            read(self._root / _POLICY / name).strip()
            for name in ("energy_performance_preference", "scaling_governor", "scaling_driver")
        )
        if not (profile or governor):
            return None
        held_lowest = governor == b"powersave" and driver not in _SELF_SCALING_DRIVERS
        return profile in (b"low-power", b"quiet") or preference == b"power" or held_lowest


def _powers_the_machine(supply: Path) -> bool:
    return read(supply / "type").strip() == b"Battery" and read(supply / "scope").strip() != b"Device"


def _pressure(before_us: list[int], after_us: list[int], elapsed_s: float) -> Pressure | None:
    if len(before_us) != 2 or len(after_us) != 2:
        return None
    some, full = ((later - earlier) / 1e6 / elapsed_s for earlier, later in zip(before_us, after_us, strict=True))
    if full >= _CRITICAL_SHARE:
        return "critical"
    return "warning" if some >= _WARNING_SHARE else "normal"
