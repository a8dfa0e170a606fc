"""Downloads for the screen, in a child process: the libraries cannot be interrupted, and a process can be ended."""

import asyncio
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from backends.launch.archives import clear_unfinished
from backends.launch.builds import Build
from backends.launch.downloads import Download
from backends.launch.hub import HubModel
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError, Failure, LlmduelError
from backends.model.events import DownloadProgress, now
from backends.system.ipc import python_command

_TELL_S = 0.5
_Parts = tuple[Build | None, HubModel | None]
_Message = tuple[DownloadProgress | None, Failure | None]


async def fetch(spec: LaunchSpec, on_progress: Callable[[DownloadProgress], None]) -> None:
    """Gets what is missing. A cancel stops it, and leaves nothing that would pass for complete."""
    build = spec.build if spec.build and not spec.build.installed else None
    hub = spec.model.hub if spec.model and not spec.model.gguf.exists() else None
    if not (build or hub):
        return
    on_progress(DownloadProgress(hub.repository if hub and not build else str(build)))
    pipe, command = asyncio.subprocess.PIPE, (*python_command(__name__), msgspec.json.encode((build, hub)).decode())
    child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL)
    assert child.stdin and child.stdout
    try:
        async for line in child.stdout:
            progress, failure = msgspec.json.decode(line, type=_Message)
            if failure:
                raise BackendError(failure.summary, failure.advice, failure.detail)
            if progress:
                on_progress(progress)
        if status := await child.wait():
            raise BackendError(f"The download ended with exit status {status}.", "The next run tries it again.")
    finally:
        with contextlib.suppress(ProcessLookupError):
            child.kill()
        await child.communicate(b"")
        await asyncio.to_thread(clear_unfinished)


def _tell(progress: DownloadProgress | None = None, failure: Failure | None = None) -> None:
    os.write(sys.stdout.fileno(), msgspec.json.encode((progress, failure)) + b"\n")


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    told_t = 0.0

    def on_bytes(download: Download, arrived: int) -> None:
        nonlocal told_t
        if not 0 < arrived < download.size_bytes or now() - told_t >= _TELL_S:
            told_t = now()
            _tell(DownloadProgress(download.title, arrived, download.size_bytes))

    parts: Sequence[Build | HubModel | None] = msgspec.json.decode(sys.argv[1], type=_Parts)
    try:
        for part in parts:
            for download in part.missing_downloads() if part else ():
                on_bytes(download, 0)
                download.fetch(partial(on_bytes, download))
    except LlmduelError as problem:
        _tell(failure=problem.failure)


if __name__ == "__main__":
    _main()
    # py-rattler's threads can crash an interpreter that is being torn down, and that would pass for a failed download.
    os._exit(0)
