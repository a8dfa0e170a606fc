"""`--on` and fresh starts, in each command that has them."""

import json

import pytest

from tests.support.clock import paced
from tests.support.in_process import llmduel_here
from tests.support.starting import starts, write_program

pytestmark = pytest.mark.usefixtures("scripted_clock")
slow = pytest.mark.slow


def result(*words, status=0):
    done = llmduel_here(*words, "--json", "-")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split())


@pytest.fixture
def slow_prefill(serve):
    """Two running servers that decode alike. B has three times the TTFT."""
    return [serve("llama.cpp", chunks=("word ",) * 8, **paced(first_after_s=wait_s)).url for wait_s in (0.04, 0.12)]


def test_a_loss_on_another_figure_is_in_the_headline_and_fails_the_gate_once_asked_for(slow_prefill):
    report, said = result("run", *slow_prefill, "--fail-on", "slower")
    assert report["on"] == ["decode"] and report["verdicts"]["decode_tps"]["starts"] is None
    assert "decodes as fast as A" in said and "B loses on TTFT (3.0" in said

    report, said = result("run", *slow_prefill, "--on", "decode,prefill", "--fail-on", "slower", status=1)
    assert "prefills 67% slower than A" in said
    assert "Failed on slower: B's prefill speed is 67% lower than A's." in said
    assert "loses on TTFT" not in said
    assert report["runs"][-1]["prompt"]["read"] >= 500


def test_a_prompt_that_is_too_short_for_prefill_is_refused_before_anything_is_sent(serve):
    server = serve("llama.cpp", **paced())
    done = llmduel_here("run", server.url, server.url, "--on", "prefill", "--prompt", "word " * 100)
    assert done.returncode == 2 and "at least 256 tokens" in done.stderr and "--workload 512" in done.stderr
    assert not server.exchanges


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (("--on", "speed"), "Give one of decode, ttft, prefill"),
        (("--on", "quality"), "works only with `llmduel bisect`"),
        (("--on", "ttft", "--cache", "allow"), "comes from the cache"),
        (("--on", "load", "--mode", "parallel"), "one side at a time"),
        (("--on", "load"), "--on load cannot unload the model"),
        (("--on", "energy"), "--on energy needs the power of A's GPU"),
    ],
)
def test_a_figure_that_cannot_be_measured_is_refused_before_the_first_round(slow_prefill, flags, said):
    done = llmduel_here("run", *slow_prefill, *flags, "--verbose")
    assert done.returncode == 2 and said in done.stderr and "round 1" not in done.stderr


def test_a_test_of_bisect_in_the_environment_leaves_a_duel_alone(slow_prefill, monkeypatch):
    monkeypatch.setenv("LLMDUEL_ON", "quality")
    assert result("run", *slow_prefill, "--rounds", 2)[0]["on"] == ["decode"]


def test_the_mixed_workload_gives_a_ratio_for_each_kind(slow_prefill):
    report, said = result("run", *slow_prefill, "--workload", "mixed", "--rounds", 5)
    assert [each["kind"] for each in report["by_prompt"]] == ["prose", "code", "edit", "json", "arithmetic"]
    assert report["by_prompt"][1]["comparisons"]["b"]["decode_tps"]["ratio"] == pytest.approx(1, abs=0.02)
    assert "By prompt: decode speed" in said


@slow
def test_a_twofold_gap_takes_two_starts_and_one_unlucky_start_is_no_winner():
    good, bad, unlucky = write_program("good"), write_program("bad", (2,)), write_program("unlucky", (2, 1))
    report, said = result("run", good, bad, "--model", "m.gguf")
    assert (report["verdicts"]["decode_tps"]["outcome"], starts(good), starts(bad)) == ("a", 2, 2)
    assert report["verdicts"]["decode_tps"]["starts"] == 2 and "over 2 starts" in said

    report, _ = result("run", good, unlucky, "--model", "m.gguf", "--rounds", 6, "--fail-on", "slower")
    assert report["verdicts"]["decode_tps"]["outcome"] == "undecided"


