"""Windows' performance counters, through PDH. This runs in the child process."""

import ctypes
import math
import struct
import time
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint32, c_void_p

from backends.sensors.native_process import FIRST_SPAN_S, Load, Refused, check
from backends.sensors.windows_readings import Counter, MemoryCounters, ProcessorCounters

_AS_UNCAPPED_DOUBLE = 0x200 | 0x8000
_VALID = (0, 1)
_MORE_DATA = 0x800007D2
_ITEM = struct.Struct("<QI4xd")
"""The address of the instance's name, the status and the value. The names follow the items, in the same buffer."""
_LONGEST_NAME_BYTES = 512


class _Counters:
    """One query, which stays open: a rate is worked out between two collections."""

    def __init__(self, load: Load, *paths: str) -> None:
        pdh = load("pdh")
        open_query = pdh.function("PdhOpenQueryW", c_uint32, c_void_p, c_size_t, POINTER(c_void_p))
        # Windows translates the counters' names, and only this call takes the English ones everywhere.
        add = pdh.function("PdhAddEnglishCounterW", c_uint32, c_void_p, c_char_p, c_size_t, POINTER(c_void_p))
        self._collect = pdh.function("PdhCollectQueryData", c_uint32, c_void_p)
        self._format = pdh.function(
            "PdhGetFormattedCounterArrayW", c_uint32, c_void_p, c_uint32, POINTER(c_uint32), POINTER(c_uint32), c_void_p
        )
        self._query = c_void_p()
        check("PdhOpenQuery", open_query(None, 0, byref(self._query)))
        self._handles = [c_void_p() for _ in paths]
        statuses = [
            add(self._query, f"{path}\0".encode("utf-16-le"), 0, byref(handle))
            for path, handle in zip(paths, self._handles, strict=True)
        ]
        if all(statuses):
            check("PdhAddEnglishCounter", statuses[0])

    def take_first_sample(self) -> None:
        self._collect(self._query)
        time.sleep(FIRST_SPAN_S)

    def read(self, zeros: bool = True) -> list[Counter | None]:
        """Each counter's instances, or None for a counter that gave nothing valid."""
        check("PdhCollectQueryData", self._collect(self._query))
        return [self._instances(handle, zeros) if handle else None for handle in self._handles]

    def _instances(self, handle: c_void_p, zeros: bool) -> Counter | None:
        size, count = c_uint32(), c_uint32()
        if self._format(handle, _AS_UNCAPPED_DOUBLE, byref(size), byref(count), None) != _MORE_DATA:
            return None
        buffer = ctypes.create_string_buffer(size.value)
        if self._format(handle, _AS_UNCAPPED_DOUBLE, byref(size), byref(count), buffer):
            return None
        data, start = buffer.raw, ctypes.addressof(buffer)
        valid = [
            (address - start, value)
            for address, status, value in _ITEM.iter_unpack(data[: count.value * _ITEM.size])
            if status in _VALID and math.isfinite(value) and start <= address < start + len(data)
        ]
        if not valid:
            return None
        return [(_name(data, offset), value) for offset, value in valid if value or zeros]


def _name(data: bytes, offset: int) -> str:
    return data[offset : offset + _LONGEST_NAME_BYTES].decode("utf-16-le", "replace").partition("\0")[0]


class Memory:
    def __init__(self, load: Load) -> None:
        self._counters = _Counters(
            load,
            r"\GPU Process Memory(*)\Dedicated Usage",
            r"\GPU Process Memory(*)\Shared Usage",
            r"\GPU Adapter Memory(*)\Dedicated Usage",
            r"\GPU Adapter Memory(*)\Shared Usage",
        )

    def read(self, pids: list[int]) -> MemoryCounters:
        counters = self._counters.read()
        if counters[0] is None:
            raise Refused("the counters list no process")
        return MemoryCounters(*(counter or [] for counter in counters))


class Engines:
    def __init__(self, load: Load) -> None:
        self._counters = _Counters(load, r"\GPU Engine(*)\Utilization Percentage")
        self._counters.take_first_sample()

    def read(self, pids: list[int]) -> Counter | None:
        # There is an instance for every engine and process, and nearly all are idle.
        return self._counters.read(zeros=False)[0]


class Processor:
    def __init__(self, load: Load) -> None:
        names = ("Processor Frequency", "% Processor Performance", "% Performance Limit")
        self._counters = _Counters(load, *(rf"\Processor Information(*)\{name}" for name in names))
        self._counters.take_first_sample()

    def read(self, pids: list[int]) -> ProcessorCounters:
        return ProcessorCounters(*(dict(counter or ()).get("_Total") for counter in self._counters.read()))
