"""A server process on a loopback port, which cannot outlive llmduel."""

import contextlib
import ipaddress
import logging
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from backends.launch.downloads import writing_to_cache
from backends.launch.supervisor import START_FILE
from backends.model.errors import BackendError
from backends.model.events import now
from backends.model.requests import Timeouts
from backends.system.files import cache_folder
from backends.system.http import LOG_HOLD, Client, HttpError
from backends.system.ipc import python_command
from backends.system.processes import AWAY_FROM_CTRL_C

_POLL_S = 0.02
_LOOK_S = 1
_LOG_BYTES = 200_000
_MAX_LISTING_BYTES = 64 * 2**20
_log = logging.getLogger(__name__)
_log.addFilter(LOG_HOLD)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _require_room(folder: Path) -> None:
    """Raises OSError. On a full disk a server would fail to start, with no log to say why."""
    with tempfile.TemporaryFile(dir=folder) as trial:
        trial.write(bytes(_LOG_BYTES))


class ServerProcess:
    """A context manager. Its port and its scratch folder exist before `start`, so a command can name them."""

    def __init__(
        self,
        title: str,
        port: int | None = None,
        timeout_s: float = Timeouts().wait_s,
        cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._timeout_s = timeout_s
        self._cancelled = cancelled
        self.title = title
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        with writing_to_cache():
            # Beside the models, so that one that it converts can be moved there.
            running = cache_folder() / "running"
            running.mkdir(parents=True, exist_ok=True)
            _require_room(running)
            self._scratch = tempfile.TemporaryDirectory(dir=running, ignore_cleanup_errors=True)
            # Appending, so that reading it never moves the place where the server writes.
            self._log = tempfile.TemporaryFile("a+b", buffering=0, dir=running)  # noqa: SIM115 - closed in `close`
        self.folder = Path(self._scratch.name)
        self._supervisor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.close()

    @property
    def alive(self) -> bool:
        return self._supervisor is not None and self._supervisor.poll() is None

    def supervisor_pid(self) -> int | None:
        return self._supervisor.pid if self._supervisor and self.alive else None

    def stop(self) -> None:
        if self._supervisor and self._supervisor.stdin:
            if self.alive and not self._supervisor.stdin.closed:
                _log.info("Stopping %s on port %d", self.title, self.port)
            self._supervisor.stdin.close()
            self._supervisor.wait()

    def close(self) -> None:
        self._log.close()
        self._scratch.cleanup()

    def start(
        self,
        command: Sequence[str | Path],
        environment: Mapping[str, str],
        ready_route: str,
        folder: Path | None = None,
    ) -> float:
        """Gives the seconds until it was ready. It blocks, so it is not for the thread of an event loop."""
        client = Client(self.url, _MAX_LISTING_BYTES, log_repeats=False)
        # The first request imports a good deal, which must be no part of a cold start.
        with contextlib.suppress(HttpError):
            client.request_blocking(self.url + ready_route, timeout_s=_POLL_S)
        deadline, next_look = now() + self._timeout_s, now() + _LOOK_S
        supervisor = self._run(command, environment, folder)
        _log.info("Started %s on port %d", self.title, self.port)
        answered = False
        with contextlib.closing(client):
            while self.alive and not self._cancelled():
                with contextlib.suppress(HttpError, FileNotFoundError, ValueError):
                    status = client.request_blocking(self.url + ready_route, timeout_s=2).status
                    took_s = now() - float((self.folder / START_FILE).read_text())
                    if status != 503 or not answered:
                        self._refuse_if_exposed(supervisor.pid)
                    answered = True
                    if status != 503:
                        _log.info("%s was ready after %.2f s", self.title, took_s)
                        return took_s
                if now() > next_look:
                    # A server that listens only on another address never answers here.
                    self._refuse_if_exposed(supervisor.pid)
                    next_look = now() + _LOOK_S
                if now() > deadline:
                    raise BackendError(
                        f"{self.title} was not ready in {self._timeout_s:g} s.",
                        "See that it listens on {port}. If it is only slow, raise --wait-timeout.",
                    )
                time.sleep(_POLL_S)
        raise BackendError(f"{self.title} did not start.", "The end of its log should say why.")

    def output_of(self, command: Sequence[str | Path], environment: Mapping[str, str], folder: Path | None) -> str:
        """In place of `start`, for a command that prints something and ends."""
        deadline = now() + self._timeout_s
        self._run(command, environment, folder)
        while self.alive and not self._cancelled() and now() < deadline:
            time.sleep(_POLL_S)
        return self.log()

    def _run(
        self, command: Sequence[str | Path], environment: Mapping[str, str], folder: Path | None
    ) -> subprocess.Popen[bytes]:
        self._supervisor = subprocess.Popen(
            [*python_command("backends.launch.supervisor"), self.folder, *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd=folder,
            **AWAY_FROM_CTRL_C,
        )
        return self._supervisor

    def log(self) -> str:
        """The end of it."""
        with contextlib.suppress(ValueError):
            self._log.seek(max(0, self._log.seek(0, 2) - _LOG_BYTES))
            return self._log.read().decode(errors="replace")
        return ""

    def _refuse_if_exposed(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(pid).children(recursive=True):
                for entry in process.net_connections("tcp"):
                    listening = entry.status == psutil.CONN_LISTEN and entry.laddr.port == self.port
                    if listening and not ipaddress.ip_address(entry.laddr.ip.removeprefix("::ffff:")).is_loopback:
                        self.stop()
                        raise BackendError(
                            f"{self.title} was stopped, because it listened on {entry.laddr.ip}, open to the network.",
                            "Add --host 127.0.0.1, or its equivalent, to its command.",
                        )
