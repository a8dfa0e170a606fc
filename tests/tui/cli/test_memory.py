"""--memory-limit, a server's own defaults and a sweep over the context length, through the command."""

import json
from pathlib import Path

import pytest

from tests.support.flagged import calls, write_program
from tests.support.in_process import llmduel_here

pytestmark = pytest.mark.slow


def command(*arguments):
    Path("m.gguf").write_bytes(b"GGUF")
    return llmduel_here(*arguments, "--model", "m.gguf", "--json", "-")


def starts(program):
    return [call["variables"] for call in calls(program) if "--port" in call["words"]]


def test_a_side_past_its_limit_is_stopped_once_and_the_other_goes_on():
    sound, large = write_program("sound"), write_program("large", fault="large")
    done = command("run", sound, large, "--memory-limit", "b:90MB", "--rounds", 3)
    runs = [run for run in json.loads(done.stdout)["runs"] if run["purpose"] == "measured"]
    assert [run["status"] for run in runs if run["side"] == "a"] == ["ok"] * 3
    assert (done.returncode, len(starts(large))) == (3, 1)
    assert "past its memory limit of 90 MiB." in " ".join(done.stderr.split())


def test_a_sweep_over_context_starts_each_length_once_shortest_first(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "777")
    program = write_program("old")
    done = command("sweep", program, "--over", "context=default,4096,2048", "--slots", "default")
    assert [each.get("LLAMA_ARG_CTX_SIZE") for each in starts(program)] == ["2048", "4096", None]
    assert all("LLAMA_ARG_N_PARALLEL" not in each for each in starts(program))
    sweep = json.loads(done.stdout)["sweep"]
    assert [point["value"] for point in sweep["points"]] == [2048, 4096, "default"]
    assert (done.returncode, sweep["memory"]["a"]["bytes_per_token"]) == (0, None)


def test_a_limit_is_refused_for_a_server_that_is_already_running(serve):
    done = llmduel_here("run", serve(), "--memory-limit", "8GB")
    assert (done.returncode, "--memory-limit is for a server that llmduel starts" in done.stderr) == (2, True)


def test_this_folders_file_cannot_turn_the_guard_off():
    Path("llmduel.toml").write_text('memory_limit = "off"')
    done = command("run", write_program("old"))
    assert (done.returncode, "Type --memory-limit off, or give --trust." in done.stderr) == (2, True)
