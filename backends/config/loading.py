"""Gathers options from llmduel.toml, from variables and from flags, each a layer over the one before."""

import argparse
import difflib
import json
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from backends.config.keys import Keys, rebound_keys
from backends.config.options import OPTIONS, Option, Options
from backends.engines.api_keys import KEYS
from backends.engines.key_search import keys_in_environment, keys_in_words
from backends.model.errors import UsageError
from backends.model.requests import SIDES, Side, Timeouts
from backends.prompts.text import read_text
from backends.system.files import config_folder
from backends.system.processes import split_words

FILE_NAME = "llmduel.toml"
BACKEND_OPTIONS = (
    *("model", "label", "set", "api", "tokenizer", "context", "slots", "memory_limit"),
    *("process", "exporter", "bandwidth"),
)
_FILE_OPTIONS = {name for name, option in OPTIONS.items() if option.sources == "all"}
_SERVER = Option("", "", name="server")
_FREE_TEXT = ("tokenizer", "process", "exporter", "api_key")
"""Their values may begin with a letter and a colon, as c:/models does."""
_PROSE = ("prompt", "system")

Origin = Literal["file", "variable", "flag"]


@dataclass(frozen=True, repr=False, eq=False)
class Layer(Options):
    """What one source gives, to every side or to one."""

    given: Mapping[str, object] = field(default_factory=dict)
    origin: Origin = "flag"
    file: Path | None = None
    side: Side | None = None
    written: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Each option's values as they would be typed, without a side's letter."""

    @property
    def server(self) -> str:
        """What the side is: an address, a build, or a backend's name."""
        return str(self.given.get("server", ""))


@dataclass(frozen=True)
class NamedBackend:
    """A [backends.NAME] table."""

    url: str = ""
    file: Path | None = None
    command: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    api_key_env: str = ""
    layers: Sequence[Layer] = ()


@dataclass(frozen=True, repr=False, eq=False)
class Config(Options):
    """The options in force, and the layers that they come from. `of_side` adds what is meant for one side."""

    given: Mapping[str, object] = field(default_factory=dict)
    command: str = ""
    operands: Sequence[str] = ()
    sides: Sequence[Side] = ()
    """Those that were typed, or else up to the last that a variable or a file names."""
    layers: Sequence[Layer] = ()
    """Weakest first."""
    backends: Mapping[str, NamedBackend] = field(default_factory=dict)
    redefined: frozenset[str] = frozenset()
    """The backends of the config folder that this folder's file defines anew."""
    side: Side | None = None

    @property
    def timeouts(self) -> Timeouts:
        return Timeouts(self.wait_timeout, self.stall_timeout)

    def with_layers(self, layers: Iterable[Layer]) -> "Config":
        layers = [layer for layer in layers if self.side is None or layer.side in (None, self.side)]
        given = dict(item for layer in layers if layer.side in (None, self.side) for item in layer.given.items())
        return replace(self, layers=layers, given=given)

    def of_side(self, side: Side, backend: NamedBackend | None = None) -> "Config":
        """A named backend's own options go between the files and the variables."""
        files = [layer for layer in self.layers if layer.origin == "file"]
        own = backend.layers if backend else ()
        return replace(self, side=side).with_layers([*files, *own, *self.layers[len(files) :]])

    def without_files(self) -> "Config":
        return replace(self, backends={}).with_layers(layer for layer in self.layers if layer.origin != "file")

    def for_typed_sides(self) -> "Config":
        """A file's noise = true must not replace a side that was typed or picked."""
        return self.with_layers([*self.layers, new_layer(noise=False)]) if self.source("noise").file else self

    def source(self, *names: str) -> Layer:
        """The strongest layer that sets one of these, or an empty one."""
        layers = (layer for layer in reversed(self.layers) if layer.side in (None, self.side))
        return next((layer for layer in layers if not layer.given.keys().isdisjoint(names)), Layer())

    @property
    def prompt_source(self) -> Layer:
        """What to send comes from one layer: a flag's prompt replaces a file's workload."""
        return self.source("prompt", "prompt_file", "workload")


def new_layer(origin: Origin = "flag", file: Path | None = None, side: Side | None = None, **given: Any) -> Layer:
    return Layer(given, origin, file, side)


def _files() -> list[Path]:
    return [path for path in (config_folder() / FILE_NAME, Path(FILE_NAME)) if os.path.lexists(path)]


def load_keys() -> Keys:
    """Also for the demo and a replay, which use nothing else of the files, and so open despite a broken one."""
    tables = {}
    for path in _files():
        with suppress(UsageError):
            tables[path] = _read_table(path).get("keys", {})
    return rebound_keys(tables)


