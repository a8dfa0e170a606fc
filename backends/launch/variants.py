"""A side as a value: the same server with other start-up settings, spelled as its engine takes them."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from backends.engines.engine import ServerFlag, split_flags
from backends.engines.help_text import spelled
from backends.engines.key_search import masked_words
from backends.engines.llama_cpp import LLAMA_CPP, LOAD_MODE, MMAP
from backends.engines.target import Address, Target
from backends.launch.build_help import help_of, refuse_lacking
from backends.launch.confinement import refuse_moving
from backends.launch.launcher import Launcher
from backends.launch.models import find_model
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.model.requests import Settings
from backends.model.setup import ARG, ENV, SERVER_DEFAULT, START_SETTINGS, SetupKey, normal, setting_text

_LEAST = dict.fromkeys((SetupKey.THREADS, SetupKey.BATCH, SetupKey.UBATCH, SetupKey.CONTEXT, SetupKey.SLOTS), 1)
_LEAST |= {SetupKey.GPU_LAYERS: -1, SetupKey.CPU_MOE: 0}
_SWITCHES = (SetupKey.FLASH_ATTENTION, SetupKey.MMAP, SetupKey.CPU_MOE)
_WORDS: dict[SetupKey, tuple[str, ...]] = {SetupKey.FLASH_ATTENTION: ("auto",), SetupKey.GPU_LAYERS: ("auto", "all")}
_WORDS |= dict.fromkeys((SetupKey.CONTEXT, SetupKey.SLOTS), (SERVER_DEFAULT,))
_CONTEXT = ServerFlag(SetupKey.CONTEXT, ("-c", "--ctx-size"), ("LLAMA_ARG_CTX_SIZE",))
_LOAD_MODE_NAMES = (*(ARG + name for name in LOAD_MODE.flags), *(ENV + name for name in LOAD_MODE.variables))
_SLOTS = ServerFlag(SetupKey.SLOTS, ("-np", "--parallel"), ("LLAMA_ARG_N_PARALLEL", "OLLAMA_NUM_PARALLEL"))


def can_set(target: Target, name: str) -> bool:
    """Whether `vary` takes this name for this side. Never for a server that is already running."""
    if not isinstance(target.managed, Launcher):
        return False
    spec = target.managed.spec
    engine = spec.engine
    if name.startswith((ARG, ENV)):
        return name.startswith(ENV) or not (engine and engine.set_by_variables)
    if name == SetupKey.MODEL:
        return spec.model is not None
    if engine is None or name not in START_SETTINGS:
        return False
    if name in (SetupKey.CONTEXT, SetupKey.SLOTS):
        return True
    if (flag := engine.flag_for(name)) is None:
        return False
    if flag.request_key:
        return target.asked_api in (None, *engine.apis[:2])
    return bool(flag.variables) or not engine.set_by_variables


def vary(target: Target, settings: Mapping[str, object]) -> Target:
    """A new server, not yet started. For `arg:FLAG`, True is the bare flag; None or False takes a flag away."""
    if not isinstance(target.managed, Launcher):
        raise UsageError(
            f"{target.address.url} is already running, so llmduel cannot start it with other settings.",
            "Name a build or a program in its place, such as llama.cpp@9222 or ./llama-server.",
        )
    spec = target.managed.spec
    for name, given in settings.items():
        if not can_set(target, name):
            names = [*(key for key in START_SETTINGS if can_set(target, key)), f"{ARG}FLAG", f"{ENV}NAME"]
            usable = ", ".join(each for each in names if can_set(target, each))
            raise UsageError(f"llmduel cannot set {name} on {spec.title}.", f"It can set {usable}.")
        if name in _LOAD_MODE_NAMES and given:
            # A flag that is left from before would beat a variable.
            spec = _without(_without(spec, LOAD_MODE), MMAP)
        if name.startswith(ARG):
            spec = _with_argument(spec, _dashed(spec, name.removeprefix(ARG)), given)
        elif name.startswith(ENV):
            spec = _with_variable(spec, name.removeprefix(ENV), given)
        elif name == SetupKey.MODEL:
            spec = replace(spec, model=find_model(str(given)))
        else:
            target, spec = _with_setting(target, spec, SetupKey(name), _checked(SetupKey(name), given))
    refuse_moving(spec)
    refuse_lacking(spec)
    return restarted(target, spec)


def restarted(target: Target, spec: LaunchSpec | None = None) -> Target:
    """A new server, not yet started. A side that llmduel does not start stays as it is."""
    if not isinstance(target.managed, Launcher):
        return target
    launcher = Launcher(spec := spec or target.managed.spec)
    model = launcher.model_name if spec.model else target.model
    return replace(target, address=Address("127.0.0.1", launcher.port), model=model, managed=launcher)


def with_typed(spec: LaunchSpec, arguments: Sequence[str], variables: Mapping[str, str]) -> LaunchSpec:
    """With --args and --env."""
    words: list[str] = []
    known = (_CONTEXT, _SLOTS, *(spec.engine.server_flags if spec.engine else ()))
    short = "|".join(name for flag in known for name in flag.flags)
    for word in arguments:
        # llama-server takes a value only as a word of its own.
        joined = re.fullmatch(rf"(--[\w-]+)=(.*)|({short})(\d+)", word) if spec.engine else None
        flag, *value = [part for part in joined.groups() if part is not None] if joined else [word]
        words += [_dashed(spec, flag), *value]
    spec = replace(spec, arguments=tuple(words), variables=dict(variables))
    refuse_moving(spec)
    return spec


def _dashed(spec: LaunchSpec, word: str) -> str:
    """llama-server reads --ctx_size as --ctx-size."""
    return word.replace("_", "-") if spec.engine and re.fullmatch(r"--[\w.-]+", word) else word


def has_own(target: Target, name: str) -> bool:
    """Whether the user gave this side the setting, in any spelling."""
    if not isinstance(target.managed, Launcher):
        return False
    spec = target.managed.spec
    if name in target.own_defaults:
        return True
    if name == SetupKey.CONTEXT:
        return bool(target.context or _own_size(spec, _CONTEXT) or "OLLAMA_CONTEXT_LENGTH" in spec.variables)
    if name == SetupKey.SLOTS:
        return bool(target.slots or _own_size(spec, _SLOTS))
    if name in (SetupKey.MMAP, *_LOAD_MODE_NAMES) and spec.engine is LLAMA_CPP:
        return any(_own_value(spec, flag, {}) is not None for flag in (LOAD_MODE, MMAP))
    flag = spec.engine and spec.engine.flag_for(name)
    return _own_value(spec, flag, target.chosen) is not None if flag else name in target.managed.extras()


def engine_name(target: Target) -> str | None:
    """Of a server that llmduel starts, before it has."""
    engine = target.managed.spec.engine if isinstance(target.managed, Launcher) else None
    return engine.name if engine else None


def start_name(target: Target, word: str) -> str | None:
    """The name that `vary` knows for what a person might take for a request setting, such as -t or flash_attn."""
    engine = target.managed.spec.engine if isinstance(target.managed, Launcher) else None
    for flag in (_CONTEXT, _SLOTS, *engine.server_flags) if engine else ():
        if word in (*flag.flags, *flag.variables, *flag.spellings) and can_set(target, flag.key):
            return flag.key
    if word.startswith("-"):
        return ARG + word
    return ENV + word if word.isupper() else None


def weights_of(target: Target) -> str | None:
    """The `model` that gives another side the weights of this one, if llmduel starts it."""
    model = target.managed.spec.model if isinstance(target.managed, Launcher) else None
    return str(model.gguf) if model else None


def how_to_start(target: Target) -> str:
    """To paste into a shell. Ollama's request options follow as a comment. Empty for a server that is running."""
    if not isinstance(target.managed, Launcher):
        return ""
    spec = target.managed.spec
    weights = str(spec.model.gguf) if spec.model else spec.model_text
    words = [str(spec.program or spec.program_name), *spec.subcommand, *spec.launch.arguments]
    variables = {**spec.environment, **spec.variables}
    if spec.command:
        # The line is recorded, and a command's own words may hold a key under any name.
        words, variables = [spec.command[0], "..."], dict(spec.variables)
    flags = spec.engine.server_flags if spec.engine else ()
    if spec.launch.model_store:
        sizes = spec.launch.variables(spec.context, spec.slots, None)
        variables = {
            name: str(size) for name, size in sizes.items() if size and name != "OLLAMA_KEEP_ALIVE"
        } | variables
    elif spec.engine:
        for flag, size in _size_flags(spec):
            if size and _own_size(spec, flag) is None:
                words += flag.words(size)
    words += spec.arguments
    if "--port" in words[:-1] and words[(place := words.index("--port")) + 1] == "{port}":
        del words[place : place + 2]
    shown = [
        word.replace("{model}", weights).replace("{port}", "PORT").replace(os.path.expanduser("~/"), "~/")
        for word in masked_words(words, variables)
    ]
    assignments = [f"{name}={_quoted(value)}" for name, _, value in (e.partition("=") for e in shown[: len(variables)])]
    line = " ".join([*assignments, *map(_quoted, shown[len(variables) :])])
    keys = [flag.request_key for flag in flags if flag.request_key in target.chosen]
    options = ", ".join(f'"{key}": {str(target.chosen[key]).lower()}' for key in keys if key)
    return f'{line}  # in each request: "options": {{{options}}}' if options else line


