"""`llmduel explain` with one side."""

from collections.abc import Sequence
from dataclasses import replace

from backends.analysis.speed.figures import TTFT
from backends.commands.diagnose.job import diagnosis_job
from backends.config.loading import Config, new_layer
from backends.config.plans import run_plan
from backends.model.errors import ExitStatus, UsageError
from tui.cli.jobs import run_job
from tui.cli.sides import new_comparison
from tui.commands.diagnose.report import DiagnosisView

VIEW = DiagnosisView()


def diagnose(config: Config, names: Sequence[str]) -> ExitStatus:
    if config.on and config.source("on").origin == "flag":
        raise UsageError("With one side, explain looks at decode and prefill.", "Leave out --on, or give two sides.")
    plan = run_plan(config.with_layers([*config.layers, new_layer(on=("slower",))]))
    on = tuple(figure for figure in plan.on if figure is not TTFT)
    plan = replace(plan, on=on, mode="alternating", noise=False)
    return run_job(config, new_comparison(config, names), diagnosis_job(plan))
