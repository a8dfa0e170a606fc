"""The child process that calls macOS's libraries. Its gauges are the fields of `AppleReadings`."""

import contextlib
import ctypes
import errno
import struct
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import psutil

from backends.sensors.apple_iokit import ClockTables, Service, Utilisation, cpu_temperatures, gpu_temperatures
from backends.sensors.apple_ioreport import cpu_states, gpu_energy, gpu_states
from backends.sensors.apple_readings import Chip
from backends.sensors.native_process import GaugeKinds, Load, Refused, check, serve

_THERMAL_PRESSURE = b"com.apple.system.thermalpressurelevel"
_USAGE = struct.Struct("<72xQ16x")
"""The first flavour of a process's resource usage, of which only the footprint is read."""


class _Sysctl:
    def __init__(self, load: Load) -> None:
        self._by_name = load("libSystem").function(
            "sysctlbyname", c_int32, c_char_p, c_void_p, POINTER(c_size_t), c_void_p, c_size_t
        )

    def data(self, name: str) -> bytes:
        buffer, size = ctypes.create_string_buffer(256), c_size_t(256)
        failed = self._by_name(name.encode(), buffer, byref(size), None, 0)
        return b"" if failed else buffer.raw[: size.value]

    def number(self, name: str) -> int | None:
        data = self.data(name)
        return int.from_bytes(data, "little") if data else None


class _ObjectiveC:
    def __init__(self, load: Load) -> None:
        self._runtime = load("libobjc")
        self.class_named = self._runtime.function("objc_getClass", c_void_p, c_char_p)
        self._selector = self._runtime.function("sel_registerName", c_void_p, c_char_p)
        self._responds = self._runtime.function("objc_msgSend", c_bool, c_void_p, c_void_p, c_void_p)

    def send(self, receiver: int | None, message: str, result: Any = c_void_p) -> Any:
        """A message that the receiver does not know would end the process, so it is asked first."""
        selector = self._selector(message.encode())
        if not receiver or not self._responds(receiver, self._selector(b"respondsToSelector:"), selector):
            raise Refused(f"macOS has no {message}")
        return self._runtime.function("objc_msgSend", result, c_void_p, c_void_p)(receiver, selector)


class ChipFacts:
    def __init__(self, load: Load) -> None:
        self._load, self._sysctl = load, _Sysctl(load)

    def read(self, pids: list[int]) -> Chip:
        name, cores = "", None
        # A virtual machine has no such GPU.
        with contextlib.suppress(Refused):
            gpu = Service(self._load, "AGXAccelerator")
            with gpu.value_of("model") as model, gpu.value_of("gpu-core-count") as count:
                name, cores = gpu.foundation.text(model), gpu.foundation.number(count)
        brand = self._sysctl.data("machdep.cpu.brand_string").rstrip(b"\0").decode(errors="replace")
        return Chip(name or brand, cores, self._sysctl.number("hw.memsize"))


class ThermalPressure:
    def __init__(self, load: Load) -> None:
        bind = load("libSystem").function
        register = bind("notify_register_check", c_uint32, c_char_p, POINTER(c_int32))
        self._get_state = bind("notify_get_state", c_uint32, c_int32, POINTER(c_uint64))
        self._token = c_int32()
        check("notify_register_check", register(_THERMAL_PRESSURE, byref(self._token)))

    def read(self, pids: list[int]) -> int:
        level = c_uint64()
        check("notify_get_state", self._get_state(self._token, byref(level)))
        return level.value


class MemoryPressure:
    def __init__(self, load: Load) -> None:
        self._sysctl = _Sysctl(load)

    def read(self, pids: list[int]) -> int | None:
        return self._sysctl.number("kern.memorystatus_vm_pressure_level")


class Swap:
    def read(self, pids: list[int]) -> int:
        return psutil.swap_memory().used


class Footprints:
    def __init__(self, load: Load) -> None:
        self._get_usage = load("libSystem").function("proc_pid_rusage", c_int32, c_int32, c_int32, c_void_p)

    def read(self, pids: list[int]) -> dict[int, int]:
        footprints = {}
        usage = ctypes.create_string_buffer(_USAGE.size)
        for pid in pids:
            if not self._get_usage(pid, 0, usage):
                (footprints[pid],) = _USAGE.unpack(usage.raw)
            elif ctypes.get_errno() == errno.ESRCH:
                footprints[pid] = 0
        return footprints


class LowPowerMode:
    def __init__(self, load: Load) -> None:
        load("Foundation")
        self._runtime = _ObjectiveC(load)
        self._process = self._runtime.send(self._runtime.class_named(b"NSProcessInfo"), "processInfo")

    def read(self, pids: list[int]) -> bool:
        return bool(self._runtime.send(self._process, "isLowPowerModeEnabled", c_bool))


class WiredLimit:
    def __init__(self, load: Load) -> None:
        # The call for the default device gives none to a program that has not loaded Core Graphics.
        self._copy_devices = load("Metal").function("MTLCopyAllDevices", c_void_p)
        self._runtime = _ObjectiveC(load)

    def read(self, pids: list[int]) -> int:
        device = self._runtime.send(self._copy_devices(), "firstObject")
        return int(self._runtime.send(device, "recommendedMaxWorkingSetSize", c_uint64))


GAUGES: GaugeKinds = {
    "chip": ChipFacts,
    "thermal_pressure": ThermalPressure,
    "memory_pressure": MemoryPressure,
    "swap_used_bytes": lambda load: Swap(),
    "footprints": Footprints,
    "low_power_mode": LowPowerMode,
    "utilisation_percent": Utilisation,
    "clock_tables": ClockTables,
    "gpu_energy": gpu_energy,
    "gpu_states": gpu_states,
    "cpu_states": cpu_states,
    "wired_limit_bytes": WiredLimit,
    "gpu_temperatures": gpu_temperatures,
    "cpu_temperatures": cpu_temperatures,
}

if __name__ == "__main__":
    serve(GAUGES)
