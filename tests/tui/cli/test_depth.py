"""`llmduel sweep --over depth=...`, through the real command. The scripted servers' tokens are bytes."""

import json
import re

import pytest

from backends.commands.depth.job import context_for, with_room
from backends.engines.target import Address, Target
from backends.history import library
from backends.launch.launcher import Launcher, spec_of
from backends.launch.spec import LaunchSpec
from backends.launch.variants import vary
from tests.support.caching import PREFILL_TPS, caching_servers
from tests.support.driving import codes
from tests.support.in_process import llmduel_here
from tests.support.screens import until
from tui.app import DuelApp
from tui.screens.replay import open_recording

pytestmark = pytest.mark.slow
DEPTHS = "depth=0,1024,4096"


@pytest.fixture
def caching(serve, monkeypatch):
    return caching_servers(serve, monkeypatch)


def sweep(*arguments, over=DEPTHS, status=0):
    """The JSON, and all that was printed as one line."""
    done = llmduel_here("sweep", *arguments, "--over", over, "--json", "-")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), " ".join(done.stderr.split())


def column(result, key, side="a"):
    return [point[side][key] for point in result["sweep"]["points"]]


def own_codes(result):
    return {(code, side) for code, side in codes(result) if code not in ("busy_machine", "no_gauges")}


@pytest.mark.parametrize(("engine", "counts_cached"), [("llama.cpp", True), ("ollama", False)])
def test_a_curve_costs_one_prefill_and_raises_no_finding(caching, engine, counts_cached):
    server = caching(engine, lambda tokens: 1e6 / (10_000 + tokens), counts_cached=counts_cached)
    result, said = sweep(server, over="depth=4096,0,1024,4096")
    assert [point["settings"] for point in result["sweep"]["points"]] == [{"depth": d} for d in (0, 1024, 4096)]
    assert column(result, "prompt_tokens")[1:] == pytest.approx([1024, 4096], abs=60)
    assert column(result, "decode_tps") == pytest.approx([98, 90.7, 70.9], rel=0.02)
    assert column(result, "prefill_tps")[0] is None
    # Where the server does not count them, the tokens of a task are guessed, and at 4.5 bytes each.
    assert column(result, "prefill_tps")[1:] == pytest.approx([PREFILL_TPS] * 2, rel=0.02 if counts_cached else 0.1)
    assert column(result, "cache_reused") == [None, True, True]
    assert column(result, "recall") == [True] * 3
    assert sum(server.read) < 1.4 * 4096
    assert own_codes(result) == set()
    assert "tok/s at depth 0 and 7" in said
    assert "repeated the planted code up to depth 4K" in said


@pytest.mark.parametrize("counts_cached", [True, False])
def test_a_cache_that_is_not_reused_is_named_and_gives_no_prefill_speed(caching, counts_cached):
    result, said = sweep(caching("ollama", keeps=lambda _: False, counts_cached=counts_cached))
    assert column(result, "cache_reused")[1:] == [False, False]
    assert column(result, "prefill_tps")[2] is None
    assert column(result, "decode_tps") == pytest.approx([100] * 3, rel=0.02)
    assert own_codes(result) == {("cache_missed", "a")}
    assert "each round may take a whole prefill" in said


def test_a_change_of_lead_is_placed_between_two_depths(caching):
    result, said = sweep(caching(), caching(decode_tps=lambda tokens: 125 if tokens < 2000 else 80))
    assert [point["verdicts"]["decode_tps"]["outcome"] for point in result["sweep"]["points"]] == ["b", "b", "a"]
    assert "The lead changes between depth 1K and 4K: " in said
    assert re.search(r"B \(\S+\) decodes 25% faster at 1K, and A \(\S+\) 25% faster at 4K", said)
    assert said.index("B +25%") < said.index("A +25%")


def test_a_gap_that_grows_is_told_from_its_first_depth_to_its_last(caching):
    faster = caching(decode_tps=lambda tokens: 100 if tokens < 2000 else 117)
    _, said = sweep(caching(), faster, over="depth=1024,4096")
    assert re.search(r"The lead of B \(\S+\) over A \(\S+\) in decode speed grows with depth: under ", said)
    assert "% at 1K, 17% at 4K (95% interval: " in said


@pytest.mark.parametrize(
    ("engine", "stop", "code", "status"),
    [("ollama", "truncated", "truncated", 0), ("llama.cpp", "rejected", "rejected_too_long", 3)],
)
def test_a_side_stops_where_its_context_ends_and_the_other_goes_on(caching, engine, stop, code, status):
    short = caching(engine, context_length=2048)
    result, said = sweep(caching(), short, "--api", "openai", over="depth=1024,3000,6000", status=status)
    assert column(result, "stopped", "b") == [None, stop, None]
    for key in ("decode_tps", "prefill_tps", "prompt_tokens", "memory_bytes", "recall", "ceiling_tps"):
        assert column(result, key, "b")[1:] == [None, None]
    assert all(column(result, "decode_tps"))
    assert sum(len(str(exchange.messages)) > 2048 for exchange in short.script.exchanges) == 1
    assert {(code, "b"), ("workload_too_long", "b")} <= codes(result)
    assert said.index("does not hold a depth of 6,000") < said.index("depth=3000")
    assert re.search(r"B \([^)]+\) stops at depth 3,000", said)


def test_a_running_ollama_is_asked_for_room_unless_the_user_chose(caching):
    server = caching("ollama", context_length=2048)
    result, _ = sweep(server)
    assert {exchange.body["options"]["num_ctx"] for exchange in server.script.exchanges} == {context_for(4096, 64)}
    assert column(result, "stopped") == [None] * 3
    result, said = sweep(server, "--set", "num_ctx=2048")
    assert column(result, "stopped") == [None, None, "truncated"]
    assert "--set a:num_ctx=5120" in said
    result, _ = sweep(server, "--context", "default")
    assert column(result, "stopped") == [None, None, "truncated"]


