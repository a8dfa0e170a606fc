"""What the sensors read. Like the events that carry them, these are part of a recording's format."""

from typing import Literal

import msgspec

from backends.model.reasons import Missing
from backends.model.requests import Record


class GpuReading(Record, frozen=True):
    index: int
    name: str
    temp_c: int | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    used_bytes: int | None = None
    total_bytes: int | None = None
    limits: tuple[str, ...] | None = None
    """What holds the clock down: thermal, power, hardware, idle. None when the driver does not say."""
    busy_percent: int | None = None
    unified: bool = False
    """It shares the machine's memory."""
    missing: Missing | None = None
    """Why it has no temperature and no clock, where that is known."""
    exporter: str = ""
    """The exporter that it was read from. Empty for a GPU of this machine."""
    background_percent: int | None = None
    """The share of its time that went to processes other than the servers, where the driver says whose it was."""
    busiest: str | None = None
    power_w: float | None = None
    """Of the whole device, whoever uses it."""
    power_limit_w: float | None = None
    power_includes_cpu: bool = False
    """The GPU is part of the processor, and the power is that of the whole chip."""
    hotspot_c: int | None = None
    memory_temp_c: int | None = None
    wired_limit_bytes: int | None = None
    """How much of the machine's memory an Apple GPU may hold."""
    bandwidth_gbps: int | None = None
    """Of its memory, where the driver gives it."""
    cores: int | None = None
    """Of an Apple GPU, whose name alone does not tell its bandwidth."""


class CpuReading(Record, frozen=True):
    load_percent: float | None = None
    clock_mhz: int | None = None
    temp_c: int | None = None
    memory_total_bytes: int | None = None
    throttled: bool = False
    """The kernel counted a thermal throttle since the last reading."""
    background_percent: float | None = msgspec.field(default=None, name="bystanders_percent")
    """The share of all cores that went to neither llmduel nor a server."""
    busiest: str | None = None
    own_percent: float | None = None
    """Of one core, over the last few seconds: llmduel, with its timing and token processes."""
    clock_limit_percent: int | None = None
    """The share of its clock that heat, power or the power plan allow. Windows gives it."""
    memory_pressure: Literal["normal", "warning", "critical"] | None = None
    swap_used_bytes: int | None = None
    """Of the whole machine."""
    on_battery: bool | None = None
    low_power_mode: bool | None = None


class MemoryUse(Record, frozen=True):
    """The memory of whole devices, whoever holds it."""

    used_bytes: int
    total_bytes: int | None = None
    devices: int = 1


class ExporterReading(Record, frozen=True):
    """Of whole devices, on the machine that a Prometheus exporter describes."""

    name: str
    cpu: CpuReading | None = None
    gpus: tuple[GpuReading, ...] = ()
    missing: Missing | None = None


class MemoryReading(Record, frozen=True):
    """Of the processes that serve one side's model. Each missing figure has its reason."""

    rss_bytes: int | None = None
    rss_missing: Missing | None = None
    vram_bytes: int | None = None
    vram_missing: Missing | None = None
    gpus: tuple[int, ...] = ()
    rss_file_bytes: int | None = None
    """The part of RSS that is mapped from files, or shared."""
    elsewhere: bool = False
    """The model may run on another machine, whose devices are not this one's."""
    relayed: bool = False
    """With `elsewhere`: a proxy holds the port, so the model may be on this machine after all."""
    swap_bytes: int | None = None
    exporters: tuple[str, ...] = ()
    whole_gpus: MemoryUse | None = msgspec.field(default=None, name="whole_cards")
    whole_machines: MemoryUse | None = None
    """These two are what its exporters give, for a server that runs elsewhere."""
    cores: float | None = None
    """How many the processes kept busy since the last reading."""
    core_limit: float | None = None
    limit_bytes: int | None = None
    """Of its container or control group, where that is less than the machine's memory."""
    shared_gpu_bytes: int | None = None
    """The machine's memory that the processes hold through a GPU, beside their VRAM."""
    footprint_bytes: int | None = None
    """What macOS charges the processes for. It has Metal's buffers and no mapped files, so it overlaps RSS."""

    @property
    def swapping(self) -> bool:
        """An idle process always has a little swapped out."""
        return (self.swap_bytes or 0) > max(64 * 2**20, (self.rss_bytes or 0) / 10)


def held_bytes(rss: int, rss_file: int | None, vram: int | None, footprint: int | None) -> int:
    """What `--memory-limit` is held against: RSS and VRAM.

    A server on a GPU does not need the mapped file that it has copied there, so that is left out.
    """
    if vram:
        return rss - (rss_file or 0) + vram
    # On Apple silicon, RSS lacks the GPU's buffers, and the footprint lacks mapped files.
    return max(rss, footprint or 0)


def size_text(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 1000 * 2**20 else f"{count / 2**20:.0f} MiB"
