"""Apple silicon, whose GPU, CPU and memory are one chip."""

import platform
from collections.abc import Collection, Mapping
from typing import ClassVar

from backends.model.readings import CpuReading
from backends.model.reasons import MissingCause
from backends.sensors.apple_readings import AppleReadings, footprint, gpu_sample, with_cpu_figures
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.native_reader import ONCE, NativeReader

_FRAMEWORKS = ("CoreFoundation", "Foundation", "IOKit", "Metal")
LIBRARIES = {
    **{name: f"/System/Library/Frameworks/{name}.framework/{name}" for name in _FRAMEWORKS},
    "IOReport": "/usr/lib/libIOReport.dylib",
    "libSystem": "/usr/lib/libSystem.B.dylib",
    "libobjc": "/usr/lib/libobjc.A.dylib",
}
_INTERVALS_S = {
    "chip": ONCE,
    "thermal_pressure": 0,
    "memory_pressure": 0.9,
    "swap_used_bytes": 2,
    "footprints": 0,
    "low_power_mode": 2,
    "utilisation_percent": 0.4,
    "clock_tables": ONCE,
    "gpu_energy": 0.4,
    "gpu_states": 0.4,
    "cpu_states": 2,
    "wired_limit_bytes": ONCE,
    "gpu_temperatures": 0.9,
    "cpu_temperatures": 2,
}


class Apple(GpuSource):
    title = "Apple silicon"
    advice: ClassVar[Mapping[MissingCause, str]] = {
        MissingCause.SENSOR_FAILED: "The other gauges go on. To report it, run `llmduel doctor --capture FILE`."
    }
    cpu_advice = "Temperatures need macOS 14 or later. A virtual machine has none."

    @staticmethod
    def fits_this_system() -> bool:
        # Under Rosetta the machine is called x86_64, but the kernel still names its own kind.
        return platform.system() == "Darwin" and "arm64" in f"{platform.machine()} {platform.version()}".lower()

    def __init__(self, first_index: int) -> None:
        super().__init__(first_index)
        self.count = 1
        self._reader = NativeReader("backends.sensors.apple_process", AppleReadings, _INTERVALS_S, LIBRARIES)

    def wait_for_first_reading(self) -> None:
        self._reader.wait_for_every_gauge()

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        return [gpu_sample(self._reader.read(pids), self.first_index)]

    def with_cpu_figures(self, cpu: CpuReading) -> CpuReading:
        return with_cpu_figures(self._reader.latest(), cpu)

    def watches_cpu_throttling(self) -> bool:
        return self._reader.latest().thermal_pressure is not None

    def footprint(self, pids: Collection[int]) -> int | None:
        """As of the latest `read`, which must have been given these processes."""
        return footprint(self._reader.latest(), pids)

    def capture(self) -> object:
        return self._reader.capture()

    def close(self) -> None:
        self._reader.close()
