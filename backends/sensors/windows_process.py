"""The child process that calls Windows' libraries. Its gauges are the fields of `WindowsReadings`."""

import ctypes
import sys

from backends.sensors.native_process import GaugeKinds, Load, Refused, serve
from backends.sensors.windows_adapters import Adapters, Integrated, Sensors
from backends.sensors.windows_counters import Engines, Memory, Processor

_POWER_STATUS_BYTES, _SAVER_OFFSET = 12, 3
_NO_ERROR_DIALOGS = 0x8003


class BatterySaver:
    def __init__(self, load: Load) -> None:
        self._get_status = load("kernel32").function("GetSystemPowerStatus", ctypes.c_int32, ctypes.c_void_p)

    def read(self, pids: list[int]) -> int:
        status = ctypes.create_string_buffer(_POWER_STATUS_BYTES)
        if not self._get_status(status):
            raise Refused("GetSystemPowerStatus failed")
        return status.raw[_SAVER_OFFSET]


GAUGES: GaugeKinds = {
    "adapters": Adapters,
    "integrated": Integrated,
    "sensors": Sensors,
    "battery_saver": BatterySaver,
    "memory": Memory,
    "engines": Engines,
    "processor": Processor,
}

if __name__ == "__main__":
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetErrorMode(_NO_ERROR_DIALOGS)
    serve(GAUGES)
