"""Turns layered options into what the measuring half takes: a session, and a plan with its prompt."""

from collections.abc import Sequence
from dataclasses import replace

from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.duel.sweep import sweep_plans
from backends.launch.launcher import LaunchSpec
from backends.model.errors import UsageError
from backends.model.observations import Failure
from backends.model.requests import Timeouts
from backends.prompts.builtin import CHAT_PROMPT, RAW_ENDING
from backends.prompts.files import compose, read_prompt_file
from backends.prompts.workloads import find_workload
from tui.cli.config import Config
from tui.cli.sides import targets

_PROMPT_OPTIONS = {"prompt", "prompt_file", "workload"}
_SWEEP_ROUNDS = 3


def timeouts(config: Config) -> Timeouts:
    return Timeouts(config.get("wait_timeout", Timeouts.wait_s), config.get("stall_timeout", Timeouts.stall_s))


def new_comparison(config: Config, names: Sequence[str | LaunchSpec], save: bool = True) -> Comparison:
    return Comparison(targets(config, names), timeouts(config), save=save and not config.get("no_save"))


def plan(config: Config, rounds: int | str, warmup: int) -> Plan:
    """With no prompt yet. `rounds` and `warmup` are the command's defaults."""
    rounds = config.get("rounds", rounds)
    if config.get("one_at_a_time") and config.get("mode") == "parallel":
        raise UsageError("--one-at-a-time cannot run both sides at once.", "Leave out --mode parallel.")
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
        one_at_a_time=config.get("one_at_a_time", False),
        must_compare="outputs_differ" in fail_on(config),
    )


def opening_plan(config: Config, rounds: int | str, warmup: int, default_prompt: str = "") -> Plan | None:
    """What to send at once, if anything. It comes from one layer: a flag replaces the config's prompt."""
    layer = next((layer for layer in reversed(config.layers()) if _PROMPT_OPTIONS & layer.keys()), {})
    system, raw = config.get("system"), config.get("raw", False)
    if "workload" in layer:
        if len(_PROMPT_OPTIONS & layer.keys()) > 1:
            raise UsageError("A workload brings its own prompts.", "Give either --workload or a prompt.")
        return replace(
            plan(config, "auto" if rounds == 1 else rounds, 1), workload=find_workload(layer["workload"], system, raw)
        )
    if config.get("noise"):
        rounds, warmup, default_prompt = "auto", 1, CHAT_PROMPT
    if default_prompt and raw:
        default_prompt += RAW_ENDING
    notices: list[Failure] = []
    from_file = read_prompt_file(layer["prompt_file"], notices.append, raw) if "prompt_file" in layer else ()
    if layer and not from_file and not layer["prompt"].strip():
        raise UsageError("The prompt is empty.", "Give some text, or leave out --prompt.")
    messages = compose(from_file, layer.get("prompt", "") if layer else default_prompt, system)
    return replace(plan(config, rounds, warmup), messages=messages, notices=tuple(notices)) if messages else None


def sweep(config: Config) -> list[Plan]:
    if (over := config.get("over")) is None:
        raise UsageError("A sweep needs a setting to vary.", "Give --over, as in --over concurrency=1,2,4.")
    first = opening_plan(config, _SWEEP_ROUNDS, 1, CHAT_PROMPT)
    assert first
    document = replace(find_workload("document", config.get("system"), config.get("raw", False)), max_tokens=64)
    key, values = over
    return sweep_plans(first, key, values, first.workload if first.workload and first.workload.tokens else document)


def fail_on(config: Config) -> list[str]:
    return [condition for group in config.get("fail_on", []) for condition in group]
