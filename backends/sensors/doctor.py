"""What the sensors can read, what they cannot, and how to mend that. Both checks block."""

import contextlib
import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from backends.model.readings import CpuReading, GpuReading, MemoryReading, size_text
from backends.sensors.apple import UNIFIED
from backends.sensors.exporters import Exporter, exporter_name
from backends.sensors.gpu_sample import NO_GPU
from backends.sensors.process_usage import name_of
from backends.sensors.processes import ServingProcesses
from backends.sensors.sampler import Sampler
from backends.sensors.server_location import (
    HIDDEN,
    IN_A_CONTAINER,
    IN_WSL,
    NO_MATCH,
    REMOTE,
    SEVERAL_MATCH,
    ServerLocation,
)

_MACMON_S = 3
_USE_MACMON = "Install macmon (brew install macmon), and see that `macmon pipe` prints."
_USE_EXPORTERS = "Run dcgm-exporter, nvidia_gpu_exporter or node_exporter on its machine, and name it with --exporter."
_PROCESS_ADVICE = {
    HIDDEN: "Name it with --process PID, NAME or CONTAINER.",
    IN_A_CONTAINER: "On Linux, name the container with --process. Docker Desktop keeps it out of sight, in a VM.",
    IN_WSL: "Run llmduel inside WSL too.",
    NO_MATCH: "Check --process. Where `docker inspect` needs sudo, give a container by its id.",
    SEVERAL_MATCH: "Give --process the server's PID.",
}
_VRAM_ADVICE = {
    "not reported": "The driver gives no figure for a process under Windows or WSL. The whole card's is shown.",
    "not listed": "Load the model first. If llmduel is in a container, start that with --pid=host.",
    "driver error": "See the GPU's own check.",
}


@dataclass(frozen=True)
class Check:
    subject: str
    found: str
    ok: bool
    advice: str = ""


def check_machine() -> list[Check]:
    with contextlib.closing(Sampler()) as sampler:
        if sampler.gpus.apple:
            sampler.gpus.apple.answered.wait(_MACMON_S)
        reading = sampler.read(busy=False)
        checks = [_cpu(reading.cpu, sampler.cpu.counts_throttling, sampler.gpus.apple is not None)]
        if (fault := sampler.gpus.nvml.missing) != NO_GPU:
            checks.append(Check("GPU", fault, False, "See that nvidia-smi works. After a driver update, restart."))
        elif not reading.gpus:
            checks.append(Check("GPU", "none found: NVIDIA, AMD on Linux and Apple silicon can be read", True))
        return checks + [_gpu(gpu) for gpu in reading.gpus]


def check_side(where: ServerLocation) -> list[Check]:
    with contextlib.closing(Sampler()) as sampler, ThreadPoolExecutor() as pool:
        exporters = pool.map(_exporter, where.exporters)
        processes = sampler.look("a", replace(where, exporters=()))
        reading = sampler.read(busy=False)
        if processes.elsewhere:
            return [_elsewhere(processes, where), *exporters]
        return [*_local(processes, reading.memory["a"], reading.gpus), *exporters]


def _listed(figures: dict[str, str | None]) -> str:
    lacking = ", ".join(name for name, figure in figures.items() if not figure)
    return "; ".join(filter(None, (", ".join(filter(None, figures.values())), lacking and f"cannot read {lacking}")))


def _heat(device: CpuReading | GpuReading, throttling: bool) -> dict[str, str | None]:
    return {
        "temperature": f"{device.temp_c} °C" if device.temp_c else None,
        "clock": f"{device.clock_mhz:,} MHz" if device.clock_mhz else None,
        "throttling": "throttling is watched" if throttling else None,
    }


def _cpu(cpu: CpuReading, counts_throttling: bool, apple: bool) -> Check:
    advice = "This system shows no CPU temperature to programs."
    if apple:
        advice = _USE_MACMON
    elif platform.system() == "Linux" and "microsoft" not in platform.release().lower():
        advice = "Load the coretemp or k10temp module. A virtual machine has no such sensor."
    ok = cpu.temp_c is not None
    return Check("CPU", _listed({"load": "reads its load"} | _heat(cpu, counts_throttling)), ok, "" if ok else advice)


