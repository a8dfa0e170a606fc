"""Turns layered options into what the measuring half takes: targets, a plan and a prompt."""

import os
from dataclasses import replace
from typing import Any

from backends.clients.address import parse_address
from backends.clients.reply import Patience
from backends.clients.target import Target, checked_setting
from backends.duel.plan import Plan
from backends.duel.session import Session
from backends.errors import UsageError
from backends.events import SIDES, Failure, Settings, Side
from backends.prompt_files import compose, read_prompt_file
from backends.texts import CHAT_PROMPT, RAW_ENDING
from backends.workloads import find_workload
from tui.cli.config import Config, Layer
from tui.cli.options import parse_key

_PROMPT_OPTIONS = {"prompt", "prompt_file", "workload"}


def named_sides(config: Config) -> list[str] | None:
    names = [config.get("a" if config.get("noise") else side) for side in SIDES]
    if any(names) and not all(names):
        raise UsageError("Only one of the two sides is set.", "Set both a and b, or give two addresses.")
    return names if all(names) else None


def new_session(config: Config, names: list[str], save: bool = True) -> Session:
    targets = {side: _target(config, side, name) for side, name in zip(SIDES, names, strict=False)}
    patience = Patience(config.get("wait_timeout", Patience.wait_s), config.get("stall_timeout", Patience.stall_s))
    return Session(targets, patience, save=save and not config.get("no_save"))


def plan(config: Config, rounds: int | str, warmup: int) -> Plan:
    """With no prompt yet. `rounds` and `warmup` are the command's defaults."""
    rounds = config.get("rounds", rounds)
    return Plan(
        (),
        mode=config.get("mode", Plan.mode),
        rounds=rounds if isinstance(rounds, int) else None,
        warmup=config.get("warmup", warmup),
        cache=config.get("cache"),
        tolerance=config.get("tolerance", Plan.tolerance),
        time_limit_s=config.get("time_limit", Plan.time_limit_s),
        cool_to=config.get("cool_to", Plan.cool_to),
        noise=config.get("noise", False),
    )


def opening_plan(config: Config, rounds: int | str, warmup: int, default_prompt: str = "") -> Plan | None:
    """What to send at once, if anything. It comes from one layer: a flag replaces the config's prompt."""
    layer = next((layer for layer in reversed(config.layers()) if _PROMPT_OPTIONS & layer.keys()), {})
    system, raw = config.get("system"), config.get("raw", False)
    if "workload" in layer:
        if len(_PROMPT_OPTIONS & layer.keys()) > 1:
            raise UsageError("A workload brings its own prompts.", "Give either --workload or a prompt.")
        return replace(plan(config, "auto", 1), workload=find_workload(layer["workload"], system, raw))
    if config.get("noise"):
        rounds, warmup, default_prompt = "auto", 1, CHAT_PROMPT
    if default_prompt and raw:
        default_prompt += RAW_ENDING
    notices: list[Failure] = []
    from_file = read_prompt_file(layer["prompt_file"], notices.append) if "prompt_file" in layer else ()
    if layer and not from_file and not layer["prompt"].strip():
        raise UsageError("The prompt is empty.", "Give some text, or leave out --prompt.")
    messages = compose(from_file, layer.get("prompt", "") if layer else default_prompt, system)
    return replace(plan(config, rounds, warmup), messages=messages, notices=tuple(notices)) if messages else None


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
        raw=config.get("raw", False),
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
