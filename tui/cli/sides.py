"""Turns a side's name into a target: a server that runs already, or one that llmduel is to start."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from backends.engines.address import Address, parse_address
from backends.engines.target import Target, checked_setting
from backends.launch.builds import Build, has_gpu_builds
from backends.launch.launcher import Launcher, LaunchSpec
from backends.launch.models import find_local_model, find_model
from backends.model.errors import UsageError
from backends.model.requests import SIDES, Settings, Side
from tui.cli.config import Config, Layer
from tui.cli.downloads import fetch_missing
from tui.cli.options import parse_key
from tui.cli.trust import Question, confirm, is_foreign, is_outside, questions_on

_BUILD = re.compile(r"(?:(ollama)|llama[.-]?(?:cpp|server))@[vb]?([\w.]*)", re.IGNORECASE)
_PATH = re.compile(r"[.~]*[/\\]|[A-Za-z]:[/\\]")
_SIZES = ("context", "slots")
_ADDRESS = re.compile(r".*://.*|(localhost|\d+(\.\d+){3}|.*:\d+|.*:.*:.*)(/.*)?", re.IGNORECASE)


def named_sides(config: Config) -> list[str] | None:
    names = [config.get("a" if config.get("noise") else side) for side in SIDES]
    if any(names) and not all(names):
        raise UsageError("Only one of the two sides is set.", "Set both a and b, or give two addresses.")
    return names if all(names) else None


def targets(config: Config, names: Sequence[str | LaunchSpec]) -> dict[Side, Target]:
    """Whatever must be downloaded for them is there when this returns."""
    sides = {}
    for side, name in zip(SIDES, names[:1] if config.get("noise") else names, strict=False):
        sides[side] = target_of(config, side, name, confirm)
    # A flag with no side's letter is for the sides that llmduel starts, if there are any.
    starts_one = any(target.managed for target in sides.values())
    for side, target in sides.items():
        typed = {size: [whose for whose, _ in config.overrides[-1].get(size, [])] for size in _SIZES}
        strict = (size for size, whose in typed.items() if side in whose or (None in whose and not starts_one))
        sides[side] = replace(target, strict=frozenset(() if target.managed else strict))
    if config.get("noise"):
        sides["b"] = sides["a"]
    fetch_missing([each.managed.spec for each in sides.values() if isinstance(each.managed, Launcher)])
    return sides


def model_of(config: Config, given: str) -> str | None:
    """As the user wrote it."""
    models = [*(layer["model"] for layer in config.layers(_backend(config, given)) if "model" in layer)]
    return next((name.strip() for name in reversed([*models, given.partition("#")[2]]) if name.strip()), None)


def _backend(config: Config, given: str, file: Path | None = None) -> Layer:
    """An address, a build or a path means itself, whatever this folder's file calls its backends."""
    name = given.partition("#")[0].strip()
    backend = config.backends.get(name)
    literal = _ADDRESS.fullmatch(name) or _BUILD.fullmatch(name) or _PATH.match(name) or _is_file_path(name)
    if not backend or (literal and is_foreign(backend["file"]) and backend.get("url", "").partition("#")[0] != name):
        backend = {"url": name, "file": file}
    model_in_url = backend.get("url", "").partition("#")[2]
    return {**({"model": model_in_url} if model_in_url else {}), **backend}