def _quoted(word: str) -> str:
    return "~/" + shlex.quote(word[2:]) if word.startswith("~/") else shlex.quote(word)


def _checked(key: SetupKey, given: object) -> object:
    value = normal(key, given)
    if key in (SetupKey.KV_CACHE, SetupKey.KV_CACHE_VALUES):
        valid, expected = isinstance(value, str) and value[:1].isalpha(), ["a type such as f16 or q8_0"]
    else:
        counts = key in _LEAST and type(value) is int and value >= _LEAST[key]
        valid = counts or (key in _SWITCHES and isinstance(value, bool)) or value in _WORDS.get(key, ())
        expected = [f"a whole number from {_LEAST[key]} up"] if key in _LEAST else []
        if key in _SWITCHES:
            expected += ["on", "off"]
        expected += _WORDS.get(key, ())
    if not valid:
        raise UsageError(f"{key} cannot be {given!r}.", f"Give {' or '.join(expected)}.")
    return value


def _with_setting(target: Target, spec: LaunchSpec, key: SetupKey, value: object) -> tuple[Target, LaunchSpec]:
    if key in (SetupKey.CONTEXT, SetupKey.SLOTS):
        return _with_size(target, spec, key, value if isinstance(value, int) else None)
    engine = spec.engine
    assert engine
    if key is SetupKey.MMAP:
        spec = _without(spec, LOAD_MODE)
    both = (key, SetupKey.KV_CACHE_VALUES) if key is SetupKey.KV_CACHE else (key,)
    for flag in filter(None, map(engine.flag_for, both)):
        spec = _without(spec, flag)
        if flag.request_key:
            option = {"auto": -1, "all": 999}.get(str(value), value)
            target = replace(target, chosen=target.chosen | {flag.request_key: option})
        elif engine.set_by_variables:
            spec = _with_variable(spec, flag.variables[0], None if value == "auto" else value)
        elif (words := spelled(engine, flag.key, value, help_of(spec))) is not None:
            spec = replace(spec, arguments=(*spec.arguments, *words))
        else:
            raise UsageError(
                f"{spec.title} cannot take {key}={setting_text(value)}: its --help has no such flag or value.",
                "Leave it out, or name another build.",
            )
    return target, spec


