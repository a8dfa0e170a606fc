"""What a side's GPUs drew during a run, and whether that can be put down to the run."""

from collections.abc import Iterable
from itertools import takewhile
from statistics import fmean

from msgspec import Struct

from backends.analysis.devices.readings import gpus_of, resting
from backends.model.events import BUSY_PERCENT, SensorsRead
from backends.model.readings import GpuReading, MemoryReading
from backends.model.reasons import MissingCause, NoEnergyCause
from backends.model.requests import Side

_LAG_S = 1.0
"""A driver gives the mean of as much as the last second, so an earlier reading is partly of the prefill."""
_SCRAPED_LAG_S = 3.0
"""An exporter adds its own interval, and llmduel's wait to ask it."""
_FEWEST_READINGS = 2
_BACKGROUND_PERCENT = 10

GpuId = tuple[str, int]


class GpuUse(Struct, frozen=True):
    """What all of a side's GPUs drew together while it decoded."""

    power_w: float | None = None
    utilisation_percent: float | None = None
    energy_per_token_j: float | None = None
    no_energy: NoEnergyCause | None = None
    includes_cpu: bool = False


class _Draw(Struct, frozen=True):
    t: float
    lag_s: float
    recent: bool
    watts: float | None
    busy_percent: float | None
    background_percent: int
    idle: bool
    includes_cpu: bool
    unknown: bool
    shared: bool
    busy_before: bool


class PowerLog(Struct):
    busy_before: frozenset[GpuId] = frozenset()
    alongside: set[Side] = set()
    """The sides that had another request open at some time during this one."""
    _draws: list[_Draw] = []

    def add(self, reading: SensorsRead, side: Side) -> None:
        if not (gpus := gpus_of(reading, side)):
            return
        memory = reading.memory[side]
        cause = memory.vram_missing and memory.vram_missing.cause
        scraped = any(gpu.exporter for gpu in gpus)
        guessed = scraped or cause not in (None, MissingCause.NOT_REPORTED)
        powers = [gpu.power_w for gpu in gpus if gpu.power_w is not None]
        loads = [gpu.busy_percent for gpu in gpus if gpu.busy_percent is not None]
        watts = sum(powers) if len(powers) == len(gpus) else None
        busy = fmean(loads) if len(loads) == len(gpus) else None
        # dcgm-exporter repeats a figure for 30 s, so only one that has just changed is known to be recent.
        changed = any((before.watts, before.busy_percent) != (watts, busy) for before in self._draws[-1:])
        draw = _Draw(
            t=reading.t,
            lag_s=_SCRAPED_LAG_S if scraped else _LAG_S,
            recent=changed or not scraped,
            watts=watts,
            busy_percent=busy,
            background_percent=max(gpu.background_percent or 0 for gpu in gpus),
            idle=all(map(resting, gpus)),
            includes_cpu=any(gpu.power_includes_cpu for gpu in gpus),
            # A GPU that is only taken to be the side's must be the one candidate, and be able to show that it works.
            unknown=guessed and (len(gpus) > 1 or (watts is not None and busy is None)),
            shared=any(guessed or _may_share(memory, reading.memory.get(other)) for other in self.alongside),
            busy_before=any(gpu.background_percent is None and _id(gpu) in self.busy_before for gpu in gpus),
        )
        self._draws.append(draw)

    def use(self, first_t: float, last_t: float, tokens_per_s: float | None, partly_on_cpu: bool) -> GpuUse:
        # Before and after, the model may not be loaded. A reply between two readings still needs a reason.
        seen = [draw for draw in self._draws if first_t <= draw.t <= last_t] or self._draws[-1:]
        if not seen:
            return GpuUse(no_energy=NoEnergyCause.NO_GPU)
        if any(draw.unknown for draw in seen):
            return GpuUse(no_energy=NoEnergyCause.GPU_UNKNOWN)
        draws = [draw for draw in seen if draw.recent and draw.t >= first_t + draw.lag_s]
        watts = _mean(draw.watts for draw in draws)
        background = _mean(draw.background_percent for draw in draws) or 0
        includes_cpu = any(draw.includes_cpu for draw in seen)
        causes = {
            NoEnergyCause.NOT_REPORTED: all(draw.watts is None for draw in seen),
            NoEnergyCause.SHARED: any(draw.shared for draw in seen),
            NoEnergyCause.OTHER_PROCESS: background >= _BACKGROUND_PERCENT or any(draw.busy_before for draw in seen),
            NoEnergyCause.TOO_SHORT: watts is None,
            NoEnergyCause.GPU_IDLE: 2 * sum(draw.idle for draw in draws) > len(draws),
            NoEnergyCause.PARTLY_ON_CPU: partly_on_cpu and not includes_cpu,
            NoEnergyCause.NO_RATE: not tokens_per_s,
        }
        cause = next((cause for cause, holds in causes.items() if holds), None)
        energy = watts / tokens_per_s if watts and tokens_per_s and not cause else None
        busy = _mean(draw.busy_percent for draw in draws)
        return GpuUse(watts, busy, energy, cause, includes_cpu)


def busy_at_rest(timeline: Iterable[SensorsRead]) -> frozenset[GpuId]:
    """The GPUs that were at work in every reading before a duel's first request."""
    busy: dict[GpuId, bool] = {}
    for reading in takewhile(lambda reading: reading.at_rest, timeline):
        exported = [gpu for exporter in reading.exporters for gpu in exporter.gpus]
        for gpu in (*reading.gpus, *exported):
            working = (gpu.busy_percent or 0) >= BUSY_PERCENT and not resting(gpu)
            busy[_id(gpu)] = working and busy.get(_id(gpu), True)
    return frozenset(gpu for gpu, always in busy.items() if always)


def _id(gpu: GpuReading) -> GpuId:
    return gpu.exporter, gpu.index


def _may_share(own: MemoryReading, other: MemoryReading | None) -> bool:
    return other is None or other.relayed or not set(own.gpus).isdisjoint(other.gpus)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if len(known) >= _FEWEST_READINGS else None