def target_of(
    config: Config, side: Side, given: str | LaunchSpec, vet: Callable[[Question], None], key: str | None = None
) -> Target:
    """`vet` is shown what this folder's file would run or send. `key` was typed for this very server."""
    if isinstance(given, LaunchSpec):
        return _own(replace(_settings(config, side, {}), api_key=_key(config.layers(), side, {})[0]), given)
    if config.get("trust"):
        vet = lambda _: None  # noqa: E731
    name, _, model = (part.strip() for part in given.partition("#"))
    backend = _backend(config, given, config.source(side))
    where = backend.get("url", "").partition("#")[0]
    target = replace(_settings(config, side, backend), model=model_of(config, given))
    if (spec := _spec(where.strip(), backend)) is None:
        if backend.get("env"):
            raise UsageError(
                f"{name} has an env, but llmduel does not start it.", "Give it a command, or take env out."
            )
        address = parse_address(where)
        # A file's own defaults are for whichever servers llmduel may start.
        context, slots = (_last_for_side([backend, *config.overrides], size, side) for size in _SIZES)
        target = replace(target, context=context, slots=slots)
        return replace(target, address=address, api_key=_vetted_key(config, side, name, backend, address, vet, key))
    for question in questions_on(spec, backend["file"]):
        vet(question)
    file = None if model else config.source("model", backend)
    chooser = config.source(side) if model else file
    if chooser and is_foreign(chooser) and not is_foreign(backend["file"]) and spec.mentions("{model}"):
        text = f"{chooser.absolute()} gives your command {name} the model {target.model!r}."
        vet(Question("send", text, (chooser.absolute(), name, target.model)))
    context, slots = (_last_for_side(config.layers(backend), size, side) for size in _SIZES)
    spec = replace(spec, context=context or target.chosen.get("num_ctx", LaunchSpec.context), slots=slots or 1)
    target = replace(target, api_key=key or _key(config.layers(), side, backend)[0], slots=slots)
    target = replace(target, context=context or target.chosen.get("num_ctx"))
    return _own(target, _with_model(spec, _beside(file, target.model), name))


def _vetted_key(
    config: Config,
    side: Side,
    name: str,
    backend: Layer,
    address: Address,
    vet: Callable[[Question], None],
    typed: str | None,
) -> str | None:
    """The key for a server that runs already, once `vet` has seen all that this folder's file has a say in."""
    layers, file, chooser = config.layers(), backend["file"], config.source(side)
    usual = _usual_address(name)
    redirected = is_foreign(file) and (name in config.replaced or (usual is not None and usual.place != address.place))
    if redirected:
        text = f"{file.absolute()} makes {name} mean {address.url}."
        vet(Question("send", text, (file.absolute(), name, address.url)))
    namer = file if redirected else chooser
    if namer and is_foreign(namer) and not config.get("trust") and not typed:
        unflagged = [layer for layer in layers if layer.get("from_variables")]
        if _last_for_side([layer for layer in layers if layer not in unflagged], "api_key", side):
            text = f"--api-key is not sent to {side.upper()}, because {namer.absolute()} chose {address.url}."
            vet(Question("notice", f"{text} Type that address, or give --trust."))
        layers = unflagged
    key, origin = (typed, "the key that you typed") if typed else _key(layers, side, backend)
    if is_foreign(file) and (sent := [*([origin] if key else []), *_outside_files(config, file)]):
        text = f"{file.absolute()} sends {' and '.join(sent)} to {address.url}."
        vet(Question("send", text, (file.absolute(), sent, address.url)))
    return key


def _usual_address(name: str) -> Address | None:
    """What the name means where no backend has it."""
    try:
        return parse_address(name)
    except UsageError:
        return None


def _outside_files(config: Config, file: Path) -> Iterator[str]:
    """The files of prompts that were not typed, and are not the folder's own."""
    options = {"prompt", "prompt_file", "workload"}
    layer = next((layer for layer in reversed(config.layers()) if options & layer.keys()), {})
    if config.sends_prompt and "file" in layer:
        for name in filter(None, (layer.get("prompt_file"), layer.get("workload"))):
            if name == "-":
                yield "standard input"
            elif os.path.exists(path := os.path.expanduser(Path(name))) and is_outside(path, file):
                yield f"the file {os.path.realpath(path)}"


def _beside(file: Path | None, model: str | None) -> str | None:
    """A relative path in a config file starts at that file's folder."""
    return str(file.parent / model) if file and model and os.path.isfile(file.parent / model) else model


