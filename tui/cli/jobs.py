"""Runs a command's job without the screen: progress on standard error, then a table."""

from collections.abc import Sequence

from backends.config.invocation import invocation_of
from backends.config.loading import Config
from backends.duel.comparison import Comparison, Job, duel_job
from backends.duel.plan import Plan
from backends.launch.spec import LaunchSpec
from backends.model.errors import ExitStatus, UsageError
from backends.system.http import load_httpx
from tui.cli.progress import ProgressDisplay
from tui.cli.results import close
from tui.cli.sides import new_comparison
from tui.cli.startup import imports_without_gc

_NAME_SERVERS = (
    "Give one to eight, as in `llmduel run ollama llama.cpp`; set a and b in llmduel.toml; or try `llmduel demo`."
)


def require_sides(names: Sequence[str | LaunchSpec]) -> None:
    if not names:
        raise UsageError("No servers are named.", _NAME_SERVERS)


def run_duel(config: Config, names: Sequence[str | LaunchSpec], plan: Plan) -> ExitStatus:
    require_sides(names)
    return run_job(config, new_comparison(config, names), duel_job(plan))


def run_job(config: Config, comparison: Comparison, job: Job) -> ExitStatus:
    comparison.experiment.private = config.no_text
    comparison.invocation = comparison.invocation or invocation_of(config)
    with comparison:
        # While the timing process starts.
        with imports_without_gc():
            load_httpx()
        with ProgressDisplay(comparison, config.verbose) as progress:
            progress.follow(job)
    return close(config, comparison, progress.interrupted)
