"""The processes that serve one side's model, and their memory."""

import contextlib
import os
from collections.abc import Callable, Collection
from pathlib import Path, PureWindowsPath

import psutil
from msgspec import Struct

from backends.model.events import now
from backends.model.reasons import Missing, MissingCause
from backends.sensors import ports
from backends.sensors.containers import container_of
from backends.sensors.model_holding import is_too_small
from backends.sensors.process_usage import Memory, ProcessUsage, argument, children, command_of, descendants, name_of
from backends.sensors.server_location import FoundServer, ServerLocation, find_server, runs

_LOOK_AGAIN_S = 1
_LOG_BYTES = 200_000


class LaunchInfo(Struct, frozen=True):
    """How a server was started. Another user's variables and folder cannot be read."""

    command: list[str]
    environment: dict[str, str] | None = None
    folder: str = ""
    root: str = ""
    """For a server in a container: where its files are seen from outside."""
    log: str = ""
    """The end of the file that its standard error goes to, if it goes to one."""
    is_engine: bool = False
    """The process runs the engine's own program."""

    def path(self, file: str) -> Path | None:
        """Of a file that the server names. A file of that name seen from here may be another."""
        path = Path(self.folder, file)
        if not self.command or not path.is_absolute():
            return None
        return Path(self.root, *path.parts[1:]) if self.root else path


class ServingProcesses:
    def __init__(self, where: ServerLocation, forwarder: psutil.Process | None = None) -> None:
        self.where = where
        self.forwarder = forwarder
        """The listener, if it was too small for the model when that was last loaded."""
        self.found = FoundServer()
        self._ips = ports.resolve(where.address)
        self._workers: list[psutil.Process] = []
        self._looked_t = -float("inf")

    def look(self, on_a_gpu: Callable[[Collection[int]], bool] = lambda pids: False) -> None:
        """May read the whole process table, so it belongs between runs."""
        if self.found.process is None or not self.found.process.is_running():
            self.found = find_server(self.where, self._ips)
        if listener := self.found.process:
            self.forwarder = listener if self._holds_no_model(listener, on_a_gpu) else None
            if self.forwarder:
                self.found = FoundServer(None, Missing(MissingCause.FORWARDED, name_of(listener)), "relayed")
        self._find_workers(may_scan=True)

    @property
    def missing(self) -> Missing | None:
        """Why there is no memory to show, when there is none."""
        if (listener := self.found.process) is None:
            return self.found.missing
        # macOS names another user's processes, but does not give their memory.
        with contextlib.suppress(psutil.Error):
            if listener.is_running() and listener.status() != psutil.STATUS_ZOMBIE:
                return Missing(MissingCause.NOT_PERMITTED)
        return Missing(MissingCause.SERVER_ENDED)

    @property
    def elsewhere(self) -> bool:
        return self.found.place != "here"

    @property
    def model_workers(self) -> frozenset[int] | None:
        """As last seen. None where the server is out of sight, or has no worker for each model."""
        if self.found.process is None or self.where.weights is None:
            return None
        return frozenset(worker.pid for worker in self._workers)

    @property
    def members(self) -> list[psutil.Process]:
        return [self.found.process, *self._workers] if self.found.process else []

    def launch(self) -> LaunchInfo:
        command = [word for process in self.members for word in command_of(process)]
        if (listener := self.found.process) is None:
            return LaunchInfo(command)
        root = f"/proc/{listener.pid}/root" if container_of(listener.pid) != container_of(os.getpid()) else ""
        is_engine = runs(listener, self.where.program)
        with contextlib.suppress(psutil.Error, OSError):
            return LaunchInfo(command, listener.environ(), listener.cwd(), root, _log_of(listener.pid), is_engine)
        return LaunchInfo(command, root=root, is_engine=is_engine)

    def memory(self, usage: ProcessUsage) -> dict[int, Memory]:
        """By process id. A worker that a model load has started is looked for, whoever asked for that load."""
        sizes = usage.memory(self.members)
        if self.found.process is None or self.found.process.pid not in sizes:
            return {}
        lost = len(sizes) <= len(self._workers) or (self.where.weights is not None and not self._workers)
        if lost and now() - self._looked_t > _LOOK_AGAIN_S:
            self._find_workers(may_scan=False)
            return usage.memory(self.members)
        return sizes

    def _holds_no_model(self, listener: psutil.Process, on_a_gpu: Callable[[Collection[int]], bool]) -> bool:
        where = self.where
        if where.process or runs(listener, where.program):
            return False
        if not where.may_be_proxy:
            # With the model unloaded, size tells nothing, and what was found while it was loaded stands.
            return listener == self.forwarder
        family = [listener, *descendants(listener)]
        if any(runs(process, where.program) for process in family):
            return False
        return is_too_small(family, where.model_bytes, where.model, on_a_gpu)

    def _find_workers(self, may_scan: bool) -> None:
        workers = []
        for child in children(self.found.process, may_scan) if self.found.process else ():
            if self.where.weights is None or _serves(child, self.where):
                workers += [child, *descendants(child, may_scan)]
        # Where children cannot be listed without a scan, those that are known must do until the run ends.
        self._looked_t, self._workers = now(), workers if workers or may_scan else self._workers


def _log_of(pid: int) -> str:
    """Linux only. Never a pipe or a terminal: to read one would take the lines from its own reader."""
    with contextlib.suppress(OSError):
        if (path := Path(f"/proc/{pid}/fd/2")).is_file():
            with path.open("rb") as file:
                file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_BYTES))
                return file.read(_LOG_BYTES).decode(errors="replace")
    return ""


def _serves(worker: psutil.Process, where: ServerLocation) -> bool:
    """One model's name can end with another's, so only a blob is known by the end of the argument."""
    command = command_of(worker)
    model = argument(command, "--model")
    # This kind of path splits at both kinds of slash.
    path = PureWindowsPath(model)
    if where.split_folder and path.parent.name.startswith(where.split_folder):
        return True
    return where.weights in (model, argument(command, "--alias")) or path.parts[-2:] == ("blobs", where.weights)
