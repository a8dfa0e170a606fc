"""The I/O registry and the system management controller (SMC) of a Mac. This runs in the child process."""

import contextlib
import ctypes
import functools
import math
import struct
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_uint8, c_uint32, c_void_p

from backends.sensors.apple_foundation import Foundation, Object
from backends.sensors.apple_readings import CPU_TABLE, GPU_TABLE
from backends.sensors.native_process import Load, Refused, check

_NAME_BYTES = 128
_SMC_METHOD = 2
_READ_VALUE, _READ_KEY_AT, _READ_KIND = 5, 8, 9
_MOST_KEYS = 20_000
_MOST_SENSORS = 16
"""A large chip has over a hundred, and each is a call to the controller."""


class Service:
    """The first entry in the registry that is of this class and, if one is given, has this name."""

    def __init__(self, load: Load, kind: str, name: str = "") -> None:
        self.foundation = Foundation(load)
        bind = load("IOKit").function
        matching = bind("IOServiceMatching", c_void_p, c_char_p)
        find = bind("IOServiceGetMatchingServices", c_int32, c_uint32, c_void_p, POINTER(c_uint32))
        following = bind("IOIteratorNext", c_uint32, c_uint32)
        get_name = bind("IORegistryEntryGetName", c_int32, c_uint32, c_char_p)
        release = bind("IOObjectRelease", c_int32, c_uint32)
        self._copy = bind("IORegistryEntryCreateCFProperty", c_void_p, c_uint32, c_void_p, c_void_p, c_uint32)
        entries, found_name = c_uint32(), ctypes.create_string_buffer(_NAME_BYTES)
        check("IOServiceGetMatchingServices", find(0, matching(kind.encode()), byref(entries)))
        while entry := following(entries):
            if not name or (not get_name(entry, found_name) and found_name.value == name.encode()):
                break
            release(entry)
        release(entries)
        if not entry:
            raise Refused(f"the registry has no {name or kind}")
        self.entry: int = entry

    def value_of(self, key: str) -> contextlib.AbstractContextManager[Object]:
        return self.foundation.releasing(self._copy(self.entry, self.foundation.string(key), None, 0))


class Utilisation:
    def __init__(self, load: Load) -> None:
        self._gpu = Service(load, "AGXAccelerator")

    def read(self, pids: list[int]) -> int | None:
        foundation = self._gpu.foundation
        with self._gpu.value_of("PerformanceStatistics") as statistics:
            return foundation.number(foundation.get(statistics, "Device Utilization %"))


class ClockTables:
    def __init__(self, load: Load) -> None:
        self._power_manager = Service(load, "AppleARMIODevice", "pmgr")

    def read(self, pids: list[int]) -> dict[str, list[int]]:
        tables = {}
        for name in (GPU_TABLE, CPU_TABLE):
            with self._power_manager.value_of(name) as value:
                pairs = self._power_manager.foundation.data(value)
            if len(pairs) % 8 == 0:
                tables[name] = [clock for clock, _voltage in struct.iter_unpack("<II", pairs)]
        return tables


class _Message(ctypes.Structure):
    """A question to the controller, or its answer: 80 bytes. A key and a type are four letters, as one number."""

    _fields_ = (
        ("key", c_uint32),
        ("version_and_limits", c_uint8 * 24),
        ("size", c_uint32),
        ("type", c_uint32),
        ("attributes", c_uint32),
        ("result", c_uint8),
        ("status", c_uint8),
        ("command", c_uint8),
        ("place", c_uint32),
        ("value", c_uint8 * 32),
    )


def _code(letters: str) -> int:
    return int.from_bytes(letters.encode("latin-1"), "big")


class _Controller:
    def __init__(self, load: Load) -> None:
        bind = load("IOKit").function
        connect = bind("IOServiceOpen", c_int32, c_uint32, c_uint32, c_uint32, POINTER(c_uint32))
        self._call = bind(
            "IOConnectCallStructMethod", c_int32, c_uint32, c_uint32, c_void_p, c_size_t, c_void_p, POINTER(c_size_t)
        )
        this_task = load("libSystem").function("mach_task_self", c_uint32)()
        endpoint = Service(load, "AppleSMC", "AppleSMCKeysEndpoint")
        self._connection = c_uint32()
        check("IOServiceOpen", connect(endpoint.entry, this_task, 0, byref(self._connection)))

    def keys(self) -> list[str]:
        count = self.value(self.question("#KEY", "ui32"))
        if count is None:
            raise Refused("the SMC does not list its keys")
        places = range(min(int.from_bytes(count, "big"), _MOST_KEYS))
        answers = (self._ask(_Message(command=_READ_KEY_AT, place=place)) for place in places)
        return [answer.key.to_bytes(4, "big").decode("latin-1") for answer in answers if answer]

    def question(self, key: str, kind: str) -> _Message | None:
        """The message that reads this key, if it holds four bytes of this type."""
        found = self._ask(_Message(key=_code(key), command=_READ_KIND))
        if not found or (found.size, found.type) != (4, _code(kind)):
            return None
        return _Message(key=_code(key), size=4, type=found.type, attributes=found.attributes, command=_READ_VALUE)

    def value(self, question: _Message | None) -> bytes | None:
        answer = self._ask(question) if question else None
        return bytes(answer.value[:4]) if answer else None

    def _ask(self, question: _Message) -> _Message | None:
        answer, size = _Message(), c_size_t(ctypes.sizeof(_Message))
        status = self._call(self._connection, _SMC_METHOD, byref(question), size.value, byref(answer), byref(size))
        return None if status or answer.result else answer


class _Temperatures:
    _keys: list[str] | None = None
    """All the controller's keys. There are thousands, so the GPU's and the CPU's gauges share one listing."""

    def __init__(self, prefixes: tuple[str, ...], load: Load) -> None:
        self._controller = _Controller(load)
        if _Temperatures._keys is None:
            _Temperatures._keys = self._controller.keys()
        questions = {key: self._controller.question(key, "flt ") for key in _Temperatures._keys if key[:2] in prefixes}
        sensors = [key for key, question in questions.items() if question]
        if not sensors:
            raise Refused("the SMC has no such sensor")
        step = math.ceil(len(sensors) / _MOST_SENSORS)
        self._questions = {key: questions[key] for key in sensors[::step]}

    def read(self, pids: list[int]) -> dict[str, float]:
        values = {key: self._controller.value(question) for key, question in self._questions.items()}
        temperatures = {key: struct.unpack("<f", value)[0] for key, value in values.items() if value}
        return {key: round(degrees, 2) for key, degrees in temperatures.items() if math.isfinite(degrees)}


gpu_temperatures = functools.partial(_Temperatures, ("Tg",))
cpu_temperatures = functools.partial(_Temperatures, ("Tp", "Te"))
