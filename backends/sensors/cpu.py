"""The CPU's load, and its clock and temperature where Linux shows them.

Other systems, and most virtual machines, give only the nominal clock, which would pass for a reading.
"""

import functools
import re
import statistics
from pathlib import Path

import psutil

from backends.model.events import now
from backends.model.readings import CpuReading
from backends.sensors.gpu_sample import degrees, megahertz
from backends.sensors.machine_state import MachineState
from backends.sensors.raw_files import raw_files
from backends.system.procfs import read, read_number

CHIPS = ("coretemp", "k10temp", "zenpower", "cpu_thermal", "cpu-thermal")
_SLOW_READING_S = 2
"""Clock, temperature and throttle counters mean many files, so they are read less often."""
_SHORTEST_LOAD_S = 0.2
"""The kernel counts time in ticks, and a load over a few of them is noise."""
_MOST_CLOCKS = 16
_FEATURES = {"avx": "AVX", "avx2": "AVX2", "fma": "FMA", "f16c": "F16C", "asimddp": "DOTPROD"}
"""Those that make a large difference, by Linux's name and by ggml's."""


class Cpu:
    def __init__(self, root: Path = Path("/")) -> None:
        self.worked_s: float | None = None
        """By all cores together, as of the latest reading."""
        self.state = MachineState(root)
        self._root = root
        cpus = root / "sys/devices/system/cpu"
        self._counters = _throttle_counters(cpus)
        clocks = sorted(map(str, cpus.glob("cpufreq/policy*/scaling_cur_freq")))
        self._clocks = clocks[:: -(-len(clocks) // _MOST_CLOCKS) or 1]
        # A chip's first sensor is that of its whole package.
        self._temps = [
            str(chip / "temp1_input")
            for chip in root.glob("sys/class/hwmon/hwmon*")
            if read(chip / "name").decode(errors="replace").strip() in CHIPS
        ]
        self._throttles = self._count_throttles()
        self._memory_total = psutil.virtual_memory().total
        self._load: float | None = None
        self._load_t, self._times = now(), _times()
        self._slow: tuple[int | None, int | None] = (None, None)
        self._slow_t = -float("inf")

    @property
    def counts_throttling(self) -> bool:
        return bool(self._counters)

    def read(self) -> CpuReading:
        t, times, throttled = now(), _times(), False
        self.worked_s = times[0] if times else None
        if t - self._load_t >= _SHORTEST_LOAD_S:
            self._load, self._load_t, self._times = _load(self._times, times), t, times
        if t - self._slow_t >= _SLOW_READING_S:
            clocks = [clock for path in self._clocks if (clock := megahertz(read_number(path), 1000))]
            temps = [temp for path in self._temps if (temp := degrees(read_number(path), 1000))]
            self._slow = (round(statistics.fmean(clocks)) if clocks else None, max(temps, default=None))
            self._slow_t, before, self._throttles = t, self._throttles, self._count_throttles()
            throttled = before is not None and (self._throttles or 0) > before
        return self.state.added_to(CpuReading(self._load, *self._slow, self._memory_total, throttled))

    def capture(self) -> dict[str, str]:
        """The files behind `read`."""
        chips = [str(Path(path).with_name("name")) for path in self._temps]
        paths = (*self._clocks, *chips, *self._temps, *self._counters)
        names = [Path(path).relative_to(self._root).as_posix() for path in paths]
        return raw_files(self._root, names) | self.state.capture()

    def _count_throttles(self) -> int | None:
        counts = [read_number(counter) for counter in self._counters]
        return None if None in counts else sum(filter(None, counts))


@functools.cache
def cpu_features(root: Path = Path("/")) -> tuple[str, ...]:
    found = re.search(rb"^(?:flags|Features)\s*:(.*)", read(root / "proc/cpuinfo"), re.MULTILINE)
    return tuple(name for flag, name in _FEATURES.items() if found and flag.encode() in found[1].split())


@functools.cache
def default_threads() -> int | None:
    """Engines take one for each physical core. None where some cores may be slow ones, which they leave out."""
    uniform = "AVX" in cpu_features() and not Path("/sys/devices/cpu_atom").exists()
    return psutil.cpu_count(logical=False) if uniform else None


def fast_cores(usable: int | None) -> int | None:
    """Of the physical cores that may be used. Where some may be slow ones, half of all are taken to be fast."""
    physical = psutil.cpu_count(logical=False)
    return min(usable, default_threads() or max(1, physical // 2)) if usable and physical else None


def _throttle_counters(cpus: Path) -> list[str]:
    """Intel's, which count from boot. Every thread repeats those of its core and of its package."""
    counters = {}
    for path in cpus.glob("cpu[0-9]*/thermal_throttle/*_throttle_count"):
        sharers = "core_siblings_list" if path.name.startswith("package") else "thread_siblings_list"
        counters[path.name, read(path.parents[1] / "topology" / sharers) or path] = str(path)
    return list(counters.values())


def _times() -> tuple[float, float] | None:
    """Seconds spent on processes, and at rest."""
    try:
        times = psutil.cpu_times()
    except OSError:
        return None
    return times.user + times.system + getattr(times, "nice", 0), times.idle + getattr(times, "iowait", 0)


def _load(before: tuple[float, float] | None, after: tuple[float, float] | None) -> float | None:
    if not before or not after:
        return None
    worked, rested = max(0, after[0] - before[0]), max(0, after[1] - before[1])
    return round(100 * worked / (worked + rested), 1) if worked + rested else None
