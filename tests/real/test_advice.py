"""Each test raises a finding on a real server, does what its advice says, with its numbers, and sees it go."""

import json
import re
from pathlib import Path

import httpx
import pytest

from backends.prompts.builtin import padding
from tests.support.driving import LIMIT_S, llmduel, run_json
from tests.support.needs import LLAMA_CPP, OLLAMA
from tests.tui.cli.test_watch import watch  # noqa: F401

TINY = "64"
"""A context length for Ollama. llama-server's smallest is 256."""
OVER_TINY = ("--prompt", padding(70), "--max-tokens", 1)
OVER_256 = ("--prompt", padding(240), "--max-tokens", 1)
SHORT = ("--prompt", "Name a colour.", "--max-tokens", 1)
LACK_OF_ROOM = {"truncated", "rejected_too_long", "context_shift", "stopped_at_window", "setting_ignored"}
REFUSED = 3


def raised(report):
    return {finding["code"] for finding in report["findings"]}


def advice_on(code, report):
    assert code in raised(report), report["findings"]
    return next(finding["advice"] for finding in report["findings"] if finding["code"] == code)


def offered(pattern, advice):
    """The words of the advice that the pattern's group matches."""
    match = re.search(pattern, advice)
    assert match, advice
    return match[1].split()


def offered_variable(advice):
    (assignment,) = offered(r"([A-Z_]+=\d+)", advice)
    name, _, value = assignment.partition("=")
    return {name: value}


def offered_line(advice):
    return " ".join(offered(r"`(PARAMETER [^`]+)`", advice))


def assert_fits(report, context=1024):
    """1,024 is the least that is ever advised. These prompts would fit a part of it, so the length is checked too."""
    assert {(run["prompt"]["state"], run["prompt"]["context"]) for run in report["runs"]} == {("intact", context)}
    assert not raised(report) & LACK_OF_ROOM, report["findings"]


def saved(body):
    Path("request.json").write_text(json.dumps(body))
    return ("--prompt-file", "request.json", "--max-tokens", 1)


def user(text):
    return [{"role": "user", "content": text}]


def test_ollamas_variable_is_overridden_by_the_request_or_raised(servers):
    ollama = servers.ollama(OLLAMA_CONTEXT_LENGTH=TINY)
    advice = advice_on("truncated", run_json(ollama, *OVER_TINY))
    assert_fits(run_json(ollama, *OVER_TINY, *offered(r"(--set \S+\d)", advice)))
    assert_fits(run_json(servers.ollama(**offered_variable(advice)), *OVER_TINY))


def test_a_modelfile_is_overridden_by_the_request_or_created_again(servers):
    ollama = servers.ollama(f"PARAMETER num_ctx {TINY}", OLLAMA_CONTEXT_LENGTH="2048")
    advice = advice_on("truncated", run_json(ollama, *OVER_TINY))
    assert "OLLAMA_CONTEXT_LENGTH=" not in advice
    assert_fits(run_json(ollama, *OVER_TINY, *offered(r"(--set \S+\d)", advice)))
    servers.create(ollama, offered_line(advice))
    assert_fits(run_json(ollama, *OVER_TINY))


def test_num_ctx_in_a_saved_request_is_overridden(servers):
    ollama = servers.ollama(OLLAMA_CONTEXT_LENGTH="2048")
    request = saved({"messages": user(padding(70)), "options": {"num_ctx": int(TINY)}})
    advice = advice_on("truncated", run_json(ollama, *request))
    assert "OLLAMA_CONTEXT_LENGTH" not in advice
    assert_fits(run_json(ollama, *request, *offered(r"(--set \S+\d)", advice)))


def test_on_the_v1_routes_the_servers_setting_comes_first_and_holds(servers):
    ollama = servers.ollama(OLLAMA_CONTEXT_LENGTH=TINY)
    advice = advice_on("truncated", run_json(ollama, *OVER_TINY, "--api", "openai"))
    assert_fits(run_json(ollama, *OVER_TINY, "--api", "openai", *offered(r"(--api \S+ --set \S+\d)", advice)))
    restarted = servers.ollama(**offered_variable(advice.split(". ")[0]))
    for api in ("openai", "anthropic", "responses"):
        assert_fits(run_json(restarted, *OVER_TINY, "--api", api))


