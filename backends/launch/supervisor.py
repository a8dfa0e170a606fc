"""Runs one server, or one build, for as long as the pipe on its standard input stays open.

The system closes that pipe however llmduel ends, SIGKILL included.
Arguments: a scratch folder to delete afterwards, then the server's command line, or --shell and a line for the shell.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from backends.launch.windows_job import end_descendants_with_this_process
from backends.system.processes import AWAY_FROM_CTRL_C

START_FILE = "started"
"""In the scratch folder: when the server was run. The supervisor's own start is no part of a cold start."""
SHELL_FLAG = "--shell"
"""As words after `cmd /c`, a line would have its quotes escaped in a way that cmd does not understand."""
_GRACE_S = 3
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _end_with_supervisor() -> None:
    """Covers a supervisor that is itself killed."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def end_processes(family: list[psutil.Process]) -> None:
    """Each gets a moment to tidy up."""
    for process in family:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    for process in psutil.wait_procs(family, timeout=_GRACE_S)[1]:
        with contextlib.suppress(psutil.Error):
            process.kill()


def _stop(server: subprocess.Popen[bytes]) -> None:
    end_processes(psutil.Process().children(recursive=True))
    if sys.platform != "win32":
        # Workers of a server that crashed are nobody's children any more, but are still in its group.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, signal.SIGKILL)


def main(scratch: str, command: list[str]) -> int:
    if sys.platform == "linux":
        # A worker that leaves its parent and its session is handed to this process, and not to init.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    elif sys.platform == "win32":
        end_descendants_with_this_process()
    Path(scratch, START_FILE).write_text(repr(time.perf_counter()))
    in_shell = command[0] == SHELL_FLAG
    server = subprocess.Popen(
        command[1] if in_shell else command,
        shell=in_shell,
        stdin=subprocess.DEVNULL,
        preexec_fn=_end_with_supervisor if sys.platform == "linux" else None,
        **AWAY_FROM_CTRL_C,
    )
    over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: over.set())

    def wait_for_pipe() -> None:
        os.read(sys.stdin.fileno(), 1)
        over.set()

    def wait_for_server() -> None:
        server.wait()
        over.set()

    for wait in (wait_for_pipe, wait_for_server):
        threading.Thread(target=wait, daemon=True).start()
    over.wait()
    status = server.returncode
    _stop(server)
    shutil.rmtree(scratch, ignore_errors=True)
    return 1 if status is None else status


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
    except OSError as error:
        sys.exit(f"Cannot run {sys.argv[2]}: {error.strerror}.")
