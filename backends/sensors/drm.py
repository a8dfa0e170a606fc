"""What Linux's own GPU drivers have in common: a folder for each card, and `fdinfo` for each process that uses one."""

import contextlib
import os
import re
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import ClassVar

from backends.model.readings import GpuReading
from backends.model.reasons import MissingCause
from backends.sensors.gpu_sample import GpuSample
from backends.sensors.gpu_source import GpuSource
from backends.sensors.pci_names import gpu_name
from backends.sensors.raw_files import raw_files
from backends.system.procfs import names_in, read

_LEAST_HELD = 32 * 2**20
"""Vulkan and ROCm open every GPU to list it, and keep a little memory on each."""
_UNITS = {"": 1, "KiB": 2**10, "MiB": 2**20}
_MOST_BYTES = 2**42
_MOST_CAPTURED_CLIENTS = 8
_CAPTURED_KEYS = re.compile(r"drm-(driver|pdev|client-id|(total|resident|memory|shared|engine|cycles)-.+)|amd-.+")
"""A client's name is not among them, as the program chooses it."""
_COMMON_FILES = ("device/uevent", "device/revision", "device/power/runtime_status")

Client = dict[str, str]
"""The lines of one open GPU's `fdinfo`, by key."""


class Card:
    """One GPU. A subclass for each driver reads it, and says what that driver calls its kinds of memory."""

    files: tuple[str, ...] = ()
    """Patterns for the files that are read, under the card's folder. A capture holds these and no others."""
    quiet_files: tuple[str, ...] = ()
    """Those of them that can be read without waking it."""
    own_regions: tuple[str, ...] = ()
    shared_regions: tuple[str, ...] = ()
    total_bytes: int | None = None
    unified = False
    presumed = True
    """See `GpuSample.presumed`."""
    has_account = False
    """Whether `accounted_bytes` can see into another user's process."""

    def __init__(self, index: int, folder: Path, root: Path) -> None:
        self.index, self.folder = index, folder
        facts = _uevent(folder)
        self.slot = facts.get("PCI_SLOT_NAME", "")
        vendor, _, self.device_id = facts.get("PCI_ID", "").lower().partition(":")
        revision = read(folder / "device/revision").decode(errors="replace").strip().removeprefix("0x")
        self.name = gpu_name(root, vendor, re.escape(self.device_id), re.escape(revision))
        self.nodes = names_in(folder / "device/drm") or []

    @property
    def asleep(self) -> bool:
        """Asking a sleeping GPU anything else would wake it, and keep it awake."""
        return read(f"{self.folder}/device/power/runtime_status").startswith(b"suspended")

    def read(self) -> GpuReading:
        raise NotImplementedError

    def reading_asleep(self) -> GpuReading:
        return GpuReading(self.index, self.name, total_bytes=self.total_bytes, limits=("idle",), unified=self.unified)

    def accounted_bytes(self, pid: int) -> int:
        """What a process holds by an account other than `fdinfo`."""
        return 0


