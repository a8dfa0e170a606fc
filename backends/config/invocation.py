"""The command that repeats this one anywhere: what was typed, with what variables and llmduel.toml added to it.

`command_line.py` does the same for the screen, where the set-up changes after the start.
"""

import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from backends.config import values
from backends.config.command_line import flag_words, per_side_words, without_known_keys
from backends.config.loading import Config, Layer, NamedBackend
from backends.config.options import OPTIONS, Option
from backends.config.sides import backend_of, beside, is_started, model_of
from backends.config.trust import is_foreign
from backends.engines.api_keys import MASK
from backends.engines.key_search import masked_json, masked_words
from backends.launch.builds import Build
from backends.model.invocation import Invocation
from backends.model.requests import SIDES, Side
from backends.model.setup import SERVER_DEFAULT

_NOT_REPEATED = ("api_key", "trust", "fresh", "ports", "json", "no_save", "verbose")
"""These are the user's own business, and do not change what is measured."""
_PROMPT = ("prompt", "prompt_file", "workload")
_SIZES = ("context", "slots", "memory_limit")
_MEAN_MORE_AS_FLAGS = {"sweep": ("on",), "bisect": ("rounds", "warmup", "cache", "prompts")}
"""By command. So do the sizes, for a server that is already running: as flags it must have them already."""


def invocation_of(config: Config, builds: Sequence[str] = ()) -> Invocation:
    """`builds` take the place of the operands, for a command whose operands are not its sides."""
    command = config.command or "run"
    sides = _Sides(config, are_named=not builds and command != "demo")
    words = ["llmduel", command, *map(_without_keys, builds or sides.operands())]
    variables, left_out = {}, (*_NOT_REPEATED, *_set_by_over(config))
    for name, option in OPTIONS.items():
        if name in left_out or not (command in option.commands or (name == "noise" and config.noise)):
            continue
        flags, inherited = sides.words(option) if option.per_side else _shared_words(config, option, sides, command)
        words += flags
        if inherited:
            variables[option.variable] = shlex.join(inherited) if option.per_side else inherited[0]
    has_key = any(layer.api_key for layer in config.layers) or any(each.api_key_env for each in sides.backends.values())
    return Invocation(
        words=tuple(words),
        variables=variables,
        backends=tuple(dict.fromkeys(sides.undefined())),
        lacks_keys=has_key or any(MASK in word for word in words),
        reads_input="-" in (config.prompt_source.prompt_file, config.prompt_source.workload),
    )


def _set_by_over(config: Config) -> tuple[str, ...]:
    """The options that this sweep passes over in a file or a variable, and would refuse as flags."""
    keys = [key for key, _ in config.over] if config.command == "sweep" else []
    if "depth" in keys:
        return (*_PROMPT, "cache")
    return _PROMPT if "workload" in keys else ()


def _shared_words(config: Config, option: Option, sides: "_Sides", command: str) -> tuple[list[str], list[str]]:
    """For an option of the whole duel: its flags, or else the value of its variable."""
    name = option.name
    layer = config.prompt_source if name in _PROMPT else config.source(name)
    written = [layer.prompt_file] if name == "prompt_file" and layer.prompt_file else layer.written.get(name, [])
    is_typed = layer.origin == "flag"
    if name == "max_tokens" or (name == "model" and sides.names and not is_typed):
        # These reach each side with its settings and its operand.
        written = written if is_typed else []
    elif name == "model":
        written = [beside(layer.file, word) or word for word in written]
    if written and not is_typed and (name in _MEAN_MORE_AS_FLAGS.get(command, ()) or command not in option.commands):
        return [], list(written)
    if not option.metavar:
        return [option.flag] if layer.given.get(name) else [], []
    return [word for value in written for word in flag_words(name, _masked(name, value))], []


