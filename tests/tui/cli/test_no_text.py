"""From an agent's request to every report of its recording."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from backends.config.options import FORMATS
from backends.history.library import load, recordings
from backends.protocols.requests import read_request
from tests.support.agent import AGENT, PICTURE, play_agent
from tests.support.driving import llmduel
from tests.tui.cli.test_damaged_files import command

WITHOUT_IMAGES = AGENT.with_messages(replace(message, images=()) for message in AGENT.messages)


def report(path, format, *flags):
    command("report", path, "--format", format, "--output", "report", *flags)
    return Path("report").read_text(encoding="utf-8")


@pytest.mark.parametrize("context_length", [120, 4096])
@pytest.mark.parametrize("prompt", [AGENT, WITHOUT_IMAGES], ids=["images", "text"])
def test_no_text_withholds_tools_calls_results_images_and_options(serve, prompt, context_length):
    path = play_agent(serve, prompt, context_length)
    assert [(run.ok, run.prompt) for run in load(path)[1].duel.measured()] == [(True, prompt)] * 4
    assert path.read_text().count(PICTURE) == (prompt is AGENT)
    assert command("replay", path)
    assert "SECRET" in report(path, "json")
    for format in FORMATS:
        lines = report(path, format, "--no-text").splitlines()
        assert [line for line in lines if "secret" in line.lower() or PICTURE[:16] in line] == []


def test_no_text_withholds_a_files_own_roles_keys_and_kinds_of_part(serve):
    part = {"type": "SECRET_kind", "cache_control": {}}
    messages = [{"role": "SECRET_name", "content": "Hello " * 40}, {"role": "user", "content": ["Hello", part]}]
    body = {"messages": messages, "tools": [{"type": "SECRET_tool"}], "SECRET_key": 1, "user": "SECRET"}
    path = play_agent(serve, read_request(body, "r.json"), 120)
    assert all(name in report(path, "json") for name in ("secret_name", "SECRET_kind", "SECRET_tool", "SECRET_key"))
    assert "route: user, 3 not named here." in report(path, "json", "--no-text")
    for format in FORMATS:
        assert "secret" not in report(path, format, "--no-text").lower()


@pytest.mark.parametrize("words", ["run", "explain", "sweep --over stop=SECRET1,SECRET2"])
def test_a_command_that_sends_prompts_takes_no_text(serve, words):
    sides = serve(chunks=("SECRET", " one")), serve(failure=(500, {"error": "SECRET"}))
    flags = "--prompt", "SECRET", "--rounds", "1", "--warmup", "0", "--json", "-", "--no-text"
    done = llmduel(*words.split(), *sides, *flags, "--verbose")
    assert "details left out" in done.stdout
    assert "SECRET" not in done.stdout + done.stderr.replace("stop=SECRET", "")


def test_compare_says_that_texts_differ_and_quotes_neither(serve):
    server = serve()
    for text in ("SECRET", "SECRET too"):
        llmduel("run", server, "--prompt", text, "--set", f"stop={text}", "--rounds", "1", "--warmup", "0")
    assert "SECRET" in command("compare", *recordings())
    shown = command("compare", *recordings(), "--no-text")
    assert "SECRET" not in shown
    assert all(words in shown for words in ("(text 1)", "(text 2)", "10 characters"))