def _gpu_figures(gpu: GpuReading) -> str:
    memory = UNIFIED if gpu.unified else size_text(gpu.total_bytes) if gpu.total_bytes else None
    return _listed({"name": gpu.name, "memory": memory} | _heat(gpu, gpu.limits is not None))


def _gpu(gpu: GpuReading) -> Check:
    ok = gpu.temp_c is not None or "idle" in (gpu.limits or ())
    advice = "" if ok else _USE_MACMON if "macmon" in gpu.missing else "Its driver gives no temperature."
    return Check(f"GPU {gpu.index}", _gpu_figures(gpu), ok, advice)


def _elsewhere(processes: ServingProcesses, where: ServerLocation) -> Check:
    found = "on another machine" if processes.missing == REMOTE else f"not at this port ({processes.missing})"
    if where.process and processes.found.place == "elsewhere":
        found += ", so --process is not used"
    advice = _USE_EXPORTERS
    if processes.found.place == "relayed":
        advice = f"If the server is on this machine, name it with --process. If not: {advice[0].lower()}{advice[1:]}"
    return Check("process", found, bool(where.exporters), "" if where.exporters else advice)


def _local(processes: ServingProcesses, memory: MemoryReading, gpus: tuple[GpuReading, ...]) -> Iterator[Check]:
    if members := processes.members:
        workers = f", and {len(members) - 1} more under it" if members[1:] else ""
        yield Check("process", f"{name_of(members[0])} (PID {members[0].pid}){workers}", True)
        if memory.rss_bytes is None:
            yield Check("memory", memory.rss_missing, False, "Run llmduel as the server's user.")
        else:
            swapped = f", and {size_text(memory.swap_bytes or 0)} swapped out" if memory.swapping else ""
            advice = "Free some memory: a swapped model is slow." if swapped else ""
            yield Check("memory", f"{size_text(memory.rss_bytes)} resident{swapped}", not swapped, advice)
    else:
        yield Check("process", memory.rss_missing, False, _PROCESS_ADVICE.get(memory.rss_missing, ""))
    cards = ", ".join(f"GPU {gpu.index} ({gpu.name})" for gpu in gpus if gpu.index in memory.gpus)
    if memory.vram_bytes is not None:
        yield Check("card", f"{size_text(memory.vram_bytes)} on {cards}", True)
    else:
        advice = _VRAM_ADVICE.get(memory.vram_missing, "")
        found = f"VRAM: {memory.vram_missing}; heat is read from {cards}" if cards else memory.vram_missing
        yield Check("card", found, not advice, advice)


def _exporter(url: str) -> Check:
    exporter = Exporter(url, exporter_name(url))
    exporter.scrape()
    exporter.hang_up()
    subject, page = f"exporter {exporter.name}", exporter.page
    if page is None:
        advice = "It must serve the metrics of dcgm-exporter, nvidia_gpu_exporter or node_exporter, with no login."
        return Check(subject, exporter.reading(page).missing, False, advice)
    found = [f"GPU {gpu.index}: {_gpu_figures(gpu)}" for gpu in page.gpus.values()]
    if page.cpu:
        memory = size_text(page.memory.total_bytes or 0) if page.memory else None
        figures = {"load": "load" if page.cores else None, "memory": memory}
        found.append(f"CPU: {_listed(figures | _heat(page.cpu, page.throttles is not None))}")
    advice = "Start it with -c 1000: by default it reads the cards only every 30 s." if page.from_dcgm else ""
    blind = any(gpu.limits is None for gpu in page.gpus.values())
    if blind and page.from_dcgm:
        advice = f"Add DCGM_FI_DEV_CLOCKS_EVENT_REASONS to its counters. {advice}"
    elif blind:
        advice = "Add clocks_event_reasons.active to its query fields."
    return Check(subject, ". ".join(found), not blind, advice)