def _own_value(spec: LaunchSpec, flag: ServerFlag, chosen: Settings) -> object:
    words, variables = [spec.program_name, *spec.command[1:], *spec.arguments], {**spec.environment, **spec.variables}
    return flag.read(words, variables, chosen).get(flag.key)


def _own_size(spec: LaunchSpec, flag: ServerFlag) -> int | None:
    size = _own_value(spec, flag, {})
    return size if isinstance(size, int) and size > 0 else None


def _size_flags(spec: LaunchSpec) -> list[tuple[ServerFlag, int | None]]:
    """llama-server divides one context among the slots that it is given. Those that it chooses share all of it."""
    total = spec.context * (spec.slots or 1) if spec.context else None
    return [(_CONTEXT, total), (_SLOTS, spec.slots)]


def _with_size(target: Target, spec: LaunchSpec, key: SetupKey, size: int | None) -> tuple[Target, LaunchSpec]:
    """None leaves it to the server. The context length is that of one slot, so the two are always set together."""
    own_defaults = target.own_defaults - {key} if size else target.own_defaults | {key}
    target = replace(target, own_defaults=own_defaults)
    old_slots = _own_size(spec, _SLOTS) or spec.slots
    if key is SetupKey.SLOTS:
        old_context = (_own_size(spec, _CONTEXT) or 0) // (old_slots or 1) or spec.context
        target, spec = replace(target, slots=size), replace(spec, context=old_context, slots=size)
    else:
        chosen = {name: value for name, value in target.chosen.items() if name != "num_ctx"}
        if size and "num_ctx" in target.chosen:
            chosen["num_ctx"] = size
        target = replace(target, context=size, chosen=chosen)
        spec = replace(_with_variable(spec, "OLLAMA_CONTEXT_LENGTH", None), context=size, slots=old_slots)
    for flag, flag_size in _size_flags(spec):
        spec = _without(spec, flag)
        if _own_size(spec, flag) is None:
            continue
        if flag_size is None:
            raise UsageError(
                f"{flag.key} cannot be left to {spec.title}, as its command sets it.",
                f"Take {flag.flags[0]} out of that command.",
            )
        spec = replace(spec, arguments=(*spec.arguments, *flag.words(flag_size)))
    return target, spec


