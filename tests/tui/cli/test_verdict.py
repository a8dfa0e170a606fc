"""Heat, caches and workloads, through the real command."""

import json
import os
from pathlib import Path

import pytest

from tests.support.clock import paced
from tests.support.driving import codes, llmduel, run_json
from tests.support.in_process import llmduel_here
from tests.support.nvml import COOL, GIB, HOT

TRACE = [41.9, 38.1, 33.1, 31.6, 30.9]
ON_THE_CARD = {"compute": {os.getpid(): 6 * GIB}}


@pytest.mark.timed
def test_the_rtx_3090_trace_is_flagged_as_thermal_and_gives_no_winner(serve, gpus):
    def next_run(exchange):
        if exchange.max_tokens > 1:
            number = len(a.runs) - 1
            a.gap_s = 1 / TRACE[number]
            gpus((HOT if number >= 2 else COOL) | ON_THE_CARD)

    gpus(COOL | ON_THE_CARD)
    a, b = serve(chunks=(" word",) * 20, before_reply=next_run), serve(chunks=(" word",) * 20, gap_s=0.01)
    report = run_json(a, b, "--cool-to", "off", rounds=5)
    assert {verdict["outcome"] for verdict in report["verdicts"].values()} == {"undecided"}
    assert report["verdicts"]["decode_tps"]["reason"] == "the GPU was throttling"
    assert report["findings"][0]["code"] == "thermal_throttle"
    for words in ("91 °C", "in round 3", "Thermal throttling slowed A by"):
        assert words in report["findings"][0]["message"]


def test_a_run_waits_for_the_card_and_keeps_both_models_loaded_meanwhile(serve, gpus):
    gpus(COOL | ON_THE_CARD)
    a, b = serve(), serve(on_waking=lambda: gpus(COOL | ON_THE_CARD | {"temp": 50}))
    done = llmduel("run", a, b, "--cool-to", "50", "--rounds", 1, "--warmup", 0, "--json", "-", "--verbose")
    assert "Cooling to 50 °C before A runs." in done.stderr
    assert (a.wakings > 0, json.loads(done.stdout)["runs"][0]["gpu_temp_max_c"]) == (True, 50)


def test_on_one_server_each_side_gets_a_marker_of_its_own(serve):
    server = serve()
    report = run_json(server, server.url.replace("127.0.0.1", "localhost"), rounds=2)
    assert len({run["marker"] for run in report["runs"]}) == 4
    assert report["outputs"]["identical"] is None
    assert "cached_prefill" not in {code for code, _ in codes(report)}


def test_noise_needs_one_address(serve):
    server = serve()
    assert {side["url"] for side in run_json(server, "--noise")["backends"].values()} == {server.url}


def test_a_wide_tolerance_calls_a_gap_the_same(scripted_clock, serve):
    a, b = serve(**paced(gap_s=0.02)), serve(**paced(gap_s=0.015))
    done = llmduel_here("run", a, b, "--tolerance", "90%", "--rounds", 6, "--warmup", 0, "--json", "-")
    assert done.returncode == 0
    assert json.loads(done.stdout)["verdicts"]["decode_tps"]["outcome"] == "same"


def test_raw_skips_the_template_on_both_sides(serve):
    a, b = serve(), serve("llama.cpp")
    report = run_json(a, b, "--raw", "--prompt", "Once upon")
    assert [(side.runs[0].route, side.runs[0].body["prompt"]) for side in (a, b)] == [
        ("/api/generate", "Once upon"),
        ("/v1/completions", "Once upon"),
    ]
    assert {(run["text"], run["prompt"]["state"], run["prompt"]["sent"]) for run in report["runs"]} == {
        ("One two three four", "intact", 9)
    }


def test_a_partial_offload_is_flagged(serve):
    assert ("cpu_offload", "b") in codes(run_json(serve(on_gpu=1), serve(on_gpu=0.77)))


