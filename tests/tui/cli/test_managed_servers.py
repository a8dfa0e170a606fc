"""Servers that llmduel starts, sweeps, and what it keeps, through the real command."""

import io
import json
import sys
from pathlib import Path

import pytest

from backends.config.trust import questions_on
from backends.history import library
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.system.files import config_folder
from tests.support.commands import COMMAND, write_config
from tests.support.driving import llmduel, run_json
from tests.support.in_process import llmduel_here
from tui.cli.sides import confirm

pytestmark = pytest.mark.slow


def test_a_command_from_this_folder_runs_only_once_it_is_trusted(serve):
    write_config(command=[*COMMAND, "--api-key", "sesame"], chunks=["From", " env"])
    refused = llmduel_here("run", serve(), "mine")
    assert (refused.returncode, "tests.support.scripted" in refused.stderr, "sesame" in refused.stderr) == (
        2,
        True,
        False,
    )
    report = run_json(serve(), "mine", "--trust")
    assert (report["runs"][1]["text"], report["backends"]["b"]["model"]) == ("From env", "m")
    assert "sesame" not in library.recordings()[0].read_text()


@pytest.mark.parametrize("toml", ['a = "./llama-server"\nb = "./llama-server"\nmodel = "m"', "trust = true"])
def test_a_file_cannot_get_round_the_question(toml):
    Path("llama-server").write_text("#!/bin/sh\ntouch ran\n")
    Path("llama-server").chmod(0o755)
    Path("llmduel.toml").write_text(toml)
    done = llmduel_here("run")
    assert (done.returncode, "trust" in done.stderr, Path("ran").exists()) == (2, True, False)


def test_a_yes_is_remembered_until_the_command_changes(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("y\nn\n"))
    monkeypatch.setattr(sys, "stderr", Terminal())
    for _ in range(2):
        confirm(*questions_on(LaunchSpec(command=["./server"]), Path("llmduel.toml")))
    with pytest.raises(UsageError, match="not run"):
        confirm(
            *questions_on(LaunchSpec(command=["./server"], environment={"LD_PRELOAD": "x.so"}), Path("llmduel.toml"))
        )
    assert sys.stderr.getvalue().count("Run it?") == 2


def test_a_model_in_the_users_config_is_found_beside_that_file(serve):
    write_config(config_folder())
    (config_folder() / "m").touch()
    assert run_json(serve(), "mine")["backends"]["b"]["model"] == str(config_folder() / "m")


def test_a_crash_shows_the_log_and_keeps_the_other_sides_results(serve):
    write_config(config_folder(), die_at=2)
    good, crashed = run_json(serve(), "mine", status=3)["runs"]
    assert (good["status"], crashed["status"], crashed["log"]) == ("ok", "incomplete", "ready to serve")


def test_one_at_a_time_frees_the_other_side_and_warms_outside_the_timing(serve):
    a, b = serve(), serve()
    run_json(a, b)
    assert a.unloads == b.unloads == 0
    loaded_meanwhile = []
    a.before_reply = lambda _: loaded_meanwhile.append(b.loaded)
    b.before_reply = lambda _: loaded_meanwhile.append(a.loaded)
    report = run_json(a, b, "--one-at-a-time", rounds=3)
    assert set(loaded_meanwhile) == {False}
    assert [run["model_loaded"] for run in report["runs"]] == [False] * 6
    assert report["summary"]["b"]["cold_start_ms"] > 0


def test_one_at_a_time_asks_nothing_of_one_side_and_frees_every_other_of_three(serve):
    assert run_json(serve("llama.cpp"), "--one-at-a-time")["summary"]["a"]["finished"] == 1
    servers, loaded = [serve() for _ in range(3)], []
    for each in servers:
        each.before_reply = lambda _, me=each: loaded.append(any(other.loaded for other in servers if other is not me))
    assert [run["model_loaded"] for run in run_json(*servers, "--one-at-a-time", rounds=3)["runs"]] == [False] * 9
    assert set(loaded) == {False}


def test_a_sweep_over_length_marks_the_truncated_point(serve):
    done = llmduel(
        "sweep", serve(context_length=512), serve(), "--over", "prompt_tokens=300,900", "--rounds", 1, "--json", "-"
    )
    points = json.loads(done.stdout)["sweep"]["points"]
    assert [[point[side]["truncated"] for side in "ab"] for point in points] == [[False, False], [True, False]]
    assert "truncated" in llmduel("replay").stdout


def test_a_sweep_over_a_setting_sends_each_value(serve):
    a = serve()
    llmduel("sweep", a, serve(), "--over", "num_thread=1,2", "--rounds", 1, "--warmup", 0)
    assert [exchange.body["options"]["num_thread"] for exchange in a.runs] == [1, 2]


def test_the_gate_says_which_condition_held(serve):
    done = llmduel("run", serve(), serve(chunks=("Other",)), "--rounds", 1, "--fail-on", "slower,outputs_differ")
    assert (done.returncode, "Failed on outputs_differ: The replies differ" in done.stderr) == (1, True)


def test_a_recording_is_listed_exported_and_deleted(serve):
    run_json(serve(), serve(), "--prompt", "Secret question")
    (path,) = library.recordings()
    assert path.stem in llmduel_here("history").stdout
    assert "Secret question" in llmduel_here("report").stdout
    llmduel_here("report", path.stem, "--output", "out.html", "--no-text")
    assert ("<svg" in Path("out.html").read_text(), "Secret" in Path("out.html").read_text()) == (True, False)
    assert (
        llmduel_here("report", "--output", path).returncode
        == llmduel_here("history", "--delete", "out.html").returncode
        == 2
    )
    llmduel_here("history", "--delete", path.stem)
    assert (library.recordings(), Path("out.html").exists()) == ([], True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("sweep localhost:1 localhost:1 --over concurrency=65", "1 to 64"),
        ("sweep localhost:1 localhost:1 --over prompt_tokens=1,000", "KEY=V1,V2"),
        ("sweep localhost:1 localhost:1 --over slots=1,4", "--slots b:4"),
        ("run ollama@0.20.7 ollama@0.17.7", "needs a model"),
        ("run ollama@0.20.7 ollama@0.17.7 --model no.gguf", "is no file"),
        ("run ./llama-server localhost:1", "not a program"),
        ("run localhost:1 localhost:1 --one-at-a-time --mode parallel", "the sides at once"),
        ("replay", "no recording yet"),
    ],
)
def test_wrong_usage_names_the_cause(arguments, words):
    done = llmduel_here(*arguments.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_start_up_setting_in_set_is_pointed_to_args():
    write_config(config_folder())
    done = llmduel_here("run", "mine", "--set", "threads=2")
    assert (done.returncode, "--args a:'--threads ...'" in done.stderr) == (2, True), done.stderr