def load_config(arguments: argparse.Namespace, use_files: bool) -> Config:
    KEYS.add_likely(keys_in_environment())
    tables = {path: _read_table(path) for path in _files()} if use_files else {}
    named = (
        count
        for count, side in enumerate(SIDES, 1)
        if os.environ.get(f"LLMDUEL_{side.upper()}") or any(table.get(side) for table in tables.values())
    )
    sides = SIDES[: len(arguments.sides) or max(named, default=0)]
    config = Config(command=getattr(arguments, "command", ""), operands=getattr(arguments, "operands", ()), sides=sides)
    for path, table in tables.items():
        with _reading(path):
            config = _with_file(config, path, table)
    config = config.with_layers([*config.layers, *_variables(sides), *_flags(arguments, sides)])
    candidates = (config.of_side(side).source("server") for side in sides[1:])
    config = config.for_typed_sides() if any(layer.server and not layer.file for layer in candidates) else config
    KEYS.add(layer.api_key for layer in config.layers)
    _check_prefixes(config)
    return config


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError):
        raise UsageError(
            f"{path} holds a value that is too long or too deeply nested.", "Take that value out."
        ) from None


def _read_table(path: Path) -> dict[str, Any]:
    import tomllib

    with _reading(path):
        try:
            return tomllib.loads(read_text(str(path)))
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"{path} is not valid TOML: {error}.", "Fix that line.") from None


def _check_prefixes(config: Config) -> None:
    """Only those of flags: a file or a variable may provide for more sides than were typed."""
    sides = SIDES[: max(len(config.sides), 2 if config.noise or not config.sides else 1)]
    for layer in config.layers:
        if layer.origin == "flag" and layer.side and layer.side not in sides:
            flag = OPTIONS[min(layer.given)].flag
            there = f"the sides are {', '.join(sides)}" if len(sides) > 1 else "the only side is a"
            raise UsageError(f"{flag} names side {layer.side}, but {there}.", "Add a server, or change the letter.")


class _Text(Struct, frozen=True):
    """An option's value as it was written."""

    option: Option
    words: Sequence[str]
    place: str
    side: Side | None = None


def _flags(arguments: argparse.Namespace, sides: Sequence[Side]) -> list[Layer]:
    texts = [_Text(_SERVER, [name], side.upper(), side) for side, name in zip(SIDES, arguments.sides, strict=False)]
    for name, option in OPTIONS.items():
        if (given := getattr(arguments, name, None)) is not None:
            texts.append(_Text(option, given if option.takes_several else [given], option.flag))
    return _layers(texts, "flag", sides)


def _variables(sides: Sequence[Side]) -> list[Layer]:
    texts = []
    for side in SIDES:
        if given := os.environ.get(variable := f"LLMDUEL_{side.upper()}"):
            texts.append(_Text(_SERVER, [given], variable, side))
    for option in OPTIONS.values():
        if option.sources != "flag" and (given := os.environ.get(option.variable)):
            # The values of one sweep may have spaces and quotes.
            words = _split(given, option.variable) if option.takes_several and option.name != "over" else [given]
            texts.append(_Text(option, words, option.variable))
    return _layers(texts, "variable", sides)


def _split(text: str, place: str) -> list[str]:
    try:
        return split_words(text)
    except ValueError:
        raise UsageError(f"{place} has an unclosed quote.", "Close it.") from None


def _with_file(config: Config, path: Path, table: dict[str, Any]) -> Config:
    backends = {}
    table.pop("keys", None)
    for name, backend in _table(table.pop("backends", {}), f"backends in {path}").items():
        place = f"[backends.{name}] in {path}"
        backends[name] = _backend(_table(backend, place), place, path)
    texts = _file_texts(table, _FILE_OPTIONS, SIDES, str(path))
    texts += [_Text(_SERVER, [table[side]], f"{side} in {path}", side) for side in SIDES if side in table]
    common, *of_sides = _layers(texts, "file", config.sides, path)
    if common.prompt_file not in (None, "-"):
        beside = str(path.parent / os.path.expanduser(str(common.prompt_file)))
        common = replace(common, given={**common.given, "prompt_file": beside})
    return replace(
        config,
        layers=[*config.layers, common, *of_sides],
        backends={**config.backends, **backends},
        redefined=frozenset(backends.keys() & config.backends.keys()),
    )


