import json
from dataclasses import replace

import pytest

from backends.engines.address import parse_address
from backends.engines.detect import USUAL_PORTS, detect, discover
from backends.engines.info_routes import StillLoadingError
from backends.engines.table import ENGINES
from backends.model.errors import BackendError, UsageError
from tests.support.driving import as_prompt, target
from tests.support.engine_pages import CURRENT_OLLAMA, OLD_OLLAMA, OLLAMAS, TRAINED


async def opened(scripted, **keys):
    server = await detect(target(scripted, **keys))
    await server.open()
    return server


@pytest.mark.parametrize(
    ("engine", "version", "context"),
    [
        ("ollama", OLD_OLLAMA, 512),
        ("ollama", CURRENT_OLLAMA, 512),
        ("llama.cpp", "b9222", 512),
        ("vllm", "0.20.7", 512),
        ("sonar", "0.20.7", 512),
        ("sglang", None, 512),
        ("tabbyapi", None, 512),
        ("exo", None, 512),
        ("strata", "0.20.7", 512),
        ("aventail", None, None),
        ("llama-swap", "0.20.7", None),
        ("koboldcpp", "0.20.7", 512),
        ("mlx-lm", None, None),
        ("lmstudio", None, 512),
        ("transformers", None, None),
        ("openai", None, None),
    ],
)
async def test_each_engine_is_recognised(serve, engine, version, context):
    found = (await opened(serve(engine, version or "1.0.0", context_length=512))).describe()
    assert (found.engine, found.version, found.model, found.context) == (engine, version, "m", context)
    assert found.api == ("chat" if engine == "ollama" else "openai")


IMITATED = {
    "/api/version": {"version": "0.9.0"},
    "/api/tags": {"models": [{"name": "m", "digest": "sha256:" + "0" * 64}]},
    "/api/ps": {"models": []},
    "/api/push": (405, {"detail": "Method Not Allowed"}),
}


@pytest.mark.parametrize(
    ("engine", "pages", "found"),
    [
        ("openai", IMITATED, ("openai", "openai")),
        ("openai", IMITATED | {"/v1/models": None}, ("ollama-api", "chat")),
        ("ollama", {"/v1/models": {"data": None}, "/api/tags": {"models": []}}, ("ollama", "chat")),
        ("ollama", {"/api/push": None, "/api/tags": {"models": [{"digest": "a" * 64}]}}, ("ollama", "chat")),
    ],
    ids=["imitator", "imitator without /v1", "no models", "behind a filter"],
)
@pytest.mark.parametrize("version", OLLAMAS)
async def test_only_ollama_is_called_ollama(serve, version, engine, pages, found):
    server = await detect(target(serve(engine, version, more_pages=pages)))
    assert (server.engine.name, server.api.name) == found


@pytest.mark.parametrize(
    ("base", "typed"),
    [
        ("/v3", "/v3"),
        ("/v3", "/v3/chat/completions"),
        ("/v1beta/openai", "/v1beta/openai/"),
        ("/api", "/api/chat/completions"),
        ("/api", ""),
        ("/llm", "/llm"),
        ("/llm/v1", "/llm"),
        ("/v2/llm/v1", "/v2/llm"),
    ],
)
async def test_routes_are_found_under_the_base_that_was_typed(serve, base, typed):
    server = await opened(serve("openai", base=base).url + typed)
    assert (server.model, server.target.address.locate(server.api.route)) == ("m", base + "/chat/completions")


@pytest.mark.parametrize(
    ("typed", "flag", "api"),
    [
        ("/v1", None, "chat"),
        ("/v1/chat/completions", None, "openai"),
        ("/v1/messages", None, "anthropic"),
        ("/api/generate", None, "generate"),
        ("/v1/messages", "chat", "chat"),
    ],
)
@pytest.mark.parametrize("version", OLLAMAS)
async def test_a_pasted_route_selects_its_api_unless_a_flag_does(serve, version, typed, flag, api):
    server = await opened(serve(version=version).url + typed, api=flag)
    assert (server.engine.name, server.api.name) == ("ollama", api)
    assert ("anthropic-version" in server.target.headers) == (api == "anthropic")


async def test_a_llama_server_that_lists_its_model_while_it_loads_is_not_ready(serve):
    with pytest.raises(StillLoadingError):
        await opened(serve("llama.cpp", more_pages={"/props": (503, {"error": {"message": "Loading model"}})}))


@pytest.mark.parametrize("route", ["/server_info", "/get_server_info"])
async def test_sglangs_context_length_is_no_more_than_its_kv_cache_holds(serve, route):
    assert (
        await opened(serve("sglang", context_length=32768, more_pages={route: {"max_req_input_len": 994}}))
    ).context == 1000


def test_each_engines_name_is_an_address_whose_ports_are_searched():
    for name in ENGINES.keys() - {"openai", "ollama-api"} | {"polystrata", "xolotl", "avalon", "locai"}:
        assert {address.port for address in parse_address(name).candidates()} <= set(USUAL_PORTS)
    assert len(set(USUAL_PORTS)) == len(USUAL_PORTS)


