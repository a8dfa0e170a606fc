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
from backends.system.procfs import read, read_number

Pressure = Literal["normal", "warning", "critical"]

_MEMORY_READING_S = 1
_POWER_READING_S = 10
"""A laptop's firmware can take tens of milliseconds to answer for its battery."""
_WARNING_SHARE, _CRITICAL_SHARE = 0.1, 0.4
"""Of the time: in which some program waited for memory, and in which all of them did."""
_PLENTY_FREE_SHARE = 0.25
"""With this much wholly unused, programs wait for another reason, such as the limit of one container."""
_PRESSURE = "proc/pressure/memory"
_SUPPLIES = "sys/class/power_supply"
_PROFILE = "sys/firmware/acpi/platform_profile"
_POLICY = "sys/devices/system/cpu/cpufreq/policy0"
_SELF_SCALING_DRIVERS = (b"intel_pstate", b"amd-pstate-epp")
"""Under these, `powersave` is the usual governor and reaches the full clock. Under others it holds the lowest."""
_SIZES = re.compile(rb"^((?:Mem|Swap)(?:Total|Free)): +(\d+) kB", re.MULTILINE)
_SUPPLY_FILES = ("type", "present", "status", "online")


class MachineState:
    def __init__(self, root: Path = Path("/")) -> None:
        self._root = root
        self._waited_t, self._waited_us = now(), self._read_waits()
        self._pressure: Pressure | None = None
        self._swap_bytes = _swap_bytes(self._read_sizes())
        self._power_t = -float("inf")
        self._on_battery: bool | None = None
        self._low_power: bool | None = None

    def added_to(self, cpu: CpuReading) -> CpuReading:
        t = now()
        if t - self._waited_t >= _MEMORY_READING_S:
            waited_us, sizes = self._read_waits(), self._read_sizes()
            self._pressure = _pressure(self._waited_us, waited_us, t - self._waited_t)
            if self._pressure and _has_plenty_free(sizes):
                self._pressure = "normal"
            self._waited_t, self._waited_us, self._swap_bytes = t, waited_us, _swap_bytes(sizes)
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
        if sizes := [found[0] for found in _SIZES.finditer(read(self._root / "proc/meminfo"))]:
            files["proc/meminfo"] = b"\n".join(sizes).decode()
        # A supply's own name can hold a serial number.
        for number, supply in enumerate(self._supplies()):
            files |= {f"{_SUPPLIES}/{number}/{name}": text for name, text in raw_files(supply, _SUPPLY_FILES).items()}
        return files

    def _read_waits(self) -> list[int]:
        """The kernel's totals. Its averages would go on showing a model's load for long after that had ended."""
        return [int(total) for total in re.findall(rb"total=(\d+)", read(self._root / _PRESSURE))]

    def _read_sizes(self) -> dict[bytes, int]:
        return {name: int(size) * 1024 for name, size in _SIZES.findall(read(self._root / "proc/meminfo"))}

    def _supplies(self) -> list[Path]:
        """Those of the machine itself, without a wireless mouse's or a game pad's."""
        supplies = sorted(self._root.glob(f"{_SUPPLIES}/*"))
        return [supply for supply in supplies if read(supply / "scope").strip() != b"Device"]

    def _read_battery(self) -> bool | None:
        """None for a machine that has none."""
        # On Linux, psutil can take a mouse's battery for the machine's, and knows a charger by only two names.
        if (self._root / _SUPPLIES).is_dir():
            return _runs_on_battery(self._supplies())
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


def _runs_on_battery(supplies: list[Path]) -> bool | None:
    """A battery also discharges beside a charger: under a heavy load, or down to a limit on its charge."""
    batteries = [supply for supply in supplies if read(supply / "type").strip() == b"Battery"]
    states = {read(battery / "status").strip() for battery in batteries if read_number(battery / "present") != 0}
    if not states:
        return None
    if any(read_number(supply / "online") for supply in supplies if supply not in batteries):
        return False
    if b"Discharging" in states:
        return True
    return False if states & {b"Charging", b"Full", b"Not charging"} else None


def _swap_bytes(sizes: dict[bytes, int]) -> int | None:
    total, free = sizes.get(b"SwapTotal"), sizes.get(b"SwapFree")
    return None if total is None or free is None or free > total else total - free


def _has_plenty_free(sizes: dict[bytes, int]) -> bool:
    """Available memory would not do: it includes the cached pages of a model that is read again for every token."""
    return b"MemTotal" in sizes and sizes.get(b"MemFree", 0) >= _PLENTY_FREE_SHARE * sizes[b"MemTotal"]


def _pressure(before_us: list[int], after_us: list[int], elapsed_s: float) -> Pressure | None:
    if len(before_us) != 2 or len(after_us) != 2:
        return None
    some, full = ((later - earlier) / 1e6 / elapsed_s for earlier, later in zip(before_us, after_us, strict=True))
    if full >= _CRITICAL_SHARE:
        return "critical"
    return "warning" if some >= _WARNING_SHARE else "normal"
