"""A digest of all that a command measures, so that an interrupted one goes on only with the very same set-up."""

import asyncio
import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from backends.config.loading import Config
from backends.engines.detect import detect
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.launch.spec import LaunchSpec
from backends.model.errors import LlmduelError

_BESIDE_THE_POINT = ("server", "json", "verbose", "fail_on", "no_save", "no_text", "api_key", "trust", "fresh")
_PATIENCE = ("wait_timeout", "stall_timeout", "time_limit", "one_at_a_time", "cool_to")
"""These two lists hold the options that may change when a command goes on."""
_INHERITED = re.compile(r"(LLAMA_ARG|GGML|OMP|MKL|OPENBLAS)_\w+|\w+_VISIBLE_DEVICES|(DY)?LD_LIBRARY_PATH")
"""Variables of the user's shell that change what a server does."""
_LIBRARY = re.compile(r".+\.(so(\.\d+)*|dylib|dll)")
_LOG_OPTION = re.compile(r"(^|[-_])log", re.IGNORECASE)
_LARGEST_HASHED_BYTES = 16 * 2**20


def fingerprint(config: Config, servers: Iterable[Target], builds: object, prompts: object) -> str:
    """Equal for two commands whose duels may be put together."""
    options = [
        (layer.side, sorted(given.items()))
        for layer in (*config.layers, *(own for each in config.backends.values() for own in each.layers))
        if (given := {name: value for name, value in layer.given.items() if name not in _BESIDE_THE_POINT + _PATIENCE})
    ]
    variables = sorted(item for item in os.environ.items() if _INHERITED.fullmatch(item[0]))
    sides = [_side_facts(target) for target in servers]
    # Not as JSON, since a path or a variable need not be valid Unicode.
    facts = ascii((variables, sides)).encode()
    return hashlib.sha256(msgspec.json.encode((builds, options, prompts)) + facts).hexdigest()


def _side_facts(target: Target) -> object:
    tokenizer = _stamps(Path(os.path.expanduser(target.tokenizer))) if target.tokenizer else None
    spec = spec_of(target)
    if spec is None:
        return target.address.url, asyncio.run(_running_facts(target)), tokenizer
    # A model of the user's Ollama is known by the digests in its manifest.
    model = spec.model and (spec.model.manifest or _stamps(spec.model.gguf))
    files = [_stamps(path) for path in _files_of(spec)]
    return spec.build, list(spec.command), sorted(spec.environment.items()), model, files, tokenizer


async def _running_facts(target: Target) -> object:
    """What a server that llmduel does not start says of itself. One that fails here is reported by its step."""
    try:
        server = await detect(target)
        await server.open()
    except LlmduelError:
        return None
    weights = _stamps(Path(server.weights_file)) if server.weights_file else None
    return server.engine.name, server.version, server.model, server.weights, weights, sorted(server.setup.items())


def _files_of(spec: LaunchSpec) -> Iterator[Path]:
    """Its programs and their libraries, and every file that it is given, except a log."""
    folder = spec.working_folder or Path()
    # A commit stands for its own program, which may not have been built yet.
    names = [str(spec.program)] if spec.program and not spec.commit else []
    if spec.command:
        first = spec.command[0]
        names.append(first if os.path.dirname(first) else shutil.which(first) or first)
    option = ""
    words = [*spec.command[1:], *spec.arguments, *map("=".join, {**spec.environment, **spec.variables}.items())]
    # A word may be a script for a shell.
    in_scripts = [part.strip("'\";") for script in words if " " in script for part in script.split()]
    for word in (*words, *in_scripts):
        name, equals, value = word.partition("=")
        if not _LOG_OPTION.search(name if equals else option):
            names.append(value if equals else word)
        option = word if word.startswith("-") and not equals else ""
    for name in names:
        if os.path.isfile(path := folder / name):
            yield path
            if os.access(path, os.X_OK):
                yield from _libraries_of(path.resolve())
    if spec.model_text:
        yield folder / os.path.expanduser(spec.model_text)


def _libraries_of(program: Path) -> Iterator[Path]:
    """A rebuild often changes these and leaves the program as it was."""
    for folder in (program.parent, program.parent.parent / "lib" / "ollama"):
        yield from (path for path in sorted(folder.glob("*")) if _LIBRARY.fullmatch(path.name))


def _stamps(path: Path) -> list[tuple[str, str]]:
    """The real path and the stamp of a file, or of each file in a model's folder."""
    stamps = []
    for file in sorted(path.glob("*")) if os.path.isdir(path) else [path]:
        with contextlib.suppress(OSError):
            stamps.append((os.path.realpath(file), _stamp(file)))
    return stamps


def _stamp(file: Path) -> str:
    """Its digest, or its size and time where that would take long."""
    status = file.stat()
    if status.st_size > _LARGEST_HASHED_BYTES or not file.is_file():
        return f"{status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(file.read_bytes()).hexdigest()