def _backend(table: dict[str, Any], place: str, file: Path) -> NamedBackend:
    table = {key.replace("-", "_"): value for key, value in table.items()}
    command, variables = table.pop("command", None), table.pop("env", {})
    layers = _layers(
        _file_texts(table, BACKEND_OPTIONS, ("url", "api_key_env", "command", "env"), place), "file", SIDES[:2], file
    )
    if ("url" in table) == (command is not None):
        raise UsageError(
            f"{place} needs either a url or a command.",
            'Give one, such as url = "http://localhost:11434" or command = ["./llama-server", "--port", "{port}"].',
        )
    if not isinstance(variables, dict) or not all(isinstance(value, str | int | float) for value in variables.values()):
        raise UsageError(f"env in {place} must be a table of values.", 'Write env = { NAME = "value" }.')
    env = {name: _word(value) for name, value in variables.items()}
    words = [] if command is None else _command(command, place)
    if any("\0" in word for word in (*words, *env, *env.values())) or any("=" in name for name in env):
        raise UsageError(f"{place} holds a character that no program can be given.", "Check its command and env.")
    return NamedBackend(table.get("url", ""), file, words, env, table.get("api_key_env", ""), layers)


def _command(given: Any, place: str) -> list[str]:
    words = _split(given, f"command in {place}") if isinstance(given, str) else given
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


def _file_texts(table: dict[str, Any], options: Collection[str], others: Collection[str], place: str) -> list[_Text]:
    """The options of a table. `others` are its other keys, which must be text."""
    texts = []
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in ("prompt", "system", "set") and "\0" in "".join(_as_typed(_SERVER, value)):
            raise UsageError(f"{key} in {place} holds a NUL character.", "Take it out.")
        if name in options:
            texts.append(_Text(OPTIONS[name], _as_typed(OPTIONS[name], value), f"{key} in {place}"))
        elif name not in others:
            known = sorted({*options, *others})
            nearest = difflib.get_close_matches(name.lower(), [*known, "backends", "keys"], 1)
            advice = f"Did you mean {nearest[0]}?" if nearest else f"The keys are {', '.join(known)}."
            if name == "api_key":
                advice = "Keep the key in a variable, and name that in a backend's api_key_env."
            raise UsageError(f"{place} has an unknown key, {key!r}.", advice)
        elif not isinstance(value, str):
            raise UsageError(f"{key} in {place} must be text.", "Put it in quotes.")
    return texts


def _as_typed(option: Option, value: Any) -> list[str]:
    """A TOML value as it would be typed after the flag, so that one parser checks both."""
    if isinstance(value, dict) and option.name == "set":
        return [f"{key}={json.dumps(item, default=str)}" for key, item in value.items()]
    words = [str(item) for item in value] if isinstance(value, list) else [str(value)]
    one_sweep = option.name == "over" and not all("=" in word for word in words)
    return words if option.takes_several and not one_sweep else [",".join(words)]


def _layers(texts: Iterable[_Text], origin: Origin, sides: Sequence[Side], file: Path | None = None) -> list[Layer]:
    """One for every side, and above it one for each side that is given something of its own."""
    given: dict[Side | None, dict[str, Any]] = {None: {}}
    written: dict[Side | None, dict[str, Sequence[str]]] = {}
    for text in texts:
        option, parsed = text.option, [_parse(text, word, sides) for word in text.words]
        for side in {each.side for each in parsed} if option.per_side else {text.side}:
            meant = [each for wanted in dict.fromkeys((None, side)) for each in parsed if each.side == wanted]
            found, words = [each.value for each in meant], [each.word for each in meant]
            given.setdefault(side, {})[option.name] = sum(found, ()) if option.repeats else found[-1]
            written.setdefault(side, {})[option.name] = words if option.repeats else words[-1:]
    return [Layer(values, origin, file, side, written.get(side, {})) for side, values in given.items()]


class _Parsed(Struct, frozen=True):
    side: Side | None
    value: Any
    word: str


def _parse(text: _Text, word: str, sides: Sequence[Side]) -> _Parsed:
    # A drive letter such as B:\ is a path.
    may_name_side = text.option.per_side and word[2:3] != "\\"
    letters = SIDES[: max(2, len(sides))] if text.option.name in _FREE_TEXT else SIDES
    prefix = next((side for side in letters if may_name_side and word[:2].lower() == f"{side}:"), None)
    if text.option.name not in _PROSE:
        KEYS.add_likely(keys_in_words(["llmduel", word], {}))
    try:
        bare = word[2:] if prefix else word
        value = text.option.parse(bare)
        msgspec.json.encode(value)
        return _Parsed(prefix or text.side, value, bare)
    except UnicodeEncodeError:
        raise UsageError(f"{text.place} is not valid UTF-8.", "Check the terminal's encoding.") from None
    except ValueError as expected:
        may_hold_key = text.option.name in ("api_key", "args", "env") or word.startswith(("arg:", "env:"))
        shown = "that" if may_hold_key else repr(word)
        raise UsageError(f"{text.place} cannot be {shown}.", f"Give {expected}.") from None
