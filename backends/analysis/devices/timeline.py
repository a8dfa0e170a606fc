"""Speed, temperature, clock and throttling in equal bins of time, so that a chart does not grow with the duel."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from backends.analysis.devices.readings import devices_of, exporters_behind, limits_of
from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.analysis.speed.metrics import decode_tps
from backends.model.events import SensorsRead
from backends.model.requests import Side

Series = list[float | None]
Figure = Literal["temp_c", "clock_mhz", "busy_percent", "load_percent"]
_WORST: dict[Figure, Callable[[float, float], float]] = {
    "temp_c": max,
    "clock_mhz": min,
    "busy_percent": max,
    "load_percent": max,
}


def start_of(parts: Sequence[Duel]) -> float:
    first = parts[0]
    if first.started:
        return first.started.t
    return first.timeline[0].t if first.timeline else 0


class Timeline:
    def __init__(self, parts: Sequence[Duel], bins: int, span_s: float | None = None) -> None:
        """Without a span, the bins end with the last figure. With one, `extend` fills them as the duel goes on."""
        self.bins, self.start_t = bins, start_of(parts)
        if span_s is None:
            ends = [reading.t for part in parts for reading in part.timeline[-1:]]
            ends += (run.stream.last_t for part in parts for run in part.runs if run.stream.chunks)
            span_s = max(1, max(ends, default=self.start_t) - self.start_t)
        self.span_s = span_s
        self._rates: defaultdict[Side, list[tuple[float, int]]] = defaultdict(lambda: [(0, 0)] * bins)
        """The sum and the count in each bin."""
        self._sensed: defaultdict[tuple[bool, Figure], Series] = defaultdict(lambda: [None] * bins)
        self._exporters: dict[bool, set[str]] = {False: set(), True: set()}
        """These two are kept for GPUs and for CPUs: a model may reach its GPU only after the first readings."""
        self._limits: list[set[str]] = [set() for _ in range(bins)]
        self._read_t = self.start_t
        self._part = self._readings = self._runs = 0
        self._open_runs: list[tuple[Run, int]] = []
        """The runs that have not ended, each with the number of its rates that are in the bins."""
        self.extend(parts)

    def extend(self, parts: Sequence[Duel]) -> None:
        """Takes in only what the same duel has gained since the last call."""
        for place, part in enumerate(parts[self._part :], self._part):
            if place != self._part:
                self._part, self._readings, self._runs = place, 0, 0
            for reading in part.timeline[self._readings :]:
                self._add_reading(reading)
            # A watch holds only its latest runs, so the new ones are counted from the end.
            new_runs = part.runs_started - self._runs
            first_new = max(0, len(part.runs) - new_runs)
            self._open_runs += [(run, 0) for run in part.runs[first_new:] if run.timed]
            self._readings, self._runs = len(part.timeline), part.runs_started
        for run, taken in self._open_runs:
            self._add_rates(run, taken)
        self._open_runs = [(run, len(run.stream.pace)) for run, _ in self._open_runs if not run.ended]

    @property
    def on_gpu(self) -> bool:
        return bool(self._exporters[True])

    @property
    def device(self) -> str:
        return "GPU" if self.on_gpu else "CPU"

    @property
    def exporters(self) -> list[str]:
        return sorted(self._exporters[self.on_gpu])

    def between(self, start_t: float, end_t: float) -> range:
        """The bins that this stretch of time touches."""
        return range(self._bin_of(start_t), self._bin_of(end_t) + 1)

    def _bin_of(self, t: float) -> int:
        place = (t - self.start_t) / self.span_s * self.bins
        return int(min(self.bins - 1, max(0, place)))

    def speed(self, side: Side) -> Series:
        return [total / count if count else None for total, count in self._rates[side]]

    def temperature_c(self) -> Series:
        return self._sensed[self.on_gpu, "temp_c"]

    def clock_mhz(self) -> Series:
        return self._sensed[self.on_gpu, "clock_mhz"]

    def busy_percent(self) -> Series:
        return self._sensed[self.on_gpu, "busy_percent" if self.on_gpu else "load_percent"]

    def limits(self, worst_first: Collection[str]) -> list[str | None]:
        """In each bin, the first of these reasons for throttling that held."""
        return [
            next((limit for limit in worst_first if limit in held), None) if held else None for held in self._limits
        ]

    def _add_reading(self, reading: SensorsRead) -> None:
        places, held = self.between(self._read_t, reading.t), limits_of(reading)
        self._read_t = reading.t
        for place in places:
            self._limits[place].update(held)
        for on_gpu, exporters in self._exporters.items():
            exporters.update(exporters_behind([reading], on_gpu))
            for device in devices_of(reading, on_gpu):
                for figure, worst in _WORST.items():
                    value = getattr(device, figure, None)
                    # A temperature or a clock of 0 is a sensor that does not work.
                    if value or (value == 0 and figure in ("busy_percent", "load_percent")):
                        series = self._sensed[on_gpu, figure]
                        for place in places:
                            series[place] = worst(series[place] or value, value)

    def _add_rates(self, run: Run, taken: int) -> None:
        stream, cells = run.stream, self._rates[run.side]
        since = stream.pace[taken - 1][0] if taken else stream.first_t
        rates = stream.pace[taken:]
        if run.ended and not stream.pace and (brief := decode_tps(run)):
            rates = [(stream.last_t, brief)]
        for t, rate in rates:
            for place in self.between(since, t):
                total, count = cells[place]
                cells[place] = (total + rate, count + 1)
            since = t
