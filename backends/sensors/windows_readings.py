"""Windows' raw readings, and the pure functions that turn them into samples."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from backends.model.readings import CpuReading, GpuReading
from backends.model.reasons import Missing, MissingCause
from backends.sensors.gpu_sample import GpuSample, degrees, megahertz, percent
from backends.sensors.native_reader import RawReadings

_NVIDIA, _MICROSOFT = 0x10DE, 0x1414
_VENDORS = {_NVIDIA: "NVIDIA GPU", 0x1002: "AMD GPU", 0x8086: "Intel GPU"}
_RENDERS, _SOFTWARE, _INDIRECT_DISPLAY = 1 << 0, 1 << 2, 1 << 6
_HYBRID_DISCRETE, _HYBRID_INTEGRATED = 1 << 4, 1 << 5
_USUAL_RESERVE = 512 * 2**20
"""The most that firmware sets aside for integrated graphics, unless it is told to give more."""
_LEAST_HELD = 32 * 2**20
"""An engine opens every GPU to list it, and keeps a little memory on each."""
_MOST_MEMORY = 2**44
_INSTANCE = re.compile(r"(?:pid_(\d+)_)?luid_(0x[0-9a-f]{8}_0x[0-9a-f]{8})_(phys_\d+(?:_eng_\d+)?)")

Counter = list[tuple[str, float]]
"""The name and the value of each instance of a performance counter."""


class Adapter(Struct, frozen=True):
    luid: str
    """Its id until the next restart, spelt as in the counters' instances."""
    name: str = ""
    flags: int | None = None
    vendor: int | None = None
    pci_address: tuple[int, int] | None = None
    dedicated_bytes: int | None = None
    shared_bytes: int | None = None
    driver_version: int | None = None


class AdapterSensors(Struct, frozen=True):
    """A driver leaves 0 in what it does not fill."""

    temperature_tenths_c: int | None = None
    clock_hz: int | None = None
    max_clock_hz: int | None = None


class MemoryCounters(Struct, frozen=True):
    """In bytes."""

    process_dedicated: Counter
    process_shared: Counter
    adapter_dedicated: Counter
    adapter_shared: Counter


class ProcessorCounters(Struct, frozen=True):
    nominal_mhz: float | None = None
    performance_percent: float | None = None
    limit_percent: float | None = None


class WindowsReadings(RawReadings, frozen=True):
    adapters: list[Adapter] | None = None
    integrated: dict[str, bool] | None = None
    """By LUID, as is `sensors`."""
    sensors: dict[str, AdapterSensors] | None = None
    memory: MemoryCounters | None = None
    engines: Counter | None = None
    """The per cent of each engine's time that each process took. Those that took none are left out."""
    processor: ProcessorCounters | None = None
    battery_saver: int | None = None


def hardware_adapters(raw: WindowsReadings) -> list[Adapter]:
    return [adapter for adapter in raw.adapters or () if _is_hardware(adapter)]


def gpu_samples(
    raw: WindowsReadings, first_index: int, pids: Collection[int], nvml: Collection[GpuSample] = ()
) -> list[GpuSample]:
    """NVML's cards, with the processes' memory that NVML lacks on Windows, and then every other GPU."""
    adapters = hardware_adapters(raw)
    nvidia = [adapter for adapter in adapters if adapter.vendor == _NVIDIA]
    samples = []
    for card in nvml:
        adapter = _adapter_of(card, nvml, nvidia)
        samples.append(_with_users(card, raw.memory, adapter, pids) if adapter and raw.memory else card)
    known_addresses = {card.pci_address for card in nvml if card.pci_address}
    others = [each for each in adapters if not (nvml and each in nvidia) and each.pci_address not in known_addresses]
    for index, adapter in enumerate(others, first_index):
        sample = _sample(raw, adapter, index)
        if raw.memory:
            sample = _with_users(sample, raw.memory, adapter, pids)
        # An integrated GPU's shared memory would pass for a spill.
        samples.append(replace(sample, shared={}) if _is_integrated(raw, adapter) is None else sample)
    return samples


def with_cpu_figures(raw: WindowsReadings, cpu: CpuReading) -> CpuReading:
    processor = raw.processor or ProcessorCounters()
    clock_mhz = None
    if processor.nominal_mhz and processor.performance_percent:
        clock_mhz = megahertz(processor.nominal_mhz * processor.performance_percent / 100)
    return replace(
        cpu,
        clock_mhz=clock_mhz,
        # A virtual machine gives 0.
        clock_limit_percent=percent(processor.limit_percent) or None,
        low_power_mode=bool(raw.battery_saver) if raw.battery_saver in (0, 1) else None,
    )


def driver_versions(raw: WindowsReadings) -> str:
    """NVIDIA's is left to NVML, which gives the number that its users know."""
    versions = [each.driver_version for each in hardware_adapters(raw) if each.vendor != _NVIDIA]
    texts = [".".join(str(version >> bits & 0xFFFF) for bits in (48, 32, 16, 0)) for version in versions if version]
    return ", ".join(dict.fromkeys(texts))


def _is_hardware(adapter: Adapter) -> bool:
    """A remote desktop's or a dock's display is an adapter too, under the name of the GPU that draws for it."""
    if adapter.flags is None:
        return adapter.vendor not in (None, _MICROSOFT)
    return bool(adapter.flags & _RENDERS) and not adapter.flags & (_SOFTWARE | _INDIRECT_DISPLAY)


