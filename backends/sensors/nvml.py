"""NVIDIA GPUs, through NVML. Drivers differ in what they support, so each reading fails alone."""

import ctypes
import sys
import time
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, ClassVar

from backends.model.readings import GpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpu_sample import GpuSample, degrees, megahertz, nvidia_limits, percent, watts
from backends.sensors.gpu_source import GpuSource

_UNAVAILABLE = 2**63
_LOAD_SPAN_S = 1
_MOST_GBPS = 100_000
_CAPTURED_CALLS = (
    ("Name", ()),
    ("PciInfo", ()),
    ("MemoryInfo", ()),
    ("MemoryInfo", ("nvmlMemory_v2",)),
    ("TemperatureV", ("NVML_TEMPERATURE_GPU",)),
    ("Temperature", ("NVML_TEMPERATURE_GPU",)),
    ("ClockInfo", ("NVML_CLOCK_SM",)),
    ("MaxClockInfo", ("NVML_CLOCK_SM",)),
    ("MaxClockInfo", ("NVML_CLOCK_MEM",)),
    ("MemoryBusWidth", ()),
    ("CurrentClocksEventReasons", ()),
    ("CurrentClocksThrottleReasons", ()),
    ("UtilizationRates", ()),
    ("PowerUsage", ()),
    ("EnforcedPowerLimit", ()),
    ("ComputeRunningProcesses", ()),
    ("GraphicsRunningProcesses", ()),
)
_CAPTURED_FIELDS = ("total", "used", "gpu", "usedGpuMemory", "bus", "device")


def _may_have_driver() -> bool:
    """The binding is slow to import, and opens the same library."""
    try:
        return sys.platform == "win32" or bool(ctypes.CDLL("libnvidia-ml.so.1"))
    except OSError:
        return False


def _plain(answer: Any) -> object:
    """One of the binding's answers as JSON holds it. Of a structure, only the fields that are read are kept."""
    if isinstance(answer, list):
        return [_plain(item) for item in answer]
    if isinstance(answer, int | str):
        return answer
    return {field: getattr(answer, field) for field in _CAPTURED_FIELDS if hasattr(answer, field)}


