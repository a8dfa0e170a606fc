"""Gathers options from llmduel.toml, from variables and from flags, each a layer over the one before."""

import argparse
import difflib
import json
import os
import shlex
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from backends.model.errors import UsageError
from backends.model.requests import SIDES
from backends.prompts.files import read_text
from backends.system.files import config_folder
from tui.cli.options import OPTIONS, Option

FILE_NAME = "llmduel.toml"
_BACKEND_OPTIONS = ("model", "set", "api", "tokenizer", "context", "slots", "process", "exporter")
_BACKEND_TEXTS = ("url", "api_key_env")
_FILE_OPTIONS = {name for name, option in OPTIONS.items() if option.sources == "all"}
_SIDE = Option("side", "", "")

Layer = dict[str, Any]
"""Parsed values by option name. A repeated option holds a list."""


@dataclass
class Config:
    files: list[Layer] = field(default_factory=list)
    overrides: list[Layer] = field(default_factory=list)
    """Variables, then flags. A named backend's own layer goes between the files and these."""
    backends: dict[str, Layer] = field(default_factory=dict)
    """Each also holds `file`, the path of the file that it stands in."""
    replaced: set[str] = field(default_factory=set)
    """The backends of the config folder that this folder's file defines anew."""
    sends_prompt: bool = True

    def layers(self, backend: Layer | None = None) -> list[Layer]:
        return [*self.files, backend or {}, *self.overrides]

    def source(self, name: str, backend: Layer | None = None) -> Path | None:
        """The file that an option's value comes from, if it comes from one."""
        return next((layer.get("file") for layer in reversed(self.layers(backend)) if name in layer), None)

    def get(self, name: str, default: Any = None) -> Any:
        return next((layer[name] for layer in reversed(self.layers()) if name in layer), default)


def load_config(arguments: argparse.Namespace, use_files: bool) -> Config:
    config = Config(sends_prompt=getattr(arguments, "command", "") not in ("doctor", "context"))
    for path in (config_folder() / FILE_NAME, Path(FILE_NAME)) if use_files else ():
        if os.path.lexists(path):
            try:
                _add_file(config, path)
            except tomllib.TOMLDecodeError as error:
                raise UsageError(f"{path} is not valid TOML: {error}.", "Fix that line.") from None
            except (ValueError, RecursionError):
                raise UsageError(f"{path} holds a value that is too long or too deeply nested.", "Delete it.") from None
    config.overrides = [_variables(), _flags(arguments)]
    return config


def _flags(arguments: argparse.Namespace) -> Layer:
    layer: Layer = {
        side: _parse(_SIDE, given, side.upper()) for side, given in zip(SIDES, arguments.sides, strict=False)
    }
    for name, option in OPTIONS.items():
        if (given := getattr(arguments, name, None)) is not None:
            layer[name] = _parse(option, given, option.flag)
    return layer


def _variables() -> Layer:
    layer: Layer = {"from_variables": True}
    for side in SIDES:
        if given := os.environ.get(variable := f"LLMDUEL_{side.upper()}"):
            layer[side] = _parse(_SIDE, given, variable)
    for name, option in OPTIONS.items():
        if option.sources != "flag" and (given := os.environ.get(option.variable)):
            try:
                words = shlex.split(given) if option.kind == "repeated" else given
            except ValueError:
                raise UsageError(f"{option.variable} has an unclosed quote.", "Close it.") from None
            layer[name] = _parse(option, words, option.variable)
    return layer


def _add_file(config: Config, path: Path) -> None:
    table = tomllib.loads(read_text(str(path)))
    for name, backend in _table(table.pop("backends", {}), f"backends in {path}").items():
        place = f"[backends.{name}] in {path}"
        config.replaced |= {name} & config.backends.keys()
        config.backends[name] = _backend(_table(backend, place), place) | {"file": path}
    layer = _layer(table, _FILE_OPTIONS, SIDES, str(path)) | {"file": path}
    if layer.get("prompt_file", "-") != "-":
        layer["prompt_file"] = str(path.parent / os.path.expanduser(layer["prompt_file"]))
    config.files.append(layer)


