"""Takes one reading of every sensor, and ties memory and devices to the sides. All of it blocks, in one thread."""

import platform
from collections.abc import Collection, Iterable

import psutil
from msgspec.structs import replace

from backends.model import VERSION
from backends.model.events import SensorsRead, now
from backends.model.readings import GpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause
from backends.model.requests import Side
from backends.sensors.cpu import Cpu
from backends.sensors.cpu_load import BackgroundLoad, OwnLoad
from backends.sensors.cpu_name import cpu_name
from backends.sensors.exporter_metrics import Page
from backends.sensors.exporters import Exporter, exporter_name, whole_memory
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpus import Gpus, shared_bytes_of
from backends.sensors.process_usage import Memory, ProcessUsage, name_of, process_of
from backends.sensors.processes import ServingProcesses
from backends.sensors.server_load import ServerLoad
from backends.sensors.server_location import ServerLocation


class Sampler:
    def __init__(self) -> None:
        self.sides: dict[Side, ServingProcesses] = {}
        self.gpus = Gpus()
        self.cpu = Cpu()
        self._usage = ProcessUsage()
        self._background_load = BackgroundLoad(self._usage)
        self._own = OwnLoad(self._usage)
        self._exporters: dict[str, Exporter] = {}
        self._loads: dict[Side, ServerLoad] = {}

    def look(self, side: Side, where: ServerLocation) -> ServingProcesses:
        """Between runs."""
        if side not in self.sides:
            self.sides[side] = ServingProcesses(where)
        elif self.sides[side].where != where:
            self.sides[side] = ServingProcesses(where, self.sides[side].forwarder)
        self.gpus.look()
        self.sides[side].look(self._on_a_gpu)
        self._background_load.look(self._servers() or ())
        self._own.look()
        for url in where.exporters:
            if url not in self._exporters:
                name = exporter_name(url)
                alike = sum(exporter_name(other) == name for other in self._exporters)
                self._exporters[url] = Exporter(url, f"{name} ({alike + 1})" if alike else name)
                self._exporters[url].start()
        return self.sides[side]

    def read(self, busy: bool) -> SensorsRead:
        self._usage.begin_sample()
        sizes = {side: processes.memory(self._usage) for side, processes in self.sides.items()}
        away = bool(self.sides) and all(processes.elsewhere for processes in self.sides.values())
        pids = [process.pid for processes in self.sides.values() for process in processes.members]
        gpus = [] if away else self.gpus.read(pids)
        pages = {url: exporter.page for url, exporter in self._exporters.items()}
        for exporter in self._exporters.values():
            exporter.busy = busy
        cpu = replace(
            self.gpus.with_cpu_figures(self.cpu.read()),
            background_percent=self._background_load.percent(self._servers() if busy else None, self.cpu.worked_s),
            busiest=self._background_load.busiest,
            own_percent=self._own.percent(),
        )
        return SensorsRead(
            now(),
            cpu,
            {side: self._memory(side, sizes[side], gpus, pages) for side in self.sides},
            tuple(self._with_background_load(gpu) if busy else gpu.reading for gpu in gpus),
            None if gpus or away else self.gpus.fault or Missing(MissingCause.NO_GPU),
            tuple(exporter.reading(pages[url]) for url, exporter in self._exporters.items()),
        )

    def forget(self) -> None:
        for exporter in self._exporters.values():
            exporter.stop()
        self.sides, self._exporters, self._loads = {}, {}, {}

    def close(self) -> None:
        self.gpus.close()
        self.forget()

    def _on_a_gpu(self, pids: Collection[int]) -> bool:
        return any(pid in gpu.users for gpu in self.gpus.read(pids) for pid in pids)

    def _servers(self) -> list[psutil.Process] | None:
        local = [processes.members for processes in self.sides.values() if not processes.elsewhere]
        return [process for members in local for process in members] if local and all(local) else None

    def _with_background_load(self, gpu: GpuSample) -> GpuReading:
        """A server that cannot be told among the GPU's users, as in a container, would pass for background load."""
        servers = {process.pid for process in self._servers() or ()}
        relayed = any(processes.found.place == "relayed" for processes in self.sides.values())
        if gpu.load is None or relayed or servers.isdisjoint(gpu.users):
            return gpu.reading
        # Where the servers are its only users, the costly question need not be asked.
        load = {} if servers.issuperset(gpu.users) else gpu.load()
        if load is None:
            return gpu.reading
        others = {pid: share for pid, share in load.items() if share and pid not in servers}
        busiest = process_of(max(others, key=others.__getitem__)) if others else None
        share = min(100, sum(others.values()))
        return replace(gpu.reading, background_percent=share, busiest=name_of(busiest) if busiest else None)

    def _memory(
        self, side: Side, sizes: dict[int, Memory], gpus: list[GpuSample], pages: dict[str, Page | None]
    ) -> MemoryReading:
        processes = self.sides[side]
        where, missing = processes.where, None if sizes else processes.missing
        exporters = tuple(self._exporters[url].name for url in where.exporters)
        if processes.elsewhere:
            on_gpus, on_machines = whole_memory(pages[url] for url in where.exporters)
            return MemoryReading(
                rss_missing=missing,
                vram_missing=missing,
                elsewhere=True,
                relayed=processes.found.place == "relayed",
                exporters=exporters,
                whole_gpus=on_gpus,
                whole_machines=on_machines,
            )
        pids = [process.pid for process in processes.members]
        memory = MemoryReading(
            _total(memory.rss for memory in sizes.values()),
            missing,
            *self.gpus.vram_of(gpus, pids, where.on_cpu),
            rss_file_bytes=_total(memory.file_backed for memory in sizes.values()),
            swap_bytes=_total(memory.swap for memory in sizes.values()),
            exporters=exporters,
            shared_gpu_bytes=shared_bytes_of(gpus, pids),
            footprint_bytes=self.gpus.footprint(pids),
        )
        if not sizes:
            return memory
        if side not in self._loads or self._loads[side].pid != pids[0]:
            self._loads[side] = ServerLoad(pids[0])
        return self._loads[side].added_to(memory, self._usage, processes.members)


def _total(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    return sum(filter(None, sizes)) if sizes and None not in sizes else None


def describe_machine(gpus: Gpus) -> dict[str, str]:
    facts = {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": f"{cpu_name()}, {psutil.cpu_count()} threads",
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "gpu": ", ".join(gpu.reading.name for gpu in gpus.read()),
        "driver": gpus.driver(),
        "python": platform.python_version(),
        "llmduel": VERSION,
    }
    return {name: fact for name, fact in facts.items() if fact}
