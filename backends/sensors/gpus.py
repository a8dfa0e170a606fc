"""This machine's GPUs of every vendor, numbered in one row, and which of them a server uses."""

from collections.abc import Collection

import psutil

from backends.model.readings import CpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.amd import Amd
from backends.sensors.apple import Apple
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.nvml import Nvml
from backends.sensors.windows import Windows

SOURCES: tuple[type[GpuSource], ...] = (
    Nvml,  # First, so that its GPUs keep the numbers that nvidia-smi gives them.
    Amd,
    Apple,
    Windows,  # Last, as it adds to the cards of the sources before it.
)


class Gpus:
    """Asks every source that fits this system."""

    def __init__(self) -> None:
        self._sources: list[GpuSource] = []
        for kind in SOURCES:
            if kind.fits_this_system():
                first_index = sum(source.count for source in self._sources)
                self._sources.append(kind(first_index))

    @property
    def fault(self) -> Missing | None:
        """That of the first driver that does not start."""
        return next((source.fault for source in self._sources if source.fault), None)

    @property
    def cpu_advice(self) -> str:
        return next((source.cpu_advice for source in self._sources if source.cpu_advice), "")

    def read(self, pids: Collection[int] = ()) -> list[GpuSample]:
        gpus: list[GpuSample] = []
        for source in self._sources:
            gpus = source.read_after(gpus, pids)
        return gpus

    def look(self) -> None:
        for source in self._sources:
            source.look()

    def wait_for_first_reading(self) -> None:
        for source in self._sources:
            source.wait_for_first_reading()

    def with_cpu_figures(self, cpu: CpuReading) -> CpuReading:
        for source in self._sources:
            cpu = source.with_cpu_figures(cpu)
        return cpu

    def driver(self) -> str:
        versions = [source.driver() for source in self._sources]
        return ", ".join(version for version in versions if version)

    def close(self) -> None:
        for source in self._sources:
            source.close()

    def vram_of(
        self, gpus: list[GpuSample], pids: Collection[int], on_cpu: bool
    ) -> tuple[int | None, Missing | None, tuple[int, ...]]:
        """The VRAM of these processes, or why it is not known; and their GPUs."""
        held = [(gpu.reading.index, used) for gpu in gpus for pid, used in gpu.users.items() if pid in pids]
        if held:
            known = [used for _, used in held if used is not None]
            indexes = tuple(sorted({index for index, _ in held}))
            if len(known) < len(held):
                return None, Missing(MissingCause.NOT_REPORTED), indexes
            return sum(known), None, indexes
        if self.fault:
            return None, Missing(MissingCause.DRIVER_ERROR), ()
        if not gpus:
            return None, Missing(MissingCause.NO_GPU), ()
        suspects = [] if on_cpu else _suspects(gpus, pids)
        if not suspects:
            return None, Missing(MissingCause.NO_GPU_IN_USE), ()
        return None, Missing(suspects[0].unlisted), tuple(gpu.reading.index for gpu in suspects)


def _suspects(gpus: list[GpuSample], pids: Collection[int]) -> list[GpuSample]:
    """In a container the driver lists the host's process ids, so an unlisted server may still be on a GPU."""
    possible = [gpu for gpu in gpus if not (pids and gpu.ruled_out.issuperset(pids))]
    with_strangers = [gpu for gpu in possible if not all(map(psutil.pid_exists, gpu.users))]
    discrete = [gpu for gpu in possible if not gpu.reading.unified]
    return with_strangers or discrete or possible