def _backend(table: dict[str, Any], place: str) -> Layer:
    command, variables = table.pop("command", None), table.pop("env", {})
    layer = _layer(table, _BACKEND_OPTIONS, (*_BACKEND_TEXTS, "command", "env"), place)
    if ("url" in layer) == (command is not None):
        raise UsageError(
            f"{place} needs either a url or a command.",
            'Give one, such as url = "http://localhost:11434" or command = ["./llama-server", "--port", "{port}"].',
        )
    if not isinstance(variables, dict) or not all(isinstance(value, str | int | float) for value in variables.values()):
        raise UsageError(f"env in {place} must be a table of values.", 'Write env = { NAME = "value" }.')
    layer["env"] = {name: _word(value) for name, value in variables.items()}
    if command is not None:
        layer["command"] = _command(command, place)
    if any("\0" in word for word in (*layer.get("command", ()), *variables, *layer["env"].values())) or any(
        "=" in name for name in variables
    ):
        raise UsageError(f"{place} holds a character that no program can be given.", "Check its command and env.")
    return layer


def _command(given: Any, place: str) -> list[str]:
    try:
        words = shlex.split(given, posix=os.name != "nt") if isinstance(given, str) else given
    except ValueError:
        raise UsageError(f"command in {place} has an unclosed quote.", "Close it.") from None
    if not words or not isinstance(words, list) or not all(isinstance(word, str | int | float) for word in words):
        raise UsageError(
            f"command in {place} must be a list of words.", 'Write command = ["PROGRAM", "--port", "{port}"].'
        )
    return [os.path.expanduser(_word(word)) for word in words]


def _word(value: str | float) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _table(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{place} must be a table.", "Write [backends.NAME], with its url below.")
    return value


def _layer(table: dict[str, Any], options: Collection[str], texts: Collection[str], place: str) -> Layer:
    layer: Layer = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in ("prompt", "system", "set") and "\0" in "".join(_as_typed(_SIDE, value)):
            raise UsageError(f"{key} in {place} holds a NUL character.", "Take it out.")
        if name in options:
            layer[name] = _parse(OPTIONS[name], _as_typed(OPTIONS[name], value), f"{key} in {place}")
        elif name not in texts:
            known = sorted({*options, *texts})
            nearest = difflib.get_close_matches(name.lower(), [*known, "backends"], 1)
            advice = f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(known)}."
            if name == "api_key":
                advice = "Keep the key in a variable, and name that in a backend's api_key_env."
            raise UsageError(f"{place} has an unknown key, {key!r}.", advice)
        elif isinstance(value, str):
            layer[name] = value
        else:
            raise UsageError(f"{key} in {place} must be text.", "Put it in quotes.")
    return layer


def _as_typed(option: Option, value: Any) -> str | list[str]:
    """A TOML value as it would be typed after the flag, so that one parser checks both."""
    if isinstance(value, dict) and option.name == "set":
        return [f"{key}={json.dumps(item, default=str)}" for key, item in value.items()]
    words = [str(item) for item in value] if isinstance(value, list) else [str(value)]
    return words if option.kind == "repeated" else ",".join(words)


def _parse(option: Option, given: str | list[str], place: str) -> Any:
    if isinstance(given, list):
        return [_parse(option, word, place) for word in given]
    try:
        parsed = option.parse(given)
        msgspec.json.encode(parsed)
        return parsed
    except UnicodeEncodeError:
        raise UsageError(f"{place} is not valid UTF-8.", "Check the terminal's encoding.") from None
    except ValueError as expected:
        shown = "that" if option.name == "api_key" else repr(given)
        raise UsageError(f"{place} cannot be {shown}.", f"Give {expected}.") from None
