"""`llmduel watch` with no terminal, and what becomes of its recording."""

import json
import re
import signal
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from backends.commands.watch.requests import KEPT_RUNS
from backends.config import values
from backends.config.options import FORMATS
from backends.history import library
from backends.model.errors import UsageError
from backends.recordings.recorder import Recorder
from backends.system.files import log_file
from tests.support.driving import LIMIT_S, LLMDUEL, llmduel
from tests.support.forked import start_command
from tests.support.made_up_watch import MadeUpWatch
from tests.tui.cli.test_damaged_files import command
from tests.tui.cli.test_no_text import report
from tui.cli.main import dispatch
from tui.cli.parser import parse_arguments
from tui.reports.export import export

TOOL = {"type": "function", "function": {"name": "SECRET_tool", "description": "SECRET", "parameters": {}}}


class Watch:
    def __init__(self, process):
        self.process, self.said = process, ""
        self.address = re.search(r"http://\S+", self.until("Point your app"))[0]

    def until(self, text):
        while text not in (line := self.process.stdout.readline()):
            assert line, self.said
            self.said += line
        self.said += line
        return line

    def send(self, text="Hello", role="user", **body):
        body = {"model": "m", "stream": True, "messages": [{"role": role, "content": text}], **body}
        return httpx.post(f"{self.address}/api/chat", json=body, trust_env=False, timeout=LIMIT_S)

    def end(self, number=signal.SIGINT):
        self.process.send_signal(number)
        self.said += "" if self.process.stdout.closed else self.process.stdout.read()
        return self.process.wait(LIMIT_S), json.loads(Path("out.json").read_text())


@pytest.fixture
def watch():
    with ExitStack() as stack:

        def start(url, *flags):
            words = [LLMDUEL, "watch", url, "--listen", "0", "--json", "out.json", *flags]
            process = stack.enter_context(start_command(words))
            stack.callback(process.kill)
            return Watch(process)

        yield start


def test_each_request_gets_a_line_and_each_finding_is_told_once(serve, watch):
    watched = watch(serve("ollama").url, "--fail-on", "truncated")
    assert watched.until("OPENAI_BASE_URL").strip() == f"OPENAI_BASE_URL={watched.address}/v1"
    assert str(library.recordings_folder()) in watched.until("your real prompts")
    watched.until("The server is")
    watched.send()
    assert re.search(r"sent +23 +read +23 .*TTFT", watched.until("#1"))
    for number in (2, 3):
        watched.send(f"{number} word" * 900)
        assert "TRUNCATED" in watched.until(f"#{number}")
    assert watched.said.count("warning truncated:") == 1
    status, result = watched.end()
    assert status == 1
    assert "2 of 3 requests were truncated" in watched.said
    assert result["watch"]["flags"]["truncated"] == {"count": 2, "first": 2, "latest": 3}
    assert [run["request"]["route"] for run in result["runs"]] == ["/api/chat"] * 3

    (path,) = library.recordings()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert json.loads(report(path, "json"))["watch"] == result["watch"]
    assert all("2 of 3 requests were truncated" in report(path, format) for format in ("md", "html"))
    assert report(path, "csv").count("/api/chat,truncated") == 2
    assert "watch: Hello" in command("history")
    assert not list(library.earlier_prompts())
    Path("copy.jsonl").write_bytes(path.read_bytes())
    with pytest.raises(UsageError, match=r"is a watch.*--workload"):
        dispatch(parse_arguments(["compare", str(path), "copy.jsonl"]))


def test_a_closed_pipe_and_a_dead_server_cost_neither_the_json_nor_the_status(dead_url, watch):
    watched = watch(dead_url, "--no-save")
    watched.until("Nothing is recorded")
    watched.process.stdout.close()
    assert [watched.send().status_code for _ in range(2)] == [502, 502]
    status, result = watched.end(signal.SIGHUP)
    assert (status, result["watch"]["requests"], library.recordings()) == (0, 2, [])