class _Sides:
    """Each side's options, with those of its [backends.NAME] table."""

    def __init__(self, config: Config, are_named: bool) -> None:
        self._config = config
        letters = config.sides[:1] if config.noise else config.sides
        self.names = {side: config.of_side(side).source("server").server for side in letters if are_named}
        self.backends = {side: backend_of(config, name, self._file_of(side)) for side, name in self.names.items()}
        letters = letters if are_named else SIDES[:2]
        self._options = {side: config.of_side(side, self.backends.get(side)) for side in letters}

    def _file_of(self, side: Side) -> Path | None:
        return self._config.of_side(side).source("server").file

    def _is_started(self, side: Side) -> bool:
        return side not in self.names or is_started(self._config, self.names[side], self._file_of(side))

    def undefined(self) -> Iterator[str]:
        """The names that the command cannot spell out."""
        typed = [] if self.names else [operand.partition("#")[0] for operand in self._config.operands]
        yield from (name for name in typed if name in self._config.backends)
        yield from (_bare(self.names[side]) for side, each in self.backends.items() if _needs_its_table(each))

    def operands(self) -> Iterator[str]:
        for side, name in self.names.items():
            backend, options = self.backends[side], self._options[side]
            server = _bare(name) if _needs_its_table(backend) else _spelled_out(backend)
            model, source = name.partition("#")[2], options.source("model")
            if not model and source.model and source.origin != "flag":
                model = model_of(self._config, side, name) or ""
                model = (beside(source.file, model) or "") if self._is_started(side) else model
            yield f"{server}#{model}" if model else server

    def words(self, option: Option) -> tuple[list[str], list[str]]:
        """An option's flags, and the words of its variable."""
        name = option.name
        if name in _SIZES:
            return self._size_words(name)
        own = {side: [_masked(name, word) for word in self._written(side, name)] for side in self._options}
        return list(per_side_words(name, own)), []

    def _written(self, side: Side, name: str) -> Sequence[str]:
        options = self._options[side]
        if name == "set":
            return _settings(options.layers)
        written = options.source(name).written.get(name, [])
        backend = self.backends.get(side)
        if name == "label" and not written and backend and backend.layers and not _needs_its_table(backend):
            return [_bare(self.names[side])]
        return written

    def _size_words(self, name: str) -> tuple[list[str], list[str]]:
        """A size means more with a side's letter, so those that were typed stay as they were."""
        typed = [layer for layer in self._config.layers if layer.origin == "flag" and name in layer.written]
        flags = [(f"{layer.side}:" if layer.side else "") + layer.written[name][0] for layer in typed]
        inherited = []
        for side, options in self._options.items():
            source = options.source(name)
            if source.origin == "flag":
                continue
            value = source.written[name][0]
            if not self._is_started(side):
                inherited += [f"{side}:{told}" for told in self._size_told(side, name)]
            elif source.given[name] == SERVER_DEFAULT and not source.side:
                inherited.append(value)
            else:
                flags.append(f"{side}:{value}")
        return [word for value in flags for word in flag_words(name, value)], list(dict.fromkeys(inherited))

    def _size_told(self, side: Side, name: str) -> Sequence[str]:
        """The size that a running server is told of. A file's own defaults are for the servers that llmduel starts."""
        layers = [layer for layer in self._options[side].layers if name in layer.given]
        told = [layer for layer in layers if layer.origin != "file" or layer in self.backends[side].layers]
        if not any(map(self._is_started, self._options)):
            told = told or [layer for layer in layers if is_foreign(layer.file)]
        return told[-1].written[name] if told else []


def _bare(name: str) -> str:
    return name.partition("#")[0].strip()


def _needs_its_table(backend: NamedBackend) -> bool:
    return bool(backend.command or backend.env)


def _spelled_out(backend: NamedBackend) -> str:
    """An address, a program's path from this folder, or a build that will be the same tomorrow."""
    if (build := Build.named(backend.url)) and build.version == "latest":
        return build.pinned().name
    if backend.file and os.path.isfile(program := backend.file.parent / backend.url):
        return os.path.join(".", program)
    return backend.url


def _settings(layers: Sequence[Layer]) -> list[str]:
    """One side's request settings. The flag --max-tokens stands by itself."""
    settings: dict[str, str] = {}
    for layer in layers:
        if layer.max_tokens:
            settings.pop("max_tokens", None)
            if layer.origin != "flag":
                settings["max_tokens"] = f"max_tokens={layer.max_tokens}"
        for word in layer.written.get("set", ()):
            key = values.setting(word)[0]
            settings.pop(key, None)
            settings[key] = word
    return list(settings.values())


def _masked(name: str, word: str) -> str:
    """An option's value with no key in it."""
    key, _, given = word.partition("=")
    if name == "args":
        flags = list(values.flags(word))
        # The first word stands for the program, which is never taken for a secret.
        shown = masked_words(["", *flags], {})[1:]
        word = word if shown == flags else shlex.join(shown)
    elif name == "env":
        word = masked_words([], {key: given})[0]
    elif name in ("set", "over"):
        key, parsed = values.setting(word) if name == "set" else values.over(word)
        if masked_json(parsed, [], key.rpartition(":")[2]) != parsed:
            word = f"{key}={MASK}"
    elif name not in ("prompt", "system"):
        word = _without_keys(word)
    return without_known_keys(word)


def _without_keys(word: str) -> str:
    return without_known_keys(masked_words([word], {})[0])