@pytest.mark.parametrize("version", ["0.3.30", "0.4.9"])
@pytest.mark.parametrize(("loaded", "context"), [(True, 512), (False, None)])
async def test_lm_studios_window_is_the_loaded_one_and_never_the_declared(serve, version, loaded, context):
    server = await opened(serve("lmstudio", version, context_length=512, loaded=loaded))
    assert (server.context, server.trained_context, server.loaded) == (context, TRAINED, loaded)


async def test_a_gateway_is_not_asked_for_its_health(serve):
    gateway = serve("openai")
    await opened(gateway)
    assert "/health" not in gateway.routes


@pytest.mark.parametrize(
    ("engine", "api", "off"),
    [
        ("sglang", None, {"chat_template_kwargs": {"enable_thinking": False}}),
        ("exo", None, {"enable_thinking": False}),
        ("lmstudio", None, {"reasoning_effort": "none"}),
        ("ollama", "anthropic", {"thinking": {"type": "disabled"}}),
        ("llama.cpp", "anthropic", {"chat_template_kwargs": {"enable_thinking": False}}),
    ],
)
async def test_reasoning_is_switched_in_each_engines_own_way(serve, engine, api, off):
    server = await opened(serve(engine), api=api)
    assert off.items() <= server.body(as_prompt("Hi")).items()
    assert not off.items() <= server.body(as_prompt("Hi"), {"reasoning": True}).items()


async def test_what_anthropics_route_has_no_place_for_is_named_or_refused(serve):
    server = await opened(serve("llama.cpp"), api="anthropic", chosen={"temperature": 1, "ignore_eos": True})
    body = server.body(as_prompt([("system", "Be brief."), ("user", "Hi")]))
    assert (body["system"], len(body["messages"]), body["top_k"], "seed" in body) == ("Be brief.", 1, 40, False)
    penalties = ("repeat_penalty", "presence_penalty", "frequency_penalty")
    assert server.describe().ignored == ("min_p", "seed", *penalties, "ignore_eos")
    with pytest.raises(UsageError, match="system text only at the start"):
        server.body(as_prompt([("user", "Hi"), ("system", "Be brief.")]))


@pytest.mark.parametrize(("engine", "keys"), [("tabbyapi", {"api": "anthropic"}), ("strata", {"raw": True})])
async def test_a_route_that_an_engine_lacks_is_wrong_usage(serve, engine, keys):
    with pytest.raises(UsageError, match="which has no"):
        await opened(serve(engine), **keys)


async def test_keys_are_given_up_in_order_when_an_error_quotes_the_whole_request(serve, caplog):
    server = await opened(serve("openai"))
    body = server.body(as_prompt("Hi"))
    with caplog.at_level("INFO"):
        keys = server.requests.keys_to_drop(body, json.dumps(body).encode())
    assert f"sent again without {', '.join(sorted(keys))}" in caplog.text
    assert keys == {"top_k", "min_p", "repeat_penalty", "repetition_penalty", "chat_template_kwargs"}


@pytest.mark.parametrize("version", OLLAMAS)
async def test_a_window_that_was_only_asked_for_is_not_shown(serve, version):
    assert (await opened(serve(version=version, loaded=False), chosen={"num_ctx": 8192})).context is None


@pytest.mark.parametrize("version", OLLAMAS)
async def test_the_same_settings_go_to_each_engine_under_its_own_names(serve, version):
    engines = ("ollama", "llama.cpp", "vllm")
    ollama, llama, vllm = [(await opened(serve(engine, version))).body(as_prompt("Hi")) for engine in engines]
    for settings in (ollama["options"], llama, vllm):
        assert (settings["temperature"], settings["top_p"], settings["seed"]) == (0, 1, 42)
    assert (ollama["options"]["repeat_penalty"], llama["repeat_penalty"], vllm["repetition_penalty"]) == (1, 1, 1)
    assert (ollama["options"]["num_predict"], llama["max_tokens"], vllm["max_tokens"]) == (256, 256, 256)
    assert ollama["think"] is False
    assert llama["chat_template_kwargs"] == vllm["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("version", OLLAMAS)
async def test_several_models_need_a_name(serve, version):
    with pytest.raises(UsageError, match="2 models: x, y"):
        await opened(serve(version=version, models=("x", "y")))


@pytest.mark.parametrize("version", OLLAMAS)
async def test_a_missing_model_is_named_with_those_that_are_there(serve, version):
    with pytest.raises(BackendError, match=r"no model 'z'\. It has: m.*ollama pull z"):
        await opened(serve(version=version), model="z")


@pytest.mark.parametrize("engine", ["llama.cpp", "tabbyapi", "strata", "koboldcpp"])
async def test_a_server_that_answers_to_any_name_shows_the_model_that_it_really_has(serve, engine):
    assert (await opened(serve(engine), model="other")).describe().model == "m"


async def test_an_engines_second_usual_port_is_tried(serve, dead_url):
    scripted, first = serve("llama.cpp"), target(dead_url)
    server = await detect(replace(first, address=replace(first.address, other_ports=(scripted.port,))))
    assert server.target.address.url == scripted.url


@pytest.mark.parametrize("version", OLLAMAS)
async def test_discovery_lists_what_answers(serve, version, dead_url):
    ports = [serve(version=version, models=("x", "y")).port, target(dead_url).address.port, serve("vllm").port]
    assert [(server.engine.name, server.models) for server in await discover(ports)] == [
        ("ollama", ["x", "y"]),
        ("vllm", ["m"]),
    ]
