"""Turns a side's name into a target: a server that runs already, or one that llmduel is to start."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from backends.config import values
from backends.config.loading import Config, NamedBackend, new_layer
from backends.config.options import OPTIONS
from backends.config.trust import Question, is_foreign, is_outside, questions_on
from backends.engines.address import parse_address
from backends.engines.api_keys import KEYS
from backends.engines.key_search import keys_in_words, masked_json
from backends.engines.target import Address, Target
from backends.history.workload import recording_named
from backends.launch.builds import BUILD_NAME, Build
from backends.launch.launcher import Launcher
from backends.launch.models import find_local_model, find_model
from backends.launch.spec import LaunchSpec
from backends.launch.variants import can_set, with_typed
from backends.model.errors import UsageError
from backends.model.requests import SIDES, Settings, Side
from backends.model.settings import checked_setting
from backends.model.setup import ARG, SERVER_DEFAULT, SetupKey

_PATH = re.compile(r"[.~]*[/\\]|[A-Za-z]:[/\\]")
_SIZES = ("context", "slots")
_ADDRESS = re.compile(r".*://.*|(localhost|\d+(\.\d+){3}|.*:\d+|.*:.*:.*)(/.*)?", re.IGNORECASE)


Ask = Callable[[Question], None]
"""Is shown what this folder's file would run or send, and raises to refuse it."""


def named_sides(config: Config) -> list[str]:
    """Empty if none is named."""
    names = [config.of_side(side).source("server").server for side in config.sides]
    if config.noise:
        return names[:1] * 2 if any(names[:1]) else []
    if not all(names):
        unset, last = config.sides[names.index("")], config.sides[-1]
        raise UsageError(f"Side {last} is set, but {unset} is not.", f"Set {unset} too, or give the addresses.")
    return names


def targets(config: Config, names: Sequence[str | LaunchSpec], ask: Ask) -> dict[Side, Target]:
    """Nothing is downloaded or started yet."""
    named = zip(SIDES, names[:1] if config.noise else names, strict=False)
    sides = {side: target_of(config, side, name, ask) for side, name in named}
    _check_start_options(config, sides)
    starts_one = any(target.managed for target in sides.values())
    for side, target in sides.items():
        if target.managed:
            continue
        # A size with no side's letter is for the sides that llmduel starts, if there are any.
        meant = [layer for layer in config.layers if layer.side == side or not (layer.side or starts_one)]
        flags = config.with_layers(layer for layer in meant if layer.origin == "flag").of_side(side)
        typed = frozenset(size for size in _SIZES if _count(getattr(flags, size)))
        folder = config.with_layers(layer for layer in meant if is_foreign(layer.file) and not starts_one).of_side(side)
        context, slots = target.context or _count(folder.context), target.slots or _count(folder.slots)
        sides[side] = replace(target, strict=typed, context=context, slots=slots)
    return dict.fromkeys(SIDES[:2], sides[SIDES[0]]) if config.noise else sides


def _count(size: int | str | None) -> int | None:
    """None for a size that was not given, or is a word such as `default`."""
    return size if isinstance(size, int) else None


def _check_start_options(config: Config, sides: Mapping[Side, Target]) -> None:
    """One with no side's letter is for the sides that can take it, and there must be one."""
    for layer in config.layers:
        meant = [side for side in sides if layer.side in (None, side)]
        for_started = {"args", "env", "like"}
        if layer.origin == "flag" and _count(layer.memory_limit):
            for_started.add("memory_limit")
        for name in sorted(layer.given.keys() & for_started) if meant else ():
            if not any(sides[side].managed for side in meant):
                raise UsageError(
                    f"{OPTIONS[name].flag} is for a server that llmduel starts, "
                    f"and side {meant[0].upper()} is already running.",
                    "Name a build or a program in its place, such as llama.cpp@9222 or ./llama-server.",
                )
            if name == "args" and not any(can_set(sides[side], ARG) for side in meant):
                raise UsageError(
                    "Ollama takes no flags.", "Give it variables with --env, or request options with --set."
                )
        if layer.like and (layer.like not in sides or layer.like == layer.side or len(sides) < 2):
            raise UsageError(f"--like cannot make side {layer.like} copy itself.", "Name two sides, as in --like b:a.")
    for side, target in sides.items():
        if target.like and (further := sides[target.like].like):
            raise UsageError(
                f"Side {side.upper()} cannot copy side {target.like.upper()}, which itself copies {further.upper()}.",
                f"Give --like {side}:{further}, or name another side that has its own settings.",
            )


def model_of(config: Config, side: Side, given: str) -> str | None:
    """As the user wrote it."""
    models = [layer.model or "" for layer in config.of_side(side, backend_of(config, given)).layers]
    swept = [str(each[0]) for key, each in config.over if key == SetupKey.MODEL and config.command == "sweep"]
    names = reversed([*swept, *models, given.partition("#")[2]])
    return next((name.strip() for name in names if name.strip()), None)


