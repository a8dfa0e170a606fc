"""Apple silicon. Its heat and clocks are behind private interfaces, which `macmon` reads without root."""

import contextlib
import os
import platform
import shutil
import subprocess
import threading
from collections.abc import Collection, Mapping
from typing import IO, Any, ClassVar

import msgspec
from msgspec.structs import replace

from backends.model.events import now
from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpu_sample import GpuSample, degrees, megahertz, percent, watts
from backends.sensors.gpu_source import GpuSource

_HOMEBREW = "/opt/homebrew/bin"
_USE_MACMON = "Install macmon (brew install macmon), and see that `macmon pipe` prints."
_FIRST_LINE_S, _STALE_S = 3, 5
_LONGEST_LINE = 2**16


class Apple(GpuSource):
    title = "Apple silicon"
    advice: ClassVar[Mapping[MissingCause, str]] = {
        MissingCause.NEEDS_MACMON: _USE_MACMON,
        MissingCause.MACMON_SILENT: _USE_MACMON,
    }
    cpu_advice = _USE_MACMON

    @staticmethod
    def fits_this_system() -> bool:
        # Under Rosetta the machine is called x86_64, but the kernel still names its own kind.
        return platform.system() == "Darwin" and "arm64" in f"{platform.machine()} {platform.version()}".lower()

    def __init__(self, first_index: int) -> None:
        super().__init__(first_index)
        self.count = 1
        self._answered = threading.Event()
        """Set at macmon's first line, or when none will come."""
        self._latest: tuple[float, dict[str, Any]] = (-float("inf"), {})
        self._macmon: subprocess.Popen[bytes] | None = None
        if program := shutil.which("macmon") or shutil.which("macmon", path=_HOMEBREW):
            # However llmduel ends, this pipe closes, and macmon ends at its next line.
            with contextlib.suppress(OSError):
                self._macmon = subprocess.Popen(
                    [program, "pipe", "-i", "1000"],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=os.name == "posix",
                )
        if self._macmon:
            threading.Thread(target=self._follow, args=(self._macmon.stdout,), name="macmon", daemon=True).start()
        else:
            self._answered.set()

    def wait_for_first_reading(self) -> None:
        self._answered.wait(_FIRST_LINE_S)

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        line = self._line()
        # Older releases give a pair of clock and load.
        clock = _number(line, "gpu_freq_mhz") or _number(line, "gpu_usage", 0)
        load = _number(line, "gpu_active_ratio") if "gpu_active_ratio" in line else _number(line, "gpu_usage", 1)
        silence = MissingCause.MACMON_SILENT if self._macmon else MissingCause.NEEDS_MACMON
        reading = GpuReading(
            self.first_index,
            "Apple GPU",
            temp_c=degrees(_number(line, "temp", "gpu_temp_avg")),
            clock_mhz=megahertz(clock),
            busy_percent=percent(load, 0.01),
            power_w=watts(_number(line, "gpu_power")),
            unified=True,
            missing=None if line else Missing(silence),
        )
        return [GpuSample(reading, unlisted=MissingCause.UNIFIED_MEMORY)]

    def with_cpu_figures(self, cpu: CpuReading) -> CpuReading:
        """Adds the clock of the performance cores, and the temperature."""
        line = self._line()
        clock = _number(line, "pcpu_freq_mhz") or _number(line, "pcpu_usage", 0)
        return replace(cpu, clock_mhz=megahertz(clock), temp_c=degrees(_number(line, "temp", "cpu_temp_avg")))

    def close(self) -> None:
        if self._macmon:
            self._macmon.kill()
            self._macmon.wait()

    def _line(self) -> dict[str, Any]:
        t, line = self._latest
        return line if now() - t < _STALE_S else {}

    def _follow(self, pipe: IO[bytes]) -> None:
        with pipe:
            while line := pipe.readline(_LONGEST_LINE):
                with contextlib.suppress(ValueError, RecursionError):
                    self._latest = (now(), msgspec.json.decode(line, type=dict))
                    self._answered.set()
        self._answered.set()


def _number(value: Any, *path: str | int) -> float | None:
    try:
        for step in path:
            value = value[step]
        return float(value) if type(value) in (int, float) else None
    except (LookupError, TypeError, OverflowError):
        return None
