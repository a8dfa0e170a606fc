from dataclasses import replace

import pytest
from msgspec.structs import replace as replace_fields

from backends.commands import findings
from backends.duel.comparison import duel_job
from backends.duel.plan import Plan
from backends.model.errors import BackendError
from backends.model.requests import Tool, user_prompt
from backends.prompts.workloads import find_workload
from backends.protocols.requests import read_request
from tests.support.driving import follow, open_comparison, target
from tests.support.folded import Folded
from tui.reports.findings import finding_entries


def request(**keys):
    return read_request({"messages": [{"role": "user", "content": "Hello"}], **keys}, "r.json")


def play(a, b, plan):
    with open_comparison(a, b) as comparison:
        comparison.start(duel_job(plan))
        duel = follow(comparison, Folded(), lambda duel: duel.ended)
    assert duel.ended.failure is None
    return duel


def ignored(duel):
    found = (each for each in findings(duel) if each.code == "setting_ignored")
    return {each.side: f"{each.summary} {each.detail}" for each in found}


def test_a_files_options_reach_both_sides_unless_overridden(serve):
    a, b = serve(), serve("llama.cpp")
    prompt = request(options={"temperature": 0.5, "num_predict": 3, "num_thread": 1})
    duel = play(a, target(b, chosen={"temperature": 0.25}), Plan(prompt, warmup=1))
    assert {each.body["options"]["num_thread"] for each in a.exchanges} == {1}
    assert [run.settings["temperature"] for run in duel.measured()] == [0.5, 0.25]
    assert (a.runs[-1].body["options"]["temperature"], b.runs[-1].body["temperature"]) == (0.5, 0.25)
    assert {run.text for run in duel.measured()} == {"One two three"}
    (notice,) = duel.notices
    assert "temperature=0.5" in notice.message and "temperature on B" in notice.advice
    assert list(ignored(duel)) == ["b"] and "num_thread" in ignored(duel)["b"]


def test_each_prompt_of_a_workload_has_its_own_options_and_no_run_reloads(serve):
    a, b = serve(), serve("llama.cpp")
    prompts = tuple(request(options={"num_ctx": size, "num_predict": size // 500}) for size in (1024, 2048))
    workload = replace(find_workload("chat", None, False), prompts=prompts, max_tokens=None)
    duel = play(a, b, Plan(workload=workload, rounds=2, warmup=1))
    runs = duel.measured("a")
    assert [(run.counted.context, run.settings["max_tokens"]) for run in runs] == [(1024, 2), (2048, 4)]
    assert "model_loaded" not in {each.code for each in findings(duel)}
    assert "a" not in ignored(duel)


@pytest.mark.parametrize("api", ["chat", "openai", "anthropic", "responses"])
def test_tools_are_counted_and_marked_and_ollamas_tool_choice_is_named(serve, api):
    a, b = serve(), serve("llama.cpp")
    tool = {"type": "function", "function": {"name": "f", "description": "Long", "parameters": {"type": "object"}}}
    duel = play(target(a, api=api), b, Plan(request(tools=[tool], tool_choice="required"), rounds=2))
    assert all(run.usage.prompt_tokens == run.counted.count.tokens for run in duel.measured())
    assert len({str(each.tools) for each in a.runs}) == 2
    assert list(ignored(duel)) == ["a"] and "tool_choice" in ignored(duel)["a"]


def test_a_files_unknown_key_is_never_dropped_to_please_a_server(serve):
    a, b = serve("llama.cpp"), serve("llama.cpp", unknown_keys=("logit_bias",))
    duel = play(a, b, Plan(request(logit_bias={"1": 2})))
    assert [run.ended.status for run in duel.runs] == ["ok", "error"]
    assert all("logit_bias" in each.body for each in (*a.runs, *b.runs))


def test_repeated_tools_count_as_repeated_and_other_tools_do_not(serve):
    def asking(question, description):
        return replace_fields(user_prompt(question), tools=(Tool("f", description * 200),))

    prompts = (asking("One?", "Long. "), asking("Two?", "Long. "), asking("Two?", "Other. "))
    workload = replace(find_workload("chat", None, False), prompts=prompts)
    duel = play(serve(), serve("llama.cpp"), Plan(workload=workload, rounds=3, cache="allow"))
    assert [run.started.repeated_chars for run in duel.measured("a")] == [0, len(prompts[0].text) - len("One?"), 0]


def test_advice_on_templates_suits_a_request_with_tools(serve):
    tool = {"type": "function", "function": {"name": "f", "description": "Long"}}
    duel = play(serve(renders_tools=False), serve("llama.cpp"), Plan(request(tools=[tool])))
    (advice,) = (each.advice for each in findings(duel) if each.code == "template_differs")
    assert "same chat template" in advice and "--raw" not in advice


def test_a_full_stop_parts_a_servers_words_from_the_advice(serve):
    duel = play(serve(), serve("llama.cpp", context_length=8), Plan(request()))
    assert finding_entries(duel)[0].message.endswith("HTTP 400: the request exceeds the available context size.")
    assert str(BackendError("HTTP 400", "Shorten it.", "too long")) == "HTTP 400: too long. Shorten it."


@pytest.mark.parametrize("question", ["", "Describe this picture in detail. " * 20], ids=["alone", "with text"])
def test_only_the_same_image_counts_as_cached(serve, question):
    messages = ({"role": "user", "content": question, "images": [image]} for image in ("aGk=", "aG8=", "aG8="))
    workload = replace(find_workload("chat", None, False), prompts=tuple(request(messages=[m]) for m in messages))
    duel = play(serve(cached=500), serve(), Plan(workload=workload, rounds=3, cache="allow"))
    assert [run.started.repeated_chars >= len(run.prompt.text) for run in duel.measured("a")] == [False, False, True]


@pytest.mark.parametrize("raw", [False, True])
def test_a_file_that_skips_the_template_is_told_of_the_flag(serve, raw):
    prompt = read_request({"model": "m", "prompt": "Hello", "raw": True}, "r.json")
    duel = play(target(serve(), raw=raw), target(serve("llama.cpp"), raw=raw), Plan(prompt))
    advice = [each.advice for each in findings(duel) if each.code == "setting_ignored"]
    assert advice == ([] if raw else ["Add --raw to skip the chat template on every side."] * 2)
