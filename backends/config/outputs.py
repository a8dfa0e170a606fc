"""Keeps a result from being written over an input, a recording or a model."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from backends.config.loading import FILE_NAME, Config, Layer
from backends.history.reader import is_recording
from backends.launch.hub import is_gguf
from backends.model.errors import UsageError
from backends.system.files import config_folder

_FILES_OF_A_MODEL = ("tokenizer.json", "tokenizer_config.json", "config.json")
_STANDARD_INPUT, _STANDARD_OUTPUTS = 0, (1, 2)


def refuse_overwriting(flag: str, name: str, config: Config) -> None:
    """`name` is the file that `flag` is to write. Links to a file count as that file."""
    if not os.path.isfile(name):
        return
    # As with /dev/stdout, which the shell has sent to a file.
    if any(_is_same_file(name, descriptor) for descriptor in _STANDARD_OUTPUTS):
        return
    if role := _role_of(Path(name), config):
        raise UsageError(f"{flag} would overwrite {role} {name}.", "Give it another name.")


def _role_of(path: Path, config: Config) -> str | None:
    if is_recording(path):
        return "the recording"
    with contextlib.suppress(OSError):
        if is_gguf(path):
            return "the model"
    if _is_same_file(path, _STANDARD_INPUT):
        return "its standard input,"
    for role, text, file in _inputs(config):
        if any(_is_same_file(path, meant) for meant in _paths_meant(text, file)):
            return role
    return None


def _inputs(config: Config) -> Iterator[tuple[str, str, Path | None]]:
    """Each text that may name a file: its role, the text, and the config file that holds it."""
    for path in (config_folder() / FILE_NAME, Path(FILE_NAME)):
        yield "the config file", str(path), None
    for operand in config.operands:
        yield "the input", operand, None
    layers = list(config.layers)
    for backend in config.backends.values():
        layers += backend.layers
        for text in (backend.url, *backend.command, *backend.env.values()):
            yield "a server's file", text, backend.file
    for layer in layers:
        for role, texts in _named_by(layer).items():
            for text in filter(None, texts):
                yield role, text, layer.file


def _named_by(layer: Layer) -> dict[str, list[str | None]]:
    variables = [value for _, value in layer.env]
    swept = [str(value) for _, values in layer.over for value in values]
    return {
        "the prompt file": [layer.prompt_file],
        "the workload": [layer.workload],
        "the model": [layer.model],
        "the tokenizer": [layer.tokenizer],
        "a server's file": [layer.server, *layer.args, *variables, *swept],
    }


def _paths_meant(text: str, file: Path | None) -> Iterator[Path]:
    """A path may be a part of the text, as in PROGRAM#MODEL and --flag=FILE, or be that of a model's folder."""
    folders = [Path(), file.parent] if file else [Path()]
    for part in filter(None, (text, *re.split("[#=]", text, maxsplit=1))):
        for folder in folders:
            path = folder / os.path.expanduser(part)
            yield path
            yield from (path / name for name in _FILES_OF_A_MODEL)


def _is_same_file(path: str | Path, other: Path | int) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.stat(other))
    except (OSError, ValueError):
        return False
