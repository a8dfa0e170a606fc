"""`llmduel sweep` with one side: its best combination of settings."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from backends.analysis.speed.figures import LOAD
from backends.commands.sweep.job import set_at_start
from backends.commands.tune.job import BestSweep
from backends.commands.tune.ranking import FORWARDS
from backends.config.command_line import quality_check
from backends.config.loading import Config
from backends.config.plans import run_plan
from backends.config.sides import targets
from backends.config.trust import is_foreign
from backends.duel.comparison import Comparison
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.launch.variants import start_name
from backends.model.errors import ExitStatus, UsageError
from backends.model.settings import checked_setting
from backends.model.setup import ARG, ENV, SetupKey, is_start_setting
from tui.cli.cache import fetch_missing
from tui.cli.jobs import run_job
from tui.cli.sides import confirm
from tui.commands.tune.report import TuneView
from tui.wording import plural

SWEEP_ROUNDS = 3
_MOST_COMBINATIONS = 128
VIEW = TuneView()


def tune(config: Config, names: Sequence[str]) -> ExitStatus:
    target = targets(config, names, confirm)["a"]
    fetch_missing(list(filter(None, map(spec_of, best_sweep(config, target).targets))))
    # Only a build that is installed can say how it spells each setting.
    job = best_sweep(config, target)
    print(_forecast(job, config.one_at_a_time), file=sys.stderr)
    return run_job(config, Comparison({"a": job.targets[0]}, config.timeouts, save=not config.no_save), job)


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
    plan = run_plan(config, SWEEP_ROUNDS)
    # A visit has no verdict to wait for.
    return BestSweep(
        target, grid, replace(plan, rounds=plan.rounds or SWEEP_ROUNDS), partial(quality_check, config, grid)
    )


def _forecast(job: BestSweep, one_at_a_time: bool) -> str:
    count = len(job.targets)
    if count == 1:
        return f"1 combination, so nothing to rank: {plural(job.starts(1), 'start')}."
    passes = len(FORWARDS) if count > 2 else 2
    how_many = f"2 to {passes}" if passes > 2 else "2"
    said = f"{count} combinations in {how_many} passes, then a duel of the best two"
    if LOAD in job.figures:
        return f"{said}. Every run has a load of its own."
    if not (most := job.starts(passes)):
        return f"{said}. No start is needed."
    if most == 1 and not one_at_a_time:
        return f"{said}: 1 start."
    later = "about 1 a round" if one_at_a_time else "2 to 4 for a large gap, or more for a small one,"
    return f"{said}: up to {plural(most, 'start')} to rank, and {later} to confirm."
