"""The interface behind which one vendor's GPUs are read on one system."""

from collections.abc import Collection, Mapping
from typing import ClassVar

from backends.model.readings import CpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpu_sample import GpuSample


class GpuSource:
    """A source is listed in `SOURCES` (`gpus.py`). It sets `title` and `count`, and defines `read`.

    All of it runs in the sensors' thread, and may block.
    """

    title: ClassVar[str]
    """What `llmduel doctor` calls it, in the list of what can be read."""
    advice: ClassVar[Mapping[MissingCause, str]] = {}
    """What to do about each cause that only this source gives."""
    cpu_advice: ClassVar[str] = ""
    """For a source that also reads the CPU: what to do when that has no temperature."""

    @staticmethod
    def fits_this_system() -> bool:
        """Whether to open the source at all."""
        return True

    def __init__(self, first_index: int) -> None:
        self.first_index = first_index
        """The number of its first GPU, after those of the sources before it."""
        self.count = 0
        self.fault: Missing | None = None
        """Set where there is a driver, and it does not start."""

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        """One sample for each GPU. `pids` are the servers' processes, for a driver that must be asked about each."""
        raise NotImplementedError

    def read_after(self, earlier: list[GpuSample], pids: Collection[int]) -> list[GpuSample]:
        """The samples of the sources before this one, and then its own. A source that sees their GPUs merges here."""
        return earlier + self.read(pids)

    def look(self) -> None:
        """Called between runs, for work that would cost too much in each reading."""

    def wait_for_first_reading(self) -> None:
        """For a source whose readings arrive by themselves. It waits a few seconds at most."""

    def with_cpu_figures(self, cpu: CpuReading) -> CpuReading:
        """For a chip whose CPU is read by the same means as its GPU."""
        return cpu

    def watches_cpu_throttling(self) -> bool:
        """Whether `with_cpu_figures` can tell that the CPU throttles."""
        return False

    def footprint(self, pids: Collection[int]) -> int | None:
        """For a system that charges GPU buffers to a process: the bytes that these are charged together."""
        return None

    def capture(self) -> object:
        """The raw readings behind `read`, as JSON holds them, with no serial number, user name or path."""
        return None

    def driver(self) -> str:
        """The driver's version, or an empty text."""
        return ""

    def close(self) -> None:
        """Ends whatever the source started."""
