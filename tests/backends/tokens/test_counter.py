import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.analysis.truncation import check_prompt
from backends.texts import filler
from backends.tokens.bounds import bounds, certain_text
from tests.support.driving import as_messages, open_session, play, play_in
from tests.support.scripted import render, tokens_in
from tests.support.vocabularies import TEXTS

LONG = " ".join(filler(20))
SENT = tokens_in(render([{"role": "user", "content": LONG}]))


def checks(duel):
    return [check_prompt(run) for run in duel.measured()]


def probes(scripted):
    return len(scripted.exchanges) - len(scripted.runs)


@pytest.mark.parametrize("engine", ["ollama", "llama.cpp", "vllm"])
def test_a_prompt_that_fits_is_intact_and_needs_no_probe(serve, engine):
    server = serve(engine)
    check, _ = checks(play(server, serve(), LONG))
    assert (check.state, check.sent, check.read, check.exact, probes(server)) == ("intact", SENT, SENT, True, 0)


@pytest.mark.parametrize(("warmup", "probed"), [(0, 1), (1, 0)])
def test_one_lost_token_is_flagged_once_the_count_has_been_tested(serve, warmup, probed):
    a = serve(window=SENT - 1)
    cut, whole = checks(play(a, serve(window=SENT), LONG, warmup=warmup))
    assert (cut.state, cut.sent, cut.read, cut.exact) == ("truncated", SENT, SENT - 1, True)
    assert (whole.state, probes(a)) == ("intact", probed)


def test_a_count_that_fails_its_test_raises_no_alarm(serve):
    a = serve(window=SENT - 1, report=lambda count: int(count * 0.93))
    check, _ = checks(play(a, serve(), LONG))
    assert (check.state, check.exact) == ("unknown", False)
    assert "test prompt" in check.reason


@pytest.mark.parametrize("count", [0, None])
def test_a_missing_count_is_not_a_total_loss(serve, count):
    check, _ = checks(play(serve(report=lambda _: count), serve(), LONG))
    assert (check.state, check.read, check.reason) == ("unknown", None, "the server reported no prompt count")


@pytest.mark.parametrize("keys", [{"engine": "openai"}, {"has_vocabulary": False}])
def test_with_no_tokenizer_only_a_gross_cut_is_flagged(serve, keys):
    gross, slight = checks(play(serve(window=64, **keys), serve(window=SENT - 1, **keys), LONG))
    assert (gross.state, gross.exact, slight.state) == ("truncated", False, "unknown")


def test_a_server_that_counts_only_fresh_tokens_is_not_flagged_on_a_repeat(serve):
    a = serve("openai")
    with open_session(a, serve()) as session:
        play_in(session, LONG)
        a.report = lambda _: 1
        assert checks(play_in(session, LONG))[0].state == "unknown"


def test_a_refusal_is_rejected_with_both_counts(serve):
    check, _ = checks(play(serve("llama.cpp", window=512), serve(), LONG))
    assert (check.state, check.sent, check.context) == ("rejected", SENT, 512)


@pytest.mark.parametrize(("window", "dropped"), [(1000, (1,)), (500, (1, 2, 3)), (300, (1, 2, 3, 4))])
def test_dropped_messages_are_found_by_position(serve, window, dropped):
    roles = ("user", "assistant", "user", "assistant", "user")
    turns = [("system", "Be brief."), *((role, "ab" * 100) for role in roles)]
    run = play(serve(window=window), serve(), turns).runs[0]
    assert (check_prompt(run).state, run.counted.count.dropped) == ("truncated", dropped)


def test_an_ollama_too_old_to_render_is_not_asked_to(serve):
    a = serve(version="0.9.6")
    check, _ = checks(play(a, serve(), LONG))
    assert a.routes.count("/api/chat") == len(a.exchanges)
    assert (check.state, check.sent) == ("intact", SENT), "the template's share is learned from two probes"


@given(st.text() | st.sampled_from(TEXTS))
def test_bounds_are_in_order_for_any_text(text):
    found = bounds(text)
    assert 0 <= found.low <= found.guess <= found.high


def test_reasoning_in_earlier_replies_is_not_counted_on():
    history = as_messages([("assistant", f"<think>{LONG}</think>Yes."), ("user", "Why?")])
    assert certain_text(history) == "Yes.\nWhy?"
