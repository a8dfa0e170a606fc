"""The small files of /proc and /sys. Any of them may be absent, forbidden, or fail while a device sleeps."""

import os
from collections.abc import Iterator
from pathlib import Path

_MOST_BYTES = 16384


def read(path: str | os.PathLike[str]) -> bytes:
    """Empty where it cannot be read. Unbuffered, as `open` would cost more than the reading."""
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            return os.read(file, _MOST_BYTES)
        finally:
            os.close(file)
    except OSError:
        return b""


def read_number(path: str | os.PathLike[str]) -> int | None:
    try:
        return int(read(path))
    except ValueError:
        return None


def read_whole(path: str | os.PathLike[str]) -> str:
    """For tables, which the kernel gives a page at a time."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def names_in(folder: str | os.PathLike[str]) -> list[str] | None:
    try:
        return os.listdir(folder)
    except OSError:
        return None


def control_groups(pid: int, root: Path = Path("/")) -> Iterator[Path]:
    """The folders of a process's control group and all above it, of cgroup v1 and v2: the tightest limit holds."""
    for line in read(root / f"proc/{pid}/cgroup").decode(errors="replace").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not {"", "cpu", "memory"}.isdisjoint(controllers.split(",")):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))
