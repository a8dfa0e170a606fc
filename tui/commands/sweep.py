"""`llmduel sweep`: chooses the kind of sweep from its keys and its sides."""

from backends.commands.depth.part import DEPTH
from backends.commands.sweep.grid import is_load
from backends.config.loading import Config
from backends.config.sides import is_started, named_sides
from backends.model.errors import ExitStatus, UsageError
from backends.model.setup import SetupKey
from tui.cli.results import writes_json
from tui.commands.depth import depth
from tui.commands.fit import asks_what_fits, fit
from tui.commands.grid import grid
from tui.commands.grid.report import SweepView
from tui.commands.tune import tune

VIEW = SweepView()


@writes_json
def sweep(config: Config) -> ExitStatus:
    if not config.over:
        raise UsageError("A sweep needs a setting to vary.", "Give --over, as in --over concurrency=1,2,4.")
    names = named_sides(config)
    if any(key == DEPTH for key, _ in config.over):
        return depth(config, names)
    if asks_what_fits(config):
        return fit(config, names)
    if len(names) == 1 and _has_a_best(config, names[0]):
        return tune(config, names)
    return grid(config, names)


def _has_a_best(config: Config, name: str) -> bool:
    """Whether one side's combinations can be ranked. Different work cannot, nor can the models of a running server."""
    keys = [key for key, _ in config.over]
    if SetupKey.MODEL in keys and not is_started(config, name):
        return False
    return not any(map(is_load, keys))
