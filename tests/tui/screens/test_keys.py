import importlib
import json
import pkgutil
import shlex
from pathlib import Path

import pytest
from textual.dom import DOMNode

import tui
from backends.config.keys import DEFAULT_KEYS
from backends.config.loading import load_config
from backends.history import library
from tests.support.driving import run_json
from tests.support.screens import finish, live, shown, until
from tui.app import DuelApp
from tui.cli.parser import parse_arguments
from tui.keys import own_bindings, use_keys
from tui.screens.replay import ReplayScreen


@pytest.fixture(autouse=True)
def default_keys_afterwards():
    yield
    use_keys({})


async def click(app, pilot, text):
    await until(app, text)
    y, line = next((y, line) for y, line in enumerate(shown(app).split("\n")) if text in line)
    await pilot.click(offset=(line.index(text), y))


async def save(app, pilot, name):
    await pilot.press("ctrl+x", "s")
    await until(app, "Save as")
    app.focused.value = name
    await pilot.pause()
    await pilot.press("enter")


def no_text():
    return load_config(parse_arguments(["--no-text"]), use_files=False)


def test_every_listed_action_can_be_rebound():
    def classes(base):
        return [each for child in base.__subclasses__() for each in (child, *classes(child))]

    for module in pkgutil.walk_packages(tui.__path__, "tui."):
        importlib.import_module(module.name)
    ours = [each for each in classes(DOMNode) if each.__module__.startswith("tui.") and "BINDINGS" in vars(each)]
    assert {binding.id for each in ours for binding in own_bindings(each)} == set(DEFAULT_KEYS)


async def test_the_menu_runs_an_action_and_keeps_the_draft(serve):
    async with live(serve(), serve()) as (app, pilot):
        await pilot.press("H", "i", "ctrl+x", "f")
        await until(app, "“Fix” is not available right now")
        await pilot.press("ctrl+x", "ctrl+x", "ctrl+x", "r")
        await until(app, "No results yet")
        await pilot.press("ctrl+x", "r", "ctrl+x")
        await click(app, pilot, "Editor")
        await until(app, "ctrl+x enter sends")
        assert app.live.prompt.text == "Hi"
        await finish(app, pilot, "ctrl+x", "enter")
        await pilot.press("a", "shift+left", "ctrl+x")
        assert (app.clipboard, app.live.prompt.text) == ("a", "")


async def test_a_rebound_key_works_and_is_the_one_named(serve):
    keys = {"results": ("ctrl+e",), "menu": ("ctrl+a",), "workload": ("menu [",)}
    async with live(serve(), serve(), (120, 50), keys=keys) as (app, pilot):
        await until(app, "^e Results", "^a [ Workload", "with ctrl+a [.")
        assert any("(ctrl+e)" in each.help for each in app.get_system_commands(app.screen))
        await pilot.press("f2", "ctrl+a", "h")
        await until(app, "Help", "ctrl+e ", "ctrl+a [ ")
        await pilot.press("escape", "ctrl+e")
        await until(app, "No results yet")
        await pilot.press("ctrl+e", "ctrl+a", "[")
        await until(app, "Run a workload")


async def test_the_footer_tabs_and_findings_can_be_clicked(serve):
    async with live(serve(context_length=64), serve("llama.cpp"), (100, 60), overflow="x " * 99) as (app, pilot):
        await finish(app, pilot, "ctrl+x", "v")
        await click(app, pilot, "Results")
        await click(app, pilot, "truncated: ")
        await until(app, condition=lambda: type(app.screen).__name__ == "PromptScreen")
        await click(app, pilot, "Back")
        await click(app, pilot, "settings_differ: ")
        await until(app, condition=lambda: app.screen.query_one("TabbedContent").active == "setups")
        await click(app, pilot, "1 Results")
        await until(app, "truncated: ")


async def test_up_and_down_recall_prompts_and_keep_the_draft(serve):
    async def texts(*keys):
        return [await pilot.press(key) or app.live.prompt.text for key in keys]

    a, b = serve(), serve()
    async with live(a, b, save=True) as (app, pilot):
        for text in "121":
            await finish(app, pilot, text, "enter")
        assert await texts("d", "up", "up", "up", "down", "down", "down") == ["d", "1", "2", "2", "1", "d", "d"]
        await pilot.press("f4", "enter", "e")
        assert await texts("up", "up", "down") == ["d\ne", "1", "d\ne"]
    async with live(a, b) as (app, pilot):
        await finish(app, pilot, "3", "enter")
    async with live(a, b) as (app, pilot):
        assert await texts("up", "up", "up") == ["1", "2", "2"]
    async with live(a, b, config=no_text()) as (app, pilot):
        assert await texts("up") == [""]


async def test_saving_never_replaces_a_file_silently(serve):
    Path("old.json").write_text("mine")
    async with live(serve(), serve(), (100, 30)) as (app, pilot):
        await save(app, pilot, "r.md")
        await until(app, "no results to report")
        await finish(app, pilot, "escape", "H", "i", "enter")
        for name, error in (("no/r.md", "There is no folder"), ("r.pdf", "needs an extension"), ("old.json", "again")):
            await pilot.press("escape")
            await save(app, pilot, name)
            await until(app, error)
        assert Path("old.json").read_text() == "mine"
        await pilot.press("enter")
        await save(app, pilot, "s.svg")
    assert "One two" in json.dumps(json.loads(Path("old.json").read_text()))
    picture = Path("s.svg").read_text()
    assert picture.startswith('<svg xml:space="preserve" ')
    assert "One" in picture and "Menu" in picture and "Menu:" not in picture and 'url("http' not in picture


async def test_a_replay_saves_and_copies_without_text(serve):
    run_json(serve(), serve(), "--prompt", "Confidential")
    app = DuelApp(ReplayScreen("r", library.load(library.recordings()[0])[0]), no_text=True)
    async with app.run_test(size=(100, 30)) as pilot:
        await pilot.press("e")
        await until(app, "ended", "One two")
        await save(app, pilot, "s.svg")
        await until(app, "cannot leave out")
        await pilot.press("down", "enter", "f2", "c")
        for text in (Path("s.html").read_text(), app.clipboard):
            assert "tok/s" in text and "Confidential" not in text and "One two" not in text
    assert not Path("s.svg").exists()


async def test_the_copied_command_sends_the_same_requests(serve):
    a, b = serve(), serve()
    Path("p.txt").write_text("A file")
    async with live(a, b, (100, 40)) as (app, pilot):
        await pilot.press("ctrl+t", "ctrl+x", "u")
        await until(app, "enter applies")
        await pilot.press("ctrl+n")
        await until(app, condition=lambda: "C" in shown(app).replace("│", " ").split())
        app.screen._system.value = "It's $brief"
        await pilot.press("enter")
        await until(app, "Ask")
        await pilot.press("ctrl+o", *"p.txt", "enter")
        await finish(app, pilot, "?", "enter")
        await pilot.press("ctrl+x", "c")
        await until(app, "--mode parallel")
    run_json(*shlex.split(app.clipboard)[1:])
    for server, sides in ((a, 2), (b, 1)):
        assert [run.body for run in server.runs] == [server.runs[0].body] * 2 * sides
        assert [message["content"] for message in server.runs[0].messages] == ["It's $brief", "A file\n\n?"]
