"""Plants a made-up key, and a private text, in every input of every command, and searches every output for them."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
import pytest

from backends.config.options import FORMATS
from backends.history import library
from backends.system.files import config_folder
from tests.support.driving import LIMIT_S, LLMDUEL, llmduel
from tests.support.flagged import write_program
from tests.support.in_process import llmduel_here
from tests.support.made_up_quality import reply
from tests.tui.cli.test_bisect import git, repository
from tests.tui.cli.test_damaged_files import command
from tui.cli.parser import COMMANDS

pytestmark = pytest.mark.slow
MARK, PRIVATE = "s3cr3t", "PRIVATE"
SHAPED = f"sk-{MARK}-known-only-by-its-shape"
QUICK = ("--rounds", 1, "--warmup", 0, "--cool-to", "off")
STARTED = ("--model", "m.gguf", "--cool-to", "off", "--tolerance", "25%")
COVERED = {"run", "sweep", "explain", "quality", "context", "doctor", "bisect", "watch"}
COVERED |= {"report", "replay", "history", "compare"}
"""The screen and the demo take run's path through `Comparison`. The other two take no key and no text."""


def key(place):
    """Each input has its own, so that none is masked thanks to another."""
    return f"{MARK}/{place}+{MARK}"


def saved_request():
    return {
        "model": "m",
        "stream": True,
        "api_key": key("body"),
        "metadata": {"note": PRIVATE, "headers": {"Authorization": f"Bearer {key('nested')}"}},
        "stop": [PRIVATE],
        "tools": [{"type": "function", "function": {"name": f"{PRIVATE}_tool", "description": key("flag")}}],
        "messages": [
            {"role": "system", "content": f"{PRIVATE} {key('body')}"},
            {"role": "user", "content": f"{PRIVATE}\n{SHAPED} {key('flag')} {key('inherited')}"},
        ],
    }


def sent_inputs():
    Path("inputs/request.json").write_text(json.dumps(saved_request()))
    return (
        *("--prompt-file", "inputs/request.json", "--system", f"{PRIVATE} {key('set')}"),
        *("--set", f"api_key={key('set')}", "--set", f"note={PRIVATE}", "--api-key", key("flag")),
    )


def start_inputs():
    return (
        *("--args", f"--note {PRIVATE} --hf-token {key('args')} --header 'Authorization: Bearer {key('header')}'"),
        *("--env", f"AUTHORIZATION=Bearer {key('env')}", "--env", f"NOTE={PRIVATE}", "--env", f"ANY={SHAPED}"),
        *("--env", f'CONFIG={{"password": "{key("json")}"}}', "--env", f"MIRROR=ftp://me:{MARK}-in-a-url@box/"),
    )


@pytest.fixture(autouse=True)
def inputs(private_folders, monkeypatch):
    Path("inputs").mkdir()
    Path("m.gguf").write_bytes(b"GGUF")
    monkeypatch.setenv("SOME_TOKEN", key("inherited"))


@pytest.fixture
def echoes(serve):
    """Repeats each request's body in its reply, a few characters at a time."""
    server = serve("llama.cpp", gap_s=0)

    def echo(exchange):
        text = f"{exchange.body['messages']} {exchange.headers.get('Authorization')} {exchange.body.get('api_key')}"
        server.chunks = [text[start : start + 5] for start in range(0, len(text), 5)]

    server.before_reply = echo
    return server


@pytest.fixture
def complains(serve):
    """Refuses each request, and quotes its body and its headers."""
    server = serve("llama.cpp")

    def quote(exchange):
        body = exchange.body
        quoted = [body.get("api_key"), body.get("metadata"), exchange.headers.get("Authorization"), body["messages"]]
        server.failure = (500, {"error": json.dumps(quoted)})

    server.before_reply = quote
    return server


def holding(word, texts):
    """Where each text first has it, with what stands around it."""
    found = {name: re.search(f".{{0,60}}{word}.{{0,40}}", text) for name, text in texts.items() if word in text}
    return "\n".join(f"{name}: {place[0]}" for name, place in found.items())