class Nvml(GpuSource):
    title = "NVIDIA"
    advice: ClassVar[Mapping[MissingCause, str]] = {
        MissingCause.GPU_UNREADABLE: "See that nvidia-smi works. After a driver update, restart."
    }

    def __init__(self, first_index: int) -> None:
        super().__init__(first_index)
        self._handles: dict[int, Any] = {}
        self._constants: dict[int, tuple[str, int | None, bool]] = {}
        self._bandwidths_gbps: dict[int, int | None] = {}
        self._addresses: dict[int, tuple[int, int]] = {}
        if not _may_have_driver():
            return
        import pynvml

        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
            self.count = pynvml.nvmlDeviceGetCount()
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
                self.fault = Missing(MissingCause.GPU_UNREADABLE, str(error))
        for place in range(self.count):
            handle = self._first(partial(pynvml.nvmlDeviceGetHandleByIndex, place))
            if handle is not None:
                self._handles[first_index + place] = handle
                self._constants[first_index + place] = self._read_constants(handle)
                self._bandwidths_gbps[first_index + place] = self._read_bandwidth_gbps(handle)
                if pci := self._first(partial(pynvml.nvmlDeviceGetPciInfo, handle)):
                    self._addresses[first_index + place] = (pci.bus, pci.device)

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        return [
            GpuSample(
                self._reading(index, handle),
                self._users(handle),
                load=partial(self._load, handle),
                pci_address=self._addresses.get(index),
            )
            for index, handle in self._handles.items()
        ]

    def driver(self) -> str:
        if not self._handles:
            return ""
        return self._first(self._nvml.nvmlSystemGetDriverVersion) or ""

    def capture(self) -> object:
        if not self._handles:
            return None
        gpus = [self._capture_gpu(handle) for handle in self._handles.values()]
        return {"driver": self.driver(), "gpus": gpus}

    def _capture_gpu(self, gpu: Any) -> dict[str, object]:
        """Each call's answer or error, by the call's name and its other arguments. Processes lose their ids."""
        answers: dict[str, object] = {}
        for name, constants in _CAPTURED_CALLS:
            key = " ".join((name, *constants))
            try:
                arguments = [getattr(self._nvml, constant) for constant in constants]
                answers[key] = _plain(getattr(self._nvml, f"nvmlDeviceGet{name}")(gpu, *arguments))
            except self._nvml.NVMLError as error:
                answers[key] = {"error": error.value}
            except (AttributeError, UnicodeDecodeError):
                continue
        return answers

    def _read_constants(self, gpu: Any) -> tuple[str, int | None, bool]:
        """Its name, its highest clock, and whether it has no memory of its own."""
        nvml = self._nvml
        try:
            unified = nvml.nvmlDeviceGetMemoryInfo(gpu).total == 0
        except nvml.NVMLError as error:
            unified = error.value == nvml.NVML_ERROR_NOT_SUPPORTED
        name = self._first(lambda: nvml.nvmlDeviceGetName(gpu)) or "NVIDIA GPU"
        return name, megahertz(self._first(lambda: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_SM))), unified

    def _read_bandwidth_gbps(self, gpu: Any) -> int | None:
        """The bus moves its width twice in each cycle of the memory's clock."""
        nvml = self._nvml
        width_bits = self._first(lambda: nvml.nvmlDeviceGetMemoryBusWidth(gpu))
        clock_mhz = self._first(lambda: nvml.nvmlDeviceGetMaxClockInfo(gpu, nvml.NVML_CLOCK_MEM))
        gbps = round((width_bits or 0) / 8 * 2 * (clock_mhz or 0) / 1000)
        return gbps if 0 < gbps < _MOST_GBPS else None

    def _reading(self, index: int, gpu: Any) -> GpuReading:
        nvml, (name, max_clock, unified) = self._nvml, self._constants[index]
        # The newer call leaves out what the driver reserves, as nvidia-smi does.
        memory = self._first(
            lambda: nvml.nvmlDeviceGetMemoryInfo(gpu, nvml.nvmlMemory_v2),
            lambda: nvml.nvmlDeviceGetMemoryInfo(gpu),
        )
        has_memory = memory is not None and memory.total > 0
        reasons = self._first(
            lambda: nvml.nvmlDeviceGetCurrentClocksEventReasons(gpu),
            lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
        )
        temp = self._first(
            lambda: nvml.nvmlDeviceGetTemperatureV(gpu, nvml.NVML_TEMPERATURE_GPU),
            lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        )
        return GpuReading(
            index=index,
            name=name,
            temp_c=degrees(temp),
            clock_mhz=megahertz(self._first(lambda: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM))),
            max_clock_mhz=max_clock,
            used_bytes=memory.used if has_memory else None,
            total_bytes=memory.total if has_memory else None,
            limits=nvidia_limits(reasons),
            busy_percent=percent(self._first(lambda: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu)),
            unified=unified and not has_memory,
            power_w=watts(self._first(lambda: nvml.nvmlDeviceGetPowerUsage(gpu)), 1000),
            power_limit_w=watts(self._first(lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu)), 1000),
            bandwidth_gbps=self._bandwidths_gbps[index],
        )

    def _users(self, gpu: Any) -> dict[int, int | None]:
        compute = self._first(lambda: self._nvml.nvmlDeviceGetComputeRunningProcesses(gpu)) or []
        graphics = self._first(lambda: self._nvml.nvmlDeviceGetGraphicsRunningProcesses(gpu)) or []
        # A process in both lists holds its memory once.
        users: dict[int, int | None] = {}
        for user in (*graphics, *compute):
            used = user.usedGpuMemory
            users[user.pid] = used if used is not None and used < _UNAVAILABLE else users.get(user.pid)
        return users

    def _load(self, gpu: Any) -> dict[int, int] | None:
        try:
            samples = self._nvml.nvmlDeviceGetProcessUtilization(gpu, int((time.time() - _LOAD_SPAN_S) * 1e6))
        except self._nvml.NVMLError as error:
            # This is how the driver says that no process has used the GPU in that time.
            return {} if error.value == self._nvml.NVML_ERROR_NOT_FOUND else None
        return {sample.pid: percent(sample.smUtil) or 0 for sample in samples}

    def _first(self, *calls: Callable[[], Any]) -> Any:
        """The first answer that the driver and this release of the binding can give."""
        for call in calls:
            try:
                return call()
            except (self._nvml.NVMLError, AttributeError, UnicodeDecodeError):
                continue
        return None
