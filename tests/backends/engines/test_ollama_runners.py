"""A model of a current Ollama that has a child for each runner."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from backends.commands import findings
from backends.engines.ollama_rows import Children, children_of
from backends.model.errors import BackendError
from backends.model.setup import SetupKey
from tests.backends.engines.test_detect import opened
from tests.backends.proxy.test_watch_job import watching  # noqa: F401 - a fixture
from tests.support.driving import PROJECT, codes, play, run_json, target
from tests.support.engine_pages import CURRENT_OLLAMA, LLAMACPP, MLX, TRAINED, Child
from tests.support.scripted import Handler, Scripted
from tests.tui.cli.test_doctor import checks

ONE_EACH = ("--set", "a:runner=mlx", "--set", "b:runner=llamacpp")
WITH_WORKERS = """
import subprocess, sys
from tests.support.engine_pages import CURRENT_OLLAMA, LLAMACPP, MLX
from tests.support.scripted import Scripted

worker = "import sys; held = b'x' * (int(sys.argv[1]) << 20); print(flush=True); sys.stdin.read()"
workers = [
    subprocess.Popen([sys.executable, "-c", worker, size, "--model", model], stdin=-1, stdout=-1)
    for size, model in (("200", "m"), ("100", "/models/blobs/" + sys.argv[1]))
]
for each in workers:
    each.stdout.readline()
with Scripted(version=CURRENT_OLLAMA, children=(MLX, LLAMACPP)) as server:
    print(server.url, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def both(serve):
    """As on Apple silicon, where the MLX child is preferred. Only that one is loaded."""
    return serve(version=CURRENT_OLLAMA, children=(MLX, LLAMACPP), context_length=512)


async def test_each_runner_has_its_own_weights_context_length_and_cache(both):
    mlx, gguf, unnamed = [await opened(both, chosen=keys) for keys in ({"runner": "mlx"}, {"runner": "llamacpp"}, {})]
    assert [side.setup[SetupKey.QUANTISATION] for side in (mlx, gguf, unnamed)] == ["nvfp4", "Q4_K_M", "nvfp4"]
    assert [(side.loaded, side.context) for side in (mlx, gguf)] == [(True, TRAINED), (False, None)]
    assert mlx.cache_identity == unnamed.cache_identity != gguf.cache_identity
    assert (unnamed.models, unnamed.describe().runner) == (["m"], "mlx")


def test_only_the_gguf_child_truncates_at_the_listed_context_length(both):
    report = run_json(both, both, *ONE_EACH, "--prompt", "word " * 200)
    prompts = [(run["prompt"]["state"], run["prompt"]["context"]) for run in report["runs"]]
    assert prompts == [("intact", TRAINED), ("truncated", 512)]
    assert [backend["runner"] for backend in report["backends"].values()] == ["mlx", "llamacpp"]
    assert "setting_ignored" not in dict(codes(report))


async def test_every_request_of_a_side_names_its_runner(both):
    server = await opened(both, chosen={"runner": "llamacpp"})
    play(server.target, server.target, warmup=1)
    await server.keep_awake()
    await server.unload()
    assert {post.body.get("runner") for post in both.posts} == {"llamacpp"}
    assert not any("runner" in post.body.get("options", {}) for post in both.posts)
    assert list(both.running) == [MLX]


@pytest.mark.parametrize(
    "file",
    [LLAMACPP.blob("m"), f".ollama-split-{LLAMACPP.digest[:12]}-7/model-00001-of-00002.gguf"],
    ids=["whole", "split"],
)
def test_each_side_has_the_memory_and_the_settings_of_its_own_runner(file):
    Path("ollama.py").write_text(WITH_WORKERS)
    environment = os.environ | {"PYTHONPATH": str(PROJECT), "OLLAMA_KV_CACHE_TYPE": "q8_0"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "ollama.py", file], env=environment, text=True, **pipes) as server:
        url = server.stdout.readline().strip()
        report = run_json(url, url, *ONE_EACH, "--set", "num_thread=3")
    mlx, gguf = (run["peak_rss_bytes"] >> 20 for run in report["runs"])
    assert [{"kv_cache", "threads"} & report["effective"][side].keys() for side in "ab"] == [
        set(),
        {"kv_cache", "threads"},
    ]
    assert [side for code, side in codes(report) if code == "setting_ignored"] == ["a"]
    assert 90 < mlx - gguf < 110
    assert 100 < gguf < 200


