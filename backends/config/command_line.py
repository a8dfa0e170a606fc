"""The command line that repeats a set-up."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from msgspec import Struct

from backends.config.loading import Config
from backends.config.options import OPTIONS
from backends.config.sides import model_of, named_sides
from backends.duel.plan import Plan
from backends.engines.api_keys import KEYS, MASK, masked_text
from backends.engines.key_search import keys_by_shape, masked_json, split_secrets
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.launch.models import find_model
from backends.launch.spec import LaunchSpec
from backends.launch.variants import vary
from backends.model.requests import SIDES, Settings, Side
from backends.model.setup import SERVER_DEFAULT, SetupKey
from backends.prompts.workloads import BUILT_IN

_SIZES = ("context", "slots")
_OF_THE_CONFIG = ("raw", "wait_timeout", "stall_timeout", "no_save", "no_text")


class CommandLine(Struct, frozen=True):
    words: tuple[str, ...]
    lacks_keys: bool
    """Whether the set-up has an API key or another secret. The words never do."""

    @property
    def text(self) -> str:
        """For a POSIX shell."""
        return shlex.join(self.words)


class Texts(Struct, frozen=True):
    """The options that a plan's messages were composed from."""

    system: str | None = None
    prompt_file: str | None = None
    prompt: str | None = None


def command_line(
    config: Config,
    names: Mapping[Side, str],
    targets: Mapping[Side, Target],
    plan: Plan,
    texts: Texts,
    command: str = "",
) -> CommandLine:
    """`names` are SERVER#MODEL. It is for this folder, whose llmduel.toml may define them."""
    sides = {side: targets[side] for side in (SIDES[:1] if plan.noise else targets)}
    # What a file or a variable sets will apply again, so a return to the default must be spelled out too.
    unflagged = config.with_layers(layer for layer in config.layers if layer.origin != "flag")
    wants_verdict = bool(command or plan.workload or plan.noise)
    defaults = {"rounds": "auto" if wants_verdict else 1, "warmup": int(wants_verdict)}
    words = ["llmduel", *filter(None, [command]), *(_operand(names[side], each) for side, each in sides.items())]
    own = {
        side: _side_options(names[side], each, plan.overrides.get(side, {}), unflagged) for side, each in sides.items()
    }
    for size in _SIZES:
        # With no side's letter, a size is for the servers that llmduel starts, and the others are only told of it.
        sizes = {getattr(each, size) for each in sides.values()}
        if len(sizes) == 1 and None not in sizes and any(each.managed for each in sides.values()):
            own = {side: options | {size: [*sizes]} for side, options in own.items()}
    for name in own[SIDES[0]]:
        words += per_side_words(name, {side: options[name] for side, options in own.items()})
    for name, value in _duel_options(config, plan, texts).items():
        usual, inherited = defaults.get(name, OPTIONS[name].default), getattr(unflagged, name)
        if command not in OPTIONS[name].commands:
            continue
        if value is not None and (value != usual or inherited not in (None, value)) and value is not False:
            words += flag_words(name, value)
    if not texts.system and unflagged.system and not config.no_text:
        words += flag_words("system", "")
    keys = [each.api_key for each in sides.values() if each.api_key]
    KEYS.add(keys)
    words = list(map(without_known_keys, words))
    return CommandLine(tuple(words), bool(keys) or any(MASK in word for word in words))


def without_known_keys(word: str) -> str:
    """A prompt's keys are known by their shape, before the prompt is first sent."""
    KEYS.add_likely(keys_by_shape(word))
    return masked_text(word, KEYS.unmistakable)


def quality_check(config: Config, grid: Mapping[str, Sequence[Any]], side: Target, settings: Settings) -> str:
    """For a sweep's combination, against the same with the largest model and an f16 KV cache. Empty if it is that."""
    exact: Settings = {key: "f16" for key in (SetupKey.KV_CACHE, SetupKey.KV_CACHE_VALUES) if key in grid}
    if models := grid.get(SetupKey.MODEL):
        exact[SetupKey.MODEL] = max(models, key=lambda name: find_model(str(name)).gguf.stat().st_size)
    if all(str(settings[key]).lower() in (str(value).lower(), "f32") for key, value in exact.items()):
        return ""
    name = named_sides(config)[0]
    server, usual = name.partition("#")[0], model_of(config, "a", name) or ""
    names = {
        letter: f"{server}#{own.get(SetupKey.MODEL, usual)}"
        for letter, own in zip(SIDES, (exact, settings), strict=False)
    }
    sides = dict(zip(SIDES, (replace(each, label="") for each in (vary(side, exact), side)), strict=False))
    plan = Plan(rounds=None, warmup=1, one_at_a_time=config.one_at_a_time)
    return command_line(config, names, sides, plan, Texts(), "quality").text