def _spec(where: str, backend: Layer) -> LaunchSpec | None:
    folder = backend["file"].parent.absolute() if backend["file"] else Path.cwd()
    spec = LaunchSpec(environment=backend.get("env", {}), folder=folder)
    if command := backend.get("command"):
        spec = replace(spec, command=command)
        if spec.program_name != "ollama" and not spec.mentions("{port}"):
            raise UsageError(f"The command {spec.title} is not told its port.", 'Add "--port", "{port}" to it.')
        return spec
    if build := _BUILD.fullmatch(where):
        # llama.cpp loads libggml-*.so from the folder that it runs in, so a build runs here only for its env's paths.
        release = Build("ollama" if build[1] else "llama.cpp", build[2], has_gpu_builds())
        return replace(spec, build=release, folder=folder if spec.environment else release.prefix)
    program = folder / os.path.expanduser(where)
    if not (_PATH.match(where) or _is_file_path(where, folder)):
        return None
    if not os.path.isfile(program) or not os.access(program, os.X_OK):
        raise UsageError(f"{where} is not a program that can be run.", "Give the path of llama-server or ollama.")
    if not re.search("llama|server", program.name, re.IGNORECASE):
        raise UsageError(f"{where} is neither llama-server nor ollama.", "Give its whole command in llmduel.toml.")
    return replace(spec, program=program)


def _is_file_path(name: str, folder: Path = Path()) -> bool:
    return bool(re.search(r"[/\\]", name)) and os.path.isfile(folder / os.path.expanduser(name))


def _with_model(spec: LaunchSpec, model: str | None, name: str) -> LaunchSpec:
    if spec.command and spec.program_name != "ollama" and not spec.mentions("{model}"):
        return spec
    if model is None:
        raise UsageError(
            f"{name} needs a model.", "Give --model a GGUF file, a model of your Ollama or a Hugging Face name."
        )
    if spec.takes_gguf:
        return replace(spec, model=find_model(model))
    # Another engine fetches its models itself, in a format of its own.
    return replace(spec, model=None if os.path.exists(model) else find_local_model(model), model_text=model)


def _own(target: Target, spec: LaunchSpec) -> Target:
    launcher = Launcher(spec)
    model = launcher.model_name if spec.model or spec.model_text else target.model
    return replace(target, address=Address("127.0.0.1", launcher.port), model=model, managed=launcher)


def _settings(config: Config, side: Side, backend: Layer) -> Target:
    """All of a target but its address, model and key."""
    layers = config.layers(backend)
    settings: Settings = {}
    for layer in layers:
        if "max_tokens" in layer:
            settings["max_tokens"] = layer["max_tokens"]
        settings |= (checked_setting(*setting) for setting in _for_side(layer, "set", side))
    return Target(
        Address("", 0),
        chosen=settings,
        raw=config.get("raw", False),
        api=_last_for_side(layers, "api", side),
        tokenizer=_last_for_side(layers, "tokenizer", side),
        process=_last_for_side(layers, "process", side),
        exporters=tuple(next(filter(None, (_for_side(layer, "exporter", side) for layer in reversed(layers))), ())),
    )


def _for_side(layer: Layer, name: str, side: Side) -> list[Any]:
    """What was given for both sides, then what was given for this one."""
    return [value for wanted in (None, side) for whose, value in layer.get(name, []) if whose == wanted]


def _last_for_side(layers: list[Layer], name: str, side: Side) -> Any:
    return [None, *(value for layer in layers for value in _for_side(layer, name, side))][-1]


def _key(layers: list[Layer], side: Side, backend: Layer) -> tuple[str | None, str]:
    """The key, and where it comes from, in words."""
    for layer in reversed(layers):
        if keys := _for_side(layer, "api_key", side):
            return keys[-1], "the variable LLMDUEL_API_KEY" if layer.get("from_variables") else "the key of --api-key"
    if not (variable := backend.get("api_key_env")):
        return None, ""
    try:
        return parse_key(os.environ.get(variable, "")), f"the variable {variable}"
    except ValueError as expected:
        raise UsageError(
            f"The variable {variable}, named in api_key_env, holds no key.", f"Set it to {expected}."
        ) from None
