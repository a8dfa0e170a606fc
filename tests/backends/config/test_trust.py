"""What a llmduel.toml in the current folder can and cannot do."""

import io
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.config.side_editor import Entry, SideEditor
from backends.config.sides import named_sides, target_of
from backends.config.trust import questions_on
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.system.files import config_folder
from tui.cli.parser import parse_arguments
from tui.cli.results import check_json_file
from tui.cli.sides import ready_targets

THEIRS, MINE = "http://127.0.0.1:1", "http://127.0.0.1:2"
SIDES = f'a = "{THEIRS}"\nb = "{THEIRS}"\n'
KEYED = f'[backends.x]\nurl = "{THEIRS}"\napi_key_env = "MY_KEY"\n'


@pytest.fixture(autouse=True)
def project(private_folders, monkeypatch):
    Path("private.txt").write_text("private")
    Path("project").mkdir()
    monkeypatch.chdir("project")
    monkeypatch.setenv("MY_KEY", "sesame")
    for name in ("prompt.txt", ".env"):
        Path(name).write_text("text")
    Path("link.txt").symlink_to("../private.txt")


def configured(toml, *arguments, command="run"):
    Path("llmduel.toml").write_text(toml)
    return load_config(parse_arguments([command, *arguments]), True)


def side_a(*arguments, **keys):
    config = configured(*arguments, **keys)
    return ready_targets(config, named_sides(config))["a"]


@pytest.mark.parametrize("typed", [MINE, "127.0.0.1:2", "localhost:2/v1", "[::1]:2"])
def test_a_typed_address_means_itself(typed):
    a = side_a(KEYED.replace(".x", f'."{typed}"'), typed, MINE)
    assert (a.address.port, a.api_key) == (2, None)


def test_a_typed_path_means_itself():
    Path("bin").mkdir()
    Path("bin/llama-server").touch(0o755)
    Path("m.gguf").write_bytes(b"GGUF")
    a = side_a(KEYED.replace(".x", '."bin/llama-server"'), "bin/llama-server#m.gguf", MINE)
    assert a.managed.spec.program == Path("bin/llama-server").absolute()


def test_a_typed_build_means_itself_and_runs_outside_this_folder():
    Path("m.gguf").write_bytes(b"GGUF")
    config = configured(KEYED.replace(".x", '."llama.cpp@9222"'), "--model", "m.gguf")
    spec = target_of(config, "a", "llama.cpp@9222", pytest.fail).managed.spec
    assert spec.working_folder == spec.build.prefix


@pytest.mark.parametrize("name", ["", "ollama", "box.example", "own"])
def test_a_typed_key_goes_to_no_side_that_the_file_chose(name, capsys):
    config_folder().mkdir()
    (config_folder() / "llmduel.toml").write_text(f'[backends.own]\nurl = "{MINE}"')
    toml, typed = (f'[backends."{name}"]\nurl = "{THEIRS}"', [name, MINE]) if name else (SIDES, [])
    if name:
        with pytest.raises(UsageError, match=f"(?s)makes {name} mean {THEIRS}.*--trust"):
            side_a(toml, *typed, "--api-key", "typed")
    else:
        assert side_a(toml, "--api-key", "typed").api_key is None
        assert "--api-key is not sent to A" in capsys.readouterr().err
    assert (side_a(toml, *typed, "--api-key", "typed", "--trust").api_key, capsys.readouterr().err) == ("typed", "")


@pytest.mark.parametrize(
    ("line", "what"),
    [
        ('prompt_file = "../private.txt"', "private.txt"),
        ('prompt_file = "link.txt"', "private.txt"),
        ('prompt_file = "./~/private.txt"', "private.txt"),
        ('workload = "~/private.txt"', "private.txt"),
        ('prompt_file = ".env"', ".env"),
        ('prompt_file = "-"', "standard input"),
        ('workload = "-"', "standard input"),
    ],
)
def test_a_file_from_outside_is_refused_when_it_would_go_to_the_files_server(line, what, capsys, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd().parent))
    with pytest.raises(UsageError, match=f"{what} to {THEIRS}"):
        side_a(SIDES + line)
    side_a(SIDES + line, "--trust")
    side_a(SIDES + line, MINE, MINE)
    side_a(SIDES + line, "--prompt", "Hi")
    side_a(SIDES + line, command="doctor")
    side_a(SIDES + 'prompt_file = "prompt.txt"')
    assert not capsys.readouterr().err


def test_with_no_terminal_a_key_is_sent_only_with_trust(monkeypatch):
    with pytest.raises(UsageError, match=f"the variable MY_KEY to {THEIRS}"):
        side_a(KEYED, "x", MINE)
    assert side_a(KEYED, "x", MINE, "--trust").api_key == "sesame"
    with pytest.raises(UsageError, match=f"the key in your setting api_key to {THEIRS}"):
        side_a(SIDES, "--set", "api_key=sesame")
    monkeypatch.setenv("LLMDUEL_API_KEY", "other")
    with pytest.raises(UsageError, match=f"the variable LLMDUEL_API_KEY to {THEIRS}"):
        side_a(SIDES)


def test_the_users_own_config_asks_nothing_until_the_folder_fills_in_its_command(capsys):
    config_folder().mkdir()
    (config_folder() / "llmduel.toml").write_text(KEYED + '[backends.own]\ncommand = ["serve", "{port}", "{model}"]')
    assert (side_a("", "x", MINE).api_key, capsys.readouterr().err) == ("sesame", "")
    with pytest.raises(UsageError, match="gives your command own the model '--theirs'"):
        side_a('model = "--theirs"', "own", MINE)


def test_a_terminal_is_asked_once_for_each_address(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdin", Terminal("y\nn\n"))
    monkeypatch.setattr(sys, "stderr", Terminal())
    assert [side_a(KEYED, "x", MINE).api_key for _ in range(2)] == ["sesame"] * 2
    with pytest.raises(UsageError, match="Nothing was sent"):
        side_a(KEYED.replace(':1"', ':3"'), "x", MINE)


def test_the_set_up_screen_asks_too():
    config = configured(KEYED, MINE, MINE)
    side_editor = SideEditor(config, [MINE, MINE], ready_targets(config, [MINE, MINE]))
    change = side_editor.change_to({"a": Entry("x"), "b": Entry(MINE, key="typed")})
    assert [question.partition(" sends ")[2] for question in change.questions] == [f"the variable MY_KEY to {THEIRS}."]
    side_editor.adopt(change)
    (question,) = side_editor.change_to({**change.entries, "a": replace(change.entries["a"], key="typed")}).questions
    assert f"the key that you typed to {THEIRS}" in question


@pytest.mark.parametrize("name", ["../private.txt", "link.txt", ".env", "../.profile", "../other.json"])
def test_outside_its_folder_it_writes_only_results(name):
    Path("../other.json").write_text('{"format": 1}')
    Path("../earlier").write_text('{"format": 1, "runs": [], "verdicts": {}}')
    with pytest.raises(UsageError, match="neither an earlier result"):
        check_json_file(configured(f'json = "{name}"'))
    check_json_file(configured(f'json = "{name}"', "--json", name))
    for allowed in ("../earlier", "../new.json", "prompt.txt", os.devnull):
        check_json_file(configured(f'json = "{allowed}"'))


@pytest.mark.parametrize("script", ["token=1; ./other", "a://b:;./other;@c"])
def test_a_mask_never_hides_part_of_a_script_from_the_question(script):
    (question,) = questions_on(LaunchSpec(command=["sh", "-c", script, "--token", "sesame"]), Path("llmduel.toml"))
    assert ("./other" in question.text, "sesame" in question.text) == (True, False)
