"""The signs of spilled VRAM, short memory and low power during a duel's measured runs."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import attrgetter

from backends.analysis.devices.slow_signs import GpuSigns, MachineSigns
from backends.analysis.duel import Duel
from backends.model.events import SensorsRead
from backends.model.readings import CpuReading
from backends.model.requests import Side

_TIME = attrgetter("t")


def readings_in_runs(duel: Duel, side: Side, or_next: bool = False) -> list[SensorsRead]:
    """The readings during a side's measured runs. With `or_next`, a run too short for any has the one after it."""
    places: set[int] = set()
    for run in duel.measured(side):
        if run.sent_t is None or run.loaded_model:
            continue
        first = bisect_left(duel.timeline, run.sent_t, key=_TIME)
        end = bisect_right(duel.timeline, run.ended.t, key=_TIME) if run.ended else len(duel.timeline)
        if or_next and end == first:
            end = min(first + 1, len(duel.timeline))
        places.update(range(first, end))
    return [duel.timeline[place] for place in sorted(places) if side in duel.timeline[place].memory]


def machine_readings(duel: Duel, sides: Iterable[Side]) -> list[CpuReading]:
    """This machine's readings during the runs of those of the sides that run on it, in their order."""
    by_time = {
        reading.t: reading.cpu
        for side in sides
        for reading in readings_in_runs(duel, side, or_next=True)
        if not reading.memory[side].elsewhere
    }
    return [by_time[t] for t in sorted(by_time)]


def machine_signs(duel: Duel) -> MachineSigns:
    signs = MachineSigns()
    for cpu in machine_readings(duel, duel.sides):
        signs.add(cpu)
    return signs


def gpu_signs(duel: Duel, side: Side) -> GpuSigns:
    signs = GpuSigns()
    for reading in readings_in_runs(duel, side, or_next=True):
        signs.add_memory(reading, side, duel.setups.get(side))
    for reading in readings_in_runs(duel, side):
        signs.add_clocks(reading, side)
    return signs
