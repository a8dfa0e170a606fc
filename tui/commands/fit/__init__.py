"""`llmduel sweep` over the context length: the memory that it costs, and the longest that fits."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from backends.commands.fit.job import FitSweep
from backends.config.loading import Config
from backends.config.plans import run_plan
from backends.duel.comparison import Comparison
from backends.model.errors import ExitStatus
from backends.model.setup import SetupKey
from tui.cli.jobs import require_sides, run_job
from tui.cli.sides import ready_targets
from tui.commands.fit.report import FitView
from tui.commands.grid.operands import grid_of
from tui.wording import plural

VIEW = FitView()


def asks_what_fits(config: Config) -> bool:
    """With --on, the question is which length does best on that figure."""
    asks_for_figure = config.on and config.source("on").origin == "flag"
    return {key for key, _ in config.over} == {SetupKey.CONTEXT} and not asks_for_figure


def fit(config: Config, names: Sequence[str]) -> ExitStatus:
    require_sides(names)
    sides = ready_targets(config, names)
    values = grid_of(config, sides)[SetupKey.CONTEXT]
    plan = run_plan(config, 1)
    # Each start has a warm-up of its own, and memory needs no verdict.
    plan = replace(
        plan, rounds=plan.rounds or 1, warmup=config.warmup or 0, short_rounds=not config.prompt_source.given
    )
    job = FitSweep(sides, values, plan)
    print(f"{plural(len(values), 'context length')}, with one server up at a time.", file=sys.stderr)
    first_sides = next(iter(job.sides_at.values()))
    return run_job(config, Comparison(first_sides, config.timeouts, save=not config.no_save), job)
