"""Stops a server that llmduel started when it passes its memory limit, or before the machine runs out of memory."""

import contextlib
import logging
import math
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import psutil

from backends.launch.memory_left import Left, MemoryLeft
from backends.model.events import now
from backends.model.readings import MemoryReading, held_bytes, size_text

_FASTEST_FILL = 8 * 2**30
"""Bytes a second. The guard looks again before a server could have taken all that is spare at this speed."""
_SHORTEST_PAUSE_S, _LIMIT_PAUSE_S, _LONGEST_PAUSE_S = 0.025, 0.2, 0.5
_NOTICEABLE = 32 * 2**20
_GROWING_S = 2
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class MemoryStop:
    """Why a server was stopped."""

    held_bytes: int
    left: Left | None = None
    """What the machine had left. None if it was the server's own limit."""
    others_bytes: int = 0
    """What llmduel's other servers held."""


class GuardedServer:
    """The processes under one supervisor."""

    def __init__(self, supervisor_pid: Callable[[], int | None], limit_bytes: int | None, model_bytes: int) -> None:
        self.limit_bytes = limit_bytes
        self.model_bytes = model_bytes
        self.sensed = MemoryReading()
        """The sensors' latest reading, for what it holds on a GPU."""
        self.held_bytes = 0
        self.droppable_bytes = 0
        """On Windows, its mapped files. They can be dropped, but are not counted as available."""
        self.stop: MemoryStop | None = None
        self.most_spare_bytes = -math.inf
        """The most that the machine has had to spare since it started."""
        self._supervisor_pid = supervisor_pid
        self._family: list[psutil.Process] = []
        self._pids_seen: set[int] = set()
        self._grown_to_bytes, self._grown_t = 0, -math.inf

    @property
    def blame(self) -> int:
        """How far it is the cause of a shortage: one that is growing, unless another holds far more than its model."""
        if now() - self._grown_t < _GROWING_S:
            return 2 * self.held_bytes
        return self.held_bytes - self.model_bytes

    def measure(self) -> None:
        rss = in_files = self.droppable_bytes = 0
        for process in self._processes():
            with contextlib.suppress(psutil.Error):
                memory = process.memory_info()
                rss += memory.rss
                in_files += getattr(memory, "shared", 0)
                if sys.platform == "win32":
                    self.droppable_bytes += max(0, memory.rss - memory.private)
        in_files += self.droppable_bytes
        self.note_size(held_bytes(rss, in_files, self.sensed.vram_bytes, self.sensed.footprint_bytes) if rss else 0)

    def note_size(self, size_bytes: int) -> None:
        self.held_bytes = size_bytes
        if size_bytes > self._grown_to_bytes + _NOTICEABLE:
            self._grown_to_bytes, self._grown_t = size_bytes, now()
        self._grown_to_bytes = min(self._grown_to_bytes, size_bytes)

    def kill(self, stop: MemoryStop) -> None:
        """With no grace, as it would go on filling the memory meanwhile. Its supervisor then tidies up."""
        self.stop = stop
        for process in self._family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        # Until its memory is back, another server would be stopped for the same shortage.
        psutil.wait_procs(self._family, timeout=3)

    def _processes(self) -> list[psutil.Process]:
        """Only processes that are new since the last look are asked for their parents, which is far cheaper."""
        if (supervisor := self._supervisor_pid()) is None:
            return []
        pids = set(psutil.pids())
        self._family = [process for process in self._family if process.pid in pids]
        if not self._pids_seen:
            with contextlib.suppress(psutil.Error):
                self._family = psutil.Process(supervisor).children(recursive=True)
            self._pids_seen = pids
        for pid in pids - self._pids_seen:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process not in self._family and any(parent.pid == supervisor for parent in process.parents()):
                    self._family.append(process)
        self._pids_seen = pids
        return self._family


class MemoryGuard:
    """One thread for all servers, so that a shortage stops only one of them. It ends when it has none."""

    def __init__(self) -> None:
        self._servers: list[GuardedServer] = []
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._running = False
        self._measured_at_spare = math.inf

    def add(self, server: GuardedServer) -> None:
        with self._lock:
            self._servers = [*self._servers, server]
            self._changed.set()
            if not self._running:
                self._running = True
                threading.Thread(target=self._guard, name="memory guard", daemon=True).start()

    def remove(self, server: GuardedServer) -> None:
        with self._lock:
            self._servers = [each for each in self._servers if each is not server]

    def _guard(self) -> None:
        memory = MemoryLeft()
        while True:
            with self._lock:
                self._changed.clear()
                servers = [server for server in self._servers if not server.stop]
                if not servers:
                    self._running = False
                    return
            try:
                pause_s = self.look(servers, memory.read())
            except (OSError, psutil.Error) as error:
                # A machine that is short of memory may refuse a reading, and that is no time to give up.
                _log.debug("Cannot read the memory: %s", error)
                pause_s = _LIMIT_PAUSE_S
            self._changed.wait(pause_s)

    def look(self, servers: Sequence[GuardedServer], left: Left) -> float:
        """Stops at most one server, and gives the seconds until the next look."""
        spare = left.spare_bytes
        # While the machine's memory stands still, so does every server's.
        moved = spare < 0 or abs(spare - self._measured_at_spare) > _NOTICEABLE
        if moved:
            self._measured_at_spare = spare
        for server in servers:
            server.most_spare_bytes = max(server.most_spare_bytes, spare)
            if moved or server.limit_bytes:
                server.measure()
            if server.limit_bytes and server.held_bytes > server.limit_bytes:
                _stop(server, MemoryStop(server.held_bytes))
                return 0
        # A shortage that was there before a server started, and has got no worse, is not that server's doing.
        suspects = [server for server in servers if server.held_bytes and spare < server.most_spare_bytes - _NOTICEABLE]
        if suspects and spare + sum(server.droppable_bytes for server in servers) < 0:
            culprit = max(suspects, key=lambda server: server.blame)
            others_bytes = sum(server.held_bytes for server in servers if server is not culprit)
            _stop(culprit, MemoryStop(culprit.held_bytes, left, others_bytes))
            return 0
        longest_s = _LIMIT_PAUSE_S if any(server.limit_bytes for server in servers) else _LONGEST_PAUSE_S
        return min(max(spare / _FASTEST_FILL, _SHORTEST_PAUSE_S), longest_s)


def _stop(server: GuardedServer, stop: MemoryStop) -> None:
    server.kill(stop)
    _log.warning("Stopped a server at %s, for %s", size_text(stop.held_bytes), stop.left or "its memory limit")


GUARD = MemoryGuard()
