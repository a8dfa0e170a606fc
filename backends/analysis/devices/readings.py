"""Which sensors speak for a side."""

from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading
from backends.model.requests import Side

_HOLDS_A_MODEL = 256 * 2**20
_RESTING_PERCENT = 10


def gpus_of(reading: SensorsRead, *sides: Side) -> list[GpuReading]:
    """The GPUs that these sides use. An exporter does not say who uses one, so each that holds something counts."""
    used = {index for side in sides if side in reading.memory for index in reading.memory[side].gpus}
    gpus = [gpu for gpu in reading.gpus if gpu.index in used]
    for exporter in reading.exporters_of(*sides):
        holding = [gpu for gpu in exporter.gpus if gpu.used_bytes is None or gpu.used_bytes >= _HOLDS_A_MODEL]
        gpus += holding or exporter.gpus
    return gpus


def cpus_of(reading: SensorsRead, *sides: Side) -> dict[str, CpuReading]:
    """The CPUs of the sides that have no GPU, by exporter. This machine's has the empty name."""
    cpus = {}
    for side in sides:
        memory, exporters = reading.memory.get(side), reading.exporters_of(side)
        if memory and not memory.elsewhere and not memory.gpus:
            cpus[""] = reading.cpu
        # An exporter that is silent may be the one that knows of the GPUs.
        if not any(exporter.gpus or exporter.missing for exporter in exporters):
            cpus |= {exporter.name: exporter.cpu for exporter in exporters if exporter.cpu}
    return cpus


def devices_of(reading: SensorsRead, on_gpu: bool) -> list[GpuReading] | list[CpuReading]:
    return gpus_of(reading, *reading.memory) if on_gpu else list(cpus_of(reading, *reading.memory).values())


def exporters_behind(readings: list[SensorsRead], on_gpu: bool) -> list[str]:
    """Where `devices_of` comes from. The empty name stands for this machine."""
    if on_gpu:
        return sorted({gpu.exporter for reading in readings for gpu in gpus_of(reading, *reading.memory)})
    return sorted({name for reading in readings for name in cpus_of(reading, *reading.memory)})


def limits_of(reading: SensorsRead) -> list[str]:
    """What holds down the clock of any device that a side uses."""
    limits = [limit for gpu in gpus_of(reading, *reading.memory) for limit in gpu.limits or ()]
    return limits + ["thermal" for cpu in cpus_of(reading, *reading.memory).values() if cpu.throttled]


def resting(gpu: GpuReading) -> bool:
    return "idle" in (gpu.limits or ()) or (gpu.busy_percent is not None and gpu.busy_percent < _RESTING_PERCENT)


def temperature_c(reading: SensorsRead, side: Side, or_cpu: bool) -> int | None:
    """The temperature of the side's hottest GPU. With `or_cpu`, a side that has no GPU gives its CPU's."""
    gpus = [gpu.temp_c for gpu in gpus_of(reading, side)]
    cpus = [cpu.temp_c for cpu in cpus_of(reading, side).values() if or_cpu]
    return max((temp for temp in gpus or cpus if temp is not None), default=None)
