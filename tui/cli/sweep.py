"""`llmduel sweep`: the sides at each value of a setting, or one side's best combination of settings."""

import sys

from backends.analysis.best import FORWARDS
from backends.config.loading import Config
from backends.config.plans import best_sweep, plans_of_sweep, ranks
from backends.config.sides import named_sides, targets
from backends.duel.best import BestSweep
from backends.duel.comparison import Comparison
from backends.launch.launcher import spec_of
from backends.model.errors import ExitStatus
from tui.cli.cache import fetch_missing
from tui.cli.results import writes_json
from tui.cli.run import run_duel, run_job
from tui.cli.sides import confirm
from tui.wording import plural


@writes_json
def sweep(config: Config) -> ExitStatus:
    names = named_sides(config)
    if len(names) != 1 or not ranks(config):
        return run_duel(config, names, *plans_of_sweep(config))
    target = targets(config, names, confirm)["a"]
    fetch_missing(list(filter(None, map(spec_of, best_sweep(config, target).targets))))
    # Only a build that is installed can say how it spells each setting.
    job = best_sweep(config, target)
    print(_forecast(job, config.one_at_a_time), file=sys.stderr)
    return run_job(config, Comparison({"a": job.targets[0]}, config.timeouts, save=not config.no_save), job)


def _forecast(job: BestSweep, one_at_a_time: bool) -> str:
    count = len(job.targets)
    if count == 1:
        return f"1 combination, so nothing to rank: {plural(job.starts(1), 'start')}."
    passes = len(FORWARDS) if count > 2 else 2
    said = f"{count} combinations in {'2 to ' * (passes > 2)}{passes} passes, then a duel of the best two"
    if not (most := job.starts(passes)):
        return f"{said}. No start is needed."
    if most == 1 and not one_at_a_time:
        return f"{said}: 1 start."
    later = "about 1 a round" if one_at_a_time else "up to 2"
    return f"{said}: up to {plural(most, 'start')} to rank, and {later} to confirm."
