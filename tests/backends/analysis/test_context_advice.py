import pytest
from msgspec.structs import replace

from backends.analysis.prompts.context_advice import on_server, origin_of_context
from backends.commands import findings
from backends.duel.planner import larger_contexts
from backends.model.observations import Backend
from backends.model.setup import ContextSetup, ContextSource
from tests.support.made_up import MadeUp, exact
from tests.support.made_up_watch import MadeUpWatch


def backend(engine="ollama", shares=1, **given):
    setup = ContextSetup({ContextSource(name): size for name, size in given.items()}, shares)
    return Backend(engine, "", "m", "chat", "0.20.7", trained_context=8192, context_setup=setup)


@pytest.mark.parametrize(
    ("side", "context", "words"),
    [
        (backend(request=512, modelfile=1024, variable=2048), 512, "from num_ctx in the request"),
        (backend(request=0, modelfile=1024, variable=2048), 1024, "in the model's Modelfile"),
        (backend(modelfile=0, variable=2048), 2048, "from OLLAMA_CONTEXT_LENGTH=2048"),
        (backend(modelfile=0, variable=0), 4096, "the server's default"),
        (backend(modelfile=0), 4096, "neither the request nor the Modelfile"),
        (backend(modelfile=0, variable=32768), 8192, "the longest that the model was trained on"),
        (backend("llama.cpp", flag=0, variable=1000), 1024, "from LLAMA_ARG_CTX_SIZE=1000"),
        (backend("llama.cpp", 4, flag=4096, variable=512), 1024, "from -c 4096, divided among 4 slots"),
    ],
)
def test_the_setting_that_overrides_the_others_is_named(side, context, words):
    assert words in origin_of_context(side, context)


@pytest.mark.parametrize(
    "side", [backend(), backend(variable=0), backend(modelfile=512), backend("llama.cpp"), backend("vllm")]
)
def test_no_origin_is_given_that_was_not_seen_or_does_not_give_the_loaded_length(side):
    assert origin_of_context(side, 2048) == ""


def test_slots_that_may_divide_the_context_get_both_sizes():
    advice = on_server(backend("llama.cpp", 4), "a", 1024)
    assert advice == "Start llama-server with -c 1024, or with -c 4096 if you give --parallel 4."


def test_an_ollama_from_before_the_variable_is_sent_to_its_modelfile():
    advice = on_server(replace(backend(modelfile=0), version="0.5.7"), "a", 1024)
    assert ("PARAMETER num_ctx 1024" in advice, "OLLAMA_CONTEXT_LENGTH" in advice) == (True, False)


def test_the_fix_holds_the_longest_prompt_and_not_only_the_first_that_was_truncated():
    duel = MadeUp()
    for number, tokens in enumerate((600, 5000, 1500), 1):
        duel.run(round=number, count=exact(tokens), context=512, prompt_tokens=512, output_tokens=1)
    found = findings(duel)[0]
    assert ("600 tokens" in found.summary, "num_ctx=6144" in found.advice) == (True, True)
    assert larger_contexts(duel) == {"a": {"num_ctx": 6144}}


def test_a_user_message_that_the_template_leaves_out_is_not_to_be_moved_into_one():
    duel = MadeUp()
    duel.run(count=exact(30, omitted=(0,)), context=512, prompt_tokens=30)
    assert findings(duel)[0].advice == "Give the model a template that has a place for every message."


def test_a_watched_prompt_that_is_truncated_with_no_count_from_the_server_gets_a_fix():
    duel = MadeUpWatch()
    duel.request(api="openai", count=exact(1500, template="{user}"), context=512)
    found = findings(duel)[0]
    assert (found.code, "OLLAMA_CONTEXT_LENGTH=2048" in found.advice) == ("truncated", True)
