"""The user's Ollama store, in its old layout and its current one."""

import hashlib
import json
import os
from pathlib import Path

import pytest

from backends.launch.models import find_local_model, local_models
from backends.model.errors import UsageError

STORE = Path("store")
CURRENT, OLD = "manifests-v2/ollama.com/library", "manifests/registry.ollama.ai/library"


@pytest.fixture(autouse=True)
def only_this_store(monkeypatch, tmp_path):
    monkeypatch.setenv("OLLAMA_MODELS", str(STORE))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("backends.launch.ollama_store._SERVICE_STORE", "")


def blob(content):
    path = STORE / "blobs" / f"sha256-{hashlib.sha256(content).hexdigest()}"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def digest(content):
    return blob(content).name.replace("-", ":")


def manifest(weights, kind="model"):
    layers = [{"mediaType": f"application/vnd.ollama.image.{kind}", "digest": digest(weights)}]
    return json.dumps({"config": {"digest": digest(b"{}")}, "layers": layers}).encode()


def listing(**children):
    references = [{"runner": runner, "digest": digest(child)} for runner, child in children.items()]
    return json.dumps({"manifests": references}).encode()


def name(place, content):
    path = STORE / place
    path.parent.mkdir(parents=True, exist_ok=True)
    if place.startswith("manifests-v2"):
        path.symlink_to(os.path.relpath(blob(content), path.parent))
    else:
        path.write_bytes(content)


def weights_of(given):
    return find_local_model(given).gguf.read_bytes()


@pytest.mark.parametrize(
    ("place", "given"),
    [
        (f"{CURRENT}/mine/latest", "mine:latest"),
        (f"{OLD}/mine/latest", "mine:latest"),
        ("manifests-v2/ollama.com/me/mine/q4", "me/mine:q4"),
        ("manifests-v2/hf.co/me/mine/Q4_K_M", "hf.co/me/mine:Q4_K_M"),
        ("manifests-v2/box%3A5000/me/mine/latest", "box:5000/me/mine:latest"),
    ],
)
def test_a_model_is_found_by_the_name_that_is_listed(place, given):
    name(place, manifest(b"GGUF mine"))
    assert local_models() == [given]
    assert weights_of(given) == weights_of(given.removesuffix(":latest")) == b"GGUF mine"


def test_the_current_layout_wins_until_its_link_leads_nowhere():
    name(f"{OLD}/mine/latest", manifest(b"GGUF pulled"))
    name(f"{CURRENT}/mine/latest", created := manifest(b"GGUF created"))
    assert (local_models(), weights_of("mine")) == (["mine:latest"], b"GGUF created")
    blob(created).unlink()
    assert weights_of("mine") == b"GGUF pulled"


def test_what_ollama_does_not_list_is_not_listed():
    name(f"{CURRENT}/gone/latest", gone := manifest(b"GGUF gone"))
    name(f"{OLD}/llamacpp/{'a' * 64}", manifest(b"GGUF converted"))
    blob(gone).unlink()
    assert (local_models(), find_local_model("gone")) == ([], None)


def test_the_child_for_llama_cpp_is_taken_and_lent_alone():
    child = manifest(b"GGUF upstream")
    name(f"{CURRENT}/mine/latest", listing(mlx=manifest(b"t", "tensor"), ggml=manifest(b"GGUF own"), llamacpp=child))
    model = find_local_model("mine")
    assert model.manifest == child
    assert [path.read_bytes() for path in model.blobs] == [b"GGUF upstream", b"{}"]


@pytest.mark.parametrize("lacking", ["manifest", "weights"])
def test_a_child_that_was_not_pulled_is_passed_over(lacking):
    child = manifest(b"GGUF upstream")
    name(f"{CURRENT}/mine/latest", listing(llamacpp=child, ggml=manifest(b"GGUF own")))
    blob(child if lacking == "manifest" else b"GGUF upstream").unlink()
    assert weights_of("mine") == b"GGUF own"


def test_a_child_may_be_written_out_in_the_list():
    child = json.loads(manifest(b"GGUF inline")) | {"runner": "llamacpp"}
    name(f"{CURRENT}/mine/latest", json.dumps({"manifests": [child]}).encode())
    assert json.loads(find_local_model("mine").manifest) == child


@pytest.mark.parametrize("content", [lambda: listing(mlx=manifest(b"t", "tensor")), lambda: b"{", lambda: b"[1]"])
def test_a_model_without_a_gguf_says_what_to_give(content):
    name(f"{CURRENT}/mine/latest", content())
    with pytest.raises(UsageError, match=r"no GGUF weights.*ollama#mine"):
        find_local_model("mine")


def test_a_name_is_found_in_small_letters_too():
    name("manifests-v2/hf.co/Me/Mine/Q4_K_M", manifest(b"GGUF mine"))
    assert weights_of("hf.co/me/mine:q4_k_m") == b"GGUF mine"
