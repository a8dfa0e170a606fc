"""What every kind of sweep makes of `--over`: a checked grid, and the prompts for each of its points."""

import math
from dataclasses import replace
from typing import Any, Literal

from backends.commands.sweep.grid import Grid, Sides
from backends.commands.sweep.points import CONCURRENCY, PROMPT_TOKENS, WORKLOAD
from backends.config.loading import Config, new_layer
from backends.config.plans import run_plan
from backends.config.trust import is_foreign
from backends.duel.plan import ROUND_TOKENS, Plan
from backends.launch.variants import start_name
from backends.model.errors import UsageError
from backends.model.requests import Settings
from backends.model.settings import checked_setting
from backends.model.setup import ARG, ENV, SetupKey, is_start_setting
from backends.prompts.workloads import BUILT_IN, find_workload

SWEEP_ROUNDS = 3
_MOST_COMBINATIONS = 128
_OWN_PROMPT_TOKENS, _OWN_REPLY_TOKENS = 320, 128
"""Just long enough to show prefill speed, and with its reply short enough for a context of 512."""
_SMALLEST_CONTEXT = 512
_ON_A_RUNNING_SERVER = {
    "slots": " Or give each side its own, as in --slots b:4, and sweep over concurrency.",
    "context": " On Ollama, you can also sweep over num_ctx.",
    "threads": " On Ollama, you can also sweep over num_thread.",
}


def grid_of(config: Config, sides: Sides) -> Grid:
    """Each key of `--over` under its common name, with its values. Raises UsageError for what cannot be swept."""
    grid: dict[str, list[Any]] = {}
    for key, values in config.over:
        _refuse_untrusted(config, key, values)
        _refuse_unsettable(key, sides)
        for given in values:
            name, value = _checked(key, given)
            if value not in grid.setdefault(name, []):
                grid[name].append(value)
    if WORKLOAD in grid and PROMPT_TOKENS in grid:
        raise UsageError("workload and prompt_tokens both choose the prompt.", "Write --over workload=chat,2000,8000.")
    if (count := math.prod(map(len, grid.values()))) > _MOST_COMBINATIONS:
        raise UsageError(f"That makes {count:,} combinations.", f"Give fewer values, for up to {_MOST_COMBINATIONS}.")
    return grid


def _checked(key: str, value: Any) -> tuple[str, Any]:
    if key in (PROMPT_TOKENS, CONCURRENCY) and type(value) is not int:
        raise UsageError(f"{key} takes whole numbers.", f"Write, for example, --over {key}=128,256.")
    if key in (PROMPT_TOKENS, CONCURRENCY, WORKLOAD) or is_start_setting(key):
        return key, value
    return checked_setting(key, value)


def _refuse_untrusted(config: Config, key: str, values: list[Any]) -> None:
    file = config.source("over").file
    if config.trust or not is_foreign(file):
        return
    if key.startswith((ARG, ENV)) or key == SetupKey.MODEL:
        raise UsageError(f"over in {file} would start a server with {key}.", "Type that --over, or give --trust.")
    if key == WORKLOAD and any(isinstance(value, str) and value not in BUILT_IN for value in values):
        raise UsageError(f"over in {file} would send a file as a workload.", "Type that --over, or give --trust.")


def _refuse_unsettable(key: str, sides: Sides) -> None:
    for target in sides.values():
        if not is_start_setting(key) and (meant := start_name(target, key)) and len(sides) == 1:
            raise UsageError(f"{key} is not a request setting.", f"To set it at the start, write --over {meant}=V1,V2.")
        if is_start_setting(key) and key != SetupKey.MODEL and not target.managed:
            raise UsageError(
                f"{key} is set when a server starts, and {target.address.url} is already running.",
                f"Name a build or a program, as in `llmduel sweep llama.cpp@9222 --model FILE --over {key}=V1,V2`."
                + _ON_A_RUNNING_SERVER.get(key, ""),
            )


def plan_with_prompts(config: Config, grid: Grid, rounds: int | Literal["auto"], settings: Settings) -> Plan:
    """The plan of the point with these settings, as far as its prompts go."""
    if CONCURRENCY in grid and config.source("on").origin != "flag":
        # A file's or a variable's figure is meant for commands that give a verdict.
        config = config.with_layers([*config.layers, new_layer(on=())])
    if WORKLOAD in settings:
        if config.prompt_source.given and config.prompt_source.origin == "flag":
            raise UsageError("--over workload brings its own prompts.", "Leave out --workload and the prompt.")
        layer = new_layer(workload=str(settings[WORKLOAD]))
        return run_plan(config.with_layers([*config.layers, layer]), rounds)
    plan = run_plan(config, rounds)
    document = find_workload("document", config.system, config.raw)
    if PROMPT_TOKENS in grid:
        has_a_length = plan.workload is not None and plan.workload.tokens is not None
        return plan if has_a_length else replace(plan, workload=replace(document, max_tokens=ROUND_TOKENS))
    if config.prompt_source.given or plan.on != Plan.on or CONCURRENCY in grid or _has_a_small_context(config, grid):
        return plan
    own = replace(document, tokens=_OWN_PROMPT_TOKENS, max_tokens=_OWN_REPLY_TOKENS)
    return replace(plan, workload=own, short_rounds=False)


def _has_a_small_context(config: Config, grid: Grid) -> bool:
    """Whether llmduel's own prompt and its reply might not fit."""
    lengths = [*grid.get(SetupKey.CONTEXT, ()), *grid.get("num_ctx", ())]
    for layer in config.layers:
        lengths += [layer.context, *(value for name, value in layer.set if name == "num_ctx")]
    needed = _SMALLEST_CONTEXT + max(0, (config.max_tokens or 0) - _OWN_REPLY_TOKENS)
    return any(isinstance(length, int) and length < needed for length in lengths)
