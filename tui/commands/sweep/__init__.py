"""`llmduel sweep`: the sides at each value of a setting, or one side's best combination of settings."""

from dataclasses import replace

from backends.commands.sweep.job import is_load, set_at_start, sweep_plans
from backends.config.loading import Config
from backends.config.plans import run_plan
from backends.config.sides import named_sides
from backends.duel.plan import Plan
from backends.model.errors import ExitStatus, Failure, UsageError
from backends.model.setup import is_start_setting
from backends.prompts.workloads import find_workload
from tui.cli.jobs import run_duel
from tui.cli.results import writes_json
from tui.commands.sweep.report import SweepView
from tui.commands.tune import SWEEP_ROUNDS, tune

VIEW = SweepView()


@writes_json
def sweep(config: Config) -> ExitStatus:
    names = named_sides(config)
    if len(names) != 1 or not ranks(config):
        return run_duel(config, names, *plans_of_sweep(config))
    return tune(config, names)


def plans_of_sweep(config: Config) -> list[Plan]:
    """The same sides at each value of one setting: of several, the last."""
    if not config.over:
        raise UsageError("A sweep needs a setting to vary.", "Give --over, as in --over concurrency=1,2,4.")
    if key := next((key for key, _ in config.over if is_start_setting(key)), None):
        raise set_at_start(key, "so a sweep over it takes exactly one side")
    # To ask for a figure is to ask for a verdict on it, which three rounds cannot give.
    first = run_plan(config, "auto" if config.source("on").origin == "flag" and config.on else SWEEP_ROUNDS)
    *others, (key, values) = config.over
    if others:
        notice = Failure(f"Only {key} is varied, as a sweep of several sides takes one --over.", "Name one side.")
        first = replace(first, notices=(*first.notices, notice))
    document = replace(find_workload("document", config.system, config.raw), max_tokens=64)
    return sweep_plans(first, key, values, first.workload if first.workload and first.workload.tokens else document)


def ranks(config: Config) -> bool:
    """Whether a sweep of one side looks for the best combination."""
    loads = [key for key, _ in config.over if is_load(key)]
    if loads and len(config.over) > 1:
        raise UsageError(f"{loads[0]} cannot be combined with another --over.", "Sweep over it on its own.")
    return bool(config.over) and not loads