def test_a_started_server_gets_room_unless_the_user_chose(tmp_path):
    target = Target(Address("127.0.0.1", 1), managed=Launcher(LaunchSpec(program=tmp_path / "llama-server")))
    assert spec_of(with_room(target, context_for(65536, 64))).context > 65536 + 64
    assert with_room(target, context_for(512, 64)) is target
    chosen = vary(target, {"context": 2048})
    assert with_room(chosen, context_for(65536, 64)) is chosen


def test_depth_is_blamed_for_a_miss_only_after_a_hit_at_the_shallowest(caching):
    result, said = sweep(caching(recalls=lambda tokens: tokens < 2000), caching(recalls=lambda _: False))
    assert (column(result, "recall"), column(result, "recall", "b")) == ([True, True, False], [None] * 3)
    assert {side for code, side in codes(result) if code == "needle_missed"} == {"a"}
    assert ") did not repeat the planted code even at depth 0" in said


def test_sides_with_one_cache_run_in_turns_and_get_no_verdict(caching):
    server = caching("ollama", counts_cached=False)
    result, said = sweep(server, server, "--set", "b:temperature=0.5")
    for side in "ab":
        assert column(result, "prefill_tps", side)[1:] == pytest.approx([PREFILL_TPS] * 2, rel=0.1)
    reasons = {point["verdicts"]["decode_tps"]["reason"] for point in result["sweep"]["points"]}
    assert reasons == {"the sides ran one after the other"}
    assert sum(server.read) < 3.2 * 4096
    assert "share one prompt cache" in said


def test_replies_that_end_at_once_have_no_decode_speed(caching):
    result, said = sweep(caching(story=("No", " thanks", ".")), over="depth=0,1024")
    assert column(result, "decode_tps") == [None, None]
    assert column(result, "prefill_tps")[1] == pytest.approx(PREFILL_TPS, rel=0.02)
    assert "too soon to time" in said


def test_a_side_that_failed_is_left_alone(caching):
    def dies_when_deep(tokens):
        if tokens > 1000:
            failing.script.die_at = 1
            asked.append(len(failing.script.routes))
        return 100

    asked, failing = [], caching(decode_tps=dies_when_deep)
    result, _ = sweep(caching(), failing, over="depth=1024,2048", status=3)
    assert column(result, "stopped", "b") == ["failed", None]
    assert column(result, "decode_tps", "b") == [None, None]
    assert failing.script.routes[asked[0] :] == ["/pace"]


@pytest.fixture
def recording(caching):
    sweep(caching(), caching("ollama"), "--rounds", 2, "--set", "b:num_ctx=2048")
    return library.recordings()[0]


async def test_a_curve_replays_on_the_screen(recording):
    app = DuelApp(open_recording(recording))
    async with app.run_test(size=(120, 36)) as pilot:
        await pilot.press("e")
        await until(app, ") decodes 100", condition=lambda: app.live.duel.over)


def test_two_curves_can_be_compared_depth_by_depth(caching):
    for tps in (100, 70):
        sweep(caching(decode_tps=lambda _, tps=tps: tps), "--rounds", 8, over="depth=1024,2048")
    done = llmduel_here("compare", *sorted(library.recordings(), key=lambda path: path.stat().st_mtime))
    assert "NEW decodes 30% slower than OLD in 2 of 2" in done.stdout


def test_each_combination_has_a_curve_that_starts_from_an_empty_cache(caching):
    result, _ = sweep(caching(), "--over", "top_k=1,2", over="depth=1024,2048")
    assert [tuple(point["settings"].values()) for point in result["sweep"]["points"]] == [
        (top_k, depth) for top_k in (1, 2) for depth in (1024, 2048)
    ]
    assert column(result, "prefill_tps") == pytest.approx([PREFILL_TPS] * 4, rel=0.02)


def test_the_recording_holds_the_text_once_and_gives_the_same_result(caching):
    result, _ = sweep(caching(), caching(), over="depth=4096,16000")
    (path,) = library.recordings()
    prompts = [line for line in path.read_text().splitlines() if line.startswith('{"event":"prompt_')]
    assert sum(len(line) for line in prompts if "prompt_counted" not in line) < 2 * 16000
    again = json.loads(llmduel_here("report", "--format", "json").stdout)
    assert (again["sweep"], again["runs"]) == (result["sweep"], result["runs"])
    for kind in ("md", "html", "csv", "json"):
        done = llmduel_here("report", "--format", kind, "--no-text")
        assert (done.returncode, "village" in done.stdout, "wordb" in done.stdout) == (0, False, False)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--over depth=4k", "cannot be 4k"),
        ("--over depth=-1", "cannot be -1"),
        ("--over depth=0 --over concurrency=1,2", "cannot be combined with concurrency"),
        ("--over depth=0 --workload chat", "brings its own prompts"),
        ("--over depth=0 --on prefill", "decode speed only"),
        ("--over depth=0 --cache bust", "needs the prompt cache"),
    ],
)
def test_what_does_not_go_with_depth_is_refused(dead_url, arguments, words):
    done = llmduel_here("sweep", dead_url, *arguments.split())
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_a_side_that_cannot_be_reached_leaves_the_other_its_curve(caching, dead_url):
    result, _ = sweep(dead_url, caching(), status=3)
    assert column(result, "stopped") == ["failed", None, None]
    assert all(column(result, "decode_tps", "b"))
