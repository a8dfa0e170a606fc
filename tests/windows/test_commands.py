"""The real command on Windows: a duel, a watch and a started server, and what ctrl+c does to them."""

import json
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.commands import scripted_spec
from tests.support.driving import LIMIT_S, LLMDUEL, codes, gone, llmduel, run_json, wait_until

pytestmark = pytest.mark.slow
only_on_windows = pytest.mark.skipif(sys.platform != "win32", reason="`make test-windows` runs it")

_PRESS_CTRL_C = """
import ctypes, sys
kernel = ctypes.WinDLL("kernel32")
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


@pytest.fixture
def in_console():
    """Starts llmduel in a hidden console of its own, so that ctrl+c there reaches nothing else."""
    started = []

    def start(*words):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        flags = subprocess.CREATE_NO_WINDOW
        started.append(
            subprocess.Popen([LLMDUEL, *words], **streams, creationflags=flags, encoding="utf-8", errors="replace")
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def press_ctrl_c(process):
    subprocess.run([sys.executable, "-c", _PRESS_CTRL_C, str(process.pid)], check=True, timeout=LIMIT_S)


def configure_server(**script):
    """A backend named mine, whose command is one string with quotes and backslashes."""
    variables = ", ".join(
        f"{name} = {json.dumps(value)}" for name, value in scripted_spec(**script).environment.items()
    )
    command = f'"{sys.executable}" -m tests.support.scripted {{port}} "C:\\my models\\m.gguf"'
    Path("llmduel.toml").write_text(f"[backends.mine]\ncommand = {json.dumps(command)}\nenv = {{ {variables} }}\n")


def test_a_duel_counts_the_prompt_and_its_recording_gives_a_report(serve):
    a, b = serve(context_length=64), serve("llama.cpp", chunks=("Grüße", " 世界"))
    report = run_json(a, b, "--prompt", "word " * 40)
    assert [run["text"] for run in report["runs"]] == ["One two three four", "Grüße 世界"]
    assert ("truncated", "a") in codes(report)
    assert llmduel("report", "--output", "duel.md").returncode == 0
    assert "Grüße 世界" in Path("duel.md").read_text(encoding="utf-8")


@only_on_windows
def test_a_watch_relays_a_request_and_ends_at_ctrl_c(serve, in_console):
    watch = in_console("watch", serve().url, "--listen", "0", "--json", "out.json")
    invitation = next(line for line in watch.stdout if "Point your app" in line)
    address = next(word for word in invitation.split() if word.startswith("http://"))
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Hello"}]}
    answer = httpx.post(f"{address}/api/chat", json=body, trust_env=False, timeout=LIMIT_S)
    pieces = [json.loads(line)["message"]["content"] for line in answer.text.splitlines()[:-1]]
    assert "".join(pieces) == "One two three four"
    assert any("#1" in line for line in watch.stdout)
    press_ctrl_c(watch)
    said = watch.communicate(timeout=LIMIT_S)[0]
    assert watch.returncode == 0, said
    assert len(json.loads(Path("out.json").read_text(encoding="utf-8"))["runs"]) == 1


@only_on_windows
def test_ctrl_c_cancels_a_duel_with_a_started_server_and_leaves_no_process(serve, in_console):
    configure_server()
    endless = serve(chunks=("word ",) * 4000, gap_s=0.05)
    flags = ["--trust", "--warmup", "0", "--max-tokens", "4000", "--json", "out.json"]
    duel = in_console("run", "mine", endless.url, *flags, "--args", r"a:--lora D:\loras\a.gguf")
    wait_until(lambda: duel.poll() is not None or any(len(run.chunk_times) > 5 for run in endless.runs))
    assert duel.poll() is None, duel.stdout.read()
    family = psutil.Process(duel.pid).children(recursive=True)
    assert [r"C:\my models\m.gguf", "--lora", r"D:\loras\a.gguf"] in [process.cmdline()[-3:] for process in family]
    press_ctrl_c(duel)
    said = duel.communicate(timeout=LIMIT_S)[0]
    assert duel.returncode == 130, said
    report = json.loads(Path("out.json").read_text(encoding="utf-8"))
    assert [run["status"] for run in report["runs"]] == ["ok", "cancelled"]
    wait_until(lambda: all(map(gone, family)))
