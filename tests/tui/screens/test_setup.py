"""Changing the sides, and running a workload, without leaving the screen."""

import subprocess
import threading
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from backends.config.loading import load_config
from backends.config.side_editor import Entry, SideEditor
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from backends.engines.detect import discover
from backends.model.errors import UsageError
from tests.support.clock import paced
from tests.support.commands import write_config
from tests.support.driving import target
from tests.support.screens import finish, live, shown, until
from tui.app import PickerApp
from tui.cli.sides import ready_targets
from tui.widgets.choice_input import ChoiceInput

OF_A_SIDE = ("server", "model", "settings", "key", "like", "flags", "env")
FIELDS = [*(f"{side}_{name}" for side in "ab" for name in OF_A_SIDE), "rounds", "system"]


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
        await pilot.press("f7", "tab", "down")
        await until(app, "2 of 2")
        await pilot.press("down", "down", "enter")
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


async def test_a_workload_is_picked_and_runs_to_a_verdict(scripted_clock, serve):
    async with live(serve(**paced(gap_s=0.02)), serve(**paced(gap_s=0.01))) as (app, pilot):
        await finish(app, pilot, "ctrl+g", "enter")
        assert (
            app.live.duel.started.workload,
            "faster than A" in shown(app) or "times as fast as A" in shown(app),
        ) == ("chat", True)


async def test_a_new_server_inherits_the_conversation_and_no_gauges(serve, dead_url):
    other = serve()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stand_in:
        async with live(serve(), target(serve(), process=str(stand_in.pid)), (160, 45)) as (app, pilot):
            await finish(app, pilot, "ctrl+n", "1", "enter")
            await until(app, "MiB")
            await fill(app, pilot, a_server=other.url, b_server=dead_url, system="New")
            await until(app, "Cannot connect", condition=lambda: "MiB" not in shown(app))
            await finish(app, pilot, "2", "enter")
    assert [message["content"] for message in other.runs[0].messages] == ["New", "1", "One two three four", "2"]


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


async def test_the_list_has_the_models_of_the_server_in_the_field_and_filters(serve):
    names = (*(f"model-{number}" for number in range(300)), "[/bold] Qwen 8B", "esc\x1b[2J")
    other = serve(models=names)
    async with live(serve(), serve()) as (app, pilot):
        await pilot.press("f7")
        server, model, *_ = app.screen.query(ChoiceInput)
        server.value = other.url
        await pilot.press("tab", "down")
        await until(app, "model-0", "301 of 301")
        await pilot.press(*"8b q")
        await until(app, "[/bold] Qwen 8B", "1 of 301")
        await pilot.press("enter")
        assert model.value == "[/bold] Qwen 8B"
        await pilot.press("ctrl+u", *"-29")
        await until(app, "11 of 301")
        await pilot.click(model.query_one("Choices"), offset=(3, 2))
        assert model.value == "model-290"
        await pilot.press("ctrl+u", *"mod", "up", "enter")
        await until(app, "llmduel", condition=lambda: app.screen is app.live)
        assert app.live._comparison.targets["a"].model == "mod"


async def test_a_server_that_cannot_list_its_models_says_why(serve, dead_url):
    async with live(serve(), serve()) as (app, pilot):
        await pilot.press("f7")
        server, model, *_ = app.screen.query(ChoiceInput)
        server.value = dead_url
        await pilot.click(model.input)
        await until(app, "Cannot connect")
        await pilot.press("escape")
        await until(app, "enter applies", condition=lambda: "Cannot connect" not in shown(app))


def test_listing_models_sends_no_key_that_this_folders_file_has_yet_to_be_allowed(serve, monkeypatch):
    server = serve()
    monkeypatch.setenv("SOME_KEY", "sesame-1")
    Path("llmduel.toml").write_text(f'[backends.there]\nurl = "{server.url}"\napi_key_env = "SOME_KEY"\n')
    config, names = load_config(Namespace(sides=[]), True), ["localhost:1"]
    with pytest.raises(UsageError, match="chose this server"):
        SideEditor(config, names, ready_targets(config, names)).models(Entry("there", was="a"))
    assert not server.headers


