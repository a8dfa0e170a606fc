from dataclasses import replace

import pytest

from backends.clients.detect import detect, discover
from backends.errors import BackendError, UsageError
from tests.support.driving import as_messages, target


async def opened(scripted, **keys):
    server = await detect(target(scripted, **keys))
    await server.open()
    return server


@pytest.mark.parametrize(
    ("engine", "version", "context", "api"),
    [
        ("ollama", "0.20.7", 512, "chat"),
        ("llama.cpp", "b9222", 512, "openai"),
        ("vllm", "0.20.7", 512, "openai"),
        ("openai", None, None, "openai"),
    ],
)
async def test_each_engine_is_recognised(serve, engine, version, context, api):
    found = (await opened(serve(engine, window=512))).describe()
    assert (found.engine, found.version, found.model, found.context, found.api) == (engine, version, "m", context, api)


async def test_a_window_that_was_only_asked_for_is_not_shown(serve):
    assert (await opened(serve(loaded=False), chosen={"num_ctx": 8192})).context is None


async def test_the_same_settings_go_to_each_engine_under_its_own_names(serve):
    engines = ("ollama", "llama.cpp", "vllm")
    ollama, llama, vllm = [(await opened(serve(engine))).body(as_messages("Hi")) for engine in engines]
    for settings in (ollama["options"], llama, vllm):
        assert (settings["temperature"], settings["top_p"], settings["seed"]) == (0, 1, 42)
    assert (ollama["options"]["repeat_penalty"], llama["repeat_penalty"], vllm["repetition_penalty"]) == (1, 1, 1)
    assert (ollama["options"]["num_predict"], llama["max_tokens"], vllm["max_tokens"]) == (256, 256, 256)
    assert ollama["think"] is False
    assert llama["chat_template_kwargs"] == vllm["chat_template_kwargs"] == {"enable_thinking": False}


async def test_several_models_need_a_name(serve):
    with pytest.raises(UsageError, match="2 models: x, y"):
        await opened(serve(models=("x", "y")))


async def test_a_missing_model_is_named_with_those_that_are_there(serve):
    with pytest.raises(BackendError, match=r"no model 'z'\. It has: m.*ollama pull z"):
        await opened(serve(), model="z")


async def test_a_llama_server_shows_the_model_that_it_really_has(serve):
    assert (await opened(serve("llama.cpp"), model="other")).model == "m"


async def test_an_engines_second_usual_port_is_tried(serve, dead_url):
    scripted, first = serve("llama.cpp"), target(dead_url)
    server = await detect(replace(first, address=replace(first.address, other_ports=(scripted.port,))))
    assert server.target.address.url == scripted.url


async def test_discovery_lists_what_answers(serve, dead_url):
    ports = [serve(models=("x", "y")).port, target(dead_url).address.port, serve("vllm").port]
    assert [(server.engine.name, server.models) for server in await discover(ports)] == [
        ("ollama", ["x", "y"]),
        ("vllm", ["m"]),
    ]
