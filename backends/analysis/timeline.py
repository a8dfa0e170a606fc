"""Speed, temperature, clock and throttling in equal bins of time, so that a chart does not grow with the duel."""

import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from backends.analysis.devices import devices_of, exporters_behind, gpus_of, limits_of
from backends.analysis.state import Duel
from backends.model.requests import SIDES, Side

Series = list[float | None]
_Held = tuple[float, float, float]
"""From when, until when, and the value."""


class Timeline:
    def __init__(self, parts: Sequence[Duel], bins: int) -> None:
        readings = [reading for part in parts for reading in part.timeline]
        self._runs = [run for part in parts for run in part.runs]
        self.bins = bins
        self.start_t = parts[0].started.t if parts[0].started else 0
        ends = (*(reading.t for reading in readings), *(t for run in self._runs for t, _ in run.stream.pace[-1:]))
        self.span_s = max(1, max(ends, default=self.start_t) - self.start_t)
        self._steps = list(zip((self.start_t, *(reading.t for reading in readings)), readings, strict=False))
        self._on_gpu = any(gpus_of(reading, *SIDES) for reading in readings)
        self.device = "GPU" if self._on_gpu else "CPU"
        self.exporters = exporters_behind(readings, self._on_gpu)

    def between(self, start_t: float, end_t: float) -> range:
        first, last = (int((t - self.start_t) / self.span_s * self.bins) for t in (start_t, end_t))
        return range(min(self.bins - 1, max(0, first)), min(self.bins - 1, max(0, last)) + 1)

    def speed(self, *sides: Side) -> Series:
        return self._binned(self._rates(sides), statistics.fmean)

    def temperature_c(self) -> Series:
        return self._binned(self._sensed("temp_c"), max)

    def clock_mhz(self) -> Series:
        return self._binned(self._sensed("clock_mhz"), min)

    def limits(self, worst_first: Collection[str]) -> list[str | None]:
        """In each bin, the first of these reasons for throttling that held."""
        seen: list[set[str]] = [set() for _ in range(self.bins)]
        for since, reading in self._steps:
            held = limits_of(reading)
            for place in self.between(since, reading.t):
                seen[place].update(held)
        return [next((limit for limit in worst_first if limit in each), None) for each in seen]

    def _binned(self, values: Iterable[_Held], fold: Callable[[list[float]], float]) -> Series:
        cells: list[list[float]] = [[] for _ in range(self.bins)]
        for start_t, end_t, value in values:
            for place in self.between(start_t, end_t):
                cells[place].append(value)
        return [fold(cell) if cell else None for cell in cells]

    def _rates(self, sides: Sequence[Side]) -> Iterator[_Held]:
        for run in (run for run in self._runs if run.side in sides):
            since = run.stream.first_t
            for t, rate in run.stream.pace:
                yield since, t, rate
                since = t

    def _sensed(self, name: str) -> Iterator[_Held]:
        for since, reading in self._steps:
            for device in devices_of(reading, self._on_gpu):
                if value := getattr(device, name):
                    yield since, reading.t, value