@slow
def test_on_load_each_run_has_a_load_of_its_own_and_the_first_is_kept_apart():
    a, b = write_program("a"), write_program("b")
    report, _ = result("run", a, b, "--model", "m.gguf", "--on", "load", "--rounds", 2)
    measured = [run for run in report["runs"] if run["purpose"] == "measured"]
    assert (starts(a), starts(b)) == (3, 3) and all(run["cold_start_ms"] for run in measured)
    assert [bool(run["first_load_ms"]) for run in measured] == [True, True, False, False]
    assert report["verdicts"]["cold_start_ms"]["starts"] == 2


@slow
def test_a_sweep_ranks_by_prefill_and_breaks_a_tie_in_decode_speed_by_it():
    sweep = ("sweep", write_program("build"), "--model", "m.gguf", "--rounds", 1)
    report, said = result(*sweep, "--over", "ubatch=2,512", "--on", "prefill")
    assert report["sweep"]["best"]["settings"] == {"ubatch": 512} and "The best is ubatch=512: it prefills" in said

    report, said = result(*sweep, "--over", "ubatch=512,2")
    best = report["sweep"]["best"]
    assert (best["settings"], best["confirmed"], best["tie_broken_by"]) == ({"ubatch": 512}, False, "prefill")
    assert "It ties with ubatch=2 in decode speed, and wins on prefill speed." in said


@slow
def test_explain_follows_the_figure_that_has_a_gap():
    program = write_program("build")
    sides = (program, program, "--model", "m.gguf", "--args", "a:-ub 512", "--args", "b:-ub 2")
    report, said = result("explain", *sides, "--on", "decode,prefill", "--tolerance", "10%")
    assert report["explanation"]["on"] == "prefill" and "The cause is ubatch." in said


@slow
def test_a_bisect_by_default_finds_a_build_that_only_prefills_more_slowly():
    builds = [write_program(f"v{place}", prefill=prefill) for place, prefill in enumerate((1, 3, 3))]
    report, said = result("bisect", *builds, "--model", "m.gguf", "--fail-on", "slower", status=1)
    assert (report["bisect"]["on"], report["bisect"]["figure"]) == ("slower", "prefill")
    assert report["bisect"]["first_bad"] == str(builds[1]) and "that prefills more slowly" in said, said[-1500:]


@slow
def test_a_failed_restart_is_reported_and_is_the_reason_for_no_verdict():
    good, flaky, broken = write_program("good"), write_program("flaky", (2, 0, 2)), write_program("broken", (2, 0))
    _, said = result("run", good, flaky, "--model", "m.gguf", "--rounds", 4, status=3)
    assert "did not start" in said
    _, said = result("run", good, broken, "--model", "m.gguf", status=3)
    assert "No verdict on decode speed: B failed." in said and starts(broken) == 3


@slow
def test_the_sides_take_turns_to_start_first():
    a, b = write_program("a"), write_program("b", (2,))
    result("run", a, b, "--model", "m.gguf")
    last_a, last_b = (program.with_name("starts").stat().st_mtime_ns for program in (a, b))
    assert starts(a) == starts(b) == 2 and last_b < last_a


@slow
def test_a_sweep_on_load_has_a_load_in_every_round_and_charts_it():
    a, b = write_program("a"), write_program("b")
    flags = ("--model", "m.gguf", "--on", "load", "--rounds", 1)
    report, _ = result("sweep", a, "--over", "ubatch=512", *flags)
    assert report["sweep"]["combinations"][0]["cold_start_ms"]
    report, said = result("sweep", a, b, "--over", "temperature=0,1", *flags)
    assert all(run["cold_start_ms"] for run in report["runs"] if run["purpose"] == "measured")
    assert "Load time, by temperature" in said