@pytest.mark.parametrize(
    ("workload", "tokens", "most"), [("document", 9500, 500), ("700", 700, 500), ("needle:900", 900, 48)]
)
def test_a_generated_workload_has_its_length(serve, workload, tokens, most):
    a = serve("llama.cpp", context_length=20_000)
    report = run_json(a, serve(context_length=20_000), "--workload", workload)
    assert report["runs"][0]["prompt"]["sent"] == pytest.approx(tokens, abs=12)
    assert a.runs[0].max_tokens == most
    assert (("needle_missed", "a") in codes(report)) == ("needle" in workload)


def test_a_workload_that_is_too_long_says_so_before_its_first_run(serve):
    done = llmduel(
        "run",
        serve(context_length=4096, loaded=False),
        serve(context_length=20_000),
        "--workload",
        "document",
        "--rounds",
        1,
        "--verbose",
    )
    assert done.stderr.index("--workload document:3500 fits") < done.stderr.index("round 1")


def test_a_soak_ends_when_its_time_is_up(serve):
    a = serve()
    report = run_json(a, serve(), "--workload", "soak", "--time-limit", 0.01, rounds="auto")
    assert (report["workload"], len(report["runs"]), a.runs[0].max_tokens) == ("soak", 2, 1024)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "First\r\n\r\nSecond \r\n"),
        ("p.json", '["First", [{"role": "user", "content": "Second"}]]'),
        ("p.jsonl", '{"text": "First"}\n{"messages": [{"role": "user", "content": "Second"}]}\n'),
    ],
)
def test_a_file_of_prompts_is_taken_in_turn(serve, name, content):
    Path(name).write_text(content, encoding="utf-16")
    a = serve()
    run_json(a, serve(), "--workload", name, "--cache", "allow", rounds=3)
    assert [exchange.messages[0]["content"] for exchange in a.runs] == ["First", "Second", "First"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--workload", "docment"], "Give chat, document, needle, mixed, soak"),
        (["--workload", "5"], "cannot be 5 tokens"),
        (["--workload", "chat", "--prompt", "Hi"], "its own prompts"),
        (["--workload", "bad.jsonl"], "Line 2 of bad.jsonl"),
        (["--tolerance", "0.5"], "3% or 0.03"),
        (["--cool-to", "cold"], "degrees Celsius"),
        (["--raw", "--system", "Be brief."], "no place for roles"),
    ],
)
def test_wrong_usage_names_the_cause(serve, arguments, words):
    Path("bad.jsonl").write_text('{"text": "a"}\n{"text": \n')
    done = llmduel_here("run", serve(), serve(), *arguments)
    assert done.returncode == 2
    assert words in done.stderr


def test_an_unlisted_server_is_tied_to_hot_cards_unless_it_runs_on_the_cpu(serve, gpus):
    gpus(HOT, HOT)
    assert ("thermal_throttle", "b") in codes(run_json(serve(on_gpu=0), serve(on_gpu=1)))


def test_the_length_that_is_offered_fits_with_its_reply(serve):
    server = serve(context_length=512)
    offer = run_json(server, server, "--workload", "document")["findings"]
    words = next(each["advice"] for each in offer if each["code"] == "workload_too_long").removesuffix(" fits.")
    assert "workload_too_long" not in {code for code, _ in codes(run_json(server, server, *words.split()))}


@pytest.mark.parametrize(("flags", "status"), [((), 0), (("--set", "b:max_tokens=2"), 1)])
def test_replies_on_one_server_are_compared_when_a_gate_asks(serve, flags, status):
    server = serve()
    report = run_json(server, server, "--fail-on", "outputs_differ", *flags, rounds=2, status=status)
    assert report["outputs"]["identical"] is (not status)
    assert [(run["warmup"], run["marker"]) for run in report["runs"][4:]] == [(True, None)] * 2


def test_a_gate_that_could_not_be_checked_says_so(serve):
    flags = ("--over", "concurrency=2", "--rounds", 1, "--fail-on", "outputs_differ", "--json", "-")
    done = llmduel("sweep", serve(), serve(), *flags)
    assert (done.returncode, "--fail-on outputs_differ could not be checked" in done.stderr) == (1, True)
    assert "outputs_differ could not be checked" in json.loads(done.stdout)["notices"][0]
