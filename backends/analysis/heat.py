"""Which sensor speaks for a side."""

from backends.events import GpuReading, SensorsRead, Side


def cards_of(reading: SensorsRead, *sides: Side) -> list[GpuReading]:
    used = {index for side in sides if side in reading.memory for index in reading.memory[side].gpus}
    return [gpu for gpu in reading.gpus if gpu.index in used]


def runs_here_on_cpu(reading: SensorsRead, side: Side) -> bool:
    memory = reading.memory.get(side)
    return memory is not None and not memory.elsewhere and not memory.gpus


def temperature_c(reading: SensorsRead, side: Side, or_cpu: bool) -> int | None:
    """Of the hottest card that the side uses."""
    if or_cpu and runs_here_on_cpu(reading, side):
        return reading.cpu.temp_c
    return max((gpu.temp_c for gpu in cards_of(reading, side) if gpu.temp_c is not None), default=None)
