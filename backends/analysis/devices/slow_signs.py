"""Signs of spilled VRAM, of short memory and of low power, counted in room that does not grow with the readings."""

from collections import Counter
from statistics import median_low

from msgspec import Struct, field

from backends.analysis.devices.readings import gpus_of
from backends.model.events import SensorsRead, SetupSeen
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.requests import Side
from backends.model.setup import ARG, ENV, SetupKey

FEWEST_READINGS = 4
_LEAST_SPILL_BYTES, _LEAST_SPILL_SHARE = 2**30, 0.15
"""A sound server pins its input layer and its transfer buffers in the machine's memory, and they count as shared."""
_FULL_WITHIN_BYTES, _FULL_WITHIN_SHARE = 768 * 2**20, 0.05
"""A driver keeps a reserve, so it spills before its memory is all used."""
_HOST_MEMORY_EXTRAS = (
    *(ARG + flag for flag in ("-ot", "--override-tensor", "-nkvo", "--no-kv-offload")),
    ENV + "LLAMA_ARG_OVERRIDE_TENSOR",
    ENV + "LLAMA_ARG_NO_KV_OFFLOAD",
)
"""These can keep tensors or the KV cache in the machine's memory, while every layer is said to be on the GPU."""
_BUSY_PERCENT = 80
_LOW_CLOCK_SHARE, _LOW_CLOCK_MHZ = 0.4, 600
"""Of the highest clock; and where that is not known."""
_STAYS_SHARE = 0.9
_WARM_C, _WARM_PART_C, _FAR_BELOW_POWER_LIMIT = 75, 90, 0.6


class Spill(Struct, frozen=True):
    shared_bytes: int
    gpu: GpuReading
    """The GPU whose own memory is full."""
    neighbours: tuple[Side, ...]
    """The other sides whose own processes hold memory on it."""


class MemoryShortage(Struct, frozen=True):
    share: float
    """Of the readings during the runs."""
    critical: bool
    swap_growth_bytes: int


class MachineSigns(Struct):
    """What this machine's readings come to. They must be added in their order."""

    on_battery: bool | None = None
    low_power_mode: bool | None = None
    """These two are true if they ever held, and None if they were never read."""
    pressures: Counter[str] = field(default_factory=Counter)
    _first_swap_bytes: int | None = None
    _swap_growth_bytes: int = 0

    def add(self, cpu: CpuReading) -> None:
        if cpu.on_battery is not None:
            self.on_battery = self.on_battery or cpu.on_battery
        if cpu.low_power_mode is not None:
            self.low_power_mode = self.low_power_mode or cpu.low_power_mode
        if cpu.memory_pressure:
            self.pressures[cpu.memory_pressure] += 1
        if cpu.swap_used_bytes is not None:
            if self._first_swap_bytes is None:
                self._first_swap_bytes = cpu.swap_used_bytes
            self._swap_growth_bytes = max(self._swap_growth_bytes, cpu.swap_used_bytes - self._first_swap_bytes)

    @property
    def shortage(self) -> MemoryShortage | None:
        """Pressure in at least half of the readings. Swap in use is no evidence: it may lie untouched for days."""
        readings = self.pressures.total()
        short = readings - self.pressures["normal"]
        if readings < FEWEST_READINGS or 2 * short < readings:
            return None
        return MemoryShortage(short / readings, "critical" in self.pressures, self._swap_growth_bytes)


class _Clocks(Struct):
    """The readings in which one GPU was busy and gave a clock."""

    readings: int = 0
    can_be_judged: bool = False
    low_counts: Counter[int] = field(default_factory=Counter)
    low_examples: dict[int, GpuReading] = {}
    """These two are by MHz, for the readings with a low clock that nothing explains."""

    def add(self, gpu: GpuReading, clock_mhz: int) -> None:
        self.readings += 1
        self.can_be_judged = self.can_be_judged or _can_rule_out_limits(gpu)
        highest_low_mhz = _LOW_CLOCK_SHARE * gpu.max_clock_mhz if gpu.max_clock_mhz else _LOW_CLOCK_MHZ
        if clock_mhz <= highest_low_mhz and not _may_be_limited(gpu):
            self.low_counts[clock_mhz] += 1
            self.low_examples.setdefault(clock_mhz, gpu)