def test_a_saved_openai_body_and_a_v1_address_get_the_servers_setting_first(servers):
    ollama = servers.ollama(f"PARAMETER num_ctx {TINY}")
    request = saved({"model": "smol", "messages": user(padding(70)), "max_tokens": 1, "stream_options": {}})
    for_body = advice_on("truncated", run_json(ollama, *request))
    for_address = advice_on("truncated", run_json(f"{ollama.url}/v1", *OVER_TINY))
    assert for_body == for_address
    servers.create(ollama, offered_line(for_body.split(". ")[0]))
    assert_fits(run_json(ollama, *request, "--api", "openai"))


def test_ollamas_refusal_and_its_context_shift_go(servers):
    ollama = servers.ollama(OLLAMA_CONTEXT_LENGTH=TINY)
    strict = (*OVER_TINY, "--set", "truncate=false")
    advice = advice_on("rejected_too_long", run_json(ollama, *strict, status=REFUSED))
    assert_fits(run_json(ollama, *strict, *offered(r"(--set \S+\d)", advice)))
    long_reply = ("--prompt", padding(56), "--raw", "--max-tokens", 16)
    advice = advice_on("context_shift", run_json(ollama, *long_reply))
    assert_fits(run_json(ollama, *long_reply, *offered(r"(--set \S+\d)", advice)))


def test_the_limit_that_the_context_search_finds_is_raised(servers):
    ollama = servers.ollama(OLLAMA_CONTEXT_LENGTH="128")
    advice = advice_on("truncated", json.loads(llmduel("context", ollama, "--json", "-").stdout))
    assert_fits(run_json(servers.ollama(**offered_variable(advice)), "--prompt", padding(140), "--max-tokens", 1))


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (("-c", "256"), {}),
        (("-c", "512", "--parallel", "2"), {}),
        (("-c", "256", "--parallel", "2", "--kv-unified"), {}),
        ((), {"LLAMA_ARG_CTX_SIZE": "512", "LLAMA_ARG_N_PARALLEL": "2"}),
    ],
    ids=["flag", "slots", "slots with one cache", "variables"],
)
def test_llama_servers_refusal_goes(servers, flags, variables):
    report = run_json(servers.llama(*flags, **variables), *OVER_256, status=REFUSED)
    larger = offered(r"(-c \d+)", advice_on("rejected_too_long", report))
    assert_fits(run_json(servers.llama(*larger, *flags[2:], **variables), *OVER_256))


@pytest.mark.parametrize(("code", "flags"), [("stopped_at_window", ()), ("context_shift", ("--context-shift",))])
def test_llama_server_gets_room_for_the_reply(servers, code, flags):
    long_reply = ("--prompt", padding(245), "--raw", "--max-tokens", 16, "--set", "ignore_eos=true")
    advice = advice_on(code, run_json(servers.llama("-c", "256", *flags), *long_reply))
    assert_fits(run_json(servers.llama(*offered(r"(-c \d+)", advice), *flags), *long_reply))


def test_slots_that_ran_out_of_their_shared_cache_get_a_larger_one_or_fewer_requests(servers):
    slots = ("--parallel", "2", "--kv-unified")
    request = ("--prompt", padding(140), "--raw", "--max-tokens", 16, "--set", "ignore_eos=true")
    small = servers.llama("-c", "256", *slots)
    advice = advice_on("rejected_too_long", run_json(small, small, *request, "--mode", "parallel", status=REFUSED))
    assert "fewer requests at once" in advice
    assert_fits(run_json(small, *request), 256)
    large = servers.llama(*offered(r"(-c \d+)", advice), *slots)
    assert_fits(run_json(large, large, *request, "--mode", "parallel"))


@pytest.mark.parametrize(
    ("side", "others", "setting", "pattern"),
    [
        (OLLAMA.name, ("--set", "num_thread=1"), ("--context", TINY), r"--context (\S+\d)"),
        (
            OLLAMA.name,
            ("--set", "num_thread=1"),
            ("--env", f"OLLAMA_CONTEXT_LENGTH={TINY}"),
            r"to (\S+\d), in --env",
        ),
        (LLAMA_CPP.name, ("--slots", 2), ("--context", 256), r"--context (\S+\d)"),
        (LLAMA_CPP.name, ("--slots", 2), ("--env", "LLAMA_ARG_CTX_SIZE=512"), r"to (\S+\d), in --env"),
        (LLAMA_CPP.name, ("--slots", 2), ("--args", "a:-c 512"), r"to (-c \d+), in --args"),
    ],
    ids=["ollama --context", "ollama --env", "llama --context", "llama --env", "llama --args"],
)
def test_a_server_that_llmduel_starts_gets_the_option_that_set_its_context(servers, side, others, setting, pattern):
    code, status, prompt = ("truncated", 0, OVER_TINY) if "ollama" in side else ("rejected_too_long", REFUSED, OVER_256)
    one_thread = ("--env", "LLAMA_ARG_THREADS=1")
    command = (side, "--model", servers.model, *one_thread, *others, *prompt)
    advice = advice_on(code, run_json(*command, *setting, status=status))
    value = " ".join(offered(pattern, advice))
    assert_fits(run_json(*command, f"{setting[0]}={value}"))


