"""What a process uses. Within one sample, each is asked once, however many sensors want it."""

import os
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

import psutil

from backends.system.procfs import names_in, read

HAS_PROC = sys.platform == "linux"
_TICKS_PER_S = 100
"""USER_HZ, which Linux keeps fixed for programs whatever its own rate."""
_STATUS = re.compile(rb"\n(VmRSS|RssAnon|VmSwap):\s*(\d+)")


class Memory(NamedTuple):
    rss: int
    file_backed: int | None = None
    swap: int | None = None


class ProcessUsage:
    def __init__(self) -> None:
        self._births: dict[psutil.Process, bytes] = {}
        self._seconds: dict[int, float | None] = {}
        self._memory: dict[int, Memory | None] = {}

    def begin_sample(self) -> None:
        self._seconds, self._memory = {}, {}

    def cpu_seconds(self, processes: Iterable[psutil.Process]) -> dict[int, float]:
        """By process id, of those that still run."""
        return {process.pid: used for process in processes if (used := self._cpu_s(process)) is not None}

    def memory(self, processes: Iterable[psutil.Process]) -> dict[int, Memory]:
        found = {}
        for process in processes:
            if process.pid not in self._memory:
                self._memory[process.pid] = None if self._cpu_s(process) is None else _memory(process)
            if memory := self._memory[process.pid]:
                found[process.pid] = memory
        return found

    def _cpu_s(self, process: psutil.Process) -> float | None:
        if process.pid not in self._seconds:
            self._seconds[process.pid] = self._from_stat(process) if HAS_PROC else _from_psutil(process)
        return self._seconds[process.pid]

    def _from_stat(self, process: psutil.Process) -> float | None:
        fields = read(f"/proc/{process.pid}/stat").rpartition(b")")[2].split(maxsplit=20)
        # A process with another time of birth has only been given the same id.
        if len(fields) < 20 or self._births.setdefault(process, fields[19]) != fields[19]:
            return None
        return (int(fields[11]) + int(fields[12])) / _TICKS_PER_S


def _from_psutil(process: psutil.Process) -> float | None:
    try:
        return sum(process.cpu_times()[:2]) if process.is_running() else None
    except psutil.Error:
        return None


def _memory(process: psutil.Process) -> Memory | None:
    if HAS_PROC:
        sizes = {name: int(size) * 1024 for name, size in _STATUS.findall(read(f"/proc/{process.pid}/status"))}
        if (rss := sizes.get(b"VmRSS")) is None:
            return None
        return Memory(rss, rss - sizes[b"RssAnon"] if b"RssAnon" in sizes else None, sizes.get(b"VmSwap"))
    try:
        return Memory(rss) if (rss := process.memory_info().rss) else None
    except psutil.Error:
        return None


def children(process: psutil.Process, may_scan: bool = True) -> list[psutil.Process]:
    """Never llmduel itself. Most Linux kernels list them; elsewhere it takes a scan of the whole process table."""
    tasks = f"/proc/{process.pid}/task"
    try:
        if HAS_PROC and os.path.exists(f"{tasks}/{process.pid}/children"):
            pids = [int(pid) for task in names_in(tasks) or () for pid in read(f"{tasks}/{task}/children").split()]
            found = [child for pid in pids if (child := process_of(pid))]
        else:
            found = process.children() if may_scan else []
    except psutil.Error:
        return []
    return [child for child in found if child.pid != os.getpid()]


def descendants(process: psutil.Process, may_scan: bool = True) -> list[psutil.Process]:
    return [each for child in children(process, may_scan) for each in (child, *descendants(child, may_scan))]


def process_of(pid: int) -> psutil.Process | None:
    try:
        return psutil.Process(pid)
    except (psutil.Error, OverflowError):
        return None


def command_of(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except (psutil.Error, OSError):
        return []


def name_of(process: psutil.Process) -> str:
    try:
        return process.name().lower().removesuffix(".exe")
    except (psutil.Error, OSError):
        return ""


def argument(command: list[str], flag: str) -> str:
    return command[command.index(flag) + 1] if flag in command[:-1] else ""
