import subprocess
import sys
from pathlib import Path

import pytest

from backends.config.loading import Config, load_config
from backends.config.options import OPTIONS
from backends.config.plans import empty_plan, run_plan
from backends.config.sides import named_sides, targets
from backends.duel.plan import Plan
from backends.model.errors import UsageError
from backends.model.requests import Timeouts
from backends.system.files import config_folder
from tests.support.commands import write_config
from tests.support.driving import PROJECT, codes, run_json
from tui.cli.main import dispatch
from tui.cli.parser import parse_arguments

A, B = "127.0.0.1:1", "127.0.0.1:2"


def configured(toml, *arguments):
    with Path("llmduel.toml").open("a") as file:
        file.write(toml)
    return load_config(parse_arguments(["run", *arguments]), True)


def test_each_value_knows_its_source(monkeypatch):
    monkeypatch.setenv("LLMDUEL_WARMUP", "2")
    monkeypatch.setenv("LLMDUEL_API", "a:chat")
    config = configured('rounds = 1\nwarmup = 1\nsystem = "s"\napi = "b:generate"', "--rounds", "3")
    found = [(getattr(config, name), config.source(name).origin) for name in ("system", "warmup", "rounds")]
    assert found == [("s", "file"), (2, "variable"), (3, "flag")]
    assert [config.of_side(side).api for side in "ab"] == ["chat", "generate"]


def test_a_sides_own_value_beats_a_common_one_only_within_a_source():
    config = configured('slots = "a:1"\ncontext = ["a:64", "128"]', "--slots", "2")
    assert [(each.slots, each.context) for each in map(config.of_side, "ab")] == [(2, 64), (2, 128)]


def test_the_defaults_are_those_of_a_plan_made_in_code():
    config = Config()
    assert (empty_plan(config, 1, 0), Timeouts(config.wait_timeout, config.stall_timeout)) == (Plan(), Timeouts())


def test_a_config_never_shows_its_key():
    config = configured("", "--api-key", "sesame-1")
    assert "sesame" not in repr([config, *config.layers])


@pytest.mark.parametrize(
    ("typed", "names"), [([], [A, A]), ([A, B], [A, B]), ([A, B, "--noise"], [A, A]), ([B, "--noise"], [B, B])]
)
def test_noise_in_a_file_replaces_no_typed_side(typed, names):
    config = configured(f'noise = true\na = "{A}"\nb = "{B}"', *typed)
    assert (named_sides(config), run_plan(config).noise) == (names, names[0] == names[1])


def test_a_size_in_the_folders_file_that_no_side_takes_is_a_finding(serve):
    assert targets(configured("slots = 3\ncontext = 999"), [A, B], pytest.fail)["b"].slots == 3
    assert codes(run_json(serve("llama.cpp"), serve("llama.cpp"))) >= {("setting_ignored", side) for side in "ab"}


def test_a_size_asks_nothing_of_a_running_server_if_it_is_the_users_default_or_another_side_takes_it():
    config_folder().mkdir()
    (config_folder() / "llmduel.toml").write_text("slots = 3")
    assert targets(configured(""), [A, B], pytest.fail)["a"].slots is None
    write_config(config_folder())
    assert [each.slots for each in targets(configured("slots = 2"), [A, "mine"], pytest.fail).values()] == [None, 2]


def test_help_has_examples_and_sections_and_loads_no_library():
    script = (
        "import sys; from tui.cli.parser import parser_of; import tui.cli.main; parser_of('').print_help();"
        "sys.exit(bool({'msgspec', 'rich', 'httpx', 'asyncio', 'logging'} & sys.modules.keys()))"
    )
    shown = subprocess.run([sys.executable, "-c", script], cwd=PROJECT, capture_output=True, text=True, check=True)
    assert shown.stdout.index("examples:") < shown.stdout.index("what to send:") < shown.stdout.index("output:")


def test_the_live_screen_takes_the_flags_of_run_as_the_manual_says():
    assert [each.flag for each in OPTIONS.values() if ("" in each.commands) != ("run" in each.commands)] == []


@pytest.mark.parametrize(
    ("toml", "typed", "names"),
    [('a = "x"', [], ["x"]), ('a = "x"\nb = "y"\nc = "z"', [], ["x", "y", "z"]), ('b = "y"\nc = "z"', [A], [A])],
)
def test_typed_sides_replace_all_those_of_a_file(toml, typed, names):
    assert named_sides(configured(toml, *typed)) == names


def test_a_gap_among_the_sides_is_refused(monkeypatch):
    monkeypatch.setenv("LLMDUEL_C", B)
    with pytest.raises(UsageError, match="Side c is set, but b is not"):
        named_sides(configured('a = "x"'))


def test_a_letter_past_the_last_side_is_part_of_a_name_or_else_an_error():
    config = configured("", A, B, "--process", "d:x", "--tokenizer", "c:/models", "--api-key", "e:1")
    assert (config.process, config.tokenizer, config.api_key) == ("d:x", "c:/models", "e:1")
    three = configured("", A, B, A, "--process", "c:x", "--tokenizer", "c:\\models")
    assert (three.process, three.of_side("c").process, three.tokenizer) == (None, "x", "c:\\models")
    with pytest.raises(UsageError, match="--context names side c, but the sides are a, b"):
        configured("", A, B, "--context", "c:64")


def test_a_label_beats_a_backends_name():
    config = configured(f'[backends.mine]\nurl = "{A}"', "mine", "mine", B, "--label", "b:new")
    assert [each.label for each in targets(config, named_sides(config), pytest.fail).values()] == ["mine", "new", None]


def test_a_mistyped_command_is_not_taken_for_a_side():
    with pytest.raises(UsageError, match="Did you mean `llmduel run`"):
        dispatch(parse_arguments(["rnu"]))
