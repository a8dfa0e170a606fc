"""A server process on a free loopback port, which cannot outlive llmduel."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import httpx

from backends.children import python_command
from backends.errors import BackendError
from backends.folders import cache_folder

_START_LIMIT_S = 120
_LOG_TAIL_BYTES = 600


class Server:
    """A context manager. Its port and its scratch folder exist before `start`, so a command can name them."""

    def __init__(self, title: str) -> None:
        self.title = title
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        # Beside the models, so that they can be linked in and need no copy.
        running = cache_folder() / "running"
        running.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(dir=running, ignore_cleanup_errors=True)
        self.folder = Path(self._scratch.name)
        self._log = tempfile.TemporaryFile(dir=running)  # noqa: SIM115 - closed in __exit__
        self._supervisor: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._supervisor:
            self._supervisor.communicate()
        self._log.close()
        self._scratch.cleanup()

    def start(self, command: Sequence[str | Path], environment: Mapping[str, str], ready_route: str) -> None:
        self._supervisor = subprocess.Popen(
            [*python_command("backends.launch.supervisor"), self.folder, *command],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )
        deadline = time.monotonic() + _START_LIMIT_S
        with httpx.Client(trust_env=False, verify=False, timeout=2) as http:
            while self._supervisor.poll() is None and time.monotonic() < deadline:
                try:
                    if http.get(self.url + ready_route).is_success:
                        return
                except httpx.TransportError:
                    pass
                time.sleep(0.05)
        raise BackendError(
            f"{self.title} did not start. Its log ends: {self._log_tail()}",
            f"If its files are damaged, delete {cache_folder()} and try again.",
        )

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace").strip() or "(it is empty)"