def test_a_context_length_that_was_asked_for_and_ignored_is_applied(servers):
    asked = (*SHORT, "--set", "num_ctx=512")
    advice = advice_on("setting_ignored", run_json(servers.llama("-c", "256"), *asked))
    assert_fits(run_json(servers.llama(*offered(r"(-c \d+)", advice)), *asked), 512)
    asked = (*asked, "--api", "openai")
    ollama = servers.ollama(OLLAMA_CONTEXT_LENGTH=TINY)
    advice = advice_on("setting_ignored", run_json(ollama, *asked))
    assert_fits(run_json(ollama, *asked, *offered(r"(--api \S+ --set \S+\d)", advice)), 512)
    assert_fits(run_json(servers.ollama(**offered_variable(advice.split(". ")[0])), *asked), 512)


def test_a_setting_that_the_v1_route_ignores_is_read_on_the_route_that_is_named(servers):
    command = (servers.ollama(), *SHORT, "--api", "openai", "--set", "repeat_penalty=1.2")
    advice = advice_on("setting_ignored", run_json(*command))
    assert "setting_ignored" not in raised(run_json(*command, *offered(r"(--api \S+\w)", advice)))


@pytest.mark.parametrize("workload", ["document", "needle"])
def test_the_workload_that_is_offered_fits(servers, workload):
    sides = (servers.ollama(OLLAMA_CONTEXT_LENGTH="256"), servers.llama("-c", "256"))
    command = (*sides, "--workload", workload, "--max-tokens", 1)
    advice = advice_on("workload_too_long", run_json(*command, status=REFUSED))
    report = run_json(*command, *offered(r"(--workload .*) fits", advice))
    assert_fits(report, 256)
    assert "workload_too_long" not in raised(report)


def test_a_cached_prompt_is_read_anew(servers):
    command = (servers.llama("-c", "256"), "--prompt", padding(150), "--max-tokens", 1, "--cache", "allow")
    advice = advice_on("cached_prefill", run_json(*command, rounds=2))
    assert "cached_prefill" not in raised(run_json(*command, *offered(r"(--cache \w+)", advice), rounds=2))


def test_a_load_is_kept_out_of_the_rounds(servers):
    ollama = servers.ollama()
    advice = advice_on("model_loaded", run_json(ollama, *SHORT))
    (warmup,) = offered(r"--warmup (\d+)", advice)
    assert "model_loaded" not in raised(run_json(servers.ollama(), *SHORT, warmup=warmup))
    assert "model_loaded" not in raised(run_json(ollama, *SHORT)), "run again"


def test_two_engines_are_asked_the_same_in_turn(servers):
    command = (servers.ollama(), servers.llama("-c", "256"), *SHORT)
    report = run_json(*command, "--mode", "parallel")
    (mode,) = offered(r"use --mode (\w+)", advice_on("contention", report))
    advice = advice_on("template_differs", report)
    for fix in ([*offered(r"(--system) or", advice), "Be brief."], offered(r"(--raw)", advice)):
        assert not raised(run_json(*command, "--mode", mode, *fix)) & {"contention", "template_differs"}


def test_a_system_text_that_the_template_leaves_out_is_moved_or_given_a_place(servers):
    turn = "<|im_start|>user\n{{ .Prompt }}<|im_end|>\n<|im_start|>assistant\n"
    ollama = servers.ollama(f'TEMPLATE """{turn}"""', "PARAMETER num_ctx 256")
    with_system = (*SHORT, "--system", "Answer in French.")
    advice = advice_on("truncated", run_json(ollama, *with_system))
    assert "into a user message, or give the model a template" in advice
    assert_fits(run_json(ollama, "--prompt", "Answer in French. Name a colour.", "--max-tokens", 1), 256)
    system = "<|im_start|>system\n{{ .System }}<|im_end|>\n"
    servers.create(ollama, f'TEMPLATE """{system}{turn}"""')
    assert_fits(run_json(ollama, *with_system), 256)


