"""The memories that a side reads its model from, and how fast each is."""

from typing import Literal

from msgspec import Struct

from backends.analysis.ceiling.bandwidths import listed_gbps, short_name
from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.model.readings import GpuReading

BandwidthSource = Literal["nvml", "table", "measured", "flag"]
_MOST_OF_OTHERS = 1.15
"""GPUs that hold more than this many times a side's VRAM do not show how that is divided among them."""
_GIVE_IT = "give --bandwidth"


class Memory(Struct, frozen=True):
    device: str
    gbps: float | None = None
    source: BandwidthSource | None = None
    unknown: str | None = None
    """Why it has no bandwidth, as a clause."""


def cpu_memory(duel: Duel, run: Run, given_gbps: float | None) -> Memory:
    if given_gbps:
        return Memory("CPU", given_gbps, "flag")
    measured = duel.cpu_measured
    if run.peaks.location is None or run.peaks.location.elsewhere:
        return Memory("CPU", unknown="it uses the CPU of another machine")
    if measured is None:
        return Memory("CPU", unknown="the CPU's memory was not measured")
    if measured.gbps is None:
        why = "the machine was too busy, or too short of memory, to measure its bandwidth"
        return Memory("CPU", unknown=f"{why}; try again, or {_GIVE_IT}")
    return Memory("CPU", measured.gbps, "measured")


def gpu_memory(run: Run, gpus: list[GpuReading], given_gbps: float | None) -> Memory:
    """A token passes through the GPUs in turn, so several are as fast as one of their mean speed."""
    names = list(dict.fromkeys(map(short_name, gpus)))
    device = " and ".join(names) or "device"
    if given_gbps:
        return Memory(device, given_gbps, "flag")
    if not gpus:
        return Memory(device, unknown=f"llmduel cannot see the device; {_GIVE_IT}")
    speeds = [gpu.bandwidth_gbps or listed_gbps(gpu) or 0 for gpu in gpus]
    if not all(speeds):
        name = short_name(gpus[speeds.index(0)])
        return Memory(device, unknown=f"the bandwidth of this {name} is not known; {_GIVE_IT}")
    source: BandwidthSource = "nvml" if all(gpu.bandwidth_gbps for gpu in gpus) else "table"
    if len(set(speeds)) == 1:
        return Memory(device, speeds[0], source)
    held = [gpu.used_bytes or 0 for gpu in gpus]
    if not all(held) or sum(held) > _MOST_OF_OTHERS * (run.peaks.vram_bytes or 0):
        return Memory(device, unknown=f"llmduel cannot see how the model is divided among its GPUs; {_GIVE_IT}")
    return Memory(device, sum(held) / sum(size / gbps for size, gbps in zip(held, speeds, strict=True)), source)
