"""A sweep with one side, through the real command."""

import json
import sys
import threading
from pathlib import Path

import pytest

from backends.commands.tune.job import BestSweep
from backends.commands.tune.ranking import ranking_of
from backends.config.loading import load_config
from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.engines.target import Address, Target
from backends.launch.launcher import Launcher
from backends.model.errors import UsageError
from backends.model.requests import Timeouts
from tests.support.commands import scripted_spec, write_config
from tests.support.driving import LIMIT_S, as_prompt, follow, llmduel
from tests.support.folded import Folded
from tests.support.in_process import llmduel_here
from tui.cli.parser import parse_arguments

WRAPPER = """
import os, runpy
with open("starts", "a") as starts:
    starts.write(os.environ["SIZE"] + " ")
if os.environ["SIZE"] == "huge":
    raise SystemExit("failed to allocate 9 TiB")
runpy.run_module("tests.support.scripted", run_name="__main__")
"""


@pytest.mark.slow
def test_a_start_that_fails_is_tried_once_and_the_recording_gives_the_same_result():
    write_config(command=[sys.executable, "-c", WRAPPER, "{port}", "{model}"])
    flags = ("--rounds", 1, "--time-limit", 0.1, "--trust", "--json", "-")
    done = llmduel("sweep", "mine", "--over", "env:SIZE=huge,s,m", *flags)
    sweep = json.loads(done.stdout)["sweep"]
    assert (done.returncode, done.stderr.startswith("3 combinations")) == (0, True)
    assert Path("starts").read_text().split()[:3] == ["huge", "s", "m"]
    assert Path("starts").read_text().count("huge") == 1
    assert sweep["combinations"][-1]["reason"] == "failed to allocate 9 TiB"
    assert sweep["confirmation"]
    assert json.loads(llmduel("report", "--format", "json").stdout)["sweep"] == sweep


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("localhost:1 --over threads=1,2", "already running"),
        ("localhost:1 localhost:1 --over env:X=1,2", "already running"),
        ("localhost:1 --over workload=chat,500 --over prompt_tokens=100,200", "both choose the prompt"),
        ("localhost:1 --over workload=chat,500 --prompt Hello", "brings its own prompts"),
        ("localhost:1 --over workload=chat,novel", "Give chat, document"),
    ],
)
def test_what_cannot_be_swept_is_refused(arguments, words):
    done = llmduel_here("sweep", *arguments.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_folders_file_cannot_choose_a_servers_variables():
    Path("llama-server").touch(0o755)
    Path("m.gguf").write_bytes(b"GGUF" + bytes(60))
    Path("llmduel.toml").write_text('over = "env:LD_PRELOAD=a.so,b.so"')
    done = llmduel_here("sweep", "./llama-server", "--model", "m.gguf")
    assert (done.returncode, "give --trust" in done.stderr) == (2, True), done.stderr


def over(*flags):
    return load_config(parse_arguments(["sweep", *flags]), use_files=True).over


@pytest.mark.parametrize("toml", ['"top_k=1, 2"', '["top_k=1", 2]', '["top_k=1,2"]'])
def test_one_sweep_in_a_file_is_read_as_one(toml):
    Path("llmduel.toml").write_text(f"over = {toml}")
    assert over() == (("top_k", [1, 2]),)


def test_the_variable_is_one_sweep_and_flags_replace_it(monkeypatch):
    monkeypatch.setenv("LLMDUEL_OVER", "system=Be brief, Don't")
    assert over() == (("system", ["Be brief", "Don't"]),)
    assert over("--over", "arg:--mlock=on,off", "--over", "env:X=true,01,1.50,2") == (
        ("arg:--mlock", [True, False]),
        ("env:X", ["true", "01", "1.50", 2]),
    )


@pytest.mark.slow
def test_a_running_server_is_ranked_over_request_settings_and_swept_plainly_over_load(serve):
    flags = (serve(), "--rounds", 1, "--time-limit", 0.1, "--json", "-")
    ranked = llmduel("sweep", *flags, "--over", "num_thread=1,2")
    assert [row["visits"] for row in json.loads(ranked.stdout)["sweep"]["combinations"]] == [2, 2]
    assert ("No start is needed" in ranked.stderr, "--set num_thread=" in ranked.stderr) == (True, True)
    plain = json.loads(llmduel("sweep", *flags, "--over", "concurrency=1,2").stdout)["sweep"]
    assert [point["at_once"] for point in plain["points"]] == [1, 2]


@pytest.mark.slow
def test_a_sweep_in_which_no_start_works_exits_3():
    Path("llama-server").write_text('#!/bin/sh\necho "error: no such device"\n')
    Path("llama-server").chmod(0o755)
    Path("m.gguf").write_bytes(b"GGUF")
    done = llmduel("sweep", "./llama-server", "--model", "m.gguf", "--over", "threads=1,2", "--json", "-")
    reasons = [row["reason"] for row in json.loads(done.stdout)["sweep"]["combinations"]]
    assert (done.returncode, reasons) == (3, ["error: no such device"] * 2)


@pytest.mark.slow
def test_a_cancel_while_servers_are_switched_stops_them_and_keeps_the_visit(monkeypatch):
    first = Launcher(scripted_spec())
    side = Target(Address("127.0.0.1", first.port), managed=first)
    job = BestSweep(side, {"env:X": [1, 2]}, Plan(as_prompt("Hello"), rounds=1))
    leaving, waiting = (each.managed for each in job.targets)
    stopping, cancelled, stop = threading.Event(), threading.Event(), leaving.stop
    monkeypatch.setattr(leaving, "stop", lambda: (stopping.set(), cancelled.wait(LIMIT_S), stop()))
    with Comparison({"a": job.targets[0]}, Timeouts(), save=False) as comparison:
        comparison.start(job)
        assert stopping.wait(LIMIT_S)
        comparison.cancel()
        duel = follow(comparison, Folded(), lambda duel: duel.over)
        cancelled.set()
    assert (duel.ended.cancelled, leaving.running, waiting.starts) == (True, False, 0)
    assert [each.visits for each in ranking_of(duel).combinations] == [1, 0]


def test_a_mistyped_sweep_over_a_key_is_not_quoted():
    with pytest.raises(UsageError, match="--over cannot be that"):
        over("--over", "env:HF_TOKEN=sesame,")
