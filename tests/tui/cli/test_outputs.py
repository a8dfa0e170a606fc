"""Every output is written whole, or the exit status says that it was not."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from backends.system.files import write_whole
from tests.backends.recordings.test_reader import FORMAT_1
from tests.support.driving import LIMIT_S, LLMDUEL


def test_a_link_and_a_mode_are_kept():
    (file := Path("file")).write_text("old")
    file.chmod(0o640)
    Path("link").symlink_to("file")
    write_whole(Path("link"), b"new")
    assert (file.read_text(), file.stat().st_mode & 0o777, Path("link").is_symlink()) == ("new", 0o640, True)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    Path("file").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    for name in ("file", "new"):
        with pytest.raises(OSError, match="No space"):
            write_whole(Path(name), b"new")
    assert (os.listdir(), Path("file").read_text()) == (["file"], "old")


def test_a_pipe_and_standard_output_are_written_in_place(capfd):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(Path("pipe"), b"piped")
        assert reader.read() == b"piped"
    os.write(1, b"table ")
    write_whole(Path("/dev/stdout"), b"json")
    assert capfd.readouterr().out == "table json"


def test_a_reader_that_has_left_costs_neither_the_json_nor_the_status(serve, dead_url):
    reader, writer = os.pipe()
    os.close(reader)
    command = [LLMDUEL, "run", serve().url, dead_url, "--rounds", "1", "--json", "o.json"]
    done = subprocess.run(command, stdout=writer, stderr=writer, timeout=LIMIT_S)
    os.close(writer)
    assert (done.returncode, json.loads(Path("o.json").read_text())["format"]) == (3, 1)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("arguments", [["report", FORMAT_1], ["doctor", "--ports", "{port}", "--json", "/dev/full"]])
def test_a_full_disk_is_no_success(arguments, dead_url):
    words = [str(word).format(port=dead_url.rpartition(":")[2]) for word in arguments]
    with open("/dev/full" if words[0] == "report" else os.devnull, "w") as output:
        done = subprocess.run([LLMDUEL, *words], stdout=output, stderr=subprocess.PIPE, text=True, timeout=LIMIT_S)
    assert (done.returncode, "No space left" in done.stderr) == (3, True)
