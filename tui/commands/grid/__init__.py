"""A sweep that holds the sides against each other at each point of a grid."""

import asyncio
import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache
from typing import Literal

from backends.analysis.experiment import Experiment
from backends.analysis.speed.stats import mean_radius
from backends.commands.sweep.grid import Grid, Sides, combinations_of, grid_plans, sides_at
from backends.commands.sweep.job import GridSweep, prompt_tokens, reply_tokens
from backends.commands.sweep.points import CONCURRENCY, WORKLOAD, SweepPoint
from backends.config.fingerprint import fingerprint
from backends.config.loading import Config
from backends.config.sides import targets
from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.engines.detect import detect
from backends.engines.target import Target
from backends.history import library
from backends.launch.build_help import refuse_lacking
from backends.launch.launcher import spec_of
from backends.launch.variants import can_set, has_own
from backends.model.errors import BackendError, ExitStatus, UsageError
from backends.model.events import AnyEvent
from backends.model.requests import Settings
from backends.model.setup import SetupKey, is_start_setting
from backends.model.step import Step
from tui.cli.cache import fetch_missing
from tui.cli.jobs import require_sides, run_job
from tui.cli.sides import confirm
from tui.commands.grid.operands import SWEEP_ROUNDS, grid_of, plan_with_prompts
from tui.wording import listed, plural

_FEWEST_ROUNDS, _WIDEST_INTERVAL_SD = 6, 5
_CONTEXT_STEP, _CONTEXT_MARGIN = 1024, 1.05
_GOES_ON_WITHIN = timedelta(days=1)
"""After that, the machine may be another one in ways that no fingerprint shows."""


def grid(config: Config, names: Sequence[str]) -> ExitStatus:
    require_sides(names)
    sides = targets(config, names, confirm)
    fetch_missing(list(filter(None, map(spec_of, _servers(point_plans(config, sides))))))
    # Only a build that is installed can say how it spells each setting.
    plans = point_plans(config, sides)
    servers = _servers(plans)
    make_ready(plans, grid_of(config, sides))
    digest = "" if config.no_save else fingerprint(config, servers, None, [plan.prompts for plan in plans])
    job = GridSweep(plans, digest, _interrupted(digest) if digest and not config.fresh else None)
    print(_forecast(job, sides), file=sys.stderr)
    first = job.plans[0].sides or sides
    return run_job(config, Comparison(first, config.timeouts, save=not config.no_save), job)


def make_ready(plans: list[Plan], keys: Grid) -> None:
    """Fetches what the plans' servers lack, and raises UsageError for one that cannot do what its point asks."""
    servers = _servers(plans)
    fetch_missing(specs := list(filter(None, map(spec_of, servers))))
    for spec in specs:
        refuse_lacking(spec)
    if SetupKey.MODEL in keys:
        asyncio.run(_refuse_lacking_models(servers))


def point_plans(config: Config, sides: Sides) -> list[Plan]:
    keys = grid_of(config, sides)
    rounds = _rounds(config, keys, len(sides))

    @cache
    def read_once(workload: object) -> Plan:
        return plan_with_prompts(config, keys, rounds, {WORKLOAD: workload} if WORKLOAD in keys else {})

    def plan_for(settings: Settings) -> Plan:
        return read_once(settings.get(WORKLOAD))

    if WORKLOAD in keys and SetupKey.CONTEXT not in keys and "num_ctx" not in keys:
        sides = _with_room(sides, [replace(read_once(workload), sides=sides) for workload in keys[WORKLOAD]])
    return grid_plans(sides, keys, plan_for)


def _rounds(config: Config, keys: Grid, sides: int) -> int | Literal["auto"]:
    """The default for `--rounds`. The more verdicts share the 5%, the more rounds each needs."""
    if config.source("on").origin == "flag" and config.on:
        return "auto"
    is_grid = len(keys) > 1 or any(key == WORKLOAD or is_start_setting(key) for key in keys)
    if sides == 1 or CONCURRENCY in keys or not is_grid:
        return SWEEP_ROUNDS
    rounds, verdicts = _FEWEST_ROUNDS, (sides - 1) * len(combinations_of(keys))
    while (mean_radius(rounds, 1, verdicts) or math.inf) > _WIDEST_INTERVAL_SD:
        rounds += 2
    return rounds


def _with_room(sides: Sides, plans: list[Plan]) -> Sides:
    """Each server that llmduel starts, and that was given no context length, gets one that holds every workload."""
    longest = max(prompt_tokens(plan) + reply_tokens(plan) for plan in plans)
    needed = math.ceil(longest * _CONTEXT_MARGIN / _CONTEXT_STEP) * _CONTEXT_STEP
    roomy = dict(sides)
    for side, target in sides.items():
        spec = spec_of(target)
        is_free = can_set(target, SetupKey.CONTEXT) and not (has_own(target, SetupKey.CONTEXT) or target.like)
        if spec and is_free and spec.context and spec.context < needed:
            roomy |= sides_at({side: target}, {SetupKey.CONTEXT: needed})
    return roomy


def _servers(plans: list[Plan]) -> list[Target]:
    distinct = {id(plan.sides): plan.sides or {} for plan in plans}
    return [target for sides in distinct.values() for target in sides.values()]


async def _refuse_lacking_models(servers: list[Target]) -> None:
    """A server with one model answers to any name, and would be held against the others' models."""
    for target in servers:
        if target.managed:
            continue
        try:
            server = await detect(target)
            await server.open()
        except BackendError:
            # Its cells report that.
            continue
        if server.has_one_model:
            raise UsageError(
                f"{target.address.url} serves one model, whatever a request asks for, so it cannot sweep over model.",
                "Name a build or a program in its place, such as llama.cpp@9222 or ./llama-server.",
            )


def _interrupted(digest: str) -> tuple[list[AnyEvent], Experiment] | None:
    def is_this_sweep(first: Step) -> bool:
        return isinstance(first, SweepPoint) and first.fingerprint == digest

    recording = library.latest_beginning_with(is_this_sweep)
    if recording and (started := recording[1].parts[0].started):
        age = datetime.now().astimezone() - datetime.fromisoformat(started.date)
        return recording if age < _GOES_ON_WITHIN else None
    return None


def _forecast(job: GridSweep, sides: Sides) -> str:
    rounds = {work.rounds for work in job.work}
    each = "each until it has a verdict" if None in rounds else f"{plural(max(filter(None, rounds)), 'round')} each"
    said = f"{plural(len(job.plans), 'point')} on {plural(len(sides), 'side')}, {each}."
    if job.kept:
        said = f"Going on with an interrupted sweep, which finished {plural(job.kept, 'point')}; --fresh starts over. "
        said += f"{plural(len(job.plans), 'point')} to go, {each}."
    first = job.plans[0]
    if first.sides and first.step and SetupKey.CONTEXT not in first.step.varied:
        raised = {side: each.context for side, each in first.sides.items() if each.context != sides[side].context}
        if raised:
            who, length = listed(f"side {side.upper()}" for side in raised), next(iter(raised.values()))
            said += f" To hold the longest workload, {who} will start with a context of {length:,}."
    return said
