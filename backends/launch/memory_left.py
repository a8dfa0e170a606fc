"""How much memory the machine, and any control group that llmduel runs in, can still give out.

Mapped files count as free, as the kernel can drop them. So a model that is larger than the memory is no shortage.
"""

import contextlib
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from backends.system.procfs import control_groups, read, read_number

_RESERVE_SHARE, _LEAST_RESERVE, _MOST_RESERVE = 0.04, 64 * 2**20, 2**30
_SWAP_SHARE = 0.25
"""Of the memory. Idle programs can give up about so much to swap; beyond it, the machine thrashes."""
_TIGHT_SHARE = 1 / 3
"""Swap is counted from when less than this share of the memory is available."""
_FILE_PAGES = {
    "memory.max": re.compile(rb"(?m)^(?:in)?active_file (\d+)"),
    "memory.limit_in_bytes": re.compile(rb"(?m)^total_(?:in)?active_file (\d+)"),
}
_ZFS_SIZES = re.compile(rb"(?m)^(size|c_min) +\d+ +(\d+)")


class Left(NamedTuple):
    """The memory that is left in one place."""

    total_bytes: int
    available_bytes: int
    swap_bytes: int = 0
    """How much more may go to swap. It is negative once too much has."""
    in_group: bool = False

    @property
    def spare_bytes(self) -> int:
        """What can be taken before only a reserve is left, which gives the guard time to act."""
        reserve = min(max(_RESERVE_SHARE * self.total_bytes, _LEAST_RESERVE), _MOST_RESERVE)
        return self.available_bytes + self.swap_bytes - round(reserve)


class _Group(NamedTuple):
    folder: Path
    limit_file: str
    limit_bytes: int

    def available_bytes(self) -> int | None:
        used = read_number(self.folder / "memory.current") or read_number(self.folder / "memory.usage_in_bytes")
        file_pages = _FILE_PAGES[self.limit_file].findall(read(self.folder / "memory.stat"))
        # Without the files' share, a mapped model would pass for a shortage.
        if used is None or not file_pages:
            return None
        return max(0, self.limit_bytes - used + sum(map(int, file_pages)))

    def swap_left_bytes(self) -> int | None:
        """None where its swap has no limit."""
        if (most := read_number(self.folder / "memory.swap.max")) is not None:
            return most - (read_number(self.folder / "memory.swap.current") or 0)
        if (with_swap := read_number(self.folder / "memory.memsw.limit_in_bytes")) is None:
            return None
        used, both = (read_number(self.folder / f"memory.{kind}usage_in_bytes") or 0 for kind in ("", "memsw."))
        return with_swap - self.limit_bytes - max(0, both - used)


class MemoryLeft:
    def __init__(self, root: Path = Path("/")) -> None:
        self._zfs_stats = root / "proc/spl/kstat/zfs/arcstats"
        machine_bytes = psutil.virtual_memory().total
        self._groups = [
            _Group(folder, name, limit)
            for folder in control_groups(os.getpid(), root)
            for name in _FILE_PAGES
            if (limit := read_number(folder / name)) and limit < machine_bytes
        ]
        self._least_swap_used: int | None = None

    def read(self) -> Left:
        """The place that has the least to spare."""
        memory = psutil.virtual_memory()
        places: list[tuple[Left, _Group | None]] = [(Left(memory.total, memory.available + self._zfs_cache()), None)]
        for group in self._groups:
            if (available := group.available_bytes()) is not None:
                places.append((Left(group.limit_bytes, available, in_group=True), group))
        if all(left.available_bytes > _TIGHT_SHARE * left.total_bytes for left, _ in places):
            self._least_swap_used = None
            return min((left for left, _ in places), key=lambda left: left.spare_bytes)
        swapped, swap_free = self._swap()
        found = []
        for left, within in places:
            own_swap = within.swap_left_bytes() if within else None
            limits = [round(_SWAP_SHARE * left.total_bytes) - swapped, swap_free, own_swap]
            found.append(left._replace(swap_bytes=min(limit for limit in limits if limit is not None)))
        return min(found, key=lambda left: left.spare_bytes)

    def _swap(self) -> tuple[int, int | None]:
        """What has gone to swap since memory became tight, and the swap that is free. macOS adds swap as it needs."""
        with contextlib.suppress(OSError, RuntimeError):
            swap = psutil.swap_memory()
            if self._least_swap_used is None or swap.used < self._least_swap_used:
                self._least_swap_used = swap.used
            return swap.used - self._least_swap_used, None if sys.platform == "darwin" else swap.free
        return 0, None

    def _zfs_cache(self) -> int:
        """ZFS gives its cache back as the page cache does, but Linux does not count it as available."""
        sizes = {name: int(size) for name, size in _ZFS_SIZES.findall(read(self._zfs_stats))}
        return max(0, sizes.get(b"size", 0) - sizes.get(b"c_min", 0))
