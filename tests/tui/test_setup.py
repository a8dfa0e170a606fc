"""Changing the sides, and running a workload, without leaving the screen."""

from argparse import Namespace

import psutil

from tests.support.commands import write_config
from tests.support.driving import target
from tests.support.screens import finish, live, shown, until
from tui.cli.config import Config, load_config
from tui.widgets.choice_input import ChoiceInput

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
    config = Config(overrides=[{"api_key": [("a", "sesame-1")]}])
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
