import json
import os
import shutil
from pathlib import Path

import pytest

from backends.launch.builds import Build
from backends.launch.demo import SMALL_MODEL
from backends.launch.hub import CONVERTER
from tests.support.driving import codes, llmduel, run_json
from tests.support.github import archive
from tests.support.in_process import llmduel_here
from tests.support.needs import DOWNLOADS
from tests.support.nvml import COOL

OLLAMA_THREAD = ("--set", "num_thread=1")


def test_two_releases_say_the_same_until_a_penalty_is_set(downloaded):
    arguments = ["ollama@0.17.7", "ollama@0.20.7", "--model", SMALL_MODEL.repository, "--cache", "allow"]
    arguments += OLLAMA_THREAD
    same, apart = (run_json(*arguments, "--max-tokens", 48, *more) for more in ([], ["--set", "b:repeat_penalty=1.1"]))
    assert (same["outputs"]["identical"], apart["outputs"]["identical"]) == (True, False)
    assert [side["origin"]["package"] for side in same["backends"].values()] == [
        "conda-forge ollama 0.17.7",
        "conda-forge ollama 0.20.7",
    ]
    assert same["summary"]["a"]["cold_start_ms"] > same["runs"][0]["ttft_ms"]


def test_a_bisect_over_real_releases_blames_none_where_none_fails(downloaded):
    arguments = ["ollama@0.17.7", "ollama@0.20.7", "--model", SMALL_MODEL.repository, "--max-tokens", 4]
    found = json.loads(llmduel("bisect", *arguments, *OLLAMA_THREAD, "--on", "fails", "--json", "-").stdout)["bisect"]
    assert (found["outcome"], found["first_bad"], found["steps"][0]["rounds"]) == ("no_gap", None, 3)
    assert found["builds"] > 2


@pytest.mark.timed
def test_ollama_queues_where_four_slots_do_not_and_the_users_store_is_only_read(
    downloaded, llama_cpp_bin, ollama, monkeypatch
):
    store = shutil.copytree(ollama.folder / "models", Path("store").absolute(), symlinks=True)
    monkeypatch.setenv("OLLAMA_MODELS", str(store))

    def state():
        return {path: os.stat(path).st_mtime_ns for path in store.rglob("*")}

    before, sides = state(), ["ollama@0.20.7", llama_cpp_bin / "llama-server", "--model", "smollm2:135m"]
    sizes = ["--slots", "b:4", "--context", 256, "--max-tokens", 8, "--rounds", 1, "--warmup", 0]
    done = llmduel("sweep", *sides, *sizes, "--over", "concurrency=1,4", "--json", "-")
    report = json.loads(done.stdout)
    assert [report["sweep"]["points"][1][side]["served_at_once"] for side in "ab"] == [1, 4]
    assert [backend["context"] for backend in report["backends"].values()] == [256, 256]
    assert state() == before


def test_a_build_that_cannot_load_its_model_is_reported_with_its_log(downloaded, llama_cpp_bin, smol_gguf, serve):
    with smol_gguf.open("rb") as whole:
        Path("cut.gguf").write_bytes(whole.read(5_000_000))
    good, broken = run_json(serve(), "llama.cpp@9222#cut.gguf", status=3)["runs"]
    assert (good["status"], broken["error"]) == ("ok", "llama.cpp 9222 did not start.")
    assert "error loading model" in broken["log"]


def test_a_makers_archive_runs_beside_conda_forges_build(github, smol_gguf):
    real = DOWNLOADS / "builds" / CONVERTER.prefix.name
    CONVERTER.prefix.parent.mkdir(parents=True)
    Build.named(CONVERTER.name).prefix.symlink_to(real)
    files = (path for path in (real / "bin/ollama", *real.glob("lib/ollama/*")) if path.is_file())
    members = {
        str(path.relative_to(real)): os.readlink(path) if path.is_symlink() else path.read_bytes() for path in files
    }
    # The makers' build takes these from the system.
    members |= {f"lib/{name}": (real / "lib" / name).read_bytes() for name in ("libstdc++.so.6", "libgcc_s.so.1")}
    content = archive(".tar.zst", members)
    github.publish("ollama", "v0.20.7", {f"ollama-linux-{name}.tar.zst": content for name in ("amd64", "arm64")})
    sizes = ["--cache", "allow", "--max-tokens", 8, *OLLAMA_THREAD]
    report = run_json("ollama@0.20.7", "ollama@latest", "--model", smol_gguf, *sizes)
    origins = [(side["origin"]["package"], side["origin"]["variant"]) for side in report["backends"].values()]
    assert origins == [("conda-forge ollama 0.20.7", "cpu"), ("GitHub ollama 0.20.7", "standard")]
    assert (report["outputs"]["identical"], report["effective"]["b"]["device"]["value"]) == (True, "CPU")
    assert [side["label"] for side in report["backends"].values()] == ["conda-forge", "GitHub"]
    assert "builds/ollama-0.20.7+standard" in llmduel("cache").stdout


def test_an_unknown_version_lists_near_ones(downloaded, smol_gguf, github):
    done = llmduel_here("run", "ollama@0.20.7", "ollama@0.20.99", "--model", smol_gguf)
    assert (done.returncode, "0.20.7" in done.stderr.partition("The nearest are")[2]) == (2, True)


def test_a_gpu_that_a_build_leaves_unused_is_a_warning_unless_the_cpu_was_asked_for(
    downloaded, llama_cpp_bin, two_layer_gguf, gpus
):
    gpus(COOL)
    sides = ["llama.cpp@9222"] * 2 + ["--model", two_layer_gguf, "--args", "-t 1", "--args", "b:--device none"]
    report = run_json(*sides, "--max-tokens", 4, "--fail-on", "cpu_offload", status=1)
    (warning,) = (each for each in report["findings"] if each["code"] == "gpu_unused")
    assert (warning["side"], ("cpu_offload", "a") in codes(report)) == ("a", False)
    assert "llama.cpp@9222+github" in warning["advice"]