def is_started(config: Config, given: str, file: Path | None = None) -> bool:
    """Whether the name is that of a server that llmduel starts."""
    return _launch_spec(backend_of(config, given, file)) is not None


def backend_of(config: Config, given: str, file: Path | None = None) -> NamedBackend:
    """An address, a build or a path means itself, whatever this folder's file calls its backends."""
    name = given.partition("#")[0].strip()
    backend = config.backends.get(name)
    literal = _ADDRESS.fullmatch(name) or BUILD_NAME.fullmatch(name) or _PATH.match(name) or _is_file_path(name)
    if not backend or (literal and is_foreign(backend.file) and backend.url.partition("#")[0] != name):
        return NamedBackend(name, file)
    url, _, model = backend.url.partition("#")
    in_url = [new_layer("file", backend.file, model=model)] if model else []
    return replace(backend, url=url, layers=[*in_url, *backend.layers])


def target_of(config: Config, side: Side, given: str | LaunchSpec, ask: Ask, key: str | None = None) -> Target:
    """`key` was typed for this very server."""
    if isinstance(given, LaunchSpec):
        options = config.of_side(side)
        return _managed(replace(_bare_target(options), api_key=_key(options, "")[0]), given, options)
    if config.trust:
        ask = lambda _: None  # noqa: E731
    name, _, model = (part.strip() for part in given.partition("#"))
    side_file = config.of_side(side).source("server").file
    backend = backend_of(config, given, side_file)
    options = config.of_side(side, backend)
    label = options.label or (name if backend.layers else None)
    target = replace(_bare_target(options), model=model_of(config, side, given), label=label)
    if (spec := _launch_spec(backend)) is None:
        if backend.env:
            raise UsageError(
                f"{name} has an env, but llmduel does not start it.", "Give it a command, or take env out."
            )
        address = parse_address(backend.url)
        # A file's own defaults are for whichever servers llmduel may start.
        own = config.without_files().of_side(side, backend)
        key = _allowed_key(options, name, backend, address, ask, key)
        return replace(target, address=address, api_key=key, context=_count(own.context), slots=_count(own.slots))
    spec = replace(spec, build=spec.build and spec.build.pinned())
    for question in questions_on(spec, backend.file):
        ask(question)
    model_file = None if model else options.source("model").file
    chooser = side_file if model else model_file
    if chooser and is_foreign(chooser) and not is_foreign(backend.file) and spec.mentions("{model}"):
        text = f"{chooser.absolute()} gives your command {name} the model {target.model!r}."
        ask(Question("send", text, (chooser.absolute(), name, target.model)))
    return _started(
        replace(target, api_key=key or _key(options, backend.api_key_env)[0]), spec, options, name, model_file
    )


def started_target(config: Config, spec: LaunchSpec, name: str) -> Target:
    """For a program that no operand names, and that need not exist yet."""
    target = replace(_bare_target(config), model=config.model, api_key=_key(config, "")[0])
    return _started(target, spec, config, name, config.source("model").file)


def _started(target: Target, spec: LaunchSpec, options: Config, name: str, model_file: Path | None) -> Target:
    context = options.context or target.chosen.get("num_ctx")
    if context is not None:
        spec = replace(spec, context=_count(context))
    if options.slots:
        spec = replace(spec, slots=_count(options.slots))
    # A default that is meant for all sides gives way to --like, which could otherwise never copy a server's own.
    own_defaults = frozenset(
        size for size in _SIZES if getattr(options, size) == SERVER_DEFAULT and options.source(size).side
    )
    target = replace(target, context=_count(context), slots=_count(options.slots), own_defaults=own_defaults)
    return _managed(target, _with_model(spec, beside(model_file, target.model), name), options)


def _allowed_key(
    options: Config, name: str, backend: NamedBackend, address: Address, ask: Ask, typed: str | None
) -> str | None:
    """The key for a server that runs already, once `ask` has seen all that this folder's file has a say in."""
    file = backend.file if is_foreign(backend.file) else None
    chooser, usual = options.source("server").file, _usual_address(name)
    if file and (name in options.redefined or (usual is not None and usual.place != address.place)):
        chooser = file
        ask(
            Question(
                "send", f"{file.absolute()} makes {name} mean {address.url}.", (file.absolute(), name, address.url)
            )
        )
    allowed = options
    if chooser and is_foreign(chooser) and not options.trust and not typed:
        if options.api_key and options.source("api_key").origin == "flag":
            cause = f"{chooser.absolute()} chose {address.url}"
            text = f"--api-key is not sent to {str(options.side).upper()}, because {cause}."
            ask(Question("notice", f"{text} Type that address, or give --trust."))
        allowed = options.with_layers(layer for layer in options.layers if layer.origin == "variable")
    key, origin = (typed, "the key that you typed") if typed else _key(allowed, backend.api_key_env)
    if file and (sent := [*([origin] if key else []), *_keys_in_settings(options), *_outside_files(options, file)]):
        text = f"{file.absolute()} sends {' and '.join(sent)} to {address.url}."
        ask(Question("send", text, (file.absolute(), sent, address.url)))
    return key


