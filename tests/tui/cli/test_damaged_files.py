"""A damaged recording or config gives a result or a message, and never a traceback."""

import contextlib
import copy
import io
import json
import os
import random
from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.config.options import FORMATS, OPTIONS
from backends.config.plans import run_plan
from backends.config.sides import named_sides, target_of
from backends.history.workload import recorded_workload
from backends.model.errors import UsageError
from backends.recordings.format import recordings_folder
from tests.backends.recordings.test_reader import FORMAT_1
from tests.support.agent import play_agent
from tui.cli.main import dispatch
from tui.cli.parser import parse_arguments
from tui.cli.results import check_json_file

CASES = 60
SWEEP = FORMAT_1.with_name("sweep.jsonl")
NUMBERS = [0, -1, 1, 3, 10**6, -(10**6), 10**18, 10**400, 0.5, 5e-324, 1e10, -1e10, 1e308]
OTHERS = ["", "x", "b", "\0\x1b[31m", None, True, [], {}, [7], json.loads("[" * 90 + "]" * 90)]
TOML_VALUES = [
    *('""', '"-"', '"a:"', '"#"', '"~nobody-at-all/x"', r'"a\u0000b"', r'["\u0000"]', '"http://["', f'"{"x/" * 3000}"'),
    *("0", "-1", "1e999", "nan", "true", "2026-01-01", "[]", "{}", "[[1]]", "{ a = { b = nan } }", '{ "" = 1 }'),
    *("9" * 5000, "0x" + "f" * 5000, "[" * 300 + "]" * 300, "[" * 2000 + "]" * 2000, f'"{"9" * 400}"'),
]


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        dispatch(parse_arguments(list(map(str, words))))
    return printed.getvalue()


def places(value):
    if isinstance(value, dict | list):
        for key in value.keys() if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(path, pick, kinds):
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    # By kind first, or nearly all damage would fall on text and sensors.
    kind = pick.choice(kinds or sorted({line.get("event", "") for line in lines}))
    alike = [line for line in lines if line.get("event", "") == kind]
    line, how = pick.choice(alike), pick.random()
    if how < 0.2:
        if how < 0.15:
            lines.remove(line)
        if how > 0.05:
            lines.insert(pick.randrange(len(lines)), line)
    else:
        for _ in range(pick.choice((1, 1, 3))):
            holder, key = pick.choice(list(places(line)) or [({"": 0}, "")])
            if how < 0.3:
                del holder[key]
            else:
                values = NUMBERS if type(holder[key]) in (int, float) and how < 0.9 else OTHERS
                holder[key] = copy.deepcopy(pick.choice(values))
    return "".join(json.dumps(line) + "\n" for line in lines)


def read_every_way(seed, sources=(FORMAT_1, SWEEP), kinds=()):
    pick = random.Random(seed)
    (path := recordings_folder() / "damaged.jsonl").write_text(damaged(pick.choice(sources), pick, kinds))
    assert "damaged" in command("history")
    with contextlib.suppress(UsageError):
        assert recorded_workload(path, "damaged", raw=False, limited=False, warn=lambda _: None).prompts
    try:
        assert command("replay", path)
        for format in FORMATS:
            command("report", path, "--format", format, "--output", os.devnull, *["--no-text"] * (seed % 2))
    except UsageError as error:
        assert str(path) in error.message
        return False
    return True


@pytest.mark.slow
def test_a_damaged_recording_is_read_or_refused_by_name():
    recordings_folder().mkdir(parents=True)
    assert {read_every_way(seed) for seed in range(CASES)} == {True, False}


def test_damaged_tools_calls_and_images_are_read_or_refused_by_name(serve):
    source = play_agent(serve).rename("agent.jsonl")
    kinds = ("prompt_added", "prompt_added", "text", "image_stored", "prompt_counted", "prompt_counted")
    assert {read_every_way(seed, [source], kinds) for seed in range(CASES)} == {True, False}


def test_history_lists_the_good_beside_the_bad():
    recordings_folder().mkdir(parents=True)
    (recordings_folder() / "good.jsonl").write_bytes(FORMAT_1.read_bytes())
    (recordings_folder() / "deep.jsonl").write_text('{"format":1,"x":' + "[" * 4000 + "]" * 4000 + "}\n")
    (recordings_folder() / "folder.jsonl").mkdir()
    (recordings_folder() / "gone.jsonl").symlink_to("nowhere")
    assert all(word in command("history") for word in ("good", "Ollama", "deep"))


def use_damaged_config(seed):
    pick = random.Random(seed)
    top, backend = {"a": '"x"', "b": '"127.0.0.1:1"'}, {"url": '"127.0.0.1:2"'}
    of_backends = ["url", "command", "env", "api_key_env", "model", "set", "tokenizer", "exporter", "context"]
    table, keys = pick.choice([(top, ["a", "json", "prompt_file", *OPTIONS]), (backend, of_backends)])
    table[pick.choice(keys)] = pick.choice(TOML_VALUES)
    if "command" in backend:
        del backend["url"]
    texts = ("".join(f"{key} = {value}\n" for key, value in each.items()) for each in (top, backend))
    Path("llmduel.toml").write_text("[backends.x]\n".join(texts))
    try:
        config = load_config(parse_arguments(["run"]), True)
        check_json_file(config)
        run_plan(config)
        return bool(target_of(config, "a", named_sides(config)[0], lambda _: None))
    except UsageError as error:
        assert error.advice
        return False


@pytest.fixture
def no_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", None)


def test_a_damaged_config_is_used_or_refused(no_input):
    assert {use_damaged_config(seed) for seed in range(5 * CASES)} == {True, False}