class DrmSource(GpuSource):
    vendor: ClassVar[str]
    drivers: ClassVar[dict[str, type[Card]]]

    @staticmethod
    def fits_this_system() -> bool:
        return sys.platform == "linux"

    def __init__(self, first_index: int, root: Path = Path("/")) -> None:
        super().__init__(first_index)
        self._root = root
        self.cards: list[Card] = []
        folders = [folder for folder in root.glob("sys/class/drm/card*") if folder.name[4:].isdigit()]
        for folder in sorted(folders, key=lambda folder: int(folder.name[4:])):
            facts = _uevent(folder)
            kind = self.drivers.get(facts.get("DRIVER", ""))
            if kind and facts.get("PCI_ID", "").startswith(f"{self.vendor}:"):
                self.cards.append(kind(first_index + len(self.cards), folder, root))
        self.count = len(self.cards)
        self._handles: dict[int, dict[str, str] | None] = {}
        self._clients: dict[tuple[int, int], list[Client] | None] = {}

    def look(self) -> None:
        """Between runs: a server may have opened a GPU since its files were last listed."""
        self._handles = {}

    def read(self, pids: Collection[int]) -> list[GpuSample]:
        return [self._sample(card, pids) for card in self.cards]

    def capture(self) -> object:
        return [self._capture_card(card) for card in self.cards] or None

    def _sample(self, card: Card, pids: Collection[int]) -> GpuSample:
        asleep = card.asleep
        users: dict[int, int | None] = {}
        shared: dict[int, int] = {}
        ruled_out: set[int] = set()
        counted: set[str | None] = set()
        unlisted = MissingCause.NOT_LISTED
        # Two sides of one server name its processes twice.
        for pid in dict.fromkeys(pids):
            # xe wakes the GPU to answer, so a process is asked only once while that sleeps.
            if not asleep or (card.index, pid) not in self._clients:
                self._clients[card.index, pid] = self._read_clients(card, pid)
            opened = self._clients[card.index, pid]
            # One client can be open many times over, and in a parent as well as its child.
            clients = {each.get("drm-client-id"): each for each in opened or ()}
            new = [client for identity, client in clients.items() if identity not in counted]
            counted.update(clients)
            own_bytes, shared_bytes = _held(new, card.own_regions), _held(new, card.shared_regions)
            held = max((own_bytes or 0) + ((shared_bytes or 0) if card.unified else 0), card.accounted_bytes(pid))
            # A model that has been pushed out of VRAM altogether is still on this GPU.
            if max(held, shared_bytes or 0) >= _LEAST_HELD:
                users[pid] = held
                if shared_bytes is not None and not card.unified:
                    shared[pid] = shared_bytes
            elif opened is None:
                unlisted = MissingCause.NOT_LISTED if card.has_account else MissingCause.NOT_PERMITTED
            # An older kernel lists an open GPU, and says nothing of its memory.
            elif not new or own_bytes is not None or shared_bytes is not None:
                ruled_out.add(pid)
        reading = card.reading_asleep() if asleep else card.read()
        return GpuSample(reading, users, frozenset(ruled_out), unlisted, shared=shared, presumed=card.presumed)

    def _read_clients(self, card: Card, pid: int) -> list[Client] | None:
        """None for another user's process."""
        if pid not in self._handles:
            self._handles[pid] = self._find_handles(pid)
        handles = self._handles[pid]
        if handles is None:
            return None
        texts = [read(path).decode(errors="replace") for path, node in handles.items() if node in card.nodes]
        clients = [dict(re.findall(r"^([\w-]+):[ \t]*(.*)", text, re.MULTILINE)) for text in texts if text]
        return [client for client in clients if client.get("drm-pdev", card.slot) == card.slot]

    def _find_handles(self, pid: int) -> dict[str, str] | None:
        """The `fdinfo` file of each GPU that the process has open, with that GPU's node."""
        folder = self._root / "proc" / str(pid)
        numbers = names_in(folder / "fd")
        if numbers is None:
            return None
        handles = {}
        for number in numbers:
            with contextlib.suppress(OSError):
                place, _, node = os.readlink(f"{folder}/fd/{number}").rpartition("/")
                if place == "/dev/dri":
                    handles[f"{folder}/fdinfo/{number}"] = node
        return handles

    def _capture_card(self, card: Card) -> dict[str, object]:
        """Its files, and the clients that hold the most, with nothing that says whose they are."""
        if card.asleep:
            return {"name": card.name, "files": raw_files(card.folder, _COMMON_FILES + card.quiet_files), "clients": []}
        pids = [int(name) for name in names_in(self._root / "proc") or () if name.isdecimal()]
        clients = {each.get("drm-client-id"): each for pid in pids for each in self._read_clients(card, pid) or ()}
        regions = card.own_regions + card.shared_regions
        largest = sorted(clients.values(), key=lambda client: _held([client], regions) or 0, reverse=True)
        return {
            "name": card.name,
            "files": raw_files(card.folder, (*_COMMON_FILES, *card.files)),
            "clients": [
                {key: value for key, value in client.items() if _CAPTURED_KEYS.fullmatch(key)}
                for client in largest[:_MOST_CAPTURED_CLIENTS]
            ],
        }


def hwmon_of(folder: Path) -> Path:
    """The folder of a card's sensors. Where it has none, this one does not exist."""
    return min(folder.glob("device/hwmon/hwmon*"), default=folder / "device/hwmon/none")


def _uevent(folder: Path) -> dict[str, str]:
    return dict(re.findall(r"(\w+)=(.*)", read(folder / "device/uevent").decode(errors="replace")))


def _held(clients: Iterable[Client], regions: Iterable[str]) -> int | None:
    """The bytes that these clients hold in these regions. None if none of them says."""
    sizes = [_region_bytes(client, region) for client in clients for region in regions]
    known = [size for size in sizes if size is not None]
    return sum(known) if known else None


def _region_bytes(client: Client, region: str) -> int | None:
    for figure in ("resident", "memory", "total"):
        number, _, unit = client.get(f"drm-{figure}-{region}", "").strip().partition(" ")
        if number.isdecimal() and unit in _UNITS:
            size = int(number) * _UNITS[unit]
            return size if size < _MOST_BYTES else None
    return None
