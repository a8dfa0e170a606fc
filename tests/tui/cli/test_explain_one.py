"""`llmduel explain A`."""

import json

import pytest

from backends.commands.diagnose.suspects import suspects, unchecked
from backends.model import events
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.setup import SetupKey
from tests.support.in_process import llmduel_here
from tests.support.made_up import MadeUp
from tests.support.starting import write_program
from tui.reports.content import report_of

GIB = 2**30


def explain(*words):
    done = llmduel_here("explain", *words, "--model", "m.gguf", "--json", "-")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["explanation"], " ".join(done.stderr.split())


def of_settings(found):
    """The suspects that the state of the machine that runs the tests cannot raise."""
    return [each["code"] for each in found["suspects"] if each["change"]]


@pytest.mark.slow
def test_a_tiny_batch_is_named_tried_and_gone_with_the_line_to_paste(scripted_clock):
    program = write_program("build")
    found, said = explain(program, "--args", "-ub 2")
    (step,) = found["steps"]
    assert (step["setting"], step["from"], step["to"], step["outcome"]) == ("ubatch", 2, 512, "faster")
    assert found["suspects"][0]["code"] == "batch" and found["command"].endswith("-ub 512")
    assert "It is slowed by a batch of 2 tokens: with -ub 512 it prefills 4.0 times as fast as before" in said
    report = llmduel_here("report").stdout
    assert "Suspects, likeliest first" in report and found["command"] in report
    chart = llmduel_here("report", "--format", "svg").stdout
    assert "Each change, after against before" in chart and "-ub 512" in chart

    found, _ = explain(program, "--args", "-ub 512")
    assert not of_settings(found) and not found["steps"] and found["command"] is None


def seen(setup, engine="llama.cpp", gpu=None, vram=None, **facts):
    duel = MadeUp(engine=engine, urls=["http://a"])
    gpus = (gpu,) if gpu else ()
    memory = {"a": MemoryReading(GIB, vram_bytes=vram, gpus=(0,) if gpu else (), core_limit=16)}
    for number in (1, 2, 3):
        duel.round_at(number, 50)
        duel.apply(events.SensorsRead(number * 1000, CpuReading(), memory, gpus))
    duel.apply(events.SetupSeen(0, "a", setup, **{"fast_cores": 8} | facts))
    return duel


def card(used_gib):
    return GpuReading(0, "RTX 3090", used_bytes=used_gib * GIB, total_bytes=24 * GIB)


@pytest.mark.parametrize(("threads", "change"), [(1, 8), (4, 8), (5, None), (8, None), (16, None), (32, 8)])
def test_threads_are_a_suspect_on_the_cpu_when_far_too_few_or_too_many(threads, change):
    assert [each.change for each in suspects(seen({SetupKey.THREADS: threads}))] == [{"threads": change}] * bool(change)
    assert not suspects(seen({SetupKey.THREADS: threads}, gpu=card(10), vram=9 * GIB, cpu_share=0))


def test_a_plain_run_of_one_side_names_what_is_in_plain_sight():
    (entry,) = [
        entry
        for entry in report_of(seen({SetupKey.BATCH: 8, SetupKey.UBATCH: 8})).findings
        if entry.code == "slow_setting"
    ]
    assert "a batch of 8 tokens" in str(entry) and "Try -ub 512 -b 2048." in str(entry)


def test_a_partial_offload_names_what_may_have_pushed_it_there():
    setup = {SetupKey.SLOTS: 4, SetupKey.KV_CACHE: "f16"}
    found = suspects(seen(setup, gpu=card(23), vram=15 * GIB, cpu_share=0.25))
    assert [each.title.removeprefix("25% of the model on the CPU ").strip("()") for each in found] == [
        "another model or program holds 8.0 GiB of VRAM",
        "it has 4 slots",
        "its KV cache is f16",
    ]
    assert [each.alters_output for each in found] == [False, False, True]
    (asked,) = suspects(seen(setup | {SetupKey.GPU_LAYERS: 10}, gpu=card(6), vram=5 * GIB, cpu_share=0.7))
    assert asked.change == {"gpu_layers": "all"}
    assert not suspects(seen(setup, gpu=card(16), vram=15 * GIB, cpu_share=0))


def test_what_could_not_be_seen_is_listed():
    assert {"threads", "the batch size", "the build"} <= set(unchecked(seen({})))
    too_short = seen({})
    for run in too_short.runs:
        run.peaks.rss_bytes = GIB
    assert "other processes" in unchecked(too_short) and "swap" not in unchecked(too_short)
    too_short.runs[0].peaks.background_percents += [69, 73]
    assert [each.code for each in suspects(too_short)] == ["busy_machine"]
    assert not {"threads", "the batch size"} & set(unchecked(seen({SetupKey.THREADS: 8, SetupKey.BATCH: 512})))