def _usual_address(name: str) -> Address | None:
    """What the name means where no backend has it."""
    try:
        return parse_address(name)
    except UsageError:
        return None


def _keys_in_settings(config: Config) -> Iterator[str]:
    """Those that are the user's own, and not this folder's."""
    own = dict(setting for layer in config.layers if not is_foreign(layer.file) for setting in layer.set)
    for name, value in own.items():
        if masked_json(value, [], name) != value:
            yield f"the key in your setting {name}"


def _outside_files(config: Config, file: Path) -> Iterator[str]:
    """The files of prompts that were not typed, and are not the folder's own."""
    source = config.prompt_source
    if source.file and config.command not in ("doctor", "context"):
        for name in filter(None, (source.prompt_file, source.workload)):
            if name == "-":
                yield "standard input"
            elif os.path.exists(path := os.path.expanduser(recording_named(name) or Path(name))) and is_outside(
                path, file
            ):
                yield f"the file {os.path.realpath(path)}"


def beside(file: Path | None, model: str | None) -> str | None:
    """A relative path in a config file starts at that file's folder."""
    return str(file.parent / model) if file and model and os.path.isfile(file.parent / model) else model


def _launch_spec(backend: NamedBackend) -> LaunchSpec | None:
    where = backend.url.strip()
    folder = backend.file.parent.absolute() if backend.file else Path.cwd()
    spec = LaunchSpec(environment=backend.env, folder=folder)
    if command := backend.command:
        spec = replace(spec, command=command)
        if not spec.launch.model_store and not spec.mentions("{port}"):
            raise UsageError(
                f"The command of {spec.title} has no {{port}}, so llmduel cannot tell it where to listen.",
                'Add "--port", "{port}" to it.',
            )
        return spec
    if build := Build.named(where):
        # llama.cpp loads libggml-*.so from the folder that it runs in, so a build runs here only for its env's paths.
        return replace(spec, build=build, folder=folder if spec.environment else None)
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
    if spec.command and not spec.launch.model_store and not spec.mentions("{model}"):
        return spec
    if model is None:
        raise UsageError(
            f"{name} needs a model.", "Give --model a GGUF file, a model of your Ollama or a Hugging Face name."
        )
    if spec.takes_gguf:
        return replace(spec, model=find_model(model))
    # Another engine fetches its models itself, in a format of its own.
    return replace(spec, model=None if os.path.exists(model) else find_local_model(model), model_text=model)


def _managed(target: Target, spec: LaunchSpec, options: Config) -> Target:
    spec = with_typed(spec, () if spec.launch.model_store else options.args, dict(options.env))
    limit_file = options.source("memory_limit").file
    if options.memory_limit == "off" and is_foreign(limit_file) and not options.trust:
        raise UsageError(
            f"memory_limit in {limit_file} would let a server take all of the machine's memory.",
            "Type --memory-limit off, or give --trust.",
        )
    spec = replace(spec, memory_limit=options.memory_limit)
    command = [*(spec.command or [spec.program_name]), *spec.arguments]
    KEYS.add_likely(keys_in_words(command, {**spec.environment, **spec.variables}))
    like = next((side for side in SIDES if side == options.like != options.side), None)
    # A server that is told to ask for a key is sent that key.
    words = (word for each in spec.arguments for word in re.split("(?<=^--api-key)=", each))
    demanded = dict(pairwise(words)).get("--api-key")
    key = target.api_key or (demanded or spec.variables.get("LLAMA_API_KEY", "")).partition(",")[0]
    target = replace(target, like=like, api_key=key if re.fullmatch("[!-~]+", key) else None)
    launcher = Launcher(spec)
    model = launcher.model_name if spec.model or spec.model_text else target.model
    return replace(target, address=Address("127.0.0.1", launcher.port), model=model, managed=launcher)


def _bare_target(options: Config) -> Target:
    """All of a target but its address, model and key."""
    settings: Settings = {}
    for layer in options.layers:
        if layer.max_tokens:
            settings["max_tokens"] = layer.max_tokens
        settings |= (checked_setting(*setting) for setting in layer.set)
    return Target(
        Address("", 0),
        chosen=settings,
        raw=options.raw,
        label=options.label,
        api=options.api,
        tokenizer=options.tokenizer,
        process=options.process,
        exporters=options.exporter,
        bandwidth_gbps=options.bandwidth,
    )


def _key(options: Config, variable: str) -> tuple[str | None, str]:
    """The key, and where it comes from, in words. Remembered answers depend on these very words."""
    key, origin = options.api_key, "the key of --api-key"
    if options.source("api_key").origin == "variable":
        origin = "the variable LLMDUEL_API_KEY"
    if not key and variable:
        try:
            key, origin = values.api_key(os.environ.get(variable, "")), f"the variable {variable}"
        except ValueError as expected:
            problem = f"The variable {variable}, named in api_key_env, holds no key."
            raise UsageError(problem, f"Set it to {expected}.") from None
    KEYS.add([key])
    return key, origin
