"""Turns options into plans, with their prompts."""

from dataclasses import replace
from typing import Literal

from backends.config.loading import Config
from backends.duel.plan import Plan
from backends.history.workload import recorded_workload, recording_named
from backends.model.errors import Failure, UsageError
from backends.model.requests import Prompt
from backends.prompts.builtin import CHAT_PROMPT, RAW_ENDING
from backends.prompts.files import compose, read_prompt_file
from backends.prompts.workloads import adapted, find_workload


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
