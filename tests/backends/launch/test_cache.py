"""The cache folder may be one that the user keeps other things in, or one that cannot be written."""

import json
import os
import platform
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from backends.launch.archives import clear_unfinished
from backends.launch.cache import cache_contents, clear_cache
from backends.launch.downloads import file_lock
from backends.model.errors import BackendError
from backends.system.files import cache_folder
from tests.support.driving import LIMIT_S, LLMDUEL, llmduel
from tests.support.flagged import write_program

LARGE = bytes(2**20)
MADE = {
    "builds/ollama-0.20.7/llmduel-complete": b"",
    "builds/ollama-0.20.7/bin/ollama": LARGE,
    "builds/ollama-0.30.0+standard/llmduel-origin.json": b"{}",
    "builds/ollama-0.31.0+standard.unfinished/ollama": b"half",
    "builds/ollama-0.31.0+standard.lock": b"",
    "commits/0123abcd.git/HEAD": b"ref",
    "commits/0123abcd.git.lock": b"",
    "commits/0123abcd-4567cdef/0123456789ab.log": b"log",
    "models/owner--model--Q8_0.gguf": LARGE,
    "models/owner--model--Q8_0.gguf.lock": b"",
    "models/owner--other.download/model.safetensors": b"half",
    "models/owner--other.gguf.lock": b"",
    "packages/.cache.lock": b"",
    "packages/c-ares-1.34.8-hebe6cf0_2/lib/libcares.so": LARGE,
    "packages/c-ares-1.34.8-hebe6cf0_2.lock": bytes(40),
    "repodata/3018e552.json": b"{}",
    "repodata/3018e552.info.json": b"{}",
    "repodata/3018e552.lock": b"",
    "repodata/8720a3f8.shards-cache-v1": b"index",
    "releases/ollama-0.30.0.json": b'{"release":{}}',
    f"vocabularies/{'a' * 64}": b"spec",
    "vocabularies/hub/models--owner--model/refs/main": b"hash",
    f"digests/{'b' * 64}": b"c" * 64,
}
USERS = (
    "notes.txt",
    "builds/llama.cpp-9000/llama-server",
    "builds/game.unfinished/level.txt",
    "commits/20240101-20240201/log.txt",
    "models/tuned.gguf",
    "models/someone--tuned.gguf",
    "packages/my-app-1.0/Cargo.lock",
    "repodata/repomd.xml",
    "releases/ollama-0.1.0.json",
    "vocabularies/french.txt",
    f"digests/{'d' * 64}",
)


def fill(files):
    for name, content in files.items():
        (cache_folder() / name).parent.mkdir(parents=True, exist_ok=True)
        (cache_folder() / name).write_bytes(content)


def files_left():
    return {path.relative_to(cache_folder()).as_posix() for path in cache_folder().rglob("*") if path.is_file()}


def test_only_what_llmduel_made_is_listed_and_cleared():
    fill(MADE | dict.fromkeys(USERS, LARGE))
    assert list(cache_contents()) == ["builds/ollama-0.20.7", "models/owner--model--Q8_0.gguf", "packages"]
    assert "Deleted 3 MiB" in llmduel("cache", "--clear").stdout
    assert files_left() == set(USERS)


def test_a_cache_that_holds_nothing_else_is_emptied():
    fill(MADE)
    clear_cache()
    assert os.listdir(cache_folder()) == []


def test_an_install_takes_no_folder_of_the_users():
    fill(dict.fromkeys(USERS, b"mine"))
    clear_unfinished()
    with pytest.raises(BackendError, match="is in the way"), file_lock(cache_folder() / "builds/llama.cpp-9000"):
        pass
    assert files_left() == set(USERS)


@pytest.mark.parametrize("command", ["run", "bisect"])
def test_a_cache_that_cannot_be_written_is_named_and_no_build_is_blamed(command):
    cache_folder().write_text("a file in the folder's place")
    Path("m.gguf").write_bytes(b"GGUF")
    done = llmduel(command, *map(write_program, "xyz"), "--model", "m.gguf", "--json", "-")
    assert done.returncode == 3 and json.loads(done.stdout)
    assert str(cache_folder()) in "".join(done.stderr.split()) and "because" not in done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="the archive is for Linux x64")
def test_a_download_that_is_terminated_leaves_no_folder_and_writes_the_json(github):
    github.publish("llama.cpp", "b1", {"llama-b1-bin-ubuntu-x64.tar.gz": {"llama-server": b"program"}})
    asked, over = threading.Event(), threading.Event()
    github.send = lambda *_: (asked.set(), over.wait(LIMIT_S))
    Path("m.gguf").write_bytes(b"GGUF")
    with subprocess.Popen([LLMDUEL, "run", "llama.cpp@1+cpu", "--model", "m.gguf", "--json", "out.json"]) as process:
        assert asked.wait(LIMIT_S) and list(cache_folder().glob("builds/*.unfinished"))
        process.terminate()
        status = process.wait(LIMIT_S)
    over.set()
    assert status == 130 and json.loads(Path("out.json").read_text())
    assert not list(cache_folder().glob("builds/*.unfinished"))
