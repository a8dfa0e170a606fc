"""NVIDIA cards, through NVML. Drivers differ in what they support, so each reading fails alone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from backends.events import GpuReading

NO_GPU = "no GPU"
# By number, because the constants' names differ between releases of the binding.
_LIMIT_BITS = {"thermal": 0x60, "power": 0x84, "hardware": 0x8, "idle": 0x1}
_UNAVAILABLE = 2**63


@dataclass(frozen=True)
class Card:
    reading: GpuReading
    users: dict[int, int | None] = field(default_factory=dict)
    """The bytes that each process holds; None where the driver does not say."""


class Nvml:
    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        self._handles: dict[int, Any] = {}
        self.missing = NO_GPU
        """Why there are no cards, when there are none."""
        try:
            pynvml.nvmlInit()
            count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                self.missing = f"GPU unreadable: {error}"
            return
        for index in range(count):
            if (handle := self._first(lambda: pynvml.nvmlDeviceGetHandleByIndex(index))) is not None:  # noqa: B023
                self._handles[index] = handle

    def read(self) -> list[Card]:
        return [Card(self._reading(index, handle), self._users(handle)) for index, handle in self._handles.items()]

    def driver(self) -> str:
        return (self._handles and self._first(self._nvml.nvmlSystemGetDriverVersion)) or ""

    def _reading(self, index: int, card: Any) -> GpuReading:
        nvml = self._nvml
        # The newer call leaves out what the driver reserves, as nvidia-smi does.
        memory = self._first(
            lambda: nvml.nvmlDeviceGetMemoryInfo(card, version=nvml.nvmlMemory_v2),
            lambda: nvml.nvmlDeviceGetMemoryInfo(card),
        )
        has_memory = memory is not None and memory.total > 0
        reasons = self._first(
            lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(card),
            lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(card),
        )
        return GpuReading(
            index=index,
            name=self._first(lambda: nvml.nvmlDeviceGetName(card)) or "NVIDIA GPU",
            temp_c=self._first(
                lambda: nvml.nvmlDeviceGetTemperatureV(card, nvml.NVML_TEMPERATURE_GPU),
                lambda: nvml.nvmlDeviceGetTemperature(card, nvml.NVML_TEMPERATURE_GPU),
            ),
            clock_mhz=self._first(lambda: nvml.nvmlDeviceGetClockInfo(card, nvml.NVML_CLOCK_SM)),
            max_clock_mhz=self._first(lambda: nvml.nvmlDeviceGetMaxClockInfo(card, nvml.NVML_CLOCK_SM)),
            used_bytes=memory.used if has_memory else None,
            total_bytes=memory.total if has_memory else None,
            limits=None if reasons is None else tuple(name for name, bits in _LIMIT_BITS.items() if reasons & bits),
        )

    def _users(self, card: Any) -> dict[int, int | None]:
        compute = self._first(lambda: self._nvml.nvmlDeviceGetComputeRunningProcesses(card)) or []
        graphics = self._first(lambda: self._nvml.nvmlDeviceGetGraphicsRunningProcesses(card)) or []
        # A process in both lists holds its memory once.
        users: dict[int, int | None] = {}
        for user in (*graphics, *compute):
            used = user.usedGpuMemory
            users[user.pid] = used if used is not None and used < _UNAVAILABLE else users.get(user.pid)
        return users

    def _first(self, *calls: Callable[[], Any]) -> Any:
        """The first answer that the driver and this release of the binding can give."""
        for call in calls:
            try:
                return call()
            except (self._nvml.NVMLError, AttributeError, UnicodeDecodeError):
                continue
        return None
