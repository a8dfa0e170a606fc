import re
from pathlib import Path

import pytest

from backends.config.keys import DEFAULT_KEYS, rebound_keys
from backends.config.loading import load_config, load_keys
from backends.model.errors import UsageError
from backends.system.files import config_folder
from tui.cli.parser import parse_arguments


def test_the_defaults_are_valid_and_do_not_clash():
    assert rebound_keys({Path("f"): {id: list(keys) for id, keys in DEFAULT_KEYS.items()}}) == DEFAULT_KEYS


def test_no_key_that_is_shown_is_kept_by_a_laptop_tmux_or_an_editor():
    kept = re.compile(r"f\d+|page.*|home|end|alt\+.*|ctrl\+[befgjkpq]")
    assert not [id for id, keys in DEFAULT_KEYS.items() if kept.fullmatch(keys[0])]


def test_this_folders_keys_go_over_the_users():
    config_folder().mkdir()
    (config_folder() / "llmduel.toml").write_text('[keys]\nresults = "Ctrl+E, F2"\nnoise = "f10"')
    Path("llmduel.toml").write_text('[keys]\nnoise = ["menu  N"]\nrestart-a = "menu b"\nrestart_b = "menu a"')
    swapped = {"restart_a": ("menu b",), "restart_b": ("menu a",)}
    assert load_keys() == {"results": ("ctrl+e", "f2"), "noise": ("menu N",), **swapped}
    assert load_config(parse_arguments(["run"]), use_files=True).command == "run"


def test_a_broken_file_does_not_stop_a_replay():
    Path("llmduel.toml").write_text("[[[")
    assert load_keys() == {}


@pytest.mark.parametrize(
    ("table", "error"),
    [
        ('{ reslts = "f2" }', "unknown id, 'reslts'. Did you mean results"),
        ('{ results = "ctlr+e" }', r"Did you mean ctrl\+e"),
        ('{ results = "pgdown" }', "Did you mean pagedown"),
        ('{ results = "ctrl+m" }', "send as enter"),
        ('{ results = "ctrl+r" }', r"gives ctrl\+r to results, but repeat has"),
        ('{ maximise = "space" }', "but pause has"),
        ('{ results = "z" }', 'typed into the prompt. Write "menu z"'),
        ('{ menu = "menu z" }', "while you type"),
        ('{ delete = "down" }', "kept for"),
        ("{ results = 2 }", "must be a key"),
        ('{ results = "" }', "must be a key"),
        ('"vim"', "must be a table"),
    ],
)
def test_a_mistake_is_named(table, error):
    Path("llmduel.toml").write_text(f"keys = {table}")
    with pytest.raises(UsageError, match=error):
        load_keys()
