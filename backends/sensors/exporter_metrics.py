"""Turns the pages of dcgm-exporter, nvidia_gpu_exporter and node_exporter into readings. It does no I/O."""

import contextlib
import math
import re
import statistics
from collections import defaultdict
from itertools import islice

from msgspec import Struct

from backends.model.readings import CpuReading, GpuReading, MemoryUse
from backends.sensors.cpu import CHIPS
from backends.sensors.gpu_sample import degrees, megahertz, nvidia_limits, percent, watts

KNOWN_EXPORTERS = "dcgm-exporter, nvidia_gpu_exporter or node_exporter"
_MIB = 2**20
# Each family's figure, and what brings it to bytes, MHz, °C, watts or per cent.
_GPU_FAMILIES: dict[str, tuple[str, float]] = {
    "DCGM_FI_DEV_GPU_TEMP": ("temp", 1),
    "DCGM_FI_DEV_SM_CLOCK": ("clock", 1),
    "DCGM_FI_DEV_MAX_SM_CLOCK": ("max_clock", 1),
    "DCGM_FI_DEV_GPU_UTIL": ("busy", 1),
    "DCGM_FI_DEV_POWER_USAGE": ("power", 1),
    "DCGM_FI_DEV_ENFORCED_POWER_LIMIT": ("power_limit", 1),
    "DCGM_FI_DEV_FB_USED": ("used", _MIB),
    "DCGM_FI_DEV_FB_FREE": ("free", _MIB),
    "DCGM_FI_DEV_FB_RESERVED": ("reserved", _MIB),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": ("reasons", 1),
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": ("reasons", 1),
    "nvidia_smi_gpu_info": ("info", 1),
    "nvidia_smi_index": ("index", 1),
    "nvidia_smi_temperature_gpu": ("temp", 1),
    "nvidia_smi_clocks_current_sm_clock_hz": ("clock", 1e-6),
    "nvidia_smi_clocks_max_sm_clock_hz": ("max_clock", 1e-6),
    "nvidia_smi_utilization_gpu_ratio": ("busy", 100),
    "nvidia_smi_power_draw_watts": ("power", 1),
    "nvidia_smi_enforced_power_limit_watts": ("power_limit", 1),
    "nvidia_smi_memory_used_bytes": ("used", 1),
    "nvidia_smi_memory_total_bytes": ("total", 1),
    "nvidia_smi_clocks_event_reasons_active": ("reasons", 1),
    "nvidia_smi_clocks_throttle_reasons_active": ("reasons", 1),
}
_THROTTLES = ("node_cpu_core_throttles_total", "node_cpu_package_throttles_total")
_NODE_FAMILIES = (
    *_THROTTLES,
    "node_time_seconds",
    "node_cpu_scaling_frequency_hertz",
    "node_hwmon_chip_names",
    "node_hwmon_temp_celsius",
    "node_memory_MemTotal_bytes",
    "node_memory_MemAvailable_bytes",
)
_COLLECTORS = "cpu|cpufreq|hwmon|meminfo|time"
# The parser is slow, and a page has thousands of lines, so it gets only those that are needed.
_WANTED = re.compile(
    (
        rf"\n((?:{'|'.join((*_GPU_FAMILIES, *_NODE_FAMILIES))})[{{ ]"
        r'|node_cpu_seconds_total\{[^\n]{0,200}?mode="(?:idle|iowait)"'
        rf'|node_scrape_collector_success\{{collector="(?:{_COLLECTORS})")([^\n]{{1,2000}})(?=\n)'
    ).encode()
)
_MOST_LINES = 5000
_DCGM_BLANK = 0x7FFFFFF0
"""From here up, DCGM's numbers are codes for having no value."""

_Samples = dict[str, list[tuple[dict[str, str], float]]]


class Page(Struct, frozen=True):
    t: float
    gpus: dict[str, GpuReading] = {}
    """By UUID."""
    cpu: CpuReading | None = None
    memory: MemoryUse | None = None
    collectors: tuple[str, ...] = ()
    """Those of node_exporter that are both needed and switched on."""
    from_dcgm: bool = False
    rested_s: float | None = None
    cores: int = 0
    throttles: float | None = None

    @property
    def tells_throttling(self) -> bool:
        """Whether every GPU on the page says what limits its clock."""
        return all(gpu.limits is not None for gpu in self.gpus.values())

    @property
    def advice(self) -> str:
        """How to start the exporter so that it tells more."""
        if not self.from_dcgm:
            return "" if self.tells_throttling else "Add clocks_event_reasons.active to its query fields."
        more_often = "Start it with -c 1000: by default it reads the GPUs only every 30 s."
        if self.tells_throttling:
            return more_often
        return f"Add DCGM_FI_DEV_CLOCKS_EVENT_REASONS to its counters. {more_often}"


