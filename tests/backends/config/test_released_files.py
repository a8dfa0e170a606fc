"""Config files and answers of release 0.1.0. meanings.json holds what that release made of them."""

import json
import os
import shutil
from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.config.plans import run_plan
from backends.config.sides import named_sides, target_of
from backends.system.files import config_folder, data_folder
from tui.cli.parser import parse_arguments

RELEASED = Path(__file__).with_name("written_by_0.1.0")
MEANINGS = json.loads((RELEASED / "meanings.json").read_text())


def configured(folder_file, sides):
    config_folder().mkdir(exist_ok=True)
    shutil.copy(RELEASED / "user.toml", config_folder() / "llmduel.toml")
    if folder_file:
        shutil.copy(RELEASED / folder_file, "llmduel.toml")
    Path("prompt.txt").write_text("Once.")
    Path("m.gguf").write_bytes(b"GGUF")
    return load_config(parse_arguments(["run", *sides]), True)


def picked(holder, names):
    return {name: getattr(holder, name) for name in names}


@pytest.mark.parametrize("meaning", MEANINGS, ids=lambda meaning: f"{meaning['folder']} {meaning['typed']}")
def test_a_config_means_what_it_meant(meaning, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sesame")
    config = configured(meaning["folder"], meaning["typed"])
    plan, sides = run_plan(config), []
    for side, name, expected in zip("ab", named_sides(config), meaning["sides"], strict=True):
        target = target_of(config, side, name, lambda _: None)
        where = picked(target.managed.spec, expected["where"]) if target.managed else target.address.url
        sides.append({"target": picked(target, expected["target"]), "where": where})
    found = meaning | {
        # There can now be several settings to sweep over.
        "options": picked(config, meaning["options"]) | {"over": config.over[-1]},
        "plan": picked(plan, meaning["plan"]),
        "messages": [(message.role, message.content) for message in plan.prompt.messages],
        "workload": plan.workload and (plan.workload.name, plan.workload.tokens),
        "sides": sides,
    }
    assert json.loads(json.dumps(found)) == meaning


def test_what_was_allowed_is_not_asked_again(monkeypatch):
    config, questions = configured("folder.toml", []), []
    # An answer is for the file at one path.
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", lambda: "/home/user/project")
        target_of(config, "a", "theirs", questions.append)
    (question,) = questions
    assert not question.answered
    data_folder().mkdir()
    shutil.copy(RELEASED / "trusted", data_folder())
    assert question.answered
