import threading
from itertools import pairwise

import psutil
import pytest

from backends.commands import findings
from backends.duel.comparison import duel_job
from backends.duel.plan import Plan
from backends.model.events import now
from backends.model.requests import Timeouts
from tests.support.clock import paced
from tests.support.driving import as_prompt, follow, open_comparison, play, play_in, target, wait_until
from tests.support.folded import Folded


def order(duel):
    return " ".join(f"{run.side}{run.started.round}" for run in duel.runs)


def statuses(duel):
    return [run.ended.status for run in duel.runs]


def test_alternating_runs_never_overlap_and_the_lead_swaps(serve):
    a, b = serve(), serve("llama.cpp")
    duel = play(a, b, rounds=3, warmup=1)
    assert order(duel) == "a0 b0 a1 b1 b2 a2 a3 b3"
    assert all(first.ended.t < second.sent_t for first, second in pairwise(duel.runs))
    assert {run.text for run in duel.runs} == {"One two three four"}
    assert "Hello there" not in a.runs[0].messages[0]["content"]


def test_parallel_runs_are_both_in_flight_before_either_answers(serve):
    a, b = serve(hold_at=0, context_length=10**6), serve("vllm", hold_at=0, context_length=10**6)
    with open_comparison(a, b) as comparison:
        comparison.start(duel_job(Plan(as_prompt("x" * 300_000), mode="parallel")))
        wait_until(lambda: a.holding.is_set() and b.holding.is_set())
        asked = len(b.routes)
        b.release.set()
        duel = follow(comparison, Folded(), lambda duel: duel.runs and duel.runs[-1].ended)
        assert len(b.routes) == asked, "a probe went out while A was still streaming"
        a.release.set()
        follow(comparison, duel, lambda duel: duel.ended)
    assert statuses(duel) == ["ok", "ok"]
    assert "contention" in [finding.code for finding in findings(duel)]


@pytest.mark.parametrize(("plan", "prompts"), [({"rounds": 2}, 2), ({"rounds": 2, "cache": "allow"}, 1)])
def test_each_round_gets_one_new_marker_for_both_sides(serve, plan, prompts):
    a, b = serve(cached=5), serve(cached=5)
    duel = play(a, b, **plan)
    sent_a, sent_b = ([exchange.messages[0]["content"] for exchange in side.runs] for side in (a, b))
    assert sent_a == sent_b == [run.started.marker + "Hello there" for run in duel.measured("a")]
    assert len(set(sent_a)) == prompts
    assert ("cached_prefill" in [finding.code for finding in findings(duel)]) == (prompts == 1)


@pytest.mark.unforked
def test_stamps_are_taken_while_the_rest_of_llmduel_is_stuck(serve):
    a, stuck, free = serve(hold_at=0), threading.Event(), threading.Event()
    with open_comparison(a, serve()) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"))))
        duel = follow(comparison, Folded(), lambda duel: duel.runs and duel.runs[0].sent_t)
        timer = next(child for child in psutil.Process().children() if "timing.process" in child.cmdline()[-1])
        comparison._loop.call_soon_threadsafe(lambda: (stuck.set(), free.wait()))
        stuck.wait()
        a.release.set()
        wait_until(lambda: len(a.runs[0].chunk_times) == 4)
        # It has read all that was sent once it has written twice more: the text, and then a tick.
        for _ in range(2):
            written = timer.io_counters().write_count
            wait_until(lambda: timer.io_counters().write_count > written)  # noqa: B023
        freed_t = now()
        free.set()
        follow(comparison, duel, lambda duel: duel.ended)
    assert a.runs[0].chunk_times[-1] < duel.runs[0].stream.last_t < freed_t


@pytest.mark.unforked
def test_a_timing_process_that_was_held_up_says_so(serve):
    a = serve(hold_at=0, gap_s=0.1)
    with open_comparison(a, serve()) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"))))
        duel = follow(comparison, Folded(), lambda duel: duel.runs and duel.runs[0].sent_t)
        timer = next(child for child in psutil.Process().children() if "timing.process" in child.cmdline()[-1])
        timer.suspend()
        a.release.set()
        wait_until(lambda: len(a.runs[0].chunk_times) == 4 and now() > a.runs[0].chunk_times[0] + 0.2)
        timer.resume()
        follow(comparison, duel, lambda duel: duel.ended)
    assert max(late.ms for late in duel.runs[0].timer_delays) >= 175
    assert "timer_late" in [finding.code for finding in findings(duel)]


def test_a_server_that_is_down_fails_alone(serve, dead_url):
    duel = play(dead_url, serve(), rounds=2)
    assert statuses(duel) == ["error", "ok", "ok", "error"]
    assert duel.runs[0].failure.message == f"Cannot connect to {dead_url}: nothing is listening."