def read_page(body: bytes, exporter: str, t: float, before: Page | None) -> Page:
    """Load and throttling come from counters, and so need the page `before`."""
    samples = _samples(body)
    gpus, from_dcgm = _gpus(samples, exporter), any(name.startswith("DCGM") for name in samples)
    if not any(name.startswith("node_") for name in samples):
        return Page(t, gpus, from_dcgm=from_dcgm)

    def values(*names: str) -> list[float]:
        return [value for name in names for _, value in samples.get(name, ())]

    # The machine's own clock leaves the network's delays out of the load.
    t = next(iter(values("node_time_seconds")), t)
    cores = len({labels.get("cpu") for labels, _ in samples.get("node_cpu_seconds_total", ())})
    rested_s = sum(values("node_cpu_seconds_total")) if cores else None
    throttles = sum(counts) if (counts := values(*_THROTTLES)) else None
    load = None
    if before and before.cores == cores and t > before.t and rested_s is not None:
        share = (rested_s - (before.rested_s or 0)) / (t - before.t) / cores
        # Far outside 0 to 1, the machine has restarted or its clock was set.
        load = round(100 * max(0, 1 - share), 1) if 0 <= share < 1.2 else None
    chips = {labels.get("chip") for labels, _ in samples.get("node_hwmon_chip_names", ()) if _is_cpu(labels)}
    temps = [
        degrees(value) for labels, value in samples.get("node_hwmon_temp_celsius", ()) if labels.get("chip") in chips
    ]
    clocks = values("node_cpu_scaling_frequency_hertz")
    total, free = (next(map(int, values(f"node_memory_Mem{name}_bytes")), None) for name in ("Total", "Available"))
    cpu = CpuReading(
        load,
        megahertz(statistics.fmean(clocks), 1e6) if clocks else None,
        max(filter(None, temps), default=None),
        total or None,
        throttled=before is not None and before.throttles is not None and (throttles or 0) > before.throttles,
    )
    memory = MemoryUse(total - free, total) if total and free is not None and free <= total else None
    collectors = tuple(labels["collector"] for labels, _ in samples.get("node_scrape_collector_success", ()))
    return Page(t, gpus, cpu, memory, collectors, from_dcgm, rested_s, cores, throttles)


def _is_cpu(labels: dict[str, str]) -> bool:
    return labels.get("chip_name") in CHIPS


def _samples(body: bytes) -> _Samples:
    from prometheus_client.parser import text_string_to_metric_families

    samples: _Samples = {}
    for line in islice(_WANTED.finditer(b"\n" + body + b"\n"), _MOST_LINES):
        # Line by line, so that one that is broken costs only itself.
        with contextlib.suppress(ValueError, LookupError, OverflowError):
            for family in text_string_to_metric_families(line[0][1:].decode(errors="replace")):
                for sample in family.samples:
                    most = _DCGM_BLANK if sample.name.startswith("DCGM") else 2**53
                    if math.isfinite(sample.value) and 0 <= sample.value < most:
                        samples.setdefault(sample.name, []).append((sample.labels, sample.value))
    return samples


def _gpus(samples: _Samples, exporter: str) -> dict[str, GpuReading]:
    labels_of: dict[str, dict[str, str]] = defaultdict(dict)
    figures: dict[str, dict[str, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    for family, (figure, scale) in _GPU_FAMILIES.items():
        for labels, value in samples.get(family, ()):
            uuid = labels.get("UUID") or labels.get("uuid") or f"{exporter} {labels.get('gpu')}"
            gpu = uuid.lower().removeprefix("gpu-")
            labels_of[gpu] |= labels
            # A GPU has a line for each pod that uses it, and for each of its MIG slices.
            figures[gpu][figure][labels.get("GPU_I_ID", "")] = value * scale
    gpus = {gpu: _gpu(place, labels_of[gpu], figures[gpu], exporter) for place, gpu in enumerate(figures)}
    return dict(sorted(gpus.items(), key=lambda item: item[1].index))


def _gpu(place: int, labels: dict[str, str], slices: dict[str, dict[str, float]], exporter: str) -> GpuReading:
    highest = {figure: max(values.values()) for figure, values in slices.items()}
    summed = {figure: int(sum(values.values())) for figure, values in slices.items()}
    total = summed.get("total")
    if total is None and "used" in summed and "free" in summed:
        total = summed["used"] + summed["free"] + summed.get("reserved", 0)
    number = labels.get("gpu") or labels.get("index") or ""
    return GpuReading(
        int(number) if re.fullmatch("[0-9]{1,4}", number) else int(highest.get("index", place)),
        (labels.get("modelName") or labels.get("name") or "NVIDIA GPU")[:80],
        temp_c=degrees(highest.get("temp")),
        clock_mhz=megahertz(highest.get("clock")),
        max_clock_mhz=megahertz(highest.get("max_clock")),
        used_bytes=None if total == 0 else summed.get("used"),
        total_bytes=total or None,
        limits=nvidia_limits(int(highest["reasons"]) if "reasons" in highest else None),
        busy_percent=percent(highest.get("busy")),
        exporter=exporter,
        power_w=watts(highest.get("power")),
        power_limit_w=watts(highest.get("power_limit")),
    )
