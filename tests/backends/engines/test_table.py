import select
import socket

import pytest

from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed import metrics
from backends.engines.detect import detect
from backends.model.errors import BackendError, UsageError
from backends.prompts.builtin import filler
from tests.support.driving import as_prompt, open_comparison, play, play_in, target
from tests.support.made_up import MadeUp, exact
from tests.support.scripted import render, tokens_in

LONG = " ".join(filler(20))
SENT = tokens_in(render([{"role": "user", "content": LONG}]))
ROUTER = {"role": "router", "models_autoload": True}


def test_each_engines_count_is_used_for_what_it_is_worth(serve):
    expected = {
        "sonar": "intact",
        "sglang": "intact",
        "strata": "intact",
        "tabbyapi": "unknown",
        "exo": "unknown",
        "aventail": "unknown",
        "lmstudio": "unknown",
        "transformers": "unknown",
    }
    a, b, found = serve(), serve(), {}
    with open_comparison(a, b) as comparison:
        for a.engine, b.engine in zip(list(expected)[::2], list(expected)[1::2], strict=True):
            runs = play_in(comparison, LONG).runs
            assert [(run.text, run.usage.prompt_tokens) for run in runs] == [("One two three four", SENT)] * 2
            found |= {run.backend.engine: check_prompt(run) for run in runs}
    assert {engine: check.state for engine, check in found.items()} == expected
    assert "leaves out the tokens that open the reply" in found["tabbyapi"].reason
    assert "top_k" not in b.runs[-1].body, "transformers serve would refuse it"


def test_a_server_that_cuts_the_end_off_is_caught_and_tabbys_short_count_is_no_cut(serve):
    duel = play(serve("sglang", context_length=SENT - 1), serve("tabbyapi", context_length=SENT), LONG)
    assert [check_prompt(run).state for run in duel.runs] == ["truncated", "unknown"]


@pytest.mark.parametrize(("read", "state"), [(900, "unknown"), (400, "truncated")])
def test_on_lm_studio_a_matching_count_proves_nothing(read, state):
    assert check_prompt(MadeUp(engine="lmstudio").run(count=exact(900), prompt_tokens=read)).state == state


def test_the_anthropic_route_gives_the_same_figures(serve):
    sides = (target(serve(engine, cached=5, reasoning=("Hm",)), api="anthropic") for engine in ("ollama", "llama.cpp"))
    for run in play(*sides, [("system", "Be brief."), ("user", "Hi")]).runs:
        assert (run.reasoning, run.text, run.ended.stop_reason) == ("Hm", "One two three four", "stop")
        assert (check_prompt(run).state, run.usage.cached_tokens, run.usage.output_tokens) == ("intact", 5, 5)
        assert run.stream.chunks == 5, "reasoning is timed and counted like any other text"


def test_a_special_tokens_name_is_sent_unchanged_and_hidden_reasoning_gives_no_rate(serve):
    a, prompt = serve("openai", hidden_tokens=500, gap_s=0.05), "assert eos == '<|endoftext|>'"
    hidden, plain = play(a, serve(), prompt).runs
    assert (a.runs[0].messages[0]["content"], check_prompt(plain).state) == (prompt, "intact")
    assert (hidden.ok, metrics.hides_tokens(hidden), metrics.decode_tps(hidden)) == (True, True, None)


def test_a_server_with_no_tokenizer_causes_no_download(serve, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        check = check_prompt(play(serve("openai"), serve("openai")).runs[0])
        assert ("no tokenizer" in check.reason, select.select([proxy], [], [], 0)[0]) == (True, [])


def test_earlier_reasoning_that_a_template_leaves_out_is_no_cut(serve):
    history = [("user", "Hi"), ("assistant", f"<think>{LONG}</think>Yes."), ("user", "Why?")]
    sides = (serve("openai", report=lambda count: count - len(LONG)) for _ in "ab")
    assert [check_prompt(run).state for run in play(*sides, history).runs] == ["unknown"] * 2


@pytest.mark.parametrize("router", [None, ROUTER])
async def test_no_probe_wakes_a_llama_server(serve, router):
    scripted = serve("llama.cpp", loaded=False, router=router)
    server = await detect(target(scripted))
    await server.open()
    await server.keep_awake()
    assert await server.render(as_prompt("Hi")) is None
    with pytest.raises(BackendError, match="would load it"):
        await server.count(as_prompt("Hi"), None)
    asked = {"/v1/models", "/props", *(["/props?model=m&autoload=false"] if router else [])}
    assert set(scripted.routes) == asked


async def test_a_llama_server_is_kept_awake_by_a_route_that_restarts_its_idle_timer(serve):
    scripted = serve("llama.cpp")
    server = await detect(target(scripted))
    await server.keep_awake()
    assert scripted.routes[-1] == "/slots"


def test_a_wake_up_is_a_model_load_even_if_the_server_is_asleep_again_by_the_end(serve):
    a, b = serve("llama.cpp", loaded=False), serve("llama.cpp", loaded=False)
    b.before_reply = lambda _: setattr(b, "loaded", False)
    duel = play(a, b, rounds=2)
    assert [[run.loaded_model for run in duel.measured(side)] for side in "ab"] == [[True, False], [True, True]]


def test_one_at_a_time_unloads_where_it_can_and_is_refused_before_any_run_where_it_cannot(serve):
    a, b = serve("llama.cpp", router=ROUTER), serve("strata")
    with open_comparison(a, b) as comparison:
        duel = play_in(comparison, one_at_a_time=True)
        assert ([run.ok for run in duel.measured()], a.unloads, b.unloads) == ([True, True], 1, 1)
        a.router = None
        refused = play_in(comparison, one_at_a_time=True)
    assert (refused.ended.usage_error, refused.runs, b.unloads) == (True, [], 1)


async def test_a_router_that_would_not_load_the_model_again_is_not_told_to_unload(serve):
    server = await detect(target(serve("llama.cpp", router=ROUTER | {"models_autoload": False})))
    await server.open()
    with pytest.raises(UsageError, match="cannot unload"):
        await server.unload()


async def test_a_router_names_the_models_that_it_has(serve):
    server = await detect(target(serve("llama.cpp", models=("x", "y"), router=ROUTER), model="z"))
    with pytest.raises(BackendError, match=r"no model 'z'\. It has: x, y"):
        await server.open()