def test_a_server_that_llmduel_starts_is_offered_the_local_models(monkeypatch):
    for name in ("registry.ollama.ai/library/qwen3/8b", "hf.co/owner/model/Q4_K_M"):
        Path("store/manifests", name).mkdir(parents=True)
    Path("mine.gguf").touch()
    monkeypatch.setenv("OLLAMA_MODELS", "store")
    config, names = load_config(Namespace(sides=[]), False), ["localhost:1"]
    models = SideEditor(config, names, ready_targets(config, names)).models(Entry("llama.cpp@9222", was="a"))
    assert {"qwen3:8b", "hf.co/owner/model:Q4_K_M", "mine.gguf"} <= set(models)


async def test_sides_are_added_up_to_eight_and_removed_down_to_one(serve):
    a, b = serve(chunks=("First",)), serve(chunks=("Second",))
    async with live(a, b, (160, 45)) as (app, pilot):
        await pilot.press("f7", *["ctrl+n"] * 7)
        await until(app, "at most 8 sides")
        await pilot.press(*["ctrl+r"] * 5, "enter")
        await until(app, condition=lambda: app.live.duel.sides == ("a", "b", "c"))
        await finish(app, pilot, "x", "enter")
        assert [run.text for run in app.live.duel.measured()] == ["First", "Second", "First"]
        await pilot.press("f7")
        await pilot.click(app.screen.query("Button")[-1])
        await until(app, condition=lambda: shown(app).count("× remove") == 2)
        await pilot.press("shift+tab", "ctrl+r", "ctrl+r")
        await until(app, "at least one side")
        await pilot.press("enter")
        await until(app, condition=lambda: app.live.duel.sides == ("a",))
        await finish(app, pilot, "ctrl+r")
        assert [run.text for run in app.live.duel.measured()] == ["Second"]


def test_what_a_side_was_given_moves_with_it_and_reaches_no_other():
    write_config()
    given = {"api_key": ["a:sesame-a", "b:sesame-b"], "label": ["a:old", "b:new", "c:own"], "set": ["b:seed=7"]}
    names = ["localhost:1", "localhost:2", "mine"]
    config = load_config(Namespace(sides=names, trust="true", **given), True)
    editor = SideEditor(config, names, first := ready_targets(config, names))
    _, b, c = editor.entries({}).values()
    editor.adopt(change := editor.change_to({"a": b, "b": c, "c": replace(c, copy=True)}))
    assert [(side.label, side.api_key, side.chosen) for side in change.targets.values()] == [
        ("new", "sesame-b", {"seed": 7}),
        ("own", None, {}),
        (None, None, {}),
    ]
    assert first["c"].managed is change.targets["b"].managed is not change.targets["c"].managed
    assert change.targets["c"].address.port == change.targets["c"].managed.port
    a, b, c = editor.entries({}).values()
    edited = {"a": replace(a, model="x"), "b": replace(b, server="localhost:1"), "c": replace(a, model="y", copy=True)}
    assert [(side.label, side.api_key) for side in editor.change_to(edited).targets.values()] == [
        ("new", "sesame-b"),
        (None, None),
        (None, "sesame-b"),
    ]


async def test_the_picker_filters_and_gives_one_side_or_many(serve):
    server = serve(models=("qwen3:8b", "llama3:8b", "llama3:70b"))
    for keys, models in (
        ([*"70", "enter", "ctrl+s"], ["llama3:70b"]),
        ([*"lama3 8b", "tab", *"qw", "tab", *"70", "enter"], ["llama3:8b", "qwen3:8b", "llama3:70b"]),
        ([*"zz", "enter", "escape", "tab", "escape", "down", *["tab"] * 8], ["llama3:8b"] * 8),
    ):
        app = PickerApp(await discover([server.port]))
        async with app.run_test() as pilot:
            await pilot.press(*keys)
        assert app.return_value == [f"{server.url}#{model}" for model in models]


