"""What llmduel adds to a prompt changes no diagnosis, and a server that is swapped is seen."""

import json

import pytest

from backends.analysis.prompts.token_use import parts_of, total
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed.figures import DECODE
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdict
from backends.commands import findings
from backends.model.requests import Message, Prompt, Tool
from tests.support.driving import llmduel, play, target
from tests.support.scripted import render, tokens_in

CONTEXT = 512
LOSSES = {"truncated", "rejected_too_long", "context_shift", "stopped_at_window"}


def prompt_of(tokens):
    return "x" * (tokens - tokens_in(render([{"role": "user", "content": ""}])))


def codes(duel):
    return {finding.code for finding in findings(duel)}


def sides(serve, engine, **keys):
    return [target(serve(engine, context_length=CONTEXT, **keys), chosen={"max_tokens": 4}) for _ in "ab"]


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp"])
@pytest.mark.parametrize(("tokens", "marked"), [(400, True), (497, False), (505, False)])
def test_a_prompt_that_fits_is_not_made_to_overflow(serve, engine, tokens, marked):
    duel = play(*sides(serve, engine), prompt_of(tokens), rounds=2, warmup=1)
    assert not codes(duel) & LOSSES
    assert [bool(run.started.marker) for run in duel.measured()] == [marked] * 4
    assert not duel.notices


def test_a_prompt_that_does_not_fit_is_counted_as_it_was_given(serve):
    duel = play(*sides(serve, "ollama"), prompt_of(600), rounds=2, warmup=1)
    assert {(check.state, check.sent) for check in map(check_prompt, duel.measured())} == {("truncated", 600)}


def test_a_round_is_run_again_where_the_context_length_was_not_known_beforehand(serve):
    duel = play(*sides(serve, "ollama", loaded=False), prompt_of(505), rounds=2)
    assert not codes(duel) & LOSSES
    assert [(run.started.round, run.started.marker) for run in duel.measured("a")] == [(1, ""), (2, "")]
    assert "run again" in duel.notices[0].summary


def test_without_a_marker_the_cache_is_defeated_in_another_way(serve):
    ollama, llama = serve("ollama", context_length=CONTEXT), serve("llama.cpp", context_length=CONTEXT)
    text = prompt_of(505)
    play(*(target(each, chosen={"max_tokens": 4}) for each in (ollama, llama)), text, rounds=2, warmup=1)
    assert [each.body.get("cache_prompt") for each in llama.runs[1:]] == [False, False]
    is_ours = [each.messages[-1]["content"] == text for each in ollama.exchanges]
    assert is_ours[-3:] == [True, False, True]


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp"])
def test_the_marker_is_charged_to_no_message_or_tool(serve, engine):
    prompt = Prompt((Message("system", "Be brief."), Message("user", "Hi there")), (Tool("look", "Looks things up"),))
    server = serve(engine)
    plain, marked = (
        play(server, serve(), prompt, warmup=1, cache=cache).measured("a")[0] for cache in ("allow", "bust")
    )
    *own, marker, template = parts_of(marked)
    assert [*own, template] == parts_of(plain)
    assert (marker.kind, total(parts_of(marked))) == ("marker", check_prompt(marked).read)


def test_the_points_of_a_sweep_do_not_find_each_other_in_the_cache(serve):
    done = llmduel("sweep", serve(), "--over", "prompt_tokens=400,800", "--rounds", 1, "--json", "-")
    report = json.loads(done.stdout)
    assert all(point["a"]["prefill_tps"] for point in report["sweep"]["points"])
    assert "cached_prefill" not in {finding["code"] for finding in report["findings"]}


@pytest.mark.parametrize(
    ("engine", "change", "said"),
    [("llama.cpp", {"models": ("tiny",)}, "from m to tiny"), ("ollama", {"version": "0.21.0"}, "0.20.7 to 0.21.0")],
)
def test_a_server_that_comes_back_as_another_is_named(serve, engine, change, said):
    def swap(_):
        if len(swapped.runs) == 2:
            vars(swapped).update(change)

    swapped = serve(engine, before_reply=swap)
    duel = play(serve(engine), swapped, rounds=4)
    assert verdict(duel, DECODE).cause is Unfair.SERVER_CHANGED
    assert [said in each.message for each in findings(duel) if each.code == "server_changed"] == [True]


def test_another_model_may_be_added_meanwhile(serve):
    server = serve("ollama", before_reply=lambda _: vars(server).update(models=("m", "pulled")))
    duel = play(serve("ollama"), target(server, model=None), rounds=3)
    assert [run.ok for run in duel.measured("b")] == [True] * 3
    assert "server_changed" not in codes(duel)


def test_a_limit_that_is_meant_as_none_leaves_room_for_the_marker(serve):
    both = [target(serve("ollama", context_length=CONTEXT), chosen={"max_tokens": CONTEXT}) for _ in "ab"]
    assert all(run.started.marker for run in play(*both, prompt_of(100), rounds=2).measured())
