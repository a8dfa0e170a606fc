import asyncio
import sys

import psutil
import pytest

from backends.launch import fetching
from backends.launch.builds import Build
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError
from backends.model.events import DownloadProgress
from backends.system import ipc

SPEC = LaunchSpec(Build("ollama", "0.0.0"))
CHILD = """
import os, threading
from backends.launch import builds, downloads, fetching
from backends.model.errors import BackendError

def fetch(on_bytes):
    {step}

builds.Build.missing_downloads = lambda build: [downloads.Download(str(os.getpid()), "here", 10, fetch)]
fetching._main()
"""


def child_does(monkeypatch, step):
    monkeypatch.setattr(ipc, "python_command", lambda module: [sys.executable, "-c", CHILD.format(step=step)])


async def test_progress_arrives_and_a_cancel_ends_the_download(monkeypatch):
    child_does(monkeypatch, "threading.Event().wait()")
    told = asyncio.Queue()
    task = asyncio.create_task(fetching.fetch(SPEC, told.put_nowait))
    assert await told.get() == DownloadProgress("ollama 0.0.0")
    progress = await told.get()
    task.cancel()
    await asyncio.wait([task])
    assert (progress.size_bytes, task.cancelled(), psutil.pid_exists(int(progress.title))) == (10, True, False)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("raise BackendError('No room.', 'Free some.')", "No room. Free"),
        ("print('A library talks.', flush=True); raise BackendError('No room.')", "No room"),
        ("os._exit(9)", "status 9"),
    ],
)
async def test_a_failed_download_says_why(monkeypatch, step, message):
    child_does(monkeypatch, step)
    with pytest.raises(BackendError, match=message):
        await fetching.fetch(SPEC, lambda progress: None)