def _operand(name: str, target: Target) -> str:
    server, _, model = name.partition("#")
    weights = spec.model if (spec := spec_of(target)) else None
    # A path in a config file starts at that file's folder.
    if weights and not (weights.hub or weights.manifest or os.path.isfile(os.path.expanduser(model))):
        model = str(weights.gguf)
    shown = _without_secrets(server)
    return f"{shown}#{model}" if model else shown


def _without_secrets(url: str) -> str:
    return next(split_secrets([url], {}))[0]


def _side_options(name: str, target: Target, overrides: Settings, unflagged: Config) -> dict[str, list[Any]]:
    """Each option's values."""
    spec = spec_of(target)
    sizes = {size: getattr(target, size) if spec or size in target.strict else None for size in _SIZES}
    if spec and spec.context != (unflagged.context or LaunchSpec.context):
        sizes["context"] = spec.context or SERVER_DEFAULT
    if spec and spec.slots is None:
        sizes["slots"] = SERVER_DEFAULT
    # The first word stands for the program, which is never taken for a secret.
    arguments = [word for word, _ in split_secrets(["", *spec.arguments], {})][1:] if spec else []
    settings = masked_json(target.chosen | overrides, [])
    # A backend's name is its label anyway.
    label_is_name = target.label == name.partition("#")[0] and target.label in unflagged.backends
    options: dict[str, list[Any]] = {
        "label": [] if label_is_name else [target.label],
        "api": [target.api],
        **{size: [value] for size, value in sizes.items()},
        "memory_limit": [_limit_text(spec.memory_limit) if spec else None],
        "args": [shlex.join(arguments)],
        "env": [word for word, _ in split_secrets([], spec.variables if spec else {})],
        "like": [target.like],
        "set": [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in settings.items()],
        "tokenizer": [target.tokenizer],
        "process": [target.process],
        "exporter": [_without_secrets(url) for url in target.exporters],
        "bandwidth": [target.bandwidth_gbps and f"{target.bandwidth_gbps:g}"],
    }
    return {option: list(filter(None, values)) for option, values in options.items()}


def _limit_text(limit: int | str | None) -> str | None:
    if not isinstance(limit, int):
        return limit
    gigabytes = limit / 2**30
    return f"{gigabytes:.10g}GB" if gigabytes >= 1 else f"{limit / 2**20:.10g}MB"


def per_side_words(name: str, values: Mapping[Side, list[Any]]) -> Iterator[str]:
    """A value that all sides have is given once, unless it would seem to name a side."""
    shared = [
        value
        for value in values[SIDES[0]]
        if all(value in others for others in values.values()) and not re.match("(?i)[a-h]:", str(value))
    ]
    for value in shared:
        yield from flag_words(name, value)
    for side, own in values.items():
        for value in own:
            yield from flag_words(name, f"{side}:{value}") if value not in shared else ()


def _duel_options(config: Config, plan: Plan, texts: Texts) -> dict[str, Any]:
    options = {
        "on": None if plan.on == Plan.on else ",".join(figure.on for figure in plan.on),
        "mode": plan.mode,
        "rounds": plan.rounds or "auto",
        "warmup": plan.warmup,
        **{name: getattr(plan, name) for name in ("cache", "tolerance", "noise", "one_at_a_time")},
        "cool_to": None if plan.cool_to == "auto" else plan.cool_to,
        "time_limit": plan.time_limit_s,
        **{name: getattr(config, name) for name in _OF_THE_CONFIG},
        "system": None if config.no_text else texts.system,
    }
    if not (workload := plan.workload):
        return options | {"prompt_file": texts.prompt_file, "prompt": None if config.no_text else texts.prompt}
    if workload.name not in BUILT_IN:
        return options | {"workload": config.prompt_source.workload}
    length = "" if workload.tokens == BUILT_IN[workload.name].tokens else f":{workload.tokens}"
    return options | {"workload": workload.name + length}


def flag_words(name: str, value: Any) -> list[str]:
    flag = OPTIONS[name].flag
    if value is True:
        return [flag]
    if name == "tolerance" and not isinstance(value, str):
        value = f"{value * 100:.10g}%"
    text = f"{value:f}".rstrip("0").rstrip(".") if isinstance(value, float) else str(value)
    # As a word of its own, it would pass for another flag.
    return [f"{flag}={text}"] if text.startswith("-") else [flag, text]