def check(said, no_text, records_text=True):
    """`said` is what the command printed. Its recordings are then read by every command that reads one."""
    folders = [Path(os.environ[f"LLMDUEL_{name}_DIR"]) for name in ("DATA", "CACHE", "CONFIG")]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    # These two are inputs: the user's own config, and the copy of the repository that is being bisected.
    files = [path for path in files if path.name != "llmduel.toml"]
    files = [path for path in files if path.suffix == ".log" or "commits" not in path.parts]
    written = {str(path): path.read_text(errors="replace") for path in [*files, *Path().glob("out.json")]}
    shown = {"printed": said} | {name: text for name, text in written.items() if not name.endswith(".jsonl")}
    whole = {"history": command("history")}
    for path in library.recordings():
        events, _ = library.load(path)
        whole[f"chunks of {path}"] = "".join(getattr(event, "text", "") for event in events)
        for texts, flags in ((whole, ()), (shown, ("--no-text",) if no_text else ())):
            texts[f"replay {flags}"] = command("replay", path, *flags)
            for format in FORMATS:
                command("report", path, "--format", format, "--output", "report", *flags)
                texts[f"{format} {flags}"] = Path("report").read_text()
    assert not (leaks := holding(MARK, written | shown | whole)), leaks
    if no_text:
        assert not (leaks := holding(PRIVATE, shown if records_text else written | shown | whole)), leaks


def run_and_check(*words, no_text, status=0):
    done = llmduel(*words, "--verbose", "--json", "out.json", *(["--no-text"] if no_text else []))
    assert done.returncode == status, done.stderr
    check(done.stdout + done.stderr, no_text)


either_way = pytest.mark.parametrize("no_text", [False, True], ids=["keys", "no-text"])


def test_every_command_is_searched():
    assert set(COMMANDS) - COVERED == {"", "demo", "cache", "completion"}


@either_way
@pytest.mark.parametrize("words", [["run"], ["explain"], ["sweep", "--over", f"token={key('one')},{key('two')}"]])
def test_servers_that_repeat_what_they_are_sent(echoes, complains, words, no_text):
    exporter = ("--exporter", f"{echoes.url}/metrics?token={MARK}-of-the-exporter")
    run_and_check(*words, echoes, complains, *sent_inputs(), *exporter, *QUICK, no_text=no_text, status=3)
    assert all(each in json.dumps(echoes.runs[0].body) for each in (key("set"), key("flag"), key("nested"), SHAPED))


def test_a_gate_and_a_comparison_of_recordings(echoes):
    flags = (*sent_inputs(), *QUICK, "--fail-on", "settings_differ")
    for number in range(2):
        differing = ("--set", f"b:note={PRIVATE} {number} {key('flag')}")
        run_and_check("run", echoes, echoes, *flags, *differing, no_text=True, status=1)
    Path("out.json").unlink()
    check(command("compare", *library.recordings(), "--json", "out.json", "--no-text"), no_text=True)
    check(command("compare", *library.recordings(), "--json", "out.json"), no_text=False)


def test_a_sweep_of_start_up_settings():
    over = ("--over", f"env:OTHER={PRIVATE}_1,{PRIVATE}_2", "--over", f"arg:--api-key={key('over')}")
    flags = (*STARTED, *sent_inputs(), *start_inputs(), "--rounds", 1, "--time-limit", 2)
    run_and_check("sweep", write_program("a"), *over, *flags, no_text=True)


def test_an_explanation_that_steps_through_flags():
    sides = write_program("a"), write_program("b")
    slower = ("--env", f"b:DRAG={PRIVATE}", "--rounds", 4, "--warmup", 0)
    run_and_check("explain", *sides, *STARTED, *sent_inputs(), *start_inputs(), *slower, no_text=True)


