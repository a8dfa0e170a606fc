"""AMD GPUs on Linux, through the files of the amdgpu driver."""

import re
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from backends.model.readings import GpuReading
from backends.sensors.amd_metrics import Metrics, is_of_an_apu, parse_metrics
from backends.sensors.drm import Card, DrmSource, hwmon_of
from backends.sensors.gpu_sample import degrees, megahertz, percent, watts
from backends.sensors.pci_names import AMD
from backends.system.procfs import read, read_number, read_whole

_EDGE, _HOTSPOT, _MEMORY = 1, 2, 3
"""The numbers of hwmon's temperatures."""
_FIRST_RDNA3 = "7440"
"""From this device id on, a discrete GPU runs well above the top of `pp_dpm_sclk`."""
_CLOCK_OVERSHOOT = 1.03
_RESTING_PERCENT, _WORKING_PERCENT = 10, 50
_NEAR_CRITICAL_C = 5
_NEAR_POWER_LIMIT = 0.8


class _AmdCard(Card):
    files = (
        "device/product_name",
        "device/gpu_metrics",
        "device/gpu_busy_percent",
        "device/mem_info_*_used",
        "device/mem_info_*_total",
        "device/pp_dpm_sclk",
        "device/pp_od_clk_voltage",
        "device/hwmon/hwmon*/temp*",
        "device/hwmon/hwmon*/freq*",
        "device/hwmon/hwmon*/power?_*",
    )
    quiet_files = ("device/mem_info_*_total",)
    own_regions, shared_regions = ("vram",), ("gtt",)

    def __init__(self, index: int, folder: Path, root: Path) -> None:
        super().__init__(index, folder, root)
        self._device, self._hwmon = folder / "device", hwmon_of(folder)
        self.name = read(self._device / "product_name").decode(errors="replace").strip() or self.name
        asleep = self.asleep
        table = b"" if asleep else read(self._device / "gpu_metrics")
        self._metrics = parse_metrics(table)
        # The driver puts only a discrete GPU to sleep.
        self.unified = not asleep and self._is_an_apu(table)
        self.total_bytes = self._memory("total") or None
        self._critical_c: dict[int, int | None] = {}
        self._max_clock: int | None = None
        self._processes = root / "sys/class/kfd/kfd/proc"
        self._rocm_ids = _rocm_ids(root, self.nodes)
        self.has_account = bool(self._rocm_ids)

    def read(self) -> GpuReading:
        if not self._critical_c:
            self._read_constants()
        temps = {sensor: self._temperature(sensor, "input") for sensor in self._critical_c}
        before, self._metrics = self._metrics, parse_metrics(read(f"{self._device}/gpu_metrics"))
        hertz = read_number(f"{self._hwmon}/freq1_input")
        clock = megahertz(hertz, 1e6)
        if clock and self._max_clock and clock > _CLOCK_OVERSHOOT * self._max_clock:
            self._max_clock = None
        # A chip has the mean, the present figure or both, and a file that it lacks may exist and fail to read.
        power = self._watts("average") or self._watts("input")
        used = self._memory("used")
        reading = GpuReading(
            self.index,
            self.name,
            temp_c=temps[_EDGE] or self._metrics.temp_c or temps[_HOTSPOT],
            clock_mhz=clock,
            max_clock_mhz=self._max_clock,
            used_bytes=None if used and self.total_bytes and used > self.total_bytes else used,
            total_bytes=self.total_bytes,
            busy_percent=percent(read_number(f"{self._device}/gpu_busy_percent")),
            unified=self.unified,
            power_w=power,
            power_limit_w=self._watts("cap"),
            power_includes_cpu=self.unified and power is not None,
            hotspot_c=temps[_HOTSPOT],
            memory_temp_c=temps[_MEMORY],
        )
        limits = self._believed_limits(reading, before)
        if any(limit and (temps[sensor] or 0) >= limit for sensor, limit in self._critical_c.items()):
            limits = ("thermal",)
        elif hertz == 0 and (reading.busy_percent or 0) < _RESTING_PERCENT:
            limits = ("idle",)
        return replace(reading, limits=limits)

    def accounted_bytes(self, pid: int) -> int:
        """ROCm keeps an account of its own, which any user may read."""
        return sum(read_number(f"{self._processes}/{pid}/vram_{gpu_id}") or 0 for gpu_id in self._rocm_ids)

    def _believed_limits(self, gpu: GpuReading, before: Metrics) -> tuple[str, ...] | None:
        """The firmware sets some flags at idle and under a light load, so each needs another reading to agree."""
        flags = self._metrics.flags_since(before)
        if flags is None:
            return None
        busy = 100 if gpu.busy_percent is None else gpu.busy_percent
        if busy < _RESTING_PERCENT:
            return ()
        hotspot_limit = self._critical_c[_HOTSPOT]
        hot = bool(gpu.hotspot_c and hotspot_limit and gpu.hotspot_c >= hotspot_limit - _NEAR_CRITICAL_C)
        far_below_cap = False
        # An APU has limits below the cap that it states.
        if gpu.power_w and gpu.power_limit_w and not self.unified:
            far_below_cap = gpu.power_w < _NEAR_POWER_LIMIT * gpu.power_limit_w
        working = busy >= _WORKING_PERCENT
        believed = {
            "thermal": "thermal" in flags or ("hotspot" in flags and hot),
            "power": working and ("current" in flags or ("power" in flags and not far_below_cap)),
            "hardware": working and "hardware" in flags,
        }
        return tuple(limit for limit, holds in believed.items() if holds)

    def _is_an_apu(self, table: bytes) -> bool:
        by_table = is_of_an_apu(table)
        if by_table is not None:
            return by_table
        # The driver gives every discrete GPU a critical temperature and a memory clock, and an APU neither.
        discrete = any(self._hwmon.glob("temp?_crit")) or (self._hwmon / "freq2_input").exists()
        return (self._hwmon / "temp1_input").exists() and not discrete

    def _read_constants(self) -> None:
        """At the first reading that finds the GPU awake."""
        self._critical_c = {sensor: self._temperature(sensor, "crit") for sensor in (_EDGE, _HOTSPOT, _MEMORY)}
        overdrive = re.search(rb"OD_SCLK:\n((?:\d+:.*\n)+)", read(self._device / "pp_od_clk_voltage"))
        if overdrive:
            self._max_clock = _highest_clock(overdrive[1])
        elif self.unified or self.device_id < _FIRST_RDNA3:
            self._max_clock = _highest_clock(read(self._device / "pp_dpm_sclk"))

    def _temperature(self, sensor: int, figure: str) -> int | None:
        return degrees(read_number(f"{self._hwmon}/temp{sensor}_{figure}"), 1000)

    def _watts(self, figure: str) -> float | None:
        return watts(read_number(f"{self._hwmon}/power1_{figure}"), 1e6)

    def _memory(self, figure: str) -> int | None:
        regions = self.own_regions + self.shared_regions if self.unified else self.own_regions
        sizes = [read_number(f"{self._device}/mem_info_{region}_{figure}") for region in regions]
        return None if None in sizes else sum(filter(None, sizes))


class Amd(DrmSource):
    title = "AMD on Linux"
    vendor = AMD
    drivers: ClassVar[dict[str, type[Card]]] = {"amdgpu": _AmdCard, "radeon": _AmdCard}


def _highest_clock(levels: bytes) -> int | None:
    return megahertz(max(map(int, re.findall(rb"(\d+) ?mhz", levels.lower())), default=None))


def _rocm_ids(root: Path, nodes: list[str]) -> list[int]:
    """The numbers by which ROCm knows the GPU that has these device nodes."""
    ids = []
    for folder in root.glob("sys/class/kfd/kfd/topology/nodes/*"):
        minor = re.search(r"drm_render_minor (\d+)", read_whole(folder / "properties"))
        gpu_id = read_number(folder / "gpu_id")
        if minor and gpu_id and f"renderD{minor[1]}" in nodes:
            ids.append(gpu_id)
    return ids
