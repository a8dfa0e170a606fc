"""A scripted server as a command, for llmduel to start."""

import json
import sys
from pathlib import Path

from backends.launch.spec import LaunchSpec
from tests.support.driving import PROJECT

COMMAND = [sys.executable, "-m", "tests.support.scripted", "{port}", "{model}"]


def scripted_spec(**script):
    environment = {"PYTHONPATH": str(PROJECT), "SCRIPT": json.dumps(script)}
    return LaunchSpec(command=COMMAND, environment=environment, model_text="m")


def write_config(folder=Path(), command=COMMAND, **script):
    """With one backend, named mine."""
    variables = ", ".join(
        f"{name} = {json.dumps(value)}" for name, value in scripted_spec(**script).environment.items()
    )
    folder.mkdir(exist_ok=True)
    text = f'[backends.mine]\ncommand = {json.dumps(command)}\nmodel = "m"\nenv = {{ {variables} }}\n'
    (folder / "llmduel.toml").write_text(text)