def test_a_quality_check_with_its_speed_table(serve):
    trusted = serve("llama.cpp", predict=lambda text: reply(text[-150:], tokens=10))
    flags = ("--model", "m.gguf", *sent_inputs(), *start_inputs(), "--rounds", 1, "--prompts", 1)
    done = llmduel("quality", trusted, write_program("b"), *flags, "--json", "out.json", "--no-text")
    assert json.loads(Path("out.json").read_text())["quality"], done.stderr
    check(done.stdout + done.stderr, no_text=True)


def test_a_bisect_of_a_repository():
    repository({}, {"fault": "refuses"})
    git("commit", "--quiet", "--amend", "-m", f"{PRIVATE} plans")
    build = (
        "--build",
        f"export GIT_TOKEN={key('build')}; echo $GIT_TOKEN; sh build.sh",
        "--program",
        "bin/llama-server",
    )
    flags = (*STARTED, *sent_inputs(), *start_inputs(), "--on", "fails", "--rounds", 1)
    run_and_check("bisect", "HEAD~1", "HEAD", "--git", "repo", *build, *flags, no_text=True)


@pytest.mark.parametrize("words", [["run", *QUICK], ["run", "--no-text"], ["context"], ["doctor"]])
def test_a_command_of_the_config_that_prints_its_words_and_variables(words, monkeypatch):
    monkeypatch.setenv("MINE", key("variable"))
    script = f"printenv SOME_TOKEN MINE HF_TOKEN; echo --api-key {key('script')} $0 {{port}}; exit 1"
    own = ["sh", "-c", script, f"--password={key('word')}"]
    config_folder().mkdir()
    (config_folder() / "llmduel.toml").write_text(
        f'[backends.own]\ncommand = {json.dumps(own)}\nenv = {{ HF_TOKEN = "{key("table")}" }}\napi_key_env = "MINE"\n'
    )
    done = llmduel(words[0], "own", *words[1:], "--verbose", "--json", "out.json")
    check(done.stdout + done.stderr, no_text=False)


@pytest.mark.parametrize("name", ["context", "doctor"])
def test_a_server_that_quotes_a_wrong_key(serve, name):
    done = llmduel(name, serve(key="another"), "--api-key", key("flag"), "--verbose", "--json", "out.json")
    assert "[key]" in done.stdout + done.stderr
    check(done.stdout + done.stderr, no_text=False)


@pytest.mark.parametrize(
    "words",
    [
        ["--apikey", key("mistyped")],
        [f"--api_token={key('mistyped')}"],
        ["--set", f"api_key:{SHAPED}"],
        ["--args", f"--api-key '{key('unclosed')}"],
        ["--set", f"seed={key('flag')}", "--api-key", key("flag")],
        ["--exporter", f"ftp://me:{MARK}-in-a-url@box/"],
    ],
)
def test_wrong_usage(dead_url, words):
    done = llmduel_here("run", dead_url, *words)
    assert done.returncode == 2
    check(done.stdout + done.stderr, no_text=False)


@either_way
@pytest.mark.parametrize("server", ["echoes", "complains"])
def test_a_watch(server, no_text, request):
    url = request.getfixturevalue(server).url
    words = [
        LLMDUEL,
        "watch",
        url,
        "--listen",
        "0",
        "--verbose",
        "--json",
        "out.json",
        *(["--no-text"] if no_text else []),
    ]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            said = ""
            while "Point your app" not in (line := process.stdout.readline()):
                assert line, said
                said += line
            address = line.split()[-1]
            headers = {"Authorization": f"Bearer {key('flag')}", "Cookie": f"session={key('cookie')}"}
            with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=LIMIT_S) as app:
                app.post("/v1/chat/completions", json=saved_request())
                app.get(f"/keys/{key('cookie')}/{MARK}-in-the-query?key={MARK}-in-the-query")
        finally:
            process.send_signal(signal.SIGINT)
        said += process.stdout.read()
    assert json.loads(Path("out.json").read_text())["watch"]["requests"] == 1
    check(said, no_text, records_text=False)
