"""This machine's GPUs of every vendor, numbered in one row, and which of them a server uses."""

import logging
from collections.abc import Callable, Collection
from typing import TypeVar

import psutil

from backends.model.readings import CpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.amd import Amd
from backends.sensors.apple import Apple
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.intel import Intel
from backends.sensors.nvml import Nvml
from backends.sensors.windows import Windows

SOURCES: tuple[type[GpuSource], ...] = (
    Nvml,  # First, so that its GPUs keep the numbers that nvidia-smi gives them.
    Amd,
    Intel,
    Apple,
    Windows,  # Last, as it adds to the cards of the sources before it.
)
_MOST_BYTES = 2**44
_T = TypeVar("_T")


class Gpus:
    """Asks every source that fits this system. One that raises costs its own gauges, and nothing else."""

    def __init__(self) -> None:
        self._sources: list[GpuSource] = []
        self._unreadable: dict[str, Missing] = {}
        """By title: the sources that did not open, or whose latest reading raised."""
        self._logged: set[str] = set()
        for kind in SOURCES:
            try:
                if kind.fits_this_system():
                    self._sources.append(kind(sum(source.count for source in self._sources)))
            except Exception as error:
                self._note_unreadable(kind.title, error)

    @property
    def fault(self) -> Missing | None:
        """That of the first driver that does not start, or source that cannot be read."""
        faults = [source.fault for source in self._sources if source.fault]
        return next(iter((*faults, *self._unreadable.values())), None)

    @property
    def cpu_advice(self) -> str:
        return next((source.cpu_advice for source in self._sources if source.cpu_advice), "")

    @property
    def watches_cpu_throttling(self) -> bool:
        return any(self._ask_each(lambda source: source.watches_cpu_throttling()).values())

    def read(self, pids: Collection[int] = ()) -> list[GpuSample]:
        samples: list[GpuSample] = []
        for source in self._sources:
            try:
                samples = source.read_after(samples, pids)
                self._unreadable.pop(source.title, None)
            except Exception as error:
                self._note_unreadable(source.title, error)
        return samples

    def look(self) -> None:
        self._ask_each(lambda source: source.look())

    def wait_for_first_reading(self) -> None:
        self._ask_each(lambda source: source.wait_for_first_reading())

    def with_cpu_figures(self, cpu: CpuReading) -> CpuReading:
        for source in self._sources:
            try:
                cpu = source.with_cpu_figures(cpu)
            except Exception as error:
                self._log(source.title, error)
        return cpu

    def footprint(self, pids: Collection[int]) -> int | None:
        sizes = self._ask_each(lambda source: source.footprint(pids)) if pids else {}
        return next((size for size in sizes.values() if size and 0 < size < _MOST_BYTES), None)

    def capture(self) -> dict[str, object]:
        """The raw readings of each source that has any, by its title."""
        captures = self._ask_each(lambda source: source.capture())
        return {title: capture for title, capture in captures.items() if capture is not None}

    def driver(self) -> str:
        versions = self._ask_each(lambda source: source.driver())
        return ", ".join(version for version in versions.values() if version)

    def close(self) -> None:
        self._ask_each(lambda source: source.close())

    def _ask_each(self, question: Callable[[GpuSource], _T]) -> dict[str, _T]:
        """The answers by title, without those of the sources that raised."""
        answers = {}
        for source in self._sources:
            try:
                answers[source.title] = question(source)
            except Exception as error:
                self._log(source.title, error)
        return answers

    def _note_unreadable(self, title: str, error: Exception) -> None:
        self._unreadable[title] = Missing(MissingCause.GPU_UNREADABLE, f"{type(error).__name__} from {title}")
        self._log(title, error)

    def _log(self, title: str, error: Exception) -> None:
        """Once for each source, which may raise twice a second."""
        if title not in self._logged:
            self._logged.add(title)
            logging.getLogger(__name__).error("Cannot read %s", title, exc_info=error)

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
        return None, Missing(suspects[0].unlisted), tuple(gpu.reading.index for gpu in suspects if gpu.presumed)


def shared_bytes_of(gpus: list[GpuSample], pids: Collection[int]) -> int | None:
    """The machine's memory that these processes hold through GPUs that have memory of their own."""
    sizes = [size for gpu in gpus if not gpu.reading.unified for pid, size in gpu.shared.items() if pid in pids]
    return sum(sizes) if sizes and all(0 <= size < _MOST_BYTES for size in sizes) else None


def _suspects(gpus: list[GpuSample], pids: Collection[int]) -> list[GpuSample]:
    """In a container the driver lists the host's process ids, so an unlisted server may still be on a GPU."""
    possible = [gpu for gpu in gpus if not (pids and gpu.ruled_out.issuperset(pids))]
    with_strangers = [gpu for gpu in possible if not all(map(psutil.pid_exists, gpu.users))]
    discrete = [gpu for gpu in possible if not gpu.reading.unified]
    return with_strangers or discrete or possible