@pytest.mark.parametrize(("fault", "words"), [({"die_at": 2}, "ended before"), ({"hold_at": 2}, "stalled")])
@pytest.mark.parametrize("mode", ["alternating", "parallel"])
def test_a_reply_that_breaks_off_keeps_its_text(serve, fault, words, mode):
    duel = play(serve(**fault), serve(), timeouts=Timeouts(stall_s=0.5), mode=mode)
    assert statuses(duel) == ["incomplete", "ok"]
    assert duel.runs[0].text == "One two"
    assert words in duel.runs[0].failure.message


def test_automatic_rounds_give_up_on_a_side_that_keeps_failing(serve):
    assert order(play(serve(failure=(500, b"no")), serve(), rounds=None)) == "a1 b1 b2 a2"


def test_automatic_rounds_stop_at_a_verdict(scripted_clock, serve):
    duel = play(serve(**paced(gap_s=0.02)), serve(**paced(gap_s=0.01)), rounds=None)
    assert 4 <= duel.runs[-1].started.round < 30


def test_cancelling_hangs_up_keeps_the_text_and_leaves_the_session_usable(serve):
    a = serve(hold_at=2)
    with open_comparison(a, serve()) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"), rounds=3)))
        duel = follow(comparison, Folded(), lambda duel: duel.runs and duel.runs[0].stream.chunks == 2)
        comparison.cancel()
        follow(comparison, duel, lambda duel: duel.ended)
        wait_until(a.runs[0].hung_up.is_set)
        a.release.set()
        assert statuses(play_in(comparison)) == ["ok", "ok"]
    assert (statuses(duel), duel.runs[0].text, duel.ended.cancelled) == (["cancelled"], "One two", True)


def test_a_duel_that_is_cancelled_at_once_still_ends(serve):
    with open_comparison(serve(), serve()) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"))))
        comparison.cancel()
        assert follow(comparison, Folded(), lambda duel: duel.ended).ended.cancelled


def test_a_server_that_is_loading_is_waited_for(serve):
    assert statuses(play(serve("llama.cpp", loading_answers=2), serve())) == ["ok", "ok"]


def test_a_model_load_is_named(serve):
    duel = play(serve(loaded=False), serve(), rounds=2)
    assert [run.loaded_model for run in duel.runs] == [True, False, False, False]
    assert [(finding.code, finding.side) for finding in findings(duel)] == [("model_loaded", "a")]


def test_a_new_build_on_the_same_port_is_seen_by_the_next_duel(serve):
    a = serve(version="0.17.7")
    with open_comparison(a, serve()) as comparison:
        play_in(comparison)
        a.version = "0.20.7"
        assert play_in(comparison).backends["a"].version == "0.20.7"


def test_a_strict_server_is_asked_again_without_what_it_refused(serve):
    strict = serve("openai", unknown_keys=("repeat_penalty", "repetition_penalty", "top_k", "chat_template_kwargs"))
    duel = play(strict, serve(), rounds=2)
    assert statuses(duel) == ["ok"] * 4
    assert len(strict.runs) == 3
    assert duel.backends["a"].ignored == ("repeat_penalty", "reasoning")


def test_a_setting_that_the_user_chose_is_never_given_up(serve):
    duel = play(target(serve("openai", unknown_keys=("top_k",)), chosen={"top_k": 5}), serve())
    assert "top_k" in duel.runs[0].failure.message


def test_proxy_variables_catch_nothing(serve, monkeypatch):
    proxy = serve()
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    assert statuses(play(serve(), serve("llama.cpp"))) == ["ok", "ok"]
    assert proxy.routes == []


@pytest.mark.unforked
def test_a_timing_process_that_dies_fails_one_run_and_is_replaced(serve):
    a = serve(hold_at=1)
    with open_comparison(a, serve()) as comparison:
        comparison.start(duel_job(Plan(as_prompt("Hi"))))
        a.holding.wait()
        next(child for child in psutil.Process().children() if "timing.process" in child.cmdline()[-1]).kill()
        assert statuses(follow(comparison, Folded(), lambda duel: duel.ended)) == ["error", "ok"]


def test_a_job_gets_each_result_and_may_decide_what_to_compare_next(serve):
    lengths = []

    async def job(controller):
        first = await controller.compare(Plan(as_prompt("Hi")))
        lengths.append(len(first.runs))
        second = await controller.compare(Plan(as_prompt("Hi"), rounds=len(first.runs)))
        lengths.extend([len(first.runs), len(second.runs)])

    with open_comparison(serve(), serve()) as comparison:
        comparison.start(job)
        wait_until(lambda: len(lengths) == 3)
    assert (lengths, [run.side for run in comparison.duel.runs]) == ([2, 2, 4], list("abba"))


def test_a_job_that_breaks_between_its_parts_still_ends(serve):
    async def job(controller):
        await controller.compare(Plan(as_prompt("Hello")), more=True)
        raise KeyError("step")

    with open_comparison(serve(), serve()) as comparison:
        comparison.start(job)
        assert "KeyError" in follow(comparison, Folded(), lambda duel: duel.over).ended.failure.message