def _adapter_of(card: GpuSample, cards: Collection[GpuSample], nvidia: list[Adapter]) -> Adapter | None:
    if len(cards) == len(nvidia) == 1 and None in (card.pci_address, nvidia[0].pci_address):
        return nvidia[0]
    # Windows gives no PCI domain, so the cards of a virtual machine can all have one address.
    adapters = [adapter for adapter in nvidia if adapter.pci_address == card.pci_address]
    alike = [other for other in cards if other.pci_address == card.pci_address]
    return adapters[0] if card.pci_address and len(adapters) == len(alike) == 1 else None


def _is_integrated(raw: WindowsReadings, adapter: Adapter) -> bool | None:
    """None where DXCore does not say, and nothing else tells."""
    if raw.integrated and adapter.luid in raw.integrated:
        return raw.integrated[adapter.luid]
    # These flags are set only where there is a second GPU.
    flags = adapter.flags or 0
    if flags & _HYBRID_INTEGRATED:
        return True
    if flags & _HYBRID_DISCRETE or adapter.vendor == _NVIDIA:
        return False
    if adapter.dedicated_bytes is not None and adapter.dedicated_bytes <= _USUAL_RESERVE:
        return True
    return None


def _sample(raw: WindowsReadings, adapter: Adapter, index: int) -> GpuSample:
    sensors = (raw.sensors or {}).get(adapter.luid, AdapterSensors())
    unified = bool(_is_integrated(raw, adapter))
    clock_mhz, max_clock_mhz = megahertz(sensors.clock_hz, 1e6), megahertz(sensors.max_clock_hz, 1e6)
    if clock_mhz and max_clock_mhz and clock_mhz > max_clock_mhz:
        max_clock_mhz = None
    used_bytes, total_bytes = _whole_memory(raw.memory, adapter, unified)
    busy_percent, loads = (None, None) if raw.engines is None else _loads(raw.engines, adapter)
    failure = raw.failures.get("sensors")
    reading = GpuReading(
        index,
        adapter.name or _VENDORS.get(adapter.vendor or 0, "GPU"),
        temp_c=degrees(sensors.temperature_tenths_c, 10),
        clock_mhz=clock_mhz,
        max_clock_mhz=max_clock_mhz,
        used_bytes=used_bytes,
        total_bytes=total_bytes,
        busy_percent=busy_percent,
        unified=unified,
        missing=Missing(MissingCause.SENSOR_FAILED, failure) if failure else None,
    )
    load = None if loads is None else partial(dict[int, int], loads)
    return GpuSample(reading, unlisted=MissingCause.NO_COUNTERS, load=load, pci_address=adapter.pci_address)


def _whole_memory(memory: MemoryCounters | None, adapter: Adapter, unified: bool) -> tuple[int | None, int | None]:
    """Used and total."""
    total = (adapter.dedicated_bytes or 0) + ((adapter.shared_bytes or 0) if unified else 0)
    if not 0 < total < _MOST_MEMORY:
        return None, None
    if memory is None:
        return None, total
    counters = memory.adapter_dedicated + (memory.adapter_shared if unified else [])
    used = _bytes_by_pid(counters, adapter).get(0)
    return used if used is not None and used <= total else None, total


def _with_users(sample: GpuSample, memory: MemoryCounters, adapter: Adapter, pids: Collection[int]) -> GpuSample:
    dedicated = _bytes_by_pid(memory.process_dedicated, adapter)
    shared = _bytes_by_pid(memory.process_shared, adapter)
    adapter_used = _bytes_by_pid(memory.adapter_dedicated, adapter).get(0)
    if adapter_used is None and not dedicated:
        return sample
    # Windows 10 can go on counting what a process has freed.
    ceiling = min(size for size in (adapter_used, adapter.dedicated_bytes or None, _MOST_MEMORY) if size is not None)
    users = {pid: used for pid, used in sample.users.items() if pid not in dedicated}
    beside_vram = {}
    for pid, counted in dedicated.items():
        own, borrowed = min(counted, ceiling), shared.get(pid, 0)
        if own + borrowed < _LEAST_HELD:
            continue
        if sample.reading.unified:
            users[pid] = own + borrowed
        else:
            users[pid] = own
            if pid in shared:
                beside_vram[pid] = borrowed
    ruled_out = frozenset(pids).difference(users)
    return replace(sample, users=users, shared=beside_vram, ruled_out=ruled_out, unlisted=MissingCause.NOT_LISTED)


def _loads(engines: Counter, adapter: Adapter) -> tuple[int | None, dict[int, int] | None]:
    """The load of the busiest engine, and each process's share of the engine that it uses most."""
    by_engine: dict[str, float] = defaultdict(float)
    by_pid: dict[int, int] = {}
    for pid, engine, share in _instances(engines, adapter):
        # Slightly over 100 comes from the timing of the two samples. Far over is no reading.
        if not 0 <= share <= 150:
            return None, None
        by_engine[engine] += share
        by_pid[pid] = max(by_pid.get(pid, 0), round(min(share, 100)))
    return round(min(max(by_engine.values(), default=0), 100)), by_pid


def _bytes_by_pid(counter: Counter, adapter: Adapter) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for pid, _, size in _instances(counter, adapter):
        if 0 <= size < _MOST_MEMORY:
            sizes[pid] = sizes.get(pid, 0) + int(size)
    return sizes


def _instances(counter: Iterable[tuple[str, float]], adapter: Adapter) -> Iterator[tuple[int, str, float]]:
    """The process (0 for the whole adapter), the part of the adapter, and the value."""
    for name, value in counter:
        parts = _INSTANCE.match(name.lower())
        if parts and parts[2] == adapter.luid:
            yield int(parts[1] or 0), parts[3], value
