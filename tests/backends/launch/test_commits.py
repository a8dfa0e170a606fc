import asyncio
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from backends.launch.commits import Repository
from backends.model.errors import CACHE_UNWRITABLE, BackendError
from backends.system.files import cache_folder
from tests.support.driving import LIMIT_S, LLMDUEL, gone, wait_until
from tests.tui.cli.test_bisect import GIT, repository


def last_commit(command):
    return Repository("repo", command, "program").commits("HEAD~1", "HEAD")[-1]


def failure_of(commit):
    with pytest.raises(BackendError) as raised:
        asyncio.run(commit.build())
    return raised.value.failure


@pytest.fixture
def build_with_tool():
    """Gives a commit whose build prints these words and fails, until the file `tool` exists."""
    repository({}, {})
    return lambda words: last_commit(f"test -e '{Path('tool').absolute()}' && touch program || ! echo {words}")


def test_a_broken_commit_is_built_once(build_with_tool):
    commit = build_with_tool("syntax error")
    first = failure_of(commit)
    Path("tool").touch()
    assert failure_of(commit) == first and "syntax error" in first.log


def test_a_build_that_ran_out_of_room_is_tried_again(build_with_tool):
    commit = build_with_tool("ld: No space left on device")
    assert failure_of(commit).summary == CACHE_UNWRITABLE
    Path("tool").touch()
    asyncio.run(commit.build())
    assert commit.built


def test_a_full_disk_is_seen_where_the_log_is_silent(build_with_tool, monkeypatch):
    commit = build_with_tool("")
    full = shutil.disk_usage(".")._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: full)
    assert failure_of(commit).summary == CACHE_UNWRITABLE
    Path("tool").touch()
    asyncio.run(commit.build())
    assert commit.built


def test_copies_of_the_source_are_closed_to_others():
    repository({}, {})
    last_commit("earlier").repository.folder.chmod(0o755)
    asyncio.run(last_commit("touch program").build())
    modes = [path.stat().st_mode & 0o777 for path in cache_folder().glob("commits/*") if path.is_dir()]
    assert modes == [0o700] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_during_the_fetch_ends_git_and_writes_the_json(number):
    Path("m.gguf").write_bytes(b"GGUF")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(LIMIT_S)
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/project.git"
        command = [LLMDUEL, "bisect", "v1", "v2", *GIT, "--git", url, "--json", "out.json"]
        with subprocess.Popen(command, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
            connection, _ = silent.accept()
            with connection:
                family = psutil.Process(process.pid).children(recursive=True)
                process.send_signal(number)
                assert process.wait(LIMIT_S) == 130 and os.path.getsize("out.json")
                assert family and wait_until(lambda: all(map(gone, family)))
