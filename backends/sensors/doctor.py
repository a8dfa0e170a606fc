"""What the sensors can read, what they cannot, and how to fix that. Both checks block."""

import contextlib
import platform
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from backends.model.readings import CpuReading, GpuReading, MemoryReading, size_text
from backends.model.reasons import Missing, MissingCause, Worded, missing_text
from backends.sensors.cpu_name import cpu_name
from backends.sensors.exporter_metrics import KNOWN_EXPORTERS
from backends.sensors.exporters import Exporter, exporter_name
from backends.sensors.gpus import SOURCES
from backends.sensors.process_usage import name_of
from backends.sensors.processes import ServingProcesses
from backends.sensors.sampler import Sampler
from backends.sensors.server_location import ServerLocation

_EXPORTERS = f"{KNOWN_EXPORTERS} on its machine, and name it with --exporter."
_ADVICE = {
    MissingCause.HIDDEN: "Name it with --process PID, NAME or CONTAINER.",
    MissingCause.IN_A_CONTAINER: "On Linux, name the container with --process. Docker Desktop hides it in a VM.",
    MissingCause.IN_WSL: "Run llmduel inside WSL too.",
    MissingCause.NO_MATCH: "Check --process. Where `docker inspect` needs sudo, give a container by its id.",
    MissingCause.SEVERAL_MATCH: "Give --process the server's PID.",
    MissingCause.NOT_PERMITTED: "Run llmduel as the server's user.",
    MissingCause.NOT_REPORTED: "The driver has no figure for a process, as under WSL. The whole GPU's is shown.",
    MissingCause.NOT_LISTED: (
        "Load the model first. If it is loaded, run llmduel as the server's user, or in a container with --pid=host."
    ),
    MissingCause.DRIVER_ERROR: "See the GPU's own check.",
    MissingCause.SCRAPE_FAILED: f"It must serve the metrics of {KNOWN_EXPORTERS}, with no login.",
    **{cause: advice for source in SOURCES for cause, advice in source.advice.items()},
}


class Subject(Worded):
    """The values are those of the JSON report."""

    SEARCH = "search"
    SERVER = "server"
    MODEL = "model"
    CONTEXT = "window", "context length"
    SETTINGS = "settings"
    TOKENIZER = "tokenizer"
    PROCESS = "process"
    MEMORY = "memory"
    VRAM = "card", "VRAM"
    CPU = "CPU"
    GPU = "GPU"
    POWER = "power"
    EXPORTER = "exporter"


@dataclass(frozen=True)
class Check:
    subject: Subject
    found: str
    ok: bool
    advice: str = ""
    name: str = ""
    """Which GPU, or which exporter."""

    @property
    def title(self) -> str:
        return f"{self.subject.words} {self.name}".rstrip()


def _advice(missing: Missing | None) -> str:
    return _ADVICE.get(missing.cause, "") if missing else ""


def _lacking(subject: Subject, missing: Missing | None, name: str = "") -> Check:
    return Check(subject, missing_text(missing), False, _advice(missing), name)


def check_machine() -> list[Check]:
    with contextlib.closing(Sampler()) as sampler:
        sampler.gpus.wait_for_first_reading()
        time.sleep(sampler.cpu.state.wait_s())
        reading = sampler.read(busy=False)
        watched = sampler.cpu.counts_throttling or sampler.gpus.watches_cpu_throttling
        checks = [_cpu(reading.cpu, watched, sampler.gpus.cpu_advice)]
        checks += [_machine_memory(reading.cpu), *_power(reading.cpu)]
        if fault := sampler.gpus.fault:
            checks.append(_lacking(Subject.GPU, fault))
        elif not reading.gpus:
            *others, last = (source.title for source in SOURCES)
            checks.append(Check(Subject.GPU, f"none found: {', '.join(others)} and {last} can be read", True))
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
    """The figures that were read, and then the names of those that were not."""
    read = ", ".join(figure for figure in figures.values() if figure)
    lacking = ", ".join(name for name, figure in figures.items() if not figure)
    if not lacking:
        return read
    return f"{read}; cannot read {lacking}" if read else f"cannot read {lacking}"


def _heat(device: CpuReading | GpuReading, throttling: bool) -> dict[str, str | None]:
    return {
        "temperature": f"{device.temp_c} °C" if device.temp_c else None,
        "clock": f"{device.clock_mhz:,} MHz" if device.clock_mhz else None,
        "throttling": "throttling is watched" if throttling else None,
    }


def _cpu(cpu: CpuReading, counts_throttling: bool, advice_of_source: str) -> Check:
    figures = {"name": cpu_name(), "load": "reads its load"} | _heat(cpu, counts_throttling)
    if cpu.clock_limit_percent is not None:
        figures["limit"] = f"allowed {cpu.clock_limit_percent}% of its clock"
    found = _listed(figures)
    if cpu.temp_c is not None:
        return Check(Subject.CPU, found, True)
    if advice_of_source:
        advice = advice_of_source
    elif platform.system() == "Linux" and "microsoft" not in platform.release().lower():
        advice = "Load the coretemp or k10temp module. A virtual machine has no such sensor."
    else:
        advice = "This system shows no CPU temperature to programs."
    return Check(Subject.CPU, found, False, advice)


def _machine_memory(cpu: CpuReading) -> Check:
    figures = {
        "size": size_text(cpu.memory_total_bytes) if cpu.memory_total_bytes else None,
        "pressure": f"pressure is {cpu.memory_pressure}" if cpu.memory_pressure else None,
    }
    if cpu.swap_used_bytes:
        figures["swap"] = f"{size_text(cpu.swap_used_bytes)} of swap in use"
    if cpu.memory_pressure in (None, "normal"):
        return Check(Subject.MEMORY, _listed(figures), True)
    figures["pressure"] = f"short of memory (level: {cpu.memory_pressure})"
    return Check(Subject.MEMORY, _listed(figures), False, "Close other programs before a duel.")