def _without(spec: LaunchSpec, flag: ServerFlag) -> LaunchSpec:
    """A command's own words stay, as they may be a wrapper's. Of two flags, llama-server takes the later."""
    for name in flag.all_variables:
        spec = _with_variable(spec, name, None)
    kept = (words for name, _, words in split_flags(spec.arguments) if name not in (*flag.flags, *flag.negations))
    return replace(spec, arguments=tuple(word for words in kept for word in words))


def _with_argument(spec: LaunchSpec, name: str, value: object) -> LaunchSpec:
    if not name.startswith("-"):
        raise UsageError(f"{ARG}{name} names no flag.", f"Write it with its dashes, as in {ARG}--poll.")
    spec = _without(spec, ServerFlag(SetupKey.MODEL, (name,)))
    known = next((flag for flag in (spec.engine.server_flags if spec.engine else ()) if name in flag.flags), None)
    if isinstance(value, bool) and known and known.key is SetupKey.FLASH_ATTENTION:
        value = "on" if value else "off"
    if value is None or value is False:
        return spec
    words = [name] if value is True else [name, str(value)]
    return replace(spec, arguments=(*spec.arguments, *words))


def _with_variable(spec: LaunchSpec, name: str, value: object) -> LaunchSpec:
    if not name or "=" in name:
        raise UsageError(f"{ENV}{name} names no variable.", f"Write it as in {ENV}OMP_PROC_BIND.")
    environment, variables = ({k: v for k, v in e.items() if k != name} for e in (spec.environment, spec.variables))
    if value is not None:
        variables[name] = str(int(value) if isinstance(value, bool) else value)
    return replace(spec, environment=environment, variables=variables)
