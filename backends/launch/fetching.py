"""Downloads for the screen, in a child process: the libraries cannot be interrupted, and a process can be ended."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from functools import partial

import msgspec

from backends.launch.archives import clear_unfinished
from backends.launch.builds import Build
from backends.launch.downloads import Download
from backends.launch.hub import HubModel
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError, Failure, LlmduelError
from backends.model.events import DownloadProgress, now
from backends.system.ipc import Child, pack, payloads, private_output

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
    child = await Child.start(__name__)
    try:
        child.send((build, hub))
        while (payload := await child.receive()) is not None:
            progress, failure = msgspec.msgpack.decode(payload, type=_Message)
            if failure:
                raise BackendError(failure.summary, failure.advice, failure.detail)
            if progress:
                on_progress(progress)
        if status := await child.wait():
            raise BackendError(f"The download ended with exit status {status}.", "The next run tries it again.")
    finally:
        await child.stop()
        await asyncio.to_thread(clear_unfinished)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main() -> None:
    parts = msgspec.msgpack.decode(next(payloads(sys.stdin.buffer)), type=_Parts)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    to_parent = private_output()
    told_t = 0.0

    def tell(progress: DownloadProgress | None = None, failure: Failure | None = None) -> None:
        to_parent.write(pack((progress, failure)))
        to_parent.flush()

    def on_bytes(download: Download, arrived: int) -> None:
        nonlocal told_t
        under_way = 0 < arrived < download.size_bytes
        if under_way and now() - told_t < _TELL_S:
            return
        told_t = now()
        tell(DownloadProgress(download.title, arrived, download.size_bytes))

    try:
        for part in parts:
            if part is None:
                continue
            for download in part.missing_downloads():
                on_bytes(download, 0)
                download.fetch(partial(on_bytes, download))
    except LlmduelError as problem:
        tell(failure=problem.failure)


if __name__ == "__main__":
    _main()
    # py-rattler's threads can crash an interpreter that is being torn down, and that would pass for a failed download.
    os._exit(0)
