import json
import subprocess
import sys
import zipfile

import psutil

from backends.launch.demo import OVERFLOW_PROMPT
from tests.support.driving import LLMDUEL, PROJECT, codes, gone, llmduel, wait_until


def test_the_demo_flags_a_alone_offline_and_leaves_the_users_ollama_be(
    downloaded, monkeypatch, tmp_path, serve, dead_url
):
    users_own, home = serve(), tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("OLLAMA_HOST", users_own.url)
    monkeypatch.setenv("OLLAMA_MODELS", str(home / "models"))
    monkeypatch.setenv("HTTPS_PROXY", dead_url)
    briefly = ("--rounds", 1, "--warmup", 0, "--max-tokens", 16, "--set", "num_thread=1")
    done = llmduel("demo", "--prompt", OVERFLOW_PROMPT, *briefly, "--json", "-")
    report = json.loads(done.stdout)
    assert [backend["version"] for backend in report["backends"].values()] == ["0.17.7", "0.20.7"]
    assert [run["prompt"]["state"] for run in report["runs"]] == ["truncated", "intact"]
    assert ["MARIGOLD" in run["text"] for run in report["runs"]] == [False, True]
    assert ("truncated", "b") not in codes(report)
    assert (done.returncode, users_own.routes, list(home.iterdir())) == (0, [], [])


def test_nothing_outlives_a_demo_that_is_killed(downloaded):
    command = [LLMDUEL, "demo", "--set", "num_thread=1", "--verbose"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as demo:
        next(line for line in demo.stderr if line.startswith("warm-up   A"))
        family = psutil.Process(demo.pid).children(recursive=True)
        assert sum(process.name() == "ollama" for process in family) >= 3
        demo.kill()
    assert wait_until(lambda: all(map(gone, family)))


def test_a_first_start_with_no_network_says_what_to_check(monkeypatch, dead_url):
    monkeypatch.setenv("HTTPS_PROXY", dead_url)
    monkeypatch.setenv("https_proxy", dead_url)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    done = llmduel("demo")
    assert done.returncode == 3
    assert "Could not find ollama on conda-forge" in done.stderr
    assert "Check the network" in done.stderr


def test_the_wheel_holds_every_source_file_and_style_sheet(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True)
    packed = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    files = (path for package in ("backends", "tui") for path in (PROJECT / package).rglob("*"))
    wanted = {path.relative_to(PROJECT).as_posix() for path in files if path.suffix in (".py", ".tcss")}
    assert wanted - packed == set()