def _power(cpu: CpuReading) -> Iterator[Check]:
    """Nothing for a machine that has neither a battery nor power modes."""
    found, advice = [], []
    if cpu.on_battery:
        found.append("on battery")
        advice.append("Plug it in before a duel.")
    elif cpu.on_battery is not None:
        found.append("plugged in")
    if cpu.low_power_mode:
        found.append("in low-power mode")
        advice.append("Turn low-power mode off.")
    elif cpu.low_power_mode is not None:
        found.append("not in low-power mode")
    if found:
        yield Check(Subject.POWER, ", ".join(found), not advice, " ".join(advice))


def _gpu_figures(gpu: GpuReading) -> str:
    memory = size_text(gpu.total_bytes) if gpu.total_bytes else None
    if gpu.unified:
        memory = "unified memory"
    if gpu.wired_limit_bytes:
        memory = f"up to {size_text(gpu.wired_limit_bytes)} of unified memory"
    heat = _heat(gpu, gpu.limits is not None)
    parts = {"hotspot": gpu.hotspot_c, "memory": gpu.memory_temp_c}
    if gpu.temp_c and any(parts.values()):
        others = ", ".join(f"{part} {temp_c} °C" for part, temp_c in parts.items() if temp_c)
        heat["temperature"] = f"{gpu.temp_c} °C ({others})"
    # A Mac, and some drivers on Windows, give a clock only for time at work.
    rested = bool(gpu.max_clock_mhz) and gpu.busy_percent == 0
    if not gpu.clock_mhz and (rested or "idle" in (gpu.limits or ())):
        heat["clock"] = "idle"
    limit = f" of {gpu.power_limit_w:,.0f} W" if gpu.power_limit_w else ""
    shared = " with the CPU" if gpu.power_includes_cpu else ""
    work = {
        "utilisation": None if gpu.busy_percent is None else f"{gpu.busy_percent}% busy",
        "power": f"{gpu.power_w:,.1f} W{limit}{shared}" if gpu.power_w else None,
    }
    return _listed({"name": gpu.name, "memory": memory} | heat | work)


def _gpu(gpu: GpuReading) -> Check:
    ok = gpu.temp_c is not None or "idle" in (gpu.limits or ())
    advice = "" if ok else _advice(gpu.missing) or "Its driver gives no temperature."
    return Check(Subject.GPU, _gpu_figures(gpu), ok, advice, str(gpu.index))


def _elsewhere(processes: ServingProcesses, where: ServerLocation) -> Check:
    if where.remote_host:
        return Check(Subject.PROCESS, f"on {where.remote_host}, so no gauge of this machine is shown for it", True)
    remote = processes.missing == Missing(MissingCause.REMOTE)
    found = "on another machine" if remote else f"not at this port ({missing_text(processes.missing)})"
    if where.process and processes.found.place == "elsewhere":
        found += ", so --process is not used"
    advice = f"Run {_EXPORTERS}"
    if processes.found.place == "relayed":
        advice = f"If the server is on this machine, name it with --process. If not: run {_EXPORTERS}"
    return Check(Subject.PROCESS, found, bool(where.exporters), "" if where.exporters else advice)


def _local(processes: ServingProcesses, memory: MemoryReading, gpus: tuple[GpuReading, ...]) -> Iterator[Check]:
    if members := processes.members:
        workers = f", and {len(members) - 1} more under it" if members[1:] else ""
        yield Check(Subject.PROCESS, f"{name_of(members[0])} (PID {members[0].pid}){workers}", True)
        if memory.rss_bytes is None:
            yield _lacking(Subject.MEMORY, memory.rss_missing)
        else:
            swapped = f", and {size_text(memory.swap_bytes or 0)} swapped out" if memory.swapping else ""
            advice = "Free some memory: a swapped model is slow." if swapped else ""
            found = f"{size_text(memory.rss_bytes)} resident"
            if memory.footprint_bytes:
                found += f", a footprint of {size_text(memory.footprint_bytes)}"
            yield Check(Subject.MEMORY, found + swapped, not swapped, advice)
    else:
        yield _lacking(Subject.PROCESS, memory.rss_missing)
    used = ", ".join(f"GPU {gpu.index} ({gpu.name})" for gpu in gpus if gpu.index in memory.gpus)
    if memory.vram_bytes is not None:
        shared = f", and {size_text(memory.shared_gpu_bytes)} of shared memory" if memory.shared_gpu_bytes else ""
        yield Check(Subject.VRAM, f"{size_text(memory.vram_bytes)} on {used}{shared}", True)
    else:
        advice, reason = _advice(memory.vram_missing), missing_text(memory.vram_missing)
        yield Check(Subject.VRAM, f"VRAM: {reason}; heat is read from {used}" if used else reason, not advice, advice)


def _exporter(url: str) -> Check:
    exporter = Exporter(url, exporter_name(url))
    exporter.scrape()
    exporter.hang_up()
    if (page := exporter.page) is None:
        return _lacking(Subject.EXPORTER, exporter.reading(page).missing, exporter.name)
    found = [f"GPU {gpu.index}: {_gpu_figures(gpu)}" for gpu in page.gpus.values()]
    if page.cpu:
        memory = size_text(page.memory.total_bytes or 0) if page.memory else None
        figures = {"load": "load" if page.cores else None, "memory": memory}
        found.append(f"CPU: {_listed(figures | _heat(page.cpu, page.throttles is not None))}")
    return Check(Subject.EXPORTER, ". ".join(found), page.tells_throttling, page.advice, exporter.name)