def started_editor(**given):
    write_config()
    names = ["mine", "mine", "localhost:1"]
    config = load_config(Namespace(sides=names, trust="true", **given), True)
    return SideEditor(config, names, ready_targets(config, names))


def test_flags_variables_and_like_restart_only_the_side_that_gets_them():
    editor = started_editor(args=["a:-t 2"])
    a, b, c = editor.entries({}).values()
    assert (a.flags, b.flags) == ("-t 2", "")
    change = editor.change_to({"a": a, "b": replace(b, flags="-t 4", variables="X='1 2' Y=3", like="a"), "c": c})
    spec = change.targets["b"].managed.spec
    assert (spec.arguments, spec.variables, change.targets["b"].like) == (("-t", "4"), {"X": "1 2", "Y": "3"}, "a")
    assert (change.changed, change.targets["b"].context) == ({"b"}, None)
    editor.adopt(change)
    entries = editor.entries({})
    assert (entries["b"].variables, entries["b"].like) == ("'X=1 2' Y=3", "A")
    assert not editor.change_to(entries).changed
    assert not editor.change_to(entries | {"a": replace(a, flags="")}).targets["a"].managed.spec.arguments


def test_a_key_among_the_flags_is_masked_survives_an_edit_and_reaches_no_other_server():
    editor = started_editor()
    entries = editor.entries({})
    typed = replace(entries["a"], flags="--api-key sesame-12345", variables="HF_TOKEN=open-678901")
    editor.adopt(editor.change_to(entries | {"a": typed}))
    a = editor.entries({})["a"]
    assert (a.flags, a.variables) == ("--api-key [key]", "HF_TOKEN=[key]")
    side = editor.change_to({"a": replace(a, flags=f"-t 1 {a.flags}")}).targets["a"]
    assert (side.managed.spec.arguments, side.api_key) == (("-t", "1", "--api-key", "sesame-12345"), "sesame-12345")
    assert side.managed.spec.variables == {"HF_TOKEN": "open-678901"}
    with pytest.raises(UsageError, match="hides a key"):
        editor.change_to({"a": replace(a, server="localhost:2")})


@pytest.mark.parametrize(
    ("side", "typed", "said"),
    [
        ("a", {"flags": "-t '4"}, "quote"),
        ("a", {"variables": "threads"}, "NAME=VALUE"),
        ("a", {"like": "a"}, "letter of another side"),
        ("a", {"like": "z"}, "letter of another side"),
        ("c", {"flags": "-t 4"}, "already running"),
        ("c", {"like": "a"}, "already running"),
    ],
)
def test_what_a_side_cannot_be_started_with_is_refused(side, typed, said):
    editor = started_editor()
    entries = editor.entries({})
    with pytest.raises(UsageError, match=said):
        editor.change_to(entries | {side: replace(entries[side], **typed)})


async def test_like_keeps_to_its_side_when_the_letters_close_up(serve):
    async with live(serve(), serve(), (160, 45)) as (app, pilot):
        await pilot.press("f7", "ctrl+n")
        first, _, third = app.screen.query("SideForm")
        third.like.value = "b"
        await pilot.click(first.query("Button").last())
        await until(app, condition=lambda: third.like.value == "A")


async def test_a_notice_takes_the_place_of_the_keys_and_covers_nothing(serve):
    async with live(serve(), serve()) as (app, pilot):
        await finish(app, pilot, "x", "enter")
        app.notify("Saved [/a]." + " Word" * 20, timeout=1)
        await until(app, "Saved [/a].")
        await until(app, "TTFT", "Ask both", condition=lambda: "Repeat" not in shown(app))
        assert not app.screen.query("Toast")
        await until(app, "Repeat")
