"""Finds the processes that serve one side's model, and reads their resident memory."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import PurePath

import psutil

from backends.clients.address import Address
from backends.events import now

REMOTE = "remote"
_FORWARDERS = {"ssh", "sshd", "autossh", "socat", "kubectl", "docker-proxy", "com.docker.backend", "wslrelay"}
_LOOK_AGAIN_S = 1
_WILDCARDS = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Whereabouts:
    address: Address
    program: str | None = None
    weights: str | None = None
    """Set for a server with one worker per model: the end of that worker's --model argument."""
    on_cpu: bool = False
    """The server says that none of the model is on a GPU."""


@dataclass(frozen=True)
class Launch:
    """How a server was started. Another user's variables and folder cannot be read."""

    command: list[str]
    environment: dict[str, str] | None
    folder: str


class ServingProcesses:
    def __init__(self, where: Whereabouts) -> None:
        self.where = where
        self.missing = ""
        self._listener: psutil.Process | None = None
        self._workers: list[psutil.Process] = []
        self._looked_t = -float("inf")

    def look(self) -> None:
        """Reads the whole process table, so it belongs between runs."""
        if not self.where.address.loopback:
            self.missing = REMOTE
            return
        if self._listener is None or not self._listener.is_running():
            self._listener, self.missing = _find_listener(self.where)
        self._find_workers()

    @property
    def elsewhere(self) -> bool:
        return self.missing == REMOTE or self.missing.startswith("via ")

    @property
    def model_workers(self) -> frozenset[int] | None:
        """As last seen. None where the server is out of sight, or has no worker for each model."""
        if self._listener is None or self.where.weights is None:
            return None
        return frozenset(worker.pid for worker in self._workers)

    @property
    def members(self) -> list[psutil.Process]:
        return [self._listener, *self._workers] if self._listener else []

    def file_backed_bytes(self) -> int | None:
        """Only Linux tells this apart."""
        try:
            return sum(process.memory_info().shared for process in self.members) if self.members else None
        except (psutil.Error, AttributeError):
            return None

    def launch(self) -> Launch:
        environment, folder = None, ""
        with contextlib.suppress(psutil.Error):
            if self._listener:
                environment, folder = self._listener.environ(), self._listener.cwd()
        return Launch([word for process in self.members for word in _command(process)], environment, folder)

    def resident_bytes(self, running: bool) -> dict[int, int]:
        """By process id. While a run is `running`, a worker that a model load has started is looked for."""
        if self._listener is None:
            return {}
        sizes = _resident([self._listener, *self._workers])
        if self._listener.pid not in sizes:
            self.missing = "server ended"
            return {}
        lost = len(sizes) <= len(self._workers) or (self.where.weights is not None and not self._workers)
        if running and lost and now() - self._looked_t > _LOOK_AGAIN_S:
            self._find_workers()
            return _resident([self._listener, *self._workers])
        return sizes

    def _find_workers(self) -> None:
        self._looked_t, self._workers = now(), []
        for child in _children(self._listener) if self._listener else ():
            if self.where.weights is None or _argument(child, "--model").endswith(self.where.weights):
                self._workers += [child, *_children(child, recursive=True)]


def _resident(processes: list[psutil.Process]) -> dict[int, int]:
    sizes = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.is_running() and (size := process.memory_info().rss):
                sizes[process.pid] = size
    return sizes


def _children(process: psutil.Process, recursive: bool = False) -> list[psutil.Process]:
    try:
        return [child for child in process.children(recursive) if child.pid != os.getpid()]
    except psutil.Error:
        return []


def _command(process: psutil.Process) -> list[str]:
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def _argument(process: psutil.Process, flag: str) -> str:
    command = _command(process)
    return command[command.index(flag) + 1] if flag in command[:-1] else ""


def _find_listener(where: Whereabouts) -> tuple[psutil.Process | None, str]:
    try:
        pid = _port_owner(where.address)
        process = psutil.Process(pid) if pid else _by_program(where)
        if process is None or process.pid == os.getpid():
            return None, "process hidden"
        name = process.name().removesuffix(".exe")
    except psutil.Error:
        return None, "process hidden"
    return (None, f"via {name}") if name in _FORWARDERS else (process, "")


def _port_owner(address: Address) -> int | None:
    hosts = (*_WILDCARDS, *(("127.0.0.1", "::1") if address.host == "localhost" else (address.host,)))
    try:
        sockets = [(entry.pid, entry.laddr, entry.status) for entry in psutil.net_connections("tcp")]
    except psutil.AccessDenied:
        # macOS lists all sockets only for root, but anyone may list those of their own processes.
        sockets = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                sockets += [(process.pid, entry.laddr, entry.status) for entry in process.net_connections("tcp")]
    for pid, local, status in sockets:
        if pid and status == psutil.CONN_LISTEN and local and local.port == address.port and local.ip in hosts:
            return pid
    return None


def _by_program(where: Whereabouts) -> psutil.Process | None:
    """Another user's sockets show no owner. A guess by name is taken only when it is the only one."""
    candidates = []
    for process in psutil.process_iter():
        command = _command(process)
        if not command or PurePath(command[0]).stem != where.program or not _hidden(process):
            continue
        is_server = where.weights is None or "serve" in command
        if is_server and _argument(process, "--port") in ("", str(where.address.port)):
            candidates.append(process)
    return candidates[0] if len(candidates) == 1 else None


def _hidden(process: psutil.Process) -> bool:
    """A process whose sockets can be listed would have shown as the port's owner, if it were."""
    try:
        process.net_connections("tcp")
    except psutil.AccessDenied:
        return True
    except psutil.Error:
        pass
    return False
