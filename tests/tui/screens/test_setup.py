"""Changing the sides, and running a workload, without leaving the screen."""

import subprocess
import threading
from argparse import Namespace
from pathlib import Path

import psutil

from backends.config.loading import load_config
from backends.config.side_editor import Entry, SideEditor
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from tests.support.commands import write_config
from tests.support.driving import target
from tests.support.screens import finish, live, shown, until
from tui.cli.sides import ready_targets
from tui.screens.setup import ChoiceInput

FIELDS = [*(f"{side}_{name}" for side in "ab" for name in ("server", "model", "settings", "key")), "rounds", "system"]


async def fill(app, pilot, **values):
    if app.screen is app.live:
        await pilot.press("f7")
    await until(app, "enter applies")
    for name, value in values.items():
        app.screen.query(ChoiceInput)[FIELDS.index(name)].value = value
    await pilot.press("enter")


async def test_a_model_settings_and_rounds_are_changed_and_the_last_prompt_repeats(serve):
    a, b = serve(models=("x", "y")), serve()
    async with live(target(a, model="x"), b, (160, 45)) as (app, pilot):
        await finish(app, pilot, "H", "i", "enter")
        await pilot.press("f7", "tab", "down", "down")
        await fill(app, pilot, b_settings="num_ctx=512 'stop=[\"a b\"]'", rounds="2", system="Be brief.")
        await until(app, "0.20.7 · y", "ready")
        await finish(app, pilot, "ctrl+r")
        await pilot.press("f7")
        await until(app, "num_ctx=512 'stop=[\"a b\"]'")
    assert [run.body["model"] for run in a.runs] == ["x", "y", "y", "y"]
    assert [message["role"] for message in b.runs[-1].messages] == ["system", "user"]
    assert (b.runs[-1].body["options"]["num_ctx"], b.runs[-1].body["options"]["stop"]) == (512, ["a b"])


async def test_a_key_stays_with_its_server(serve):
    a, other = serve(key="sesame-1"), serve("llama.cpp", chunks=("Elsewhere",))
    config = load_config(Namespace(sides=[], api_key=["a:sesame-1"]), False)
    async with live(target(a, api_key="sesame-1"), serve(), config=config) as (app, pilot):
        await fill(app, pilot, a_server=other.url)
        await until(app, "llama.cpp b9222")
        await finish(app, pilot, "x", "enter")
        assert "Elsewhere" in shown(app)
    assert "sesame" not in str(other.headers)


async def test_a_mistake_is_named_in_the_form_and_changes_nothing(serve):
    async with live(serve(), serve()) as (app, pilot):
        await fill(app, pilot, b_settings="seed=many")
        await until(app, "B: seed cannot be 'many'")
        await fill(app, pilot, b_settings="", a_server="olama")
        await until(app, "A: 'olama' is neither")
        await pilot.press("escape")
        await finish(app, pilot, "x", "enter")
        assert shown(app).count("One two three four") == 2


async def test_a_command_is_confirmed_first_and_its_server_stops_when_it_is_replaced(serve):
    def servers():
        return [child for child in psutil.Process().children() if "backends.launch.supervisor" in child.cmdline()]

    write_config(chunks=["From", " mine"])
    b, others = serve(), len(servers())
    async with live(serve(), b, (160, 45), config=load_config(Namespace(sides=[]), True)) as (app, pilot):
        await fill(app, pilot, b_server="mine")
        await until(app, "tests.support.scripted", "Enter again")
        assert len(servers()) == others
        await pilot.press("enter")
        await until(app, "llama.cpp b9222")
        await finish(app, pilot, "x", "enter")
        assert ("From mine" in shown(app), len(servers())) == (True, others + 1)
        await fill(app, pilot, b_server=b.url)
        await until(app, condition=lambda: shown(app).count("Ollama 0.20.7") == 2)
        assert len(servers()) == others


async def test_a_workload_is_picked_and_runs_to_a_verdict(serve):
    async with live(serve(gap_s=0.05), serve(gap_s=0.01)) as (app, pilot):
        await finish(app, pilot, "ctrl+g", "enter")
        assert (app.live.duel.started.workload, "B is faster" in shown(app)) == ("chat", True)


async def test_a_new_server_inherits_no_conversation_and_no_gauges(serve, dead_url):
    other = serve()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stand_in:
        async with live(serve(), target(serve(), process=str(stand_in.pid)), (160, 45)) as (app, pilot):
            await finish(app, pilot, "ctrl+n", "1", "enter")
            await until(app, "MiB")
            await fill(app, pilot, a_server=other.url, b_server=dead_url, system="New")
            await until(app, "Cannot connect", condition=lambda: "MiB" not in shown(app))
            await finish(app, pilot, "2", "enter")
    assert [message["content"] for message in other.runs[0].messages] == ["New", "2"]


async def test_the_form_waits_for_the_palette_to_close(serve, monkeypatch):
    go_on, change_to = threading.Event(), SideEditor.change_to
    monkeypatch.setattr(SideEditor, "change_to", lambda *arguments: go_on.wait() and change_to(*arguments))
    async with live(serve(), serve()) as (app, pilot):
        await fill(app, pilot, a_server=serve("llama.cpp").url)
        form = app.screen
        await pilot.press("ctrl+p")
        go_on.set()
        await until(app, "Search for commands", condition=lambda: form._ready)
        await pilot.press("escape")
        await until(app, "llama.cpp b9222", condition=lambda: app.screen is app.live)


def test_what_is_typed_beats_the_config_and_sizes_a_server_that_llmduel_starts():
    write_config()
    Path("llmduel.toml").write_text(Path("llmduel.toml").read_text() + "set = { num_ctx = 8192, seed = 1 }\n")
    config, names = load_config(Namespace(sides=[], trust="true", tokenizer=["x.gguf"]), True), ["mine", "localhost:1"]
    side_editor = SideEditor(config, names, ready_targets(config, names))
    change = side_editor.change_to({"a": Entry("mine", "m", "num_ctx=1024"), "b": Entry("mine", "n", "num_ctx=2048")})
    assert [side.managed.spec.context for side in change.targets.values()] == [1024, 2048]
    assert [side.tokenizer for side in change.targets.values()] == ["x.gguf", None]
    assert change.targets["b"].chosen == {"num_ctx": 2048, "seed": 1}


def test_a_repeated_workload_takes_the_new_rounds_and_system_text():
    planner = Planner(Plan(rounds=2, noise=True), "Old")
    planner.last = planner.workload("chat", raw=False)
    planner.set_up(3, "New")
    plan = planner.repeat()
    assert (plan.rounds, plan.noise, [message.content for message in plan.workload.prompts[0].messages[:-1]]) == (
        3,
        False,
        ["New"],
    )
