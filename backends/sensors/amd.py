"""AMD GPUs on Linux, through the files of the amdgpu driver."""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from backends.model.readings import GpuReading
from backends.sensors.gpu_sample import GpuSample, degrees, megahertz, percent, watts
from backends.sensors.gpu_source import GpuSource
from backends.system.procfs import names_in, read, read_number, read_whole

_VENDOR = b"0x1002"
_LEAST_HELD = 32 * 2**20
"""Vulkan and ROCm open every GPU to list it, and keep a little memory on each."""
_UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20}


class _Device:
    def __init__(self, index: int, folder: Path) -> None:
        self.index = index
        self.slot = folder.resolve().name
        self.nodes = names_in(folder / "drm") or []
        # The third byte is the table's format: 1 on a discrete GPU, and above that on an APU.
        self.unified = read(folder / "gpu_metrics")[2:3] > b"\x01"
        self.pools = ("vram", "gtt") if self.unified else ("vram",)
        self._folder = str(folder)
        self._name = read(folder / "product_name").decode(errors="replace").strip() or "AMD GPU"
        self._total = self._memory("total")
        self._hwmon = next(folder.glob("hwmon/hwmon*"), folder)
        self._sensors = [
            (str(path), degrees(read_number(str(path).replace("_input", "_crit")), 1000))
            for path in sorted(self._hwmon.glob("temp[1-3]_input"))
        ]
        levels = re.findall(rb"(\d+) ?mhz", read(folder / "pp_dpm_sclk").lower())
        self._max_clock = megahertz(max(map(int, levels), default=None))

    def read(self) -> GpuReading:
        # Asking a sleeping GPU would wake it, and keep it awake.
        if read(f"{self._folder}/power/runtime_status").startswith(b"suspended"):
            return GpuReading(self.index, self._name, limits=("idle",), unified=self.unified)
        temps = [(temp, limit) for path, limit in self._sensors if (temp := degrees(read_number(path), 1000))]
        # A chip has the mean, the present figure or both, and a file that it lacks may exist and fail to read.
        power = self._watts("average") or self._watts("input")
        return GpuReading(
            self.index,
            self._name,
            temp_c=temps[0][0] if temps else None,
            clock_mhz=megahertz(read_number(f"{self._hwmon}/freq1_input"), 1e6),
            max_clock_mhz=self._max_clock,
            used_bytes=self._memory("used"),
            total_bytes=self._total or None,
            # The firmware's own throttle bits differ by chip, so only a sensor at its limit is believed.
            limits=("thermal",) if any(limit and temp >= limit for temp, limit in temps) else None,
            busy_percent=percent(read_number(f"{self._folder}/gpu_busy_percent")),
            unified=self.unified,
            power_w=power,
            power_limit_w=self._watts("cap"),
            power_includes_cpu=self.unified and power is not None,
        )

    def _watts(self, figure: str) -> float | None:
        return watts(read_number(f"{self._hwmon}/power1_{figure}"), 1e6)

    def _memory(self, figure: str) -> int | None:
        sizes = [read_number(f"{self._folder}/mem_info_{pool}_{figure}") for pool in self.pools]
        return None if None in sizes else sum(filter(None, sizes))


class Amd(GpuSource):
    title = "AMD on Linux"

    def __init__(self, first_index: int, root: Path = Path("/")) -> None:
        super().__init__(first_index)
        self._root = root
        gpus = sorted(root.glob("sys/class/drm/card*"), key=lambda gpu: (len(gpu.name), gpu.name))
        folders = [
            gpu / "device" for gpu in gpus if gpu.name[4:].isdigit() and read(gpu / "device/vendor").startswith(_VENDOR)
        ]
        self._devices = [_Device(index, folder) for index, folder in enumerate(folders, first_index)]
        self.count = len(self._devices)
        self._rocm_ids: dict[str, int] = {}
        for node in root.glob("sys/class/kfd/kfd/topology/nodes/*"):
            minor = re.search(r"drm_render_minor (\d+)", read_whole(node / "properties"))
            gpu_id = read_number(node / "gpu_id")
            if minor and gpu_id:
                self._rocm_ids[f"renderD{minor[1]}"] = gpu_id
        self._handles: dict[int, list[str] | None] = {}

    def look(self) -> None:
        """Between runs: a server may have opened a GPU since its files were last listed."""
        self._handles = {}

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        if not self._devices:
            return []
        clients = {pid: self._clients(pid) for pid in pids}
        return [self._sample(device, clients) for device in self._devices]

    def _sample(self, device: _Device, clients: dict[int, list[dict[str, str]] | None]) -> GpuSample:
        users: dict[int, int | None] = {}
        ruled_out, counted = set(), set()
        for pid, opened in clients.items():
            held, told = 0, opened is not None
            for client in opened or ():
                if client.get("drm-pdev", device.slot) != device.slot:
                    continue
                # Before Linux 5.19 an open GPU says nothing of its memory.
                told = told and "drm-client-id" in client
                # One client can be open many times over, and in a parent as well as its child.
                if (identity := client.get("drm-client-id")) not in counted:
                    counted.add(identity)
                    held += sum(_pool_bytes(client, pool) for pool in device.pools)
            if (held := max(held, self._rocm_bytes(device, pid))) >= _LEAST_HELD:
                users[pid] = held
            elif told:
                ruled_out.add(pid)
        return GpuSample(device.read(), users, frozenset(ruled_out))

    def _rocm_bytes(self, device: _Device, pid: int) -> int:
        """ROCm keeps an account of its own, which any user may read."""
        ids = (self._rocm_ids[node] for node in device.nodes if node in self._rocm_ids)
        return sum(read_number(f"{self._root}/sys/class/kfd/kfd/proc/{pid}/vram_{gpu_id}") or 0 for gpu_id in ids)

    def _clients(self, pid: int) -> list[dict[str, str]] | None:
        """None for another user's process."""
        if pid not in self._handles:
            self._handles[pid] = self._find_handles(pid)
        if (handles := self._handles[pid]) is None:
            return None
        texts = (read(handle).decode(errors="replace") for handle in handles)
        return [dict(re.findall(r"(drm-[\w-]+):\s*(.*)", text)) for text in texts if text]

    def _find_handles(self, pid: int) -> list[str] | None:
        folder, handles = self._root / "proc" / str(pid), []
        if (numbers := names_in(folder / "fd")) is None:
            return None
        nodes = {f"/dev/dri/{node}" for device in self._devices for node in device.nodes}
        for number in numbers:
            with contextlib.suppress(OSError):
                if os.readlink(f"{folder}/fd/{number}") in nodes:
                    handles.append(f"{folder}/fdinfo/{number}")
        return handles


def _pool_bytes(client: dict[str, str], pool: str) -> int:
    size, _, unit = (client.get(f"drm-resident-{pool}") or client.get(f"drm-memory-{pool}", "")).partition(" ")
    return int(size) * _UNITS.get(unit, 0) if size.isdecimal() else 0
