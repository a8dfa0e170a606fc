"""Turns options into plans, with their prompts."""

from dataclasses import replace
from typing import Literal

from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import DECODE, ENERGY, LOAD, PREFILL, TOTAL, TTFT, figure_on
from backends.analysis.speed.metrics import MIN_PREFILL_TOKENS
from backends.config.loading import Config
from backends.config.options import OPTIONS
from backends.config.values import BISECT_TESTS
from backends.duel.measurable import too_short_for_prefill
from backends.duel.plan import PREFILL_TOKENS, Plan
from backends.history.workload import recorded_workload, recording_named
from backends.model.errors import Failure, UsageError
from backends.model.requests import Prompt
from backends.prompts.builtin import CHAT_PROMPT, RAW_ENDING, SOAK_PROMPT
from backends.prompts.text import compose
from backends.prompts.workloads import adapted, find_workload
from backends.tokens.parts import certain_text
from backends.tokens.prompt_tokenizer import bounds

_SLOWER = (DECODE, PREFILL, TTFT)
_GUESS_MARGIN = 1.5
"""A prompt that may be long enough is tried, and the server's count after one round decides."""


def _named_figures(config: Config) -> tuple[JudgedFigure, ...]:
    """The figures that `--on` names. A file or a variable that names a test of `bisect` is meant for that alone."""
    if config.command not in OPTIONS["on"].commands:
        return (DECODE,)
    if config.on and config.on[0] in BISECT_TESTS:
        if config.source("on").origin == "flag" and config.command != "bisect":
            raise UsageError(
                f"--on {config.on[0]} works only with `llmduel bisect`.",
                "Name a figure, such as decode, prefill or load.",
            )
        return (DECODE,)
    named = [figure for name in config.on for figure in (_SLOWER if name == "slower" else (figure_on(name),))]
    return tuple(dict.fromkeys(named)) or (DECODE,)


def empty_plan(config: Config, rounds: int | Literal["auto"], warmup: int) -> Plan:
    """With no prompt yet. `rounds` and `warmup` are the command's defaults."""
    rounds = config.rounds or rounds
    if config.one_at_a_time and config.mode == "parallel":
        raise UsageError("--one-at-a-time cannot run the sides at once.", "Leave out --mode parallel.")
    on = _named_figures(config)
    if LOAD in on and config.mode == "parallel":
        raise UsageError("--on load loads one side at a time.", "Leave out --mode parallel.")
    return Plan(
        on=on,
        insists=on != (DECODE,) and "slower" not in config.on,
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
    """What to send at once, if anything. Where the user gives no prompt, one is brought that suits `--on`."""
    figures = _named_figures(config)
    # The screen sends nothing by itself for what a file or a variable sets.
    sends = default_prompt or config.prompt_source.given or config.source("on").origin == "flag"
    if figures == (DECODE,) or not sends:
        return _given_plan(config, rounds, warmup, default_prompt)
    rounds = "auto" if rounds == 1 else rounds
    if config.prompt_source.given:
        plan = _given_plan(config, rounds, 1, default_prompt)
        return plan and _suited(plan)
    if PREFILL in figures or TTFT in figures:
        workload = find_workload(str(PREFILL_TOKENS), config.system, config.raw)
        return _suited(replace(empty_plan(config, rounds, 1), workload=workload))
    text = SOAK_PROMPT if ENERGY in figures else CHAT_PROMPT
    return _given_plan(config, rounds, 1, text)


def _suited(plan: Plan) -> Plan:
    """Raises UsageError if the prompt cannot measure a figure that was named. `slower` goes without prefill then."""
    repeats_a_prompt = plan.cache == "allow" and plan.rounds != 1 and len(plan.prompts) <= 1
    if plan.insists and repeats_a_prompt and (cached := [each for each in plan.on if each in (PREFILL, TTFT, TOTAL)]):
        raise UsageError(
            f"--on {cached[0].on} cannot be measured on a prompt that comes from the cache.", "Leave out --cache allow."
        )
    if PREFILL not in plan.on:
        return plan
    if plan.workload and plan.workload.tokens:
        fewest = most = plan.workload.tokens
    else:
        longest = bounds(max(map(certain_text, plan.prompts), key=len))
        # An image has tokens that its prompt's text does not show.
        has_images = any(message.images for prompt in plan.prompts for message in prompt.messages)
        fewest, most = longest.low, MIN_PREFILL_TOKENS if has_images else round(longest.guess * _GUESS_MARGIN)
    if not plan.insists and fewest < MIN_PREFILL_TOKENS:
        return replace(plan, on=tuple(figure for figure in plan.on if figure is not PREFILL))
    if most < MIN_PREFILL_TOKENS:
        raise too_short_for_prefill(f"{most:,}" if fewest == most else f"about {round(most / _GUESS_MARGIN):,}")
    return plan


def _given_plan(config: Config, rounds: int | Literal["auto"], warmup: int, default_prompt: str) -> Plan | None:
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
                seen = f"The recording has {requests:,} requests, so --rounds {plan.rounds} sends {sent}."
                notices.append(Failure(seen, "--rounds auto sends each request once."))
        return replace(plan, workload=workload, notices=tuple(notices))
    if config.noise:
        rounds, warmup, default_prompt = "auto", 1, CHAT_PROMPT
    if default_prompt and raw:
        default_prompt += RAW_ENDING
    from_file = Prompt()
    if source.prompt_file is not None:
        from backends.prompts.files import read_prompt_file

        from_file = read_prompt_file(source.prompt_file, notices.append, raw)
    typed = (source.prompt or "") if source.given else default_prompt
    if source.given and not from_file and not typed.strip():
        raise UsageError("The prompt is empty.", "Give some text, or leave out --prompt.")
    prompt = compose(from_file, typed, config.system)
    return replace(empty_plan(config, rounds, warmup), prompt=prompt, notices=tuple(notices)) if prompt else None


def run_plan(config: Config, rounds: int | Literal["auto"] = "auto") -> Plan:
    """Without the screen, there is always something to send."""
    plan = opening_plan(config, rounds, 1, CHAT_PROMPT)
    assert plan
    awaits_verdict = plan.rounds is None and (len(config.sides) > 1 or plan.noise)
    return replace(plan, short_rounds=awaits_verdict and plan.on == (DECODE,) and not config.prompt_source.given)
