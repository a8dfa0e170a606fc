"""A grid of settings: its combinations, and the sides and the plan of each."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from backends.commands.sweep.points import CONCURRENCY, PROMPT_TOKENS, WORKLOAD, SweepPoint
from backends.duel.plan import Plan
from backends.engines.target import Target
from backends.launch.variants import vary
from backends.model.errors import UsageError
from backends.model.requests import Settings, Side
from backends.model.setup import SetupKey, is_start_setting
from backends.prompts.workloads import at_length

Grid = Mapping[str, Sequence[Any]]
Sides = Mapping[Side, Target]
MOST_AT_ONCE = 64


def is_load(key: str) -> bool:
    """Whether this key changes the work and not the server, so that no value of it is the best."""
    return key in (WORKLOAD, PROMPT_TOKENS, CONCURRENCY)


def in_running_order(grid: Grid) -> Grid:
    """Start-up settings change slowest and the work fastest, so that one start or load serves as much as it can."""
    return dict(sorted(grid.items(), key=lambda item: (not is_start_setting(item[0]), is_load(item[0]))))


def combinations_of(grid: Grid) -> list[Settings]:
    """Every combination of the grid's values. The last key changes fastest."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def sides_at(sides: Sides, settings: Settings) -> Sides:
    """The sides with the start-up settings among these, as new servers that are not yet started."""
    at_start = {key: value for key, value in settings.items() if is_start_setting(key)}
    if not at_start:
        return sides
    varied: dict[Side, Target] = {}
    for side, target in sides.items():
        if target.managed:
            varied[side] = vary(target, at_start)
        else:
            # A server that is running can be asked for another model, and for no other start-up setting.
            varied[side] = replace(target, model=str(at_start[SetupKey.MODEL]))
    return varied


def plan_at(plan: Plan, settings: Settings, sides: Sides) -> Plan:
    """The plan with the request settings, the prompt's length and the concurrency among these."""
    in_request = {key: value for key, value in settings.items() if not (is_start_setting(key) or is_load(key))}
    plan = replace(plan, sides=sides, overrides=dict.fromkeys(sides, in_request))
    if PROMPT_TOKENS in settings:
        assert plan.workload
        # A point that is too short for a figure is still a point.
        plan = replace(plan, workload=at_length(plan.workload, settings[PROMPT_TOKENS]), insists=False)
    if CONCURRENCY not in settings:
        return plan
    if not 1 <= settings[CONCURRENCY] <= MOST_AT_ONCE:
        raise UsageError(f"llmduel sends 1 to {MOST_AT_ONCE} requests at once.", "For more, use a load generator.")
    if plan.on != Plan.on:
        raise UsageError("Requests that run at once get no verdict, so --on has nothing to judge.", "Leave out --on.")
    # Even in a single round, each request needs a marker, or all but the first would come from the cache.
    return replace(plan, at_once=settings[CONCURRENCY], cache=plan.cache or "bust")


def grid_plans(sides: Sides, grid: Grid, plan_for: Callable[[Settings], Plan]) -> list[Plan]:
    """A plan for each point, in the order of the tables. `plan_for` gives the plan with a point's prompts.

    Points with the same start-up settings have the very same `sides`.
    """
    grid = in_running_order(grid)
    at_start = {key: values for key, values in grid.items() if is_start_setting(key)}
    others = {key: values for key, values in grid.items() if key not in at_start}
    count = len(combinations_of(grid))
    plans: list[Plan] = []
    for start_settings in combinations_of(at_start):
        servers = sides_at(sides, start_settings)
        folder = _needless_folder(start_settings.get(SetupKey.MODEL, ""), grid.get(SetupKey.MODEL, ()))
        for other_settings in combinations_of(others):
            settings = start_settings | other_settings
            point = SweepPoint(settings, count, place=len(plans), model_folder=folder)
            plans.append(replace(plan_at(plan_for(settings), settings, servers), step=point, shared_by=count))
    return plans


def _needless_folder(model: object, models: Sequence[Any]) -> str:
    """The model's folder, if all the models are in it, or are files that their names tell apart."""
    names = {os.path.basename(str(each)) for each in models}
    are_distinct_files = len(names) == len(models) and all(name.endswith(".gguf") for name in names)
    return _folder(model) if are_distinct_files or len(set(map(_folder, models))) == 1 else ""


def _folder(model: object) -> str:
    return str(model).removesuffix(os.path.basename(str(model)))