def test_no_text_keeps_text_out_of_everything_and_the_findings_in(serve, watch):
    calls = [("SECRET_other", '{"SECRET": 1}')]
    watched = watch(serve("ollama", chunks=["SECRET", " reply"], calls=calls).url, "--no-text", "--verbose")
    watched.until("The server is")
    watched.send("SECRET " * 900, "SECRET_name", tools=[TOOL], options={"stop": ["SECRET"]}, user="SECRET")
    watched.until("#1")
    body = {"model": "m", "stream": True, "keep_alive": "5m", "messages": [{"role": "user", "content": "SECRET"}]}
    httpx.post(f"{watched.address}/v1/chat/completions", json=body, trust_env=False, timeout=LIMIT_S)
    watched.until("#2")
    status, result = watched.end()
    (path,) = library.recordings()
    reports = [report(path, format) for format in FORMATS]
    for text in (watched.said, json.dumps(result), path.read_text(), log_file().read_text(), *reports):
        assert "secret" not in text.lower()
    again = json.loads(report(path, "json"))
    assert status == 0
    assert {"truncated", "bad_tool_call", "setting_ignored"} <= {finding["code"] for finding in result["findings"]}
    assert (again["findings"], again["watch"]) == (result["findings"], result["watch"])
    assert again["summary"] == result["summary"]


def test_a_report_has_the_requests_that_the_watch_itself_has_forgotten():
    made, recorder = MadeUpWatch(), Recorder(print)
    for _ in range(KEPT_RUNS + 5):
        made.request()
    made.end()
    for event in made.events:
        recorder.record(event)
    assert f"Median of the latest {KEPT_RUNS}" in export(made, "md").decode()
    assert report(recorder.path, "csv").count("/api/chat") == KEPT_RUNS + 5


@pytest.mark.parametrize("flag", ["--context", "--slots"])
def test_a_size_for_a_server_that_is_running_is_refused(dead_url, flag):
    with pytest.raises(UsageError, match=f"{flag} works only on a server that llmduel starts"):
        dispatch(parse_arguments(["watch", dead_url, "--listen", "0", flag, "512"]))


@pytest.mark.parametrize("flags", [(), ("--no-text",)])
def test_a_failed_request_has_the_servers_words_and_is_not_called_unchecked(serve, watch, flags):
    watched = watch(serve(failure=(400, {"error": "no tools here"})).url, *flags)
    watched.send()
    assert ("no tools here" in watched.until("#1")) == (not flags)
    assert watched.end()[0] == 0
    assert "The one request failed." in watched.said


def test_a_taken_port_is_wrong_usage(dead_url):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match="--listen another port"):
        dispatch(parse_arguments(["watch", dead_url, "--listen", str(taken.getsockname()[1])]))


@pytest.mark.parametrize("words", ["", "a b", "a --prompt x", "a --rounds 2", "a --set seed=1", "a --api openai"])
def test_what_a_watch_cannot_use_is_refused(words):
    with pytest.raises(UsageError):
        parse_arguments(["watch", *words.split()])


def test_listen_takes_a_port_with_or_without_a_host():
    read = [values.listen(text) for text in ("0", ":80", "127.0.0.1:9", "[::1]:9")]
    assert read == [("localhost", 0), ("localhost", 80), ("127.0.0.1", 9), ("::1", 9)]
    for text in ("", "65536", "host", "::1:9", "-1", "http://a:1"):
        with pytest.raises(ValueError, match="port"):
            values.listen(text)


def test_no_address_is_told_for_a_server_that_does_not_start(tmp_path):
    program = tmp_path / "llama-server"
    program.write_text('#!/bin/sh\n[ "$1" = --help ] && exit 0\necho "error: out of memory"\nexit 1\n')
    program.chmod(0o755)
    (model := tmp_path / "m.gguf").write_bytes(b"GGUF")
    done = llmduel("watch", program, "--model", model, "--listen", "0", "--json", "out.json")
    assert done.returncode == 3 and "Point your app" not in done.stdout
    assert "did not start" in done.stdout and "out of memory" in done.stdout
    assert json.loads(Path("out.json").read_text())["watch"]["requests"] == 0
