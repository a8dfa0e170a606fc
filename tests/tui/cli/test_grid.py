"""A sweep over a grid, through the real command."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from backends.commands.sweep import points
from backends.duel.controller import Controller
from backends.history import library
from tests.support.clock import paced
from tests.support.in_process import llmduel_here
from tests.support.starting import starts, write_program
from tui.commands.grid.charts import sweep_charts

pytestmark = [pytest.mark.usefixtures("scripted_clock"), pytest.mark.slow]


def result(*words, status=0):
    done = llmduel_here(*words, "--json", "-")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split())


def settings_of(report):
    return [tuple(point["settings"].values()) for point in report["sweep"]["points"]]


@pytest.fixture
def two_ollamas(serve):
    """B decodes 25% faster."""
    keys = {"chunks": ("word ",) * 8, "models": ("big", "small")}
    return [serve(**keys, **paced(gap_s)) for gap_s in (0.005, 0.004)]


def test_sides_are_compared_within_each_point_and_light_work_is_run_first(two_ollamas, monkeypatch):
    monkeypatch.setattr("tui.cli.progress._WORTH_SAYING_S", 0)
    report, said = result("sweep", *two_ollamas, "--over", "workload=600,chat", "--over", "model=big,small")
    assert settings_of(report) == [("big", 600), ("big", "chat"), ("small", 600), ("small", "chat")]
    assert list(dict.fromkeys(tuple(run["point"].values()) for run in report["runs"])) == [
        ("big", "chat"),
        ("big", 600),
        ("small", "chat"),
        ("small", 600),
    ]
    first, second = ([each.body["model"] for each in server.exchanges] for server in two_ollamas)
    assert first == second == sorted(first)
    for point in report["sweep"]["points"]:
        assert point["verdicts"]["decode_tps"]["outcome"] == "b"
        assert (point["a"]["prefill_tps"] is None) == (point["settings"]["workload"] == "chat")
    assert re.search(r"decodes 2\d%( to 2\d%)? faster than A \(\S+\) at all 4 points\.", said)
    assert said.index("This will take about") < said.index("Point 2 of 4")


def test_one_start_serves_every_workload_and_a_side_that_fails_leaves_the_others_their_cells():
    sound, failing = write_program("sound"), write_program("failing", slownesses=(1, 0))
    Path("other.gguf").write_bytes(b"GGUF")
    grid = ("--over", "workload=chat,300", "--over", "model=m.gguf,other.gguf")
    report, said = result("sweep", sound, failing, *grid, "--rounds", 3, status=3)
    assert starts(sound) == 2
    reasons = [point["b"]["reason"] for point in report["sweep"]["points"]]
    assert reasons[:2] == [None, None] and all(reasons[2:])
    assert all(point["a"]["decode_tps"] and not point["a"]["reason"] for point in report["sweep"]["points"])
    assert "FAILED" in said and "failed to load model" in said
    assert "B llama.cpp b9222" in said and "not reached" not in said


def test_a_started_server_gets_room_for_the_longest_workload_unless_it_was_given_a_length():
    first, second = write_program("first"), write_program("second")
    flags = ("--over", "workload=chat,5000", "--context", "b:2048", "--rounds", 1, "--model", "m.gguf")
    done = llmduel_here("sweep", first, second, *flags)
    assert "To hold the longest workload, side A will start with a context of 6,144." in done.stderr


def test_a_server_with_one_model_is_not_held_against_the_others_models(serve, two_ollamas):
    single = serve("llama.cpp", **paced())
    done = llmduel_here("sweep", two_ollamas[0], single, "--over", "model=big,small")
    assert (done.returncode, "serves one model" in done.stderr, single.exchanges) == (2, True, [])


def interrupted_sweep(monkeypatch, words, after):
    """The command is cancelled as its point after so many begins."""
    real = Controller.compare
    begun = []

    async def compare(controller, plan, more=False):
        begun.append(plan)
        if len(begun) > after:
            monkeypatch.setattr(controller, "_play", cancelled)
        return await real(controller, plan, more)

    async def cancelled(*_):
        raise asyncio.CancelledError

    with monkeypatch.context() as patch:
        patch.setattr(Controller, "compare", compare)
        return result(*words)[0]


def test_an_interrupted_sweep_goes_on_and_its_recording_is_whole(two_ollamas, monkeypatch):
    words = ("sweep", *two_ollamas, "--model", "big", "--over", "top_k=1,2,3", "--rounds", 2)
    broken = interrupted_sweep(monkeypatch, words, after=2)
    two_ollamas[0].exchanges.clear()
    report, said = result(*words)
    assert "which finished 2 points; --fresh starts over. 1 point to go" in said
    assert {each.body["options"]["top_k"] for each in two_ollamas[0].exchanges} == {3}
    assert report["sweep"]["points"][:2] == broken["sweep"]["points"][:2]
    assert report["sweep"]["points"][2]["a"]["decode_tps"]
    assert json.loads(llmduel_here("report", "--format", "json").stdout)["sweep"] == report["sweep"]
    events, _ = library.load(library.recordings()[0])
    assert events[0].t < events[-1].t
    assert "Going on" not in result(*words)[1]


@pytest.mark.parametrize("change", [("--fresh",), ("--max-tokens", 4)])
def test_an_interrupted_sweep_is_not_mixed_into_another(two_ollamas, monkeypatch, change):
    words = ("sweep", *two_ollamas, "--model", "big", "--over", "top_k=1,2", "--rounds", 1)
    interrupted_sweep(monkeypatch, words, after=1)
    assert "Going on" not in result(*words, *change)[1]


def test_two_grids_are_compared_cell_by_cell_whatever_the_order_of_their_keys(two_ollamas):
    keys = [("--over", "top_k=1,2"), ("--over", "seed=1")]
    result("sweep", *two_ollamas, "--model", "big", *keys[0], *keys[1])
    two_ollamas[1].more_pages = paced(0.008)["more_pages"]
    result("sweep", *two_ollamas, "--model", "big", *keys[1], *keys[0])
    new, old = library.recordings()
    report, said = result("compare", old, new)
    outcomes = [(each["new"]["side"], each["verdicts"]["decode_tps"]["outcome"]) for each in report["matches"]]
    assert [outcome for side, outcome in outcomes if side == "b"] == ["old", "old"]
    assert "old" not in [outcome for side, outcome in outcomes if side == "a"]
    assert "NEW decodes 50% slower than OLD in 2 of 4 cells." in said


def test_two_sweeps_that_restart_one_side_are_compared_by_combination():
    for prefill in (1, 3):
        program = write_program("build", prefill=prefill)
        report, _ = result("sweep", program, "--model", "m.gguf", "--over", "ubatch=32,512", "--time-limit", 0.1)
        assert all(each["prefill_tps"] for each in report["sweep"]["combinations"])
    new, old = library.recordings()
    report, _ = result("compare", old, new)
    assert [(each["point"], each["new"]["runs"]) for each in report["matches"]] == [
        ({"ubatch": 32}, 6),
        ({"ubatch": 512}, 6),
    ]
    assert {each["verdicts"]["ttft_ms"]["outcome"] for each in report["matches"]} == {"old"}


def test_a_folders_file_cannot_send_another_file_as_a_workload():
    Path("llmduel.toml").write_text('over = "workload=chat,/etc/hostname"')
    done = llmduel_here("sweep", "localhost:1")
    assert (done.returncode, "give --trust" in done.stderr) == (2, True), done.stderr


def test_light_work_comes_first_across_request_settings_that_load_nothing(two_ollamas):
    grid = ("--over", "top_k=1,2", "--over", "workload=chat,600")
    report, _ = result("sweep", two_ollamas[0], "--model", "big", *grid, "--rounds", 1)
    order = dict.fromkeys(tuple(run["point"].values()) for run in report["runs"])
    assert list(order) == [(1, "chat"), (2, "chat"), (1, 600), (2, 600)]


def test_models_whose_long_names_differ_at_the_end_keep_their_own_rows(serve):
    models = [f"Meta-Llama-3.1-8B-Instruct-abliterated-i1-GGUF:{bits}" for bits in ("Q8_0", "Q4_K_M")]
    server = serve(models=tuple(models), chunks=("word ",) * 8, **paced())
    result("sweep", server, "--over", f"model={','.join(models)}", "--over", "top_k=1", "--rounds", 1)
    heat_map = sweep_charts(library.load(library.recordings()[0])[1])[1]
    assert list(heat_map.rows) == models


def test_a_label_says_nothing_that_holds_at_one_point_only(serve):
    first, second = (serve(models=("big", "small"), chunks=("word ",) * 8, **paced()) for _ in "ab")
    first.quantisation, second.quantisation = "Q8_0", "F16"
    second.before_reply = lambda _: setattr(second, "quantisation", "Q4_0")
    result("sweep", first, second, "--over", "model=big,small", "--rounds", 1)
    assert "| model | A Q8_0 | B Ollama |" in llmduel_here("report", "--format", "md").stdout


def test_a_gap_in_text_per_second_says_so(serve):
    sides = [serve(chunks=("word " * size,) * (16 // size), **paced()) for size in (1, 2)]
    report, said = result("sweep", *sides, "--over", "top_k=1", "--rounds", 6)
    assert report["sweep"]["points"][0]["verdicts"]["decode_tps"]["basis"] == "text"
    assert "at top_k=1, in text per second." in said


def test_a_queue_at_some_points_of_a_grid_is_told_with_those_points(serve, monkeypatch):
    server = serve(chunks=("word ",) * 8, **paced())
    monkeypatch.setattr(points, "_served_at_once", lambda batch: min(len(batch), batch[0].settings["top_k"]))
    _, said = result("sweep", server, "--over", "top_k=1,2", "--over", "concurrency=1,2", "--rounds", 1)
    assert "A (Ollama) queues at top_k=1 concurrency=2. A (Ollama) queues at top_k=1 concurrency=2: of 2" in said


def test_a_side_takes_on_settings_at_the_next_point_if_their_source_did_not_start():
    source, copy = write_program("source", slownesses=(0, 1)), write_program("copy")
    flags = ("--model", "m.gguf", "--args", "a:-ub 32", "--like", "b:a", "--over", "top_k=1,2", "--rounds", 1)
    report, said = result("sweep", source, copy, *flags, status=3)
    assert ["-ub 32" in str(point["setups"]["b"]) for point in report["sweep"]["points"]] == [False, True]
    assert "FAILED" in said


def test_advice_on_a_workload_that_is_too_long_can_be_followed_in_a_sweep(serve):
    server = serve(context_length=1024, **paced())
    _, said = result("sweep", server, "--over", "workload=2000", "--max-tokens", 8, "--rounds", 1)
    assert "In --over workload, lengths up to 950 fit." in said and "--workload" not in said


def test_sides_that_changed_places_are_matched_though_one_failed_at_the_first_point(serve):
    keys = {"chunks": ("word ",) * 8, **paced()}
    older, newer = serve(models=("big", "small"), **keys), serve(version="0.21.0", models=("big", "small"), **keys)
    result("sweep", older, newer, "--over", "model=big,small", "--rounds", 1)
    newer.models = ("small",)
    result("sweep", newer, older, "--over", "model=big,small", "--rounds", 1, status=3)
    report, _ = result("compare", *reversed(library.recordings()))
    assert {(each["old"]["side"], each["new"]["side"]) for each in report["matches"]} == {("a", "b"), ("b", "a")}


def test_a_figure_in_the_config_file_does_not_stop_a_sweep_over_concurrency(two_ollamas):
    Path("llmduel.toml").write_text('on = "ttft"')
    report, _ = result("sweep", two_ollamas[0], "--model", "big", "--over", "concurrency=2", "--rounds", 1)
    assert report["sweep"]["points"][0]["a"]["total_tps"]
