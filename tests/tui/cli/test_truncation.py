"""Ollama 0.30 and later, and servers that tell nothing, scripted and through the real commands."""

import json
import re

import pytest

from backends.prompts.builtin import filler
from tests.support.driving import codes
from tests.support.engine_pages import CURRENT_OLLAMA, OLD_OLLAMA, OLLAMAS
from tests.support.in_process import llmduel_here, run_json_here

PROMPT = " ".join(filler(120))[:5402] + "?"


def recall(text):
    return found[1] if (found := re.search(r"secret code is (\d+)", text)) else "No idea."


def context(*arguments, status=0):
    done = llmduel_here("context", *arguments, "--json", "-")
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)["context"], " ".join(done.stderr.split())


@pytest.mark.parametrize(("version", "kept"), [(OLD_OLLAMA, 4096), (CURRENT_OLLAMA, 2050)])
def test_each_ollama_truncates_in_its_own_way(serve, version, kept):
    prompt = run_json_here(serve(version=version), "--prompt", PROMPT)["runs"][0]["prompt"]
    assert (prompt["state"], prompt["sent"], prompt["read"], len(prompt["cut"])) == ("truncated", 5421, kept, 1)


def test_a_current_ollama_cuts_on_one_route_and_refuses_on_the_other(serve):
    server = serve(version=CURRENT_OLLAMA, overflow={"/api/generate": "halve", "/api/chat": "refuse"})
    report = run_json_here(server, server, "--api", "a:/api/generate", "--prompt", PROMPT, status=3)
    cut, refused = (run["prompt"] for run in report["runs"])
    assert (cut["state"], cut["sent"], cut["read"], cut["exact"], cut["context"]) == (
        "truncated",
        5421,
        2050,
        True,
        4096,
    )
    assert cut["cut"] == [{"message": 0, "start": 0, "end": 3371 + 4 - len("<user>")}]
    assert (refused["state"], refused["sent"], refused["context"]) == ("rejected", 5421, 4096)
    assert codes(report) >= {("truncated", "a"), ("rejected_too_long", "b")}
    assert "3,371 tokens" in report["findings"][0]["message"]


def test_a_prompt_just_inside_the_window_is_not_flagged_and_one_just_outside_is(serve):
    sides = (
        serve(version="0.30.8", overflow="cut_under", context_length=context_length) for context_length in (5422, 5421)
    )
    runs = run_json_here(*sides, "--prompt", PROMPT)["runs"]
    assert [(run["prompt"]["state"], run["prompt"]["read"]) for run in runs] == [("intact", 5421), ("truncated", 5420)]


@pytest.mark.parametrize("version", OLLAMAS)
def test_a_route_that_the_server_or_the_prompt_cannot_take_is_wrong_usage(serve, version, tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps([{"role": "user", "content": "Hi"}] * 2))
    ollama = serve(version=version)
    for arguments, words in (
        ([ollama, serve("llama.cpp"), "--api", "chat"], "has no /api/chat"),
        ([ollama, ollama, "--api", "b:generate", "--prompt-file", "chat.json"], "not a conversation"),
    ):
        done = llmduel_here("run", *arguments)
        assert (done.returncode, words in done.stderr, ollama.exchanges) == (2, True, [])


@pytest.mark.parametrize("engine", ["ollama", "openai"])
def test_context_reports_the_limit_and_what_is_kept_apart(serve, engine):
    found, told = context(
        serve(engine, version=CURRENT_OLLAMA, overflow="halve", answer=recall), "--fail-on", "truncated", status=1
    )
    a = found["a"]
    assert (a["limit"], a["kept"], a["long_message"]) == (4096, 2050, "cuts")
    assert a["long_conversation"] == ("drops" if engine == "ollama" else "cuts")
    assert [(needle["control"], needle["found"]) for needle in a["needles"]] == [
        (True, False),
        (True, False),
        (True, True),
    ]
    assert a["requests"] <= 19
    assert "is truncated to 2,050 tokens" in told
    assert ("LOST from" in told) == (engine == "ollama")


def test_context_takes_a_refusal_as_an_answer_and_a_weak_model_as_no_evidence(serve):
    found, told = context(
        serve("llama.cpp", context_length=2048, answer=recall), serve("openai", context_length=1000, overflow="refuse")
    )
    assert [(side["limit"], side["long_message"]) for side in found.values()] == [(2048, "refuses"), (1000, "refuses")]
    assert [needle["found"] for side in found.values() for needle in side["needles"]] == [True] * 3 + [None] * 3
    assert "misses it even in a short document" in told


def test_context_is_not_fooled_by_counts_that_leave_out_the_cache(serve):
    server, seen = serve("openai", context_length=2048), []

    def fresh_only(count):
        text = server.exchanges[-1].messages[0]["content"]
        reused = max((len(earlier) for earlier in seen if text.startswith(earlier)), default=0)
        seen.append(text)
        return count - reused

    server.report = fresh_only
    assert context(server)[0]["a"]["limit"] == 2048


def test_context_without_counts_still_asks_for_the_codes(serve):
    a = context(serve("openai", report=lambda _: None, answer=recall))[0]["a"]
    assert (a["limit"], [needle["found"] for needle in a["needles"]]) == (None, [False, False, True])


@pytest.mark.parametrize("version", OLLAMAS)
def test_context_stops_at_its_ceiling_and_a_dead_side_fails_alone(serve, version, dead_url):
    found, told = context(dead_url, serve(version=version, context_length=10**6), "--up-to", 2000, status=3)
    assert "nothing is listening" in found["a"]["error"]
    assert (found["b"]["limit"], found["b"]["longest_read"] > 1990) == (None, True)
    assert "--up-to goes further" in told


def test_context_confirms_a_cut_with_new_text(serve):
    server, seen = serve("openai", context_length=10**6), []

    def without_cached_blocks(count):
        text = server.exchanges[-1].messages[0]["content"]
        reused = max((len(earlier) for earlier in seen if text.startswith(earlier)), default=0)
        seen.append(text)
        return count - reused // 256 * 256

    server.report = without_cached_blocks
    a = context(server, "--up-to", 8000, "--fail-on", "truncated")[0]["a"]
    assert (a["limit"], a["long_message"]) == (None, None)


def test_context_does_not_blame_the_model_where_a_server_may_count_before_it_cuts(serve):
    found, told = context(
        serve("openai", context_length=10**6, answer=lambda text: recall(text[-1000:])), "--up-to", 8000
    )
    assert [(needle["found"], needle["kept"]) for needle in found["a"]["needles"][:2]] == [(False, None)] * 2
    assert "count a prompt, then truncate it" in told


@pytest.mark.parametrize("version", OLLAMAS)
def test_the_options_of_a_saved_request_are_named(serve, version, tmp_path):
    body = {"model": "m", "prompt": "Hi", "system": "Be brief.", "tools": [], "options": {"num_ctx": 99}}
    (tmp_path / "body.json").write_text(json.dumps(body))
    a = serve(version=version)
    report = run_json_here(a, serve(version=version), "--prompt-file", "body.json")
    assert [message["content"] for message in a.runs[0].messages] == ["Be brief.", "Hi"]
    assert report["notices"] == ["The file's own options are used: num_ctx=99."]
