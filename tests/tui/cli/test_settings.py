"""Settings that a server would not apply."""

import json
from pathlib import Path

import pytest

from backends.config.loading import Config
from backends.config.options import OPTIONS
from backends.config.side_editor import Entry, SideEditor
from backends.engines.settings import RequestBuilder
from backends.engines.table import ENGINES, START_SETTINGS
from backends.engines.target import Address, Target
from backends.model.errors import UsageError
from tests.support.driving import play, target
from tests.support.engine_pages import OLLAMAS
from tests.support.in_process import llmduel_here, run_json_here


def ignored(report):
    return {each["side"]: each for each in report["findings"] if each["code"] == "setting_ignored"}


@pytest.mark.parametrize(
    ("engine", "arguments", "words"),
    [
        ("llama.cpp", ["sweep", "--over", "cache_type_k=f16,banana"], "Start the server with --cache-type-k"),
        ("llama.cpp", ["sweep", "--over", "num_ctx=512,1024"], "Neither side reads num_ctx"),
        ("llama.cpp", ["run", "--context", "b:8192"], "Start llama-server with -c 8192"),
        ("llama.cpp", ["run", "--slots", "9"], "already running"),
        ("ollama", ["run", "--context", "b:8192"], "--set b:num_ctx=8192"),
        ("ollama", ["run", "--set", "a:threads=4"], "--set a:num_thread="),
        ("ollama", ["run", "--set", "flash_attention=on"], "OLLAMA_FLASH_ATTENTION"),
    ],
)
@pytest.mark.parametrize("version", OLLAMAS)
def test_what_is_known_beforehand_is_refused_with_what_to_type(serve, version, engine, arguments, words):
    a, b = serve(engine, version), serve(engine, version)
    done = llmduel_here(arguments[0], a, b, *arguments[1:])
    assert (done.returncode, a.runs + b.runs) == (2, [])
    assert words in done.stderr


def test_a_pasted_completions_route_asks_for_raw(serve):
    server = serve("llama.cpp")
    assert "Add --raw" in llmduel_here("run", server, f"{server.url}/v1/completions").stderr
    assert ignored(run_json_here(f"{server.url}/#/chat/abc", f"{server.url}/v1/completions", "--raw")) == {}


def test_a_context_length_that_the_server_has_is_no_fault(serve):
    assert (
        ignored(run_json_here(serve("llama.cpp"), serve("llama.cpp"), "--context", 4096, "--set", "num_ctx=4096")) == {}
    )


@pytest.mark.parametrize("version", OLLAMAS)
def test_a_sweep_that_only_one_side_follows_marks_the_other(serve, version):
    done = llmduel_here(
        "sweep", serve(version=version), serve("llama.cpp"), "--over", "num_ctx=1024,2048", "--rounds", 1, "--json", "-"
    )
    found = ignored(json.loads(done.stdout))
    assert (list(found), found["b"]["severity"]) == (["b"], "warning")
    assert "context length of 4,096, not the 1,024" in found["b"]["message"]
    assert "IGNORED" in done.stderr


@pytest.mark.parametrize("version", OLLAMAS)
def test_a_key_that_nobody_knows_is_unconfirmed(serve, version):
    found = ignored(run_json_here(serve(version=version), serve("openai"), "--set", "banana=1", "--set", "top_p=0.5"))
    assert {(each["severity"], "may ignore banana: servers drop" in each["message"]) for each in found.values()} == {
        ("note", True)
    }
    assert len(found) == 2


def test_a_model_that_the_server_does_not_have_is_named(serve):
    a, b = serve("llama.cpp", models=("qwen3-8b.gguf",)), serve("llama.cpp", models=("gemma",))
    found = ignored(run_json_here(f"{a.url}#Qwen3:8b", f"{b.url}#mistral"))
    assert (list(found), "ran gemma and not mistral" in found["b"]["message"]) == (["b"], True)


def test_the_form_refuses_another_model_for_a_server_that_has_one(serve):
    server = serve("llama.cpp")
    side_editor = SideEditor(Config(), [server.url] * 2, {side: target(server) for side in "ab"})
    side_editor.seen = play(server, server).backends
    with pytest.raises(UsageError, match="B: This server runs only m,"):
        side_editor.change_to({"a": Entry(server.url), "b": Entry(server.url, "other")})


@pytest.mark.parametrize("version", OLLAMAS)
def test_ollama_gets_its_top_level_keys_beside_the_options(serve, version):
    a = serve(version=version)
    report = run_json_here(
        a, serve(version=version), "--set", "logprobs=true", "--set", "top_logprobs=5", "--set", "b:mirostat=2"
    )
    assert (a.runs[0].body["logprobs"], a.runs[0].body["top_logprobs"], list(ignored(report))) == (True, 5, ["b"])


@pytest.mark.parametrize(
    ("engine", "api", "name", "answer"),
    [
        ("ollama", "generate", "tools", False),
        ("ollama", "chat", "suffix", False),
        ("llama.cpp", "openai", "mirostat", True),
        ("vllm", "openai", "kv_cache_dtype", False),
        ("openai", "openai", "cache_type_k", None),
    ],
)
def test_what_each_route_reads(engine, api, name, answer):
    assert RequestBuilder(ENGINES[engine], Target(Address("box", 1), api=api), START_SETTINGS).reads(name) is answer


@pytest.mark.parametrize(
    "text", ["num_ctx=4096,8,192", "num_ctx=262,144", "prompt_tokens=500,2,000", "num_batch=16,384"]
)
def test_a_thousands_separator_in_a_sweep_is_asked_about(text):
    with pytest.raises(ValueError, match="is one number"):
        OPTIONS["over"].parse(text)


@pytest.mark.parametrize(
    "text", ["prompt_tokens=64,128,256,512", "num_batch=32,512", "max_tokens=8, 192", "top_p=0.1,0.125"]
)
def test_short_values_in_a_sweep_stay_apart(text):
    assert len(OPTIONS["over"].parse(text)[0][1]) == text.count(",") + 1


@pytest.mark.parametrize(("flag", "sent"), [("--prompt-file", " def f():\r\n"), ("--workload", " def f():")])
@pytest.mark.parametrize("version", OLLAMAS)
def test_a_raw_prompt_is_sent_as_it_is(serve, version, flag, sent):
    Path("p.txt").write_bytes(b"\xef\xbb\xbf def f():\r\n")
    a = serve(version=version)
    run_json_here(a, serve(version=version), "--raw", flag, "p.txt")
    assert a.runs[0].body["prompt"] == sent