def test_tools_that_the_template_leaves_out_are_given_a_place(servers):
    tool = {"type": "function", "function": {"name": "forecast", "description": "The weather.", "parameters": {}}}
    request = saved({"messages": user("Will it rain?"), "tools": [tool]})
    advice = advice_on("truncated", run_json(servers.llama("-c", "256"), *request))
    Path("tools.jinja").write_text(
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )
    switch, _, option = offered(r"(--\S+ and --\S+) for llama-server", advice)
    assert_fits(run_json(servers.llama("-c", "256", switch, option, Path("tools.jinja").resolve()), *request), 256)


@pytest.fixture
def watched(watch):  # noqa: F811
    """Gives the report of a watch, through which an app sent these bodies."""

    def report(server, route, *bodies, flags=()):
        watching = watch(getattr(server, "url", server), *map(str, flags))
        watching.until("The server is")
        for number, body in enumerate(bodies, 1):
            body = {"model": "smol", "stream": True, **body}
            httpx.post(watching.address + route, json=body, trust_env=False, timeout=LIMIT_S).raise_for_status()
            watching.until(f"#{number}")
        return watching.end()[1]

    return report


def chat(messages, **options):
    return {"messages": messages, "options": {"num_predict": 1, **options}}


def test_a_watched_app_sends_num_ctx_or_raises_it(servers, watched):
    ollama, messages = servers.ollama(OLLAMA_CONTEXT_LENGTH=TINY), user(padding(70))
    for options, pattern in (({}, r"send num_ctx (\d+)"), ({"num_ctx": 32}, r"from 32 to (\d+)")):
        advice = advice_on("truncated", watched(ollama, "/api/chat", chat(messages, **options)))
        (size,) = offered(pattern, advice)
        assert_fits(watched(ollama, "/api/chat", chat(messages, num_ctx=int(size))))


def test_a_watched_app_on_v1_is_helped_by_the_servers_setting(servers, watched):
    request = ("/v1/chat/completions", {"messages": user(padding(120)), "max_tokens": 1})
    advice = advice_on("truncated", watched(servers.ollama(OLLAMA_CONTEXT_LENGTH=TINY), *request))
    assert_fits(watched(servers.ollama(**offered_variable(advice)), *request))


def test_a_server_that_a_watch_starts_is_given_a_larger_context(servers, watched):
    request = (OLLAMA.name, "/api/chat", chat(user(padding(70)), num_thread=1) | {"model": servers.model.stem})
    flags = ("--model", servers.model)
    advice = advice_on("truncated", watched(*request, flags=(*flags, "--context", TINY)))
    assert_fits(watched(*request, flags=(*flags, *offered(r"(--context \d+)", advice))))


def test_a_watched_app_moves_to_the_route_that_reads_its_options(servers, watched):
    ollama, body = servers.ollama(), chat(user("Name a colour."), num_ctx=128)
    advice = advice_on("setting_ignored", watched(ollama, "/v1/chat/completions", body | {"max_tokens": 1}))
    (route,) = offered(r"have the app use (/\S+\w)", advice)
    assert_fits(watched(ollama, route, body), 128)


def test_a_watched_app_stops_reloading_the_model(servers, watched):
    ollama, messages = servers.ollama(), user("Name a colour.")
    report = watched(ollama, "/api/chat", chat(messages, num_ctx=64), chat(messages, num_ctx=128))
    (key,) = offered(r"send the same (\w+)", advice_on("model_loaded", report))
    assert "model_loaded" not in raised(watched(ollama, "/api/chat", *[chat(messages, **{key: 128})] * 2))


def test_a_watched_app_keeps_its_prefix_and_its_cache(servers, watched):
    llama = servers.llama("-c", "512", "--parallel", "1")

    def two_turns(openings, **keys):
        turns = user("Name a colour.")
        for opening in openings:
            system = {"role": "system", "content": f"It is {opening}. {padding(150)}"}
            yield {"messages": [system, *turns], "max_tokens": 1, **keys}
            turns = [*turns, {"role": "assistant", "content": "Red"}, *user("Name another.")]

    route, dates = "/v1/chat/completions", ["2026-12-29"] * 2
    clocks = watched(llama, route, *two_turns(["2026-12-29 09:15:02", "2026-12-29 09:15:47"]))
    assert "give only the date" in advice_on("prefix_changed", clocks)
    advice = advice_on("cache_missed", watched(llama, route, *two_turns(dates, cache_prompt=False)))
    (key,) = offered(r"Take (\w+) out of the request, or set it to true", advice)
    assert not raised(watched(llama, route, *two_turns(dates, **{key: True}))) & {"prefix_changed", "cache_missed"}
