"""Turns options into plans, with their prompts."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from backends.analysis.sweep import is_start_setting
from backends.config.command_line import quality_check
from backends.config.loading import Config
from backends.config.trust import is_foreign
from backends.duel.best import BestSweep
from backends.duel.plan import WARMUP_TOKENS, Plan
from backends.duel.sweep import is_load, set_at_start, sweep_plans
from backends.engines.target import Target
from backends.launch.variants import start_name, weights_of
from backends.model.errors import Failure, UsageError
from backends.model.requests import Prompt
from backends.model.settings import checked_setting
from backends.model.setup import ARG, ENV, SetupKey
from backends.prompts.builtin import CHAT_PROMPT, RAW_ENDING
from backends.prompts.files import compose, read_prompt_file
from backends.prompts.workloads import Workload, adapted, find_workload
from backends.recordings.workload import recorded_workload, recording_named

_SWEEP_ROUNDS = _FAILURE_ROUNDS = 3
_SPEED_ROUNDS = 5
"""The fewest that give several sides an interval."""
_FEWEST_FOR_A_VERDICT = 4
_PREFILL_TOKENS = 400
_MOST_COMBINATIONS = 128


def empty_plan(config: Config, rounds: int | Literal["auto"], warmup: int) -> Plan:
    """With no prompt yet. `rounds` and `warmup` are the command's defaults."""
    rounds = config.rounds or rounds
    if config.one_at_a_time and config.mode == "parallel":
        raise UsageError("--one-at-a-time cannot run the sides at once.", "Leave out --mode parallel.")
    return Plan(
        mode=config.mode,
        rounds=None if rounds == "auto" else rounds,
        warmup=warmup if config.warmup is None else config.warmup,
        cache=config.cache,
        tolerance=config.tolerance,
        time_limit_s=config.time_limit,
        cool_to=config.cool_to,
        noise=config.noise,
        one_at_a_time=config.one_at_a_time,
        must_compare="outputs_differ" in config.fail_on,
    )


def opening_plan(config: Config, rounds: int | Literal["auto"], warmup: int, default_prompt: str = "") -> Plan | None:
    """What to send at once, if anything."""
    source, raw = config.prompt_source, config.raw
    notices: list[Failure] = []
    if source.workload is not None:
        if source.prompt is not None or source.prompt_file is not None:
            raise UsageError("A workload brings its own prompts.", "Give either --workload or a prompt.")
        plan = empty_plan(config, "auto" if rounds == 1 else rounds, 1)
        if path := recording_named(source.workload):
            recorded = recorded_workload(path, source.workload, raw, bool(config.max_tokens), notices.append)
            workload = adapted(recorded, config.system, raw)
        else:
            workload = find_workload(source.workload, config.system, raw, notices.append)
        if workload.replays:
            requests = len(workload.prompts)
            plan = replace(plan, rounds=requests if config.rounds in (None, "auto") else plan.rounds)
            if plan.rounds and plan.rounds != requests:
                sent = f"only the first {plan.rounds:,}" if plan.rounds < requests else "some more than once"
                seen = f"With {plan.rounds:,} for --rounds, llmduel sends {sent}."
                notices.append(Failure(seen, "--rounds auto sends each request once."))
        return replace(plan, workload=workload, notices=tuple(notices))
    if config.noise:
        rounds, warmup, default_prompt = "auto", 1, CHAT_PROMPT
    if default_prompt and raw:
        default_prompt += RAW_ENDING
    from_file = Prompt() if source.prompt_file is None else read_prompt_file(source.prompt_file, notices.append, raw)
    typed = (source.prompt or "") if source.given else default_prompt
    if source.given and not from_file and not typed.strip():
        raise UsageError("The prompt is empty.", "Give some text, or leave out --prompt.")
    prompt = compose(from_file, typed, config.system)
    return replace(empty_plan(config, rounds, warmup), prompt=prompt, notices=tuple(notices)) if prompt else None


def run_plan(config: Config, rounds: int | Literal["auto"] = "auto") -> Plan:
    """Without the screen, there is always something to send."""
    plan = opening_plan(config, rounds, 1, CHAT_PROMPT)
    assert plan
    return plan


def quality_plan(config: Config) -> Plan:
    """With no prompt, the check sends its own."""
    plan = opening_plan(config, 1, 0) if config.prompt_source.given else None
    return replace(plan or empty_plan(config, 1, 0), rounds=config.prompts, mode="alternating", noise=False)


