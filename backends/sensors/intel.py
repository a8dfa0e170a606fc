"""Intel GPUs on Linux, through the files of the i915 and xe drivers."""

import time
from pathlib import Path
from typing import ClassVar

import psutil

from backends.model.events import now
from backends.model.readings import GpuReading
from backends.sensors.drm import Card, DrmSource, hwmon_of
from backends.sensors.gpu_sample import degrees, megahertz, watts
from backends.sensors.pci_names import INTEL
from backends.system.procfs import read, read_number

_INTEGRATED_SLOT = "0000:00:02.0"
_REASONS = {"thermal": ("thermal", "prochot", "ratl", "vr_thermalert"), "power": ("pl1", "pl2", "pl4", "vr_tdc")}
_POWER_LIMITS = ("power1_max", "power1_cap", "power2_max")
_ENERGIES = ("energy1_input", "energy2_input")
"""Of the whole card, and of its chip. Some cards count only the second."""
_SHORTEST_POWER_S, _LONGEST_POWER_S = 0.25, 5
_HWMON_FILES = ("device/hwmon/hwmon*/temp*", "device/hwmon/hwmon*/energy*", "device/hwmon/hwmon*/power?_*")


class _PowerMeter:
    """No file gives watts, so they come from the rise of a counter of microjoules."""

    def __init__(self, hwmon: Path) -> None:
        self._counters = [f"{hwmon}/{name}" for name in _ENERGIES]
        self._t = -float("inf")
        self._energies: list[int | None] = []
        self._watts: float | None = None

    def read(self) -> float | None:
        t = now()
        elapsed_s = t - self._t
        if elapsed_s < _SHORTEST_POWER_S:
            return self._watts
        before, self._energies = self._energies, [read_number(counter) for counter in self._counters]
        self._t, self._watts = t, None
        if elapsed_s <= _LONGEST_POWER_S:
            rises = [
                later - earlier for earlier, later in zip(before, self._energies, strict=True) if earlier and later
            ]
            self._watts = watts(rises[0], 1e6 * elapsed_s) if rises else None
        return self._watts


class _IntelCard(Card):
    clock_file: str
    max_clock_file: str
    reason_prefix: str
    """These three are under the card's folder."""

    def __init__(self, index: int, folder: Path, root: Path) -> None:
        super().__init__(index, folder, root)
        self.unified = self.slot == _INTEGRATED_SLOT
        # Most Intel processors have graphics that no server uses, and that have no temperature of their own.
        self.presumed = not self.unified
        # A discrete GPU's size is in no file.
        self.total_bytes = psutil.virtual_memory().total if self.unified else None
        self._hwmon = hwmon_of(folder)
        labelled = {read(path).strip(): str(path) for path in self._hwmon.glob("temp*_label")}
        inputs = {label: f"{path.removesuffix('label')}input" for label, path in labelled.items()}
        self._temperature = inputs.get(b"pkg", f"{self._hwmon}/temp1_input")
        self._memory_temperature = inputs.get(b"vram")
        self._max_clock: int | None = None
        self._power = _PowerMeter(self._hwmon)

    def read(self) -> GpuReading:
        self._max_clock = self._max_clock or megahertz(read_number(self.folder / self.max_clock_file))
        clock = read_number(f"{self.folder}/{self.clock_file}")
        memory_temp = read_number(self._memory_temperature) if self._memory_temperature else None
        limits_w = (watts(read_number(f"{self._hwmon}/{name}"), 1e6) for name in _POWER_LIMITS)
        return GpuReading(
            self.index,
            self.name,
            temp_c=degrees(read_number(self._temperature), 1000),
            clock_mhz=megahertz(clock),
            max_clock_mhz=self._max_clock,
            total_bytes=self.total_bytes,
            limits=("idle",) if clock == 0 else self._limits(),
            unified=self.unified,
            power_w=self._power.read(),
            power_limit_w=next(filter(None, limits_w), None),
            memory_temp_c=degrees(memory_temp, 1000),
        )

    def _limits(self) -> tuple[str, ...] | None:
        flags = {
            limit: [read_number(f"{self.folder}/{self.reason_prefix}{reason}") for reason in reasons]
            for limit, reasons in _REASONS.items()
        }
        if not any(flag in (0, 1) for each in flags.values() for flag in each):
            return None
        return tuple(limit for limit, each in flags.items() if 1 in each)


class _I915Card(_IntelCard):
    clock_file, max_clock_file, reason_prefix = "gt_act_freq_mhz", "gt_RP0_freq_mhz", "gt/gt0/throttle_reason_"
    files = ("gt_*_freq_mhz", f"{reason_prefix}*", *_HWMON_FILES)
    own_regions, shared_regions = ("local0",), ("system0",)


class _XeCard(_IntelCard):
    # gt1, where there is one, is the media engine.
    clock_file, max_clock_file = "device/tile0/gt0/freq0/act_freq", "device/tile0/gt0/freq0/rp0_freq"
    reason_prefix = "device/tile0/gt0/freq0/throttle/reason_"
    files = ("device/tile0/gt0/freq0/*_freq", f"{reason_prefix}*", *_HWMON_FILES)
    own_regions, shared_regions = ("vram0",), ("gtt", "system")


class Intel(DrmSource):
    title = "Intel on Linux"
    vendor = INTEL
    drivers: ClassVar[dict[str, type[Card]]] = {"i915": _I915Card, "xe": _XeCard}

    def wait_for_first_reading(self) -> None:
        """Power takes two readings."""
        if not all(card.unified for card in self.cards):
            self.read(())
            time.sleep(2 * _SHORTEST_POWER_S)
