"""`llmduel quality`."""

from collections.abc import Iterable
from dataclasses import replace

from backends.commands.quality.job import quality_job
from backends.config.loading import Config
from backends.config.plans import empty_plan, opening_plan
from backends.config.sides import named_sides
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.target import Target
from backends.launch.variants import weights_of
from backends.model.errors import ExitStatus, UsageError
from backends.model.requests import Prompt
from backends.prompts.builtin import CHAT_PROMPT, RAW_ENDING
from backends.prompts.text import compose
from backends.prompts.workloads import Workload
from tui.cli.jobs import run_job
from tui.cli.results import writes_json
from tui.cli.sides import new_comparison
from tui.commands.quality.report import QualityView
from tui.reports.view import BEFORE_QUALITY

_SPEED_ROUNDS = 5
"""The fewest that give several sides an interval."""
VIEW = QualityView()


@writes_json
def quality(config: Config) -> ExitStatus:
    if len(names := named_sides(config)) < 2:
        raise UsageError(
            f"quality compares each side with A, so it takes two sides or more, and got {len(names)}.",
            "Name the one that you trust first, as in `llmduel quality llama.cpp@9222#q8.gguf llama.cpp@9222#q4.gguf`.",
        )
    check, comparison = quality_job(quality_plan(config)), new_comparison(config, names)
    timed = speed_plan(config, comparison.targets.values())

    async def job(controller: Controller) -> None:
        if not (timed and (await controller.compare(timed, more=True)).over):
            await check(controller)

    return run_job(config, comparison, job)


def quality_plan(config: Config) -> Plan:
    """With no prompt, the check sends its own."""
    plan = opening_plan(config, 1, 0) if config.prompt_source.given else None
    return replace(plan or empty_plan(config, 1, 0), rounds=config.prompts, mode="alternating", noise=False)


def speed_plan(config: Config, sides: Iterable[Target]) -> Plan | None:
    """The timed duel before a quality check: if --rounds asks for one, or the sides have different weights."""
    if not config.rounds and len({weights_of(each) or each.model for each in sides} - {None, ""}) < 2:
        return None
    prompt = compose(Prompt(), CHAT_PROMPT + RAW_ENDING * config.raw, config.system)
    # The history knows a recording by its first duel.
    workload = Workload(BEFORE_QUALITY, (prompt,), max_tokens=64)
    return replace(empty_plan(config, _SPEED_ROUNDS, 1), workload=workload, mode="alternating", noise=False)