def speed_plan(config: Config, sides: Iterable[Target]) -> Plan | None:
    """The timed duel before a quality check: if --rounds asks for one, or the sides have different weights."""
    if not config.rounds and len({weights_of(each) or each.model for each in sides} - {None, ""}) < 2:
        return None
    prompt = compose(Prompt(), CHAT_PROMPT + RAW_ENDING * config.raw, config.system)
    # The history knows a recording by its first duel.
    workload = Workload("quality check", (prompt,), max_tokens=64)
    return replace(empty_plan(config, _SPEED_ROUNDS, 1), workload=workload, mode="alternating", noise=False)


def bisect_plan(config: Config) -> Plan:
    unused = ("rounds", "warmup", "cache") if config.on == "quality" else ("prompts",)
    if given := [name for name in unused for layer in config.layers if layer.origin == "flag" and name in layer.given]:
        count = "--prompts" if config.on == "quality" else "--rounds"
        raise UsageError(f"--on {config.on} does not use --{given[0]}.", f"Leave it out. {count} sets a step's length.")
    if config.on == "quality":
        return quality_plan(config)
    plan = replace(
        run_plan(config, _FAILURE_ROUNDS if config.on == "fails" else "auto"), mode="alternating", noise=False
    )
    if config.on == "fails":
        return replace(plan, cool_to="off", rounds=plan.rounds or max(_FAILURE_ROUNDS, len(plan.prompts)))
    if plan.rounds and plan.rounds < _FEWEST_FOR_A_VERDICT:
        raise UsageError(
            f"A verdict takes at least {_FEWEST_FOR_A_VERDICT} rounds, and --rounds is {plan.rounds}.",
            "Give --rounds auto, which gives each step as many as it needs.",
        )
    if config.on in ("ttft", "prefill") and not config.prompt_source.given:
        # A short prompt has no prefill speed, and a long reply would add nothing.
        document = find_workload(str(_PREFILL_TOKENS), config.system, config.raw)
        return replace(plan, prompt=Prompt(), workload=replace(document, max_tokens=WARMUP_TOKENS))
    return plan


def plans_of_sweep(config: Config) -> list[Plan]:
    """The same sides at each value of one setting: of several, the last."""
    if not config.over:
        raise UsageError("A sweep needs a setting to vary.", "Give --over, as in --over concurrency=1,2,4.")
    if key := next((key for key, _ in config.over if is_start_setting(key)), None):
        raise set_at_start(key, "so a sweep over it takes exactly one side")
    first = run_plan(config, _SWEEP_ROUNDS)
    *others, (key, values) = config.over
    if others:
        notice = Failure(f"Only {key} is varied, as a sweep of several sides takes one --over.", "Name one side.")
        first = replace(first, notices=(*first.notices, notice))
    document = replace(find_workload("document", config.system, config.raw), max_tokens=64)
    return sweep_plans(first, key, values, first.workload if first.workload and first.workload.tokens else document)


def ranks(config: Config) -> bool:
    """Whether a sweep of one side looks for the best combination."""
    loads = [key for key, _ in config.over if is_load(key)]
    if loads and len(config.over) > 1:
        raise UsageError(f"{loads[0]} cannot be combined with another --over.", "Sweep over it on its own.")
    return bool(config.over) and not loads


def best_sweep(config: Config, target: Target) -> BestSweep:
    grid: dict[str, list[Any]] = {}
    file = config.source("over").file
    for key, values in config.over:
        if not is_start_setting(key) and (meant := start_name(target, key)):
            raise UsageError(f"{key} is not a request setting.", f"To set it at the start, write --over {meant}=V1,V2.")
        if is_start_setting(key) and not target.managed:
            raise set_at_start(key, f"and {target.address.url} is already running")
        if (key.startswith((ARG, ENV)) or key == SetupKey.MODEL) and is_foreign(file) and not config.trust:
            raise UsageError(f"over in {file} would start a server with {key}.", "Type that --over, or give --trust.")
        for value in values:
            name, value = (key, value) if is_start_setting(key) else checked_setting(key, value)
            if value not in grid.setdefault(name, []):
                grid[name].append(value)
    if (count := math.prod(map(len, grid.values()))) > _MOST_COMBINATIONS:
        raise UsageError(f"That makes {count:,} combinations.", f"Give fewer values, for up to {_MOST_COMBINATIONS}.")
    plan = run_plan(config, _SWEEP_ROUNDS)
    # A visit has no verdict to wait for.
    return BestSweep(
        target, grid, replace(plan, rounds=plan.rounds or _SWEEP_ROUNDS), partial(quality_check, config, grid)
    )
