"""`llmduel run`: one plain duel."""

from backends.config.loading import Config
from backends.config.plans import run_plan
from backends.config.sides import named_sides
from backends.model.errors import ExitStatus
from tui.cli.jobs import run_duel
from tui.cli.results import writes_json


@writes_json
def run(config: Config) -> ExitStatus:
    return run_duel(config, named_sides(config), run_plan(config))
