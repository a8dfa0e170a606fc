"""`llmduel sweep --over depth=...`: each side's speed as one context fills."""

import sys
from collections.abc import Sequence
from dataclasses import replace

from backends.commands.depth.diary import Diary
from backends.commands.depth.job import DepthJob, checked_depths, context_for, with_room
from backends.commands.depth.part import DEPTH
from backends.commands.sweep.grid import Grid, Sides, grid_plans, is_load
from backends.config.loading import Config
from backends.config.plans import empty_plan
from backends.duel.comparison import Comparison
from backends.duel.plan import ROUND_TOKENS, Plan
from backends.model.errors import ExitStatus, UsageError
from backends.model.requests import Side
from backends.model.setup import SERVER_DEFAULT, SetupKey
from tui.cli.jobs import require_sides, run_job
from tui.cli.sides import ready_targets
from tui.commands.depth.report import DepthView
from tui.commands.grid import make_ready
from tui.commands.grid.operands import grid_of
from tui.wording import listed, plural

VIEW = DepthView()


def depth(config: Config, names: Sequence[str]) -> ExitStatus:
    require_sides(names)
    _refuse_other_work(config)
    depths = checked_depths([value for key, values in config.over if key == DEPTH for value in values])
    given = ready_targets(config, names)
    others = {key: values for key, values in grid_of(config, given).items() if key != DEPTH}
    contexts = _contexts(config, given, others, depths[-1])
    sides = {side: with_room(each, contexts[side]) if side in contexts else each for side, each in given.items()}
    usual = _usual_plan(config)
    plans = grid_plans(sides, others, lambda _: usual)
    make_ready(plans, others)
    job = DepthJob(plans, depths, Diary(config.system, config.raw), contexts)
    print(_forecast(job, given, sides), file=sys.stderr)
    return run_job(config, Comparison(plans[0].sides or sides, config.timeouts, save=not config.no_save), job)


def _refuse_other_work(config: Config) -> None:
    """What a file or a variable says of prompts and figures is meant for other commands."""
    if key := next((key for key, _ in config.over if is_load(key)), None):
        raise UsageError(f"depth cannot be combined with {key}.", "Sweep over each in a command of its own.")
    if config.prompt_source.given and config.prompt_source.origin == "flag":
        raise UsageError("--over depth brings its own prompts.", "Leave out --workload and the prompt.")
    if config.source("on").origin == "flag" and config.on not in ((), ("decode",)):
        raise UsageError(
            "--over depth gives a verdict on decode speed only.",
            "Leave out --on. For a verdict on another figure, sweep over prompt_tokens.",
        )
    if config.source("cache").origin == "flag" and config.cache == "bust":
        raise UsageError("--over depth needs the prompt cache.", "Leave out --cache, or sweep over prompt_tokens.")


def _usual_plan(config: Config) -> Plan:
    return replace(empty_plan(config, "auto", warmup=1), on=Plan.on, insists=False)


def _contexts(config: Config, sides: Sides, others: Grid, deepest: int) -> dict[Side, int]:
    """A length that holds the deepest point, for each side whose own is neither varied nor left to the server."""
    if SetupKey.CONTEXT in others or "num_ctx" in others:
        return {}
    replies = [target.chosen.get("max_tokens", ROUND_TOKENS) for target in sides.values()]
    context = context_for(deepest, max([*replies, *others.get("max_tokens", ())]))
    return {side: context for side in sides if config.of_side(side).context != SERVER_DEFAULT}


def _forecast(job: DepthJob, given: Sides, sides: Sides) -> str:
    curves = f", in each of {len(job.plans)} combinations" if len(job.plans) > 1 else ""
    said = f"{plural(len(job.depths), 'depth')} up to {job.depths[-1]:,} tokens{curves}."
    if raised := [side for side in sides if sides[side].context != given[side].context]:
        who = listed(f"side {side.upper()}" for side in raised)
        said += f" To hold that, {who} will start with a context of {job.contexts[raised[0]]:,}."
    return said
