"""Measures one server, and tries each change that its suspects suggest in a paired duel."""

import asyncio
import contextlib
import json
import os
import shlex
from dataclasses import replace
from typing import Literal

from backends.analysis.duel import Duel
from backends.analysis.setups.slow_settings import in_requests, works_on_cpu
from backends.analysis.speed.figure import JudgedFigure
from backends.analysis.speed.figures import PEAK_RSS, PREFILL, TTFT
from backends.analysis.speed.summary import summarise
from backends.commands.diagnose.diagnosis import DiagnosisPart, Outcome, trial_of
from backends.commands.diagnose.suspects import Suspect, suspects
from backends.duel.comparison import Job
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.key_search import masked_words
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.launch.variants import how_to_start, vary
from backends.model.errors import UsageError
from backends.model.requests import Settings, Side

ROUNDS = 3


def diagnosis_job(plan: Plan) -> Job:
    """`plan.rounds` is for the trials. The server alone gets three rounds, as it has no verdict to wait for."""

    async def job(controller: Controller) -> None:
        given = dict(controller.targets)
        try:
            await _diagnose(controller, plan, given["a"])
        finally:
            # On the screen, the next prompt goes to the server as it was given.
            if controller.targets != given:
                await _past_a_cancel(asyncio.create_task(controller.change_to(given)))

    return job


async def _past_a_cancel(task: asyncio.Task[None]) -> None:
    """Waits for the task's end. A cancel that came now would leave the job with no last event."""
    with contextlib.suppress(asyncio.CancelledError):
        await asyncio.shield(task)
    await task


async def _diagnose(controller: Controller, plan: Plan, given: Target) -> None:
    first = replace(plan, rounds=plan.rounds or ROUNDS, cache="bust", step=DiagnosisPart("alone"))
    alone = await controller.compare(first, more=True)
    if alone.over:
        return
    # What was changed on the screen holds for both sides of a trial.
    given = replace(given, chosen=given.chosen | plan.overrides.get("a", {}))
    planned = [suspect for suspect in suspects(alone) if _changed(alone, given, suspect.change)]
    later = replace(
        plan,
        sized_for=plan.on,
        notices=(),
        overrides={},
        forgives=True,
        gives_up=True,
        shared_by=max(1, len(planned)),
        one_at_a_time=plan.one_at_a_time or (given.managed is not None and not _fits_twice(alone)),
    )
    current, kept = given, list[Suspect]()
    for suspect in planned:
        if (after := _changed(alone, current, suspect.change)) is None:
            continue
        step = _part("trial", given, after, [*kept, suspect], suspect.change, len(planned))
        on = (_figure(suspect, plan),)
        part = await controller.compare(replace(later, on=on, sides=_pair(current, after), step=step), more=True)
        if part.over:
            return
        if trial_of(part).outcome is Outcome.FASTER:
            current = after
            kept.append(suspect)
    if len(kept) > 1:
        step = _part("together", given, current, kept, {k: v for each in kept for k, v in each.change.items()}, 0)
        on_all = tuple(dict.fromkeys(_figure(suspect, plan) for suspect in kept))
        await controller.compare(replace(later, on=on_all, sides=_pair(given, current), step=step), more=True)


def _figure(suspect: Suspect, plan: Plan) -> JudgedFigure:
    """TTFT stands in for prefill where the user's prompt is too short for that."""
    return TTFT if suspect.figure is PREFILL and PREFILL not in plan.on else suspect.figure


def _pair(before: Target, after: Target) -> dict[Side, Target]:
    return {"a": replace(before, label="before"), "b": replace(after, label="after")}


def _fits_twice(alone: Duel) -> bool:
    """Whether a second copy of the server surely has room. On a GPU it could push the first one's layers out."""
    total = alone.readings[-1].cpu.memory_total_bytes if alone.readings else None
    rss = summarise(alone, "a").value(PEAK_RSS)
    on_a_gpu = any(run.peaks.gpus for run in alone.measured())
    return bool(total and rss and 4 * rss < total and works_on_cpu(alone, "a") and not on_a_gpu)


def _changed(alone: Duel, target: Target, change: Settings) -> Target | None:
    """The side with the change: a new server if llmduel starts it, or else other options in its own requests."""
    if not change:
        return None
    if target.managed:
        with contextlib.suppress(UsageError):
            return vary(target, change)
        return None
    options = in_requests(alone, "a", change)
    return replace(target, chosen=target.chosen | options) if options else None


def _part(
    kind: Literal["trial", "together"], given: Target, after: Target, kept: list[Suspect], change: Settings, trials: int
) -> DiagnosisPart:
    options = {name: value for name, value in after.chosen.items() if given.chosen.get(name) != value}
    command = how_to_start(after) or f'"options": {json.dumps(options)}'
    check = _quality_line(given, after) if any(suspect.alters_output for suspect in kept) else ""
    return DiagnosisPart(kind, change, trials, reloads=not after.managed, command=command, check=check)


def _quality_line(before: Target, after: Target) -> str:
    """Empty for a server that only a config file can describe."""
    words, flags = ["llmduel", "quality"], []
    for side, target in (("a", before), ("b", after)):
        if (spec := spec_of(target)) is None or spec.command or spec.environment or spec.model is None:
            return ""
        words.append("#".join(map(_from_home, (spec.title, str(spec.model.gguf)))))
        if spec.arguments:
            flags += ["--args", f"{side}:{shlex.join(masked_words(['', *spec.arguments], {})[1:])}"]
        for variable in masked_words([], spec.variables):
            flags += ["--env", f"{side}:{variable}"]
    return shlex.join([*words, *flags, "--one-at-a-time"])


def _from_home(path: str) -> str:
    """The path without the user's name. llmduel itself reads a `~` in a side."""
    home = os.path.expanduser("~/")
    return "~/" + path.removeprefix(home) if path.startswith(home) else path
