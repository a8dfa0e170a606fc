"""A child process that measures how fast the CPU reads memory, and answers with GB/s, or None on a busy machine."""

import ctypes
import mmap
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec
import psutil

from backends.system.ipc import pack, payloads, private_output

_PASS_S = 0.15
_LOOK_S = 0.1
_LONGEST_FILL_S = 1.0
_FILL_STEP_BYTES = 2**22
_MOST_OTHER_LOAD = 0.15
"""Of all cores."""
_LEAST_OWN_TIME = 0.85
"""Of the time that the threads would have had with a core each."""

_Pass = Callable[[int, int], int]
"""Goes over the memory at an address, of a size, once. Returns the bytes that this moved."""


def _searcher() -> _Pass:
    library = ctypes.CDLL("msvcrt" if sys.platform == "win32" else None)
    library.memchr.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)

    def search(address: int, size: int) -> int:
        library.memchr(address, 0, size)
        return size

    return search


def _copy(address: int, size: int) -> int:
    """Some C libraries search a byte at a time, but all of them copy at full speed. Half is read and half written."""
    ctypes.memmove(address, address + size // 2, size // 2)
    return size


def _others_s() -> float:
    times = psutil.cpu_times()
    return times.user + times.system + getattr(times, "nice", 0) - time.process_time()


def _is_busy(others_before_s: float, seconds: float) -> bool:
    return _others_s() - others_before_s > _MOST_OTHER_LOAD * seconds * (psutil.cpu_count() or 1)


def _fill(address: int, size: int, deadline: float) -> bool:
    """A page that was never written is not in memory, and reads from the CPU's cache."""
    for start in range(0, size, _FILL_STEP_BYTES):
        if time.perf_counter() > deadline:
            return False
        ctypes.memset(address + start, 1, min(_FILL_STEP_BYTES, size - start))
    return True


def _speed_gbps(pool: ThreadPoolExecutor, addresses: list[int], size: int, one_pass: _Pass) -> float | None:
    """None where the threads did not get their cores."""
    together = threading.Barrier(len(addresses))

    def work(address: int) -> tuple[int, float, float, float]:
        together.wait()
        moved, start, own_start_s = 0, time.perf_counter(), time.thread_time()
        while time.perf_counter() - start < _PASS_S:
            moved += one_pass(address, size)
        return moved, start, time.perf_counter(), time.thread_time() - own_start_s

    moved, starts, ends, own_s = zip(*pool.map(work, addresses), strict=True)
    if sum(own_s) < _LEAST_OWN_TIME * (sum(ends) - sum(starts)):
        return None
    return float(sum(moved) / (max(ends) - min(starts)) / 1e9)


def measure_gbps(threads: int, total_bytes: int) -> float | None:
    others_s = _others_s()
    time.sleep(_LOOK_S)
    if _is_busy(others_s, _LOOK_S):
        return None
    size = total_bytes // threads
    # Shared memory, which is the default, is slower to fill.
    private = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
    blocks = [mmap.mmap(-1, size, **private) for _ in range(threads)]
    addresses = [ctypes.addressof(ctypes.c_char.from_buffer(block)) for block in blocks]
    with ThreadPoolExecutor(threads) as pool:
        deadline = time.perf_counter() + _LONGEST_FILL_S
        if not all(pool.map(lambda address: _fill(address, size, deadline), addresses)):
            return None
        others_s, start = _others_s(), time.perf_counter()
        speeds = [_speed_gbps(pool, addresses, size, one_pass) for one_pass in (_searcher(), _copy)]
        if None in speeds or _is_busy(others_s, time.perf_counter() - start):
            return None
    return round(max(filter(None, speeds)), 1)


def main() -> None:
    output = private_output()
    for payload in payloads(sys.stdin.buffer):
        output.write(pack(measure_gbps(*msgspec.msgpack.decode(payload, type=tuple[int, int]))))
        output.flush()


if __name__ == "__main__":
    main()
