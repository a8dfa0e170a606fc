"""Turns layered options into what the measuring half takes: targets, a plan and a prompt."""

import os
from typing import Any

from backends.clients.address import parse_address
from backends.clients.reply import Patience
from backends.clients.target import Target, checked_setting
from backends.duel.plan import Plan
from backends.duel.session import Session
from backends.errors import UsageError
from backends.events import SIDES, Messages, Settings, Side
from backends.prompt_files import compose, read_prompt_file
from tui.cli.config import Config, Layer
from tui.cli.options import parse_key


def named_sides(config: Config) -> list[str] | None:
    names = [config.get(side) for side in SIDES]
    if any(names) and not all(names):
        raise UsageError("Only one of the two sides is set.", "Set both a and b, or give two addresses.")
    return names if all(names) else None


def new_session(config: Config, names: list[str], save: bool = True) -> Session:
    targets = {side: _target(config, side, name) for side, name in zip(SIDES, names, strict=False)}
    patience = Patience(config.get("wait_timeout", Patience.wait_s), config.get("stall_timeout", Patience.stall_s))
    return Session(targets, patience, save=save and not config.get("no_save"))


def plan(config: Config, messages: Messages, rounds: int | str, warmup: int) -> Plan:
    """`rounds` and `warmup` are the command's defaults."""
    rounds = config.get("rounds", rounds)
    return Plan(
        messages,
        mode=config.get("mode", Plan.mode),
        rounds=rounds if isinstance(rounds, int) else None,
        warmup=config.get("warmup", warmup),
        cache=config.get("cache"),
    )


def given_prompt(config: Config, default: str = "") -> Messages:
    """Text and file come from one layer: a flag replaces the config's prompt, and is not added to it."""
    layer = next((layer for layer in reversed(config.layers()) if {"prompt", "prompt_file"} & layer.keys()), None)
    if layer is None:
        return compose((), default, config.get("system"))
    from_file = read_prompt_file(layer["prompt_file"]) if "prompt_file" in layer else ()
    if not from_file and not layer["prompt"].strip():
        raise UsageError("The prompt is empty.", "Give some text, or leave out --prompt.")
    return compose(from_file, layer.get("prompt", ""), config.get("system"))


def fail_on(config: Config) -> list[str]:
    return [condition for group in config.get("fail_on", []) for condition in group]


def _target(config: Config, side: Side, name: str) -> Target:
    name, _, model = name.partition("#")
    backend = config.backends.get(name.strip(), {"url": name})
    url, _, model_in_url = backend["url"].partition("#")
    layers = config.layers({**({"model": model_in_url} if model_in_url else {}), **backend})
    settings: Settings = {}
    for layer in layers:
        if "max_tokens" in layer:
            settings["max_tokens"] = layer["max_tokens"]
        settings |= (checked_setting(*setting) for setting in _for_side(layer, "set", side))
    models = [*(layer["model"] for layer in layers if "model" in layer), model]
    return Target(
        parse_address(url),
        model=next((name.strip() for name in reversed(models) if name.strip()), None),
        chosen=settings,
        api=_last_for_side(layers, "api", side),
        tokenizer=_last_for_side(layers, "tokenizer", side),
        api_key=_last_for_side(layers, "api_key", side) or _key_from_variable(backend),
    )


def _for_side(layer: Layer, name: str, side: Side) -> list[Any]:
    """What was given for both sides, then what was given for this one."""
    return [value for wanted in (None, side) for whose, value in layer.get(name, []) if whose == wanted]


def _last_for_side(layers: list[Layer], name: str, side: Side) -> Any:
    return [None, *(value for layer in layers for value in _for_side(layer, name, side))][-1]


def _key_from_variable(backend: Layer) -> str | None:
    if not (variable := backend.get("api_key_env")):
        return None
    try:
        return parse_key(os.environ.get(variable, ""))
    except ValueError as expected:
        raise UsageError(
            f"The variable {variable}, named in api_key_env, holds no key.", f"Set it to {expected}."
        ) from None
