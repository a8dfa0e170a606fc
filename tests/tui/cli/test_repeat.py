"""The command that each report gives, and that it repeats the run."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from backends.history import library
from tests.backends.recordings.test_reader import FORMAT_1
from tests.support.commands import write_config
from tests.support.driving import llmduel
from tests.support.flagged import calls, write_program
from tests.support.in_process import llmduel_here

QUICK = ("--rounds", "1", "--warmup", "0")


def result(*words, **keys):
    done = llmduel_here(*words, "--json", "-", **keys)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def what_ran():
    """The latest recording's plan, prompts, models and servers' flags."""
    facts = []
    for part in library.load(library.recordings()[0])[1].parts:
        plan = [getattr(part.started, name) for name in ("mode", "rounds", "warmup", "cache", "tolerance", "on")]
        servers = [
            (each.model, each.context, each.label, (each.origin or {}).get("args"))
            for _, each in sorted(part.backends.items())
        ]
        facts.append((plan, part.started.settings, servers, [run.prompt for run in part.measured()]))
    return facts


def repeated_elsewhere(command, monkeypatch):
    """Runs the line with no config file and none of the variables."""
    for path in Path().glob("**/llmduel.toml"):
        path.unlink()
    for name in [name for name in os.environ if name.startswith("LLMDUEL_") and not name.endswith(("_DIR", "_API"))]:
        monkeypatch.delenv(name)
    words = shlex.split(command)
    while words[0] != "llmduel":
        monkeypatch.setenv(*words.pop(0).split("=", 1))
    return result(*words[1:])


@pytest.mark.parametrize("words", [["run"], ["sweep", "--over", "seed=1,2"]])
def test_it_repeats_the_run_without_the_file_and_the_variables(serve, monkeypatch, words):
    old, new = serve("ollama"), serve()
    Path("config").mkdir()
    Path("config/p.txt").write_text("From a file")
    Path("config/llmduel.toml").write_text(
        f'a = "old"\nb = "{new.url}"\nrounds = 2\nwarmup = 0\nprompt_file = "p.txt"\nmax_tokens = 9\n'
        'set = ["a:top_k=1", "top_p=0.5"]\n'
        f'[backends.old]\nurl = "{old.url}"\nmodel = "m"\ncontext = 2048\nset = {{ stop = ["it\'s"] }}\n'
    )
    monkeypatch.setenv("LLMDUEL_SYSTEM", "--be $brief")
    monkeypatch.setenv("LLMDUEL_TOLERANCE", "7%")
    command = result(*words, "--set", "top_k=2", "--set", "b:top_p=0.9")["command"]
    first = what_ran()
    again = repeated_elsewhere(command, monkeypatch)
    assert what_ran() == first and first[0][1]["a"]["top_k"] == 2
    assert again["command"] == command and "--json" not in command


@pytest.mark.slow
def test_it_starts_the_same_servers(monkeypatch):
    Path("m.gguf").write_bytes(b"GGUF")
    program = write_program("build")
    Path("llmduel.toml").write_text('model = "m.gguf"\ncontext = 1024')
    command = result("run", program, program, *QUICK, "--args", "-t 2", "--args", "b:--harmless", "--context", "b:512")[
        "command"
    ]
    first = what_ran()
    repeated_elsewhere(command, monkeypatch)
    assert what_ran() == first
    assert re.findall(r"(?:-c|ctx-size|CTX_SIZE)\W+(\d+)", str(calls(program))) == ["1024", "512"] * 2


def test_it_holds_no_key_and_says_what_it_needs(serve):
    write_config()
    shaped = "sk-" + "a1" * 12
    secrets = ["--api-key", "b:hunter2-a", "--env", "a:HF_TOKEN=hunter2", "--args", "a:--hf-token hunter3"]
    secrets += ["--set", "b:api_key=hunter4", "--system", f"Use {shaped}", "--prompt-file", "-"]
    command = result("run", "mine", serve(), *secrets, *QUICK, "--trust", stdin="Hello")["command"]
    recorded = library.recordings()[0].read_text()
    assert "hunter" not in recorded and shaped not in recorded and "--trust" not in command
    said = llmduel_here("report").stdout.replace("\\", "").replace("`", "")
    assert command in said
    assert "It needs [backends.mine] in llmduel.toml, a key that is not recorded and the same text" in said


def test_no_text_hides_the_texts_in_it_and_keeps_the_numbers(serve):
    texts = "--prompt=-SECRET", "--system", "SECRET", "--set", "stop=SECRET", "--set", "seed=3"
    assert "SECRET" in result("run", server := serve(), *texts, *QUICK)["command"]
    hidden = json.loads(llmduel_here("report", "--format", "json", "--no-text").stdout)["command"]
    assert hidden == (
        f"llmduel run {server.url} '--prompt=(left out)' --system '(left out)' --set 'stop=(left out)' --set seed=3 "
        "--rounds 1 --warmup 0"
    )


def test_an_older_recording_says_that_it_has_none():
    assert json.loads(llmduel("report", FORMAT_1, "--format", "json").stdout)["command"] is None
    for format in ("md", "html"):
        assert "did not keep its command" in llmduel_here("report", FORMAT_1, "--format", format).stdout


@pytest.mark.parametrize("over", ["workload=64", "depth=0"])
def test_a_sweep_that_brings_its_own_prompts_is_repeated_without_those_of_a_file(serve, over):
    Path("llmduel.toml").write_text('workload = "chat"\ncache = "bust"')
    line = json.loads(llmduel_here("sweep", serve(), "--over", over, "--rounds", 1, "--json", "-").stdout)["command"]
    again = llmduel_here(*shlex.split(line)[1:])
    assert again.returncode == 0, again.stderr
