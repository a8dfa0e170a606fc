"""`llmduel sweep` with one side: its best combination of settings."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from backends.analysis.speed.figures import LOAD
from backends.commands.tune.job import BestSweep
from backends.commands.tune.ranking import FORWARDS
from backends.config.command_line import quality_check
from backends.config.loading import Config
from backends.config.sides import targets
from backends.duel.comparison import Comparison
from backends.engines.target import Target
from backends.launch.launcher import spec_of
from backends.model.errors import ExitStatus
from tui.cli.cache import fetch_missing
from tui.cli.jobs import run_job
from tui.cli.sides import confirm
from tui.commands.grid.operands import SWEEP_ROUNDS, grid_of, plan_with_prompts
from tui.commands.tune.report import TuneView
from tui.wording import plural

VIEW = TuneView()


def tune(config: Config, names: Sequence[str]) -> ExitStatus:
    target = targets(config, names, confirm)["a"]
    fetch_missing(list(filter(None, map(spec_of, best_sweep(config, target).targets))))
    # Only a build that is installed can say how it spells each setting.
    job = best_sweep(config, target)
    print(_forecast(job, config.one_at_a_time), file=sys.stderr)
    return run_job(config, Comparison({"a": job.targets[0]}, config.timeouts, save=not config.no_save), job)


def best_sweep(config: Config, target: Target) -> BestSweep:
    grid = grid_of(config, {"a": target})
    plan = plan_with_prompts(config, grid, SWEEP_ROUNDS, {})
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
        return f"{said}. The model is loaded anew for every run."
    if not (most := job.starts(passes)):
        return f"{said}. No start is needed."
    if most == 1 and not one_at_a_time:
        return f"{said}: 1 start."
    later = "about 1 a round" if one_at_a_time else "2 to 4 for a large gap, or more for a small one,"
    return f"{said}: up to {plural(most, 'start')} to rank, and {later} to confirm."