class GpuSigns(Struct):
    """What the readings of one side's discrete GPUs come to."""

    _readings: int = 0
    _spills: int = 0
    _largest_spill: Spill | None = None
    _clocks: dict[int, _Clocks] = {}
    """By the GPU's index."""

    def add_memory(self, reading: SensorsRead, side: Side, seen: SetupSeen | None) -> None:
        self._readings += 1
        if not keeps_weights_on_cpu(seen) and (spill := spill_in(reading, side)):
            self._spills += 1
            if self._largest_spill is None or spill.shared_bytes > self._largest_spill.shared_bytes:
                self._largest_spill = spill

    def add_clocks(self, reading: SensorsRead, side: Side) -> None:
        for gpu in discrete_gpus(reading, side):
            if gpu.clock_mhz and (gpu.busy_percent or 0) >= _BUSY_PERCENT:
                self._clocks.setdefault(gpu.index, _Clocks()).add(gpu, gpu.clock_mhz)

    @property
    def spill(self) -> Spill | None:
        """The largest spill, if there was one in at least half of the readings."""
        return self._largest_spill if 2 * self._spills >= self._readings else None

    @property
    def clock_can_be_judged(self) -> bool:
        return any(clocks.can_be_judged and clocks.readings >= FEWEST_READINGS for clocks in self._clocks.values())

    @property
    def low_clock(self) -> GpuReading | None:
        """A typical reading of a busy GPU that stayed at a low clock, with neither heat nor a power limit to blame."""
        for clocks in self._clocks.values():
            if clocks.readings >= FEWEST_READINGS and clocks.low_counts.total() >= _STAYS_SHARE * clocks.readings:
                return clocks.low_examples[median_low(clocks.low_counts.elements())]
        return None


class RequestSigns(Struct):
    """The signs during one request of a watch."""

    machine: MachineSigns = field(default_factory=MachineSigns)
    gpus: GpuSigns = field(default_factory=GpuSigns)
    _read: bool = False

    def add(self, reading: SensorsRead, side: Side, seen: SetupSeen | None, ended: bool) -> None:
        """A request that was too short for any reading has the one after it."""
        memory = reading.memory.get(side)
        if memory is None or memory.elsewhere or (ended and self._read):
            return
        self._read = True
        self.machine.add(reading.cpu)
        self.gpus.add_memory(reading, side, seen)
        self.gpus.add_clocks(reading, side)


def discrete_gpus(reading: SensorsRead, side: Side) -> list[GpuReading]:
    """The side's GPUs on this machine that have memory of their own."""
    return [gpu for gpu in gpus_of(reading, side) if not (gpu.unified or gpu.exporter)]


def keeps_weights_on_cpu(seen: SetupSeen | None) -> bool:
    """A server may pin such weights, which then count as shared memory although nothing has spilled."""
    if seen is None:
        return False
    by_flag = any(name in _HOST_MEMORY_EXTRAS for name in seen.extras or ())
    return bool(by_flag or seen.cpu_share or seen.setup.get(SetupKey.CPU_MOE))


def spill_in(reading: SensorsRead, side: Side) -> Spill | None:
    """Much shared memory beside a full GPU. Either alone is usual."""
    memory = reading.memory[side]
    if not _has_much_shared(memory):
        return None
    full = next(filter(_is_full, discrete_gpus(reading, side)), None)
    if full is None:
        return None
    holders = {other: its for other, its in reading.memory.items() if its.vram_bytes and full.index in its.gpus}
    neighbours = tuple(other for other, its in holders.items() if not _one_server(its, memory))
    return Spill(memory.shared_gpu_bytes or 0, full, neighbours)


def _one_server(memory: MemoryReading, other: MemoryReading) -> bool:
    """Two sides of one server have the same processes, and so the same sizes to the byte."""
    sizes = {(each.rss_bytes, each.vram_bytes, each.shared_gpu_bytes) for each in (memory, other)}
    return len(sizes) == 1


def may_hide_a_spill(memory: MemoryReading, gpu: GpuReading) -> bool:
    """One of a spill's two signs is enough: a spill can be small, and some drivers spill with room to spare."""
    return bool(memory.shared_gpu_bytes) and (_is_full(gpu) or _has_much_shared(memory))


def _has_much_shared(memory: MemoryReading) -> bool:
    return (memory.shared_gpu_bytes or 0) >= max(_LEAST_SPILL_BYTES, _LEAST_SPILL_SHARE * (memory.vram_bytes or 0))


def _is_full(gpu: GpuReading) -> bool:
    if gpu.used_bytes is None or not gpu.total_bytes:
        return False
    return gpu.total_bytes - gpu.used_bytes <= max(_FULL_WITHIN_BYTES, _FULL_WITHIN_SHARE * gpu.total_bytes)


def _can_rule_out_limits(gpu: GpuReading) -> bool:
    """Where the driver gives no reasons, it takes the temperature, the power and the power limit."""
    return gpu.limits is not None or bool(gpu.temp_c and gpu.power_w and gpu.power_limit_w)


def _may_be_limited(gpu: GpuReading) -> bool:
    if gpu.limits is not None:
        return bool(set(gpu.limits) - {"idle"})
    if not _can_rule_out_limits(gpu):
        return True
    warm = (gpu.temp_c or 0) >= _WARM_C or max(gpu.hotspot_c or 0, gpu.memory_temp_c or 0) >= _WARM_PART_C
    return warm or (gpu.power_w or 0) >= _FAR_BELOW_POWER_LIMIT * (gpu.power_limit_w or 0)
