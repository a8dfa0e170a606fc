"""GPUs of any vendor on Windows, and the CPU's clock there."""

import platform
from collections.abc import Collection, Mapping
from typing import ClassVar

from backends.model.readings import CpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.native_reader import ONCE, NativeReader
from backends.sensors.windows_readings import WindowsReadings, driver_versions, gpu_samples, with_cpu_figures

LIBRARIES = {name: f"{name}.dll" for name in ("gdi32", "dxcore", "pdh", "kernel32")}
_INTERVALS_S = {
    "adapters": ONCE,
    "integrated": ONCE,
    "sensors": 0.4,
    "battery_saver": 2,
    "memory": 0,
    "engines": 0.9,
    "processor": 0.9,
}


class Windows(GpuSource):
    """It must be the last source, as it counts its GPUs only once it has seen the others' samples."""

    title = "any GPU on Windows"
    advice: ClassVar[Mapping[MissingCause, str]] = {
        MissingCause.NO_COUNTERS: (
            "See that Task Manager shows GPU memory. If it does, join the group Performance Monitor Users and sign in "
            "again. If not, run `lodctr /R` as an administrator."
        )
    }

    @staticmethod
    def fits_this_system() -> bool:
        return platform.system() == "Windows"

    def __init__(self, first_index: int) -> None:
        super().__init__(first_index)
        self._reader = NativeReader("backends.sensors.windows_process", WindowsReadings, _INTERVALS_S, LIBRARIES)

    def wait_for_first_reading(self) -> None:
        self._reader.wait_for_every_gauge()

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        return self.read_after([], pids)

    def read_after(self, earlier: list[GpuSample], pids: Collection[int]) -> list[GpuSample]:
        raw = self._reader.read(pids)
        samples = gpu_samples(raw, self.first_index, pids, nvml=earlier)
        self.count = len(samples) - len(earlier)
        # Without the list of adapters, "no GPU" would be a guess.
        failure = None if samples else raw.failures.get("adapters")
        self.fault = Missing(MissingCause.SENSOR_FAILED, failure) if failure else None
        return samples

    def with_cpu_figures(self, cpu: CpuReading) -> CpuReading:
        return with_cpu_figures(self._reader.latest(), cpu)

    def capture(self) -> object:
        return self._reader.capture()

    def driver(self) -> str:
        return driver_versions(self._reader.latest())

    def close(self) -> None:
        self._reader.close()
