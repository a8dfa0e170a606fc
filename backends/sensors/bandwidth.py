"""The bandwidth of this machine's memory. It is measured once, and kept in the cache."""

import asyncio
import hashlib
import math
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from backends.sensors.cpu_name import cpu_name
from backends.system.files import cache_folder, write_whole
from backends.system.ipc import Child

_LONGEST_S = 1.9
_THREAD_BYTES, _LEAST_BYTES, _MOST_BYTES = 2**26, 2**29, 2**31
"""What is read must be far larger than the CPU's caches."""
_MOST_OF_FREE = 0.5


class _Kept(msgspec.Struct):
    gbps: float


def usable_cores(core_limit: float | None = None) -> int:
    """The physical cores, or as many as a container or an affinity mask leaves."""
    cores = psutil.cpu_count(logical=False) or psutil.cpu_count() or 1
    with suppress(AttributeError, psutil.Error):
        cores = min(cores, len(psutil.Process().cpu_affinity()))
    return max(1, min(cores, math.floor(core_limit or cores)))


def _file(cores: int) -> Path:
    """Machines may share a home folder, and a machine may get other memory."""
    machine = f"{cpu_name()} {cores} {round(psutil.virtual_memory().total / 2**30)}"
    return cache_folder() / "bandwidth" / f"{hashlib.sha256(machine.encode()).hexdigest()[:8]}.json"


def kept_gbps(cores: int) -> float | None:
    try:
        gbps = msgspec.json.decode(_file(cores).read_bytes(), type=_Kept).gbps
    except (OSError, msgspec.DecodeError):
        return None
    return gbps if gbps > 0 else None


def keep_gbps(cores: int, gbps: float) -> None:
    with suppress(OSError):
        _file(cores).parent.mkdir(parents=True, exist_ok=True)
        write_whole(_file(cores), msgspec.json.encode(_Kept(gbps)))


async def measure_gbps(cores: int, free_bytes: int | None = None) -> float | None:
    """None on a machine that is busy, or so short of memory that the measurement could push a model out."""
    total_bytes = min(_MOST_BYTES, max(_LEAST_BYTES, cores * _THREAD_BYTES))
    available = psutil.virtual_memory().available
    if total_bytes > _MOST_OF_FREE * (available if free_bytes is None else min(available, free_bytes)):
        return None
    child = await Child.start("backends.sensors.bandwidth_process")
    try:
        child.send((cores, total_bytes))
        answer = await asyncio.wait_for(child.receive(), _LONGEST_S)
    except TimeoutError:
        return None
    finally:
        await child.stop()
    gbps: float | None = msgspec.msgpack.decode(answer) if answer else None
    return gbps
