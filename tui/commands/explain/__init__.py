"""`llmduel explain`."""

from backends.commands.explain.job import explain_job
from backends.config.loading import Config
from backends.config.plans import run_plan
from backends.config.sides import named_sides
from backends.model.errors import ExitStatus, UsageError
from tui.cli.jobs import run_job
from tui.cli.results import writes_json
from tui.cli.sides import new_comparison
from tui.commands.diagnose import diagnose
from tui.commands.explain.report import ExplainView

VIEW = ExplainView()


@writes_json
def explain(config: Config) -> ExitStatus:
    names = named_sides(config)
    if len(names) == 1:
        return diagnose(config, names)
    if len(names) != 2:
        raise UsageError(
            f"explain takes one side or two, and got {len(names)}.",
            "Name one server, as in `llmduel explain ollama#qwen3:8b`, or two.",
        )
    plan = run_plan(config)
    if plan.mode == "parallel" or plan.noise:
        raise UsageError("explain runs two sides in turn.", "Give --mode alternating, and leave out noise.")
    return run_job(config, new_comparison(config, names), explain_job(plan))
