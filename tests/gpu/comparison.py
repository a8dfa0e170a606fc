"""Holds llmduel's readings and results against nvidia-smi's samples, each within a tolerance."""

from dataclasses import dataclass, field
from statistics import fmean

from backends.analysis.ceiling.bandwidths import listed_gbps

_MIB = 2**20
_NEAR_S = 1.0
"""The two programs do not ask at the same moment, so a reading is held against all samples this near to it."""
_LAG_S = 1.0
"""The driver's power is the mean of the last second, which at first is partly of the time before the reply."""
_SHORTEST_DECODE_S = 3.0
"""A shorter reply has too few readings for its power."""
_MOVING = 0.95
"""The share of a moving gauge's readings that must agree. A spike can fall between nvidia-smi's samples."""


@dataclass
class Gauge:
    """One figure, with every pair of llmduel's value and the nearest that the reference had."""

    title: str
    unit: str = ""
    absolute: float = 0
    relative: float = 0
    share_needed: float = 1
    is_limit: bool = False
    """The reference must not be above it."""
    pairs: list = field(default_factory=list)

    def add(self, own, references):
        """A number between the lowest and the highest reference is its own nearest."""
        known = [reference for reference in references if reference is not None]
        if not known:
            return
        if isinstance(own, int | float):
            self.pairs.append((own, min(max(own, min(known)), max(known))))
        else:
            self.pairs.append((own, own if own in known else known[0]))

    @property
    def misses(self):
        return [(own, reference) for own, reference in self.pairs if not self._agree(own, reference)]

    @property
    def verdict(self):
        if not self.pairs:
            return "no reference"
        agreeing = len(self.pairs) - len(self.misses)
        return "agrees" if agreeing >= self.share_needed * len(self.pairs) else "DIFFERS"

    def _agree(self, own, reference):
        if not isinstance(own, int | float):
            return own == reference
        if self.is_limit and reference > own:
            return False
        return abs(own - reference) <= max(self.absolute * self._unit_size, self.relative * reference)

    @property
    def _unit_size(self):
        return _MIB if self.unit == "MiB" else 1

    def _text(self, value):
        if value is None:
            return "nothing"
        return f"{value / self._unit_size:.6g} {self.unit}" if isinstance(value, int | float) else str(value)

    def line(self):
        tolerance = f"{self.absolute:g} {self.unit}" if self.absolute else "exact"
        if self.relative:
            tolerance = f"{self.relative:.0%}"
        line = f"{self.title:<28}{self.verdict:<14}{tolerance:<11}"
        if not self.pairs:
            return line.rstrip()
        shown = self.misses if self.verdict == "DIFFERS" else [pair for pair in self.pairs if pair not in self.misses]
        own, reference = shown[len(shown) // 2]
        count = f"{len(self.pairs) - len(self.misses)} of {len(self.pairs)}"
        return f"{line}{count:<12}{self._text(own)}, against {self._text(reference)}"


class Comparison:
    """`samples` are those of `NvidiaSmi`. Only the GPU that holds the servers is looked at."""

    def __init__(self, samples, pids):
        self._pids = pids
        holding = (index for each in samples for index, gpu in each["gpus"].items() if pids["a"] in gpu["processes"])
        self._index = next(holding, 0)
        self._samples = [(each["t"], each["gpus"][self._index]) for each in samples if self._index in each["gpus"]]
        self._of_device = {
            "name": Gauge("name"),
            "total_bytes": Gauge("total memory", "MiB", absolute=1),
            "max_clock_mhz": Gauge("highest clock", "MHz"),
            "power_limit_w": Gauge("power limit", "W", absolute=0.1),
            "temp_c": Gauge("temperature", "C", absolute=1, share_needed=_MOVING),
            "clock_mhz": Gauge("clock", "MHz", absolute=30, share_needed=_MOVING),
            "used_bytes": Gauge("used memory", "MiB", absolute=16, share_needed=_MOVING),
            "busy_percent": Gauge("utilisation", "%", absolute=5, share_needed=_MOVING),
            "power_w": Gauge("power", "W", relative=0.05, share_needed=_MOVING),
            "limits": Gauge("throttle reasons", share_needed=_MOVING),
        }
        self._bandwidth = Gauge("the ceiling's bandwidth", "GB/s", relative=0.35, is_limit=True)
        self._vram = {side: Gauge(f"VRAM of {side.upper()}", "MiB", 16, share_needed=_MOVING) for side in pids}
        self._of_run = {
            "peak_vram_bytes": Gauge("a run's peak VRAM", "MiB", absolute=64),
            "gpu_temp_max_c": Gauge("a run's highest temperature", "C", absolute=2),
            "gpu_utilisation_percent": Gauge("a run's utilisation", "%", absolute=10),
            "gpu_power_w": Gauge("a run's power", "W", relative=0.05),
            "decode_tps": Gauge("a run's decode speed", "tok/s", relative=0.01),
            "energy_per_token_j": Gauge("a run's energy per token", "J", relative=0.06),
        }

    @property
    def gauges(self):
        return [*self._of_device.values(), self._bandwidth, *self._vram.values(), *self._of_run.values()]

    def _between(self, first_t, last_t):
        return [gpu for t, gpu in self._samples if first_t <= t <= last_t]

    def add_reading(self, event):
        """Takes a `SensorsRead`."""
        near = self._between(event.t - _NEAR_S, event.t + _NEAR_S)
        own = next((gpu for gpu in event.gpus if gpu.index == self._index), None)
        for key, gauge in self._of_device.items():
            value = getattr(own, key, None)
            gauge.add(sorted(value) if isinstance(value, tuple) else value, [gpu[key] for gpu in near])
        for side, memory in event.memory.items():
            self._vram[side].add(memory.vram_bytes, [gpu["processes"].get(self._pids[side]) for gpu in near])

    def add_read_speed(self, event, read_gbps):
        """Holds the bandwidth in a `SensorsRead` against the speed at which the GPU really read its memory."""
        own = next((gpu for gpu in event.gpus if gpu.index == self._index), None)
        self._bandwidth.add(own and (own.bandwidth_gbps or listed_gbps(own)), [read_gbps])

    def add_run(self, run, reply):
        """Takes a run of the JSON result, and the server's own times for its reply."""
        first_t, last_t = reply["first_t"], reply["last_t"]
        rate = (reply["tokens"] - 1) / (last_t - first_t)
        whole, settled = self._between(first_t, last_t), self._between(first_t + _LAG_S, last_t)
        references = {
            "decode_tps": rate,
            "peak_vram_bytes": _of_known(max, (gpu["processes"].get(self._pids[run["side"]]) for gpu in whole)),
        }
        if last_t - first_t >= _SHORTEST_DECODE_S:
            power_w = _of_known(fmean, (gpu["power_w"] for gpu in settled))
            references["gpu_power_w"] = power_w
            references["energy_per_token_j"] = None if power_w is None else power_w / rate
            references["gpu_utilisation_percent"] = _of_known(fmean, (gpu["busy_percent"] for gpu in settled))
        # A run's readings begin before its first token, when the GPU may still be hot from the run before.
        around = self._between(first_t - _NEAR_S, last_t + _NEAR_S)
        hottest = [_of_known(max, (gpu["temp_c"] for gpu in gpus)) for gpus in (settled, around)]
        self._of_run["gpu_temp_max_c"].add(run["gpu_temp_max_c"], hottest)
        for key, reference in references.items():
            own = run[key]
            if key == "energy_per_token_j" and own is None:
                own = f"nothing ({run['energy_missing']})"
            self._of_run[key].add(own, [reference])

    @property
    def passed(self):
        """A gauge with no reference has not been checked, so it fails too."""
        return all(gauge.verdict == "agrees" for gauge in self.gauges)

    def table(self):
        head = f"{'Gauge':<28}{'Result':<14}{'Tolerance':<11}{'Within it':<12}One value of llmduel's"
        return "\n".join([head, *(gauge.line() for gauge in self.gauges)])


def _of_known(summary, values):
    known = [value for value in values if value is not None]
    return summary(known) if known else None