@pytest.mark.parametrize(("version", "api"), [("0.20.7", "chat"), (CURRENT_OLLAMA, "openai")])
def test_a_runner_that_is_not_read_is_reported_and_describes_nothing(serve, version, api):
    server = serve(version=version, children=(MLX, LLAMACPP) if version == CURRENT_OLLAMA else ())
    duel = play(target(server, api=api, chosen={"runner": "llamacpp"}), server)
    (finding,) = (each for each in findings(duel) if each.code == "setting_ignored")
    assert (finding.side, finding.severity, "ignores runner" in finding.summary) == ("a", "warning", True)
    assert duel.backends["a"].runner == duel.backends["b"].runner


async def test_a_runner_that_the_model_lacks_is_named_with_those_that_it_has(serve):
    with pytest.raises(BackendError, match=r"asked for: mlx\. Set runner to llamacpp, or leave it out"):
        await opened(serve(version=CURRENT_OLLAMA), chosen={"runner": "mlx"})


async def test_nothing_is_taken_from_a_row_where_the_server_does_not_say_which_child_it_uses(both, monkeypatch):
    monkeypatch.setattr(Handler, "show", lambda handler, _: handler.answer(200, {}))
    server = await opened(both)
    assert (server.describe().runner, server.loaded, server.context, server.setup) == (None, None, None, {})


def test_the_selected_manifest_tells_the_child_in_any_spelling():
    shown = {"manifests": [{"runner": "mlx"}, {"runner": "llama.cpp", "selected": True}]}
    assert children_of([], shown) == Children(("llamacpp", "mlx"), "llamacpp")


async def test_a_model_that_ollama_converts_as_it_loads_is_read_again(serve):
    scripted = serve(version=CURRENT_OLLAMA, children=(Child("ggml", "gguf"),), loaded=False)
    server = await opened(scripted)
    scripted.children, scripted.running, scripted.loaded = (LLAMACPP,), {LLAMACPP: 4096}, True
    await server.refresh()
    assert (server.loaded, server.weights) == (True, LLAMACPP.blob("m"))


def test_a_watch_follows_the_runner_of_each_request(both, watching):  # noqa: F811
    both.running = {LLAMACPP: 512}
    watched = watching(both.port)
    runs = [watched.send(runner="llamacpp") for _ in range(2)]
    assert [(run.backend.runner, run.counted.context, run.loaded_model) for run in runs] == [
        ("llamacpp", 512, False)
    ] * 2
    assert list(both.running) == [LLAMACPP]
    assert watched.send().counted.context == TRAINED


def test_doctor_names_the_runner_and_the_choice(both):
    model = checks(both)["A", "model"]
    assert (model["found"], model["advice"]) == (
        "m, loaded, runner mlx",
        "Choose llamacpp or mlx with --set runner=NAME.",
    )


@pytest.mark.parametrize("model", ["m:local", "library/m", "registry.ollama.ai/library/M"])
async def test_a_model_and_a_runner_are_known_in_every_spelling_that_ollama_takes(both, monkeypatch, model):
    monkeypatch.setattr(Handler, "show", lambda handler, _: handler.answer(200, {"details": MLX.details}))
    monkeypatch.setattr(Scripted, "child_for", lambda *_: MLX)
    server = await opened(both, model=model, chosen={"runner": "mlxrunner"})
    assert (server.loaded, "runner" in server.describe().ignored) == (True, False)
