"""`llmduel bisect`."""

import contextlib
import sys
from dataclasses import replace

from msgspec import structs

from backends.commands.bisect.job import bisect_job
from backends.commands.bisect.search import bisection, bounds, steps_needed
from backends.commands.bisect.steps import BisectPart, BisectStep, Search
from backends.config.fingerprint import fingerprint
from backends.config.invocation import invocation_of
from backends.config.loading import Config, new_layer
from backends.config.plans import run_plan
from backends.duel.comparison import Comparison
from backends.duel.plan import Plan
from backends.duel.stopping import FEWEST_FOR_A_VERDICT
from backends.history import library
from backends.launch.commits import is_url
from backends.model.errors import ExitStatus, LlmduelError, UsageError
from backends.model.requests import SIDES
from backends.model.step import Step
from backends.system.files import cache_folder
from tui.cli.cache import fetch_missing
from tui.cli.jobs import run_job
from tui.cli.results import writes_json
from tui.cli.sides import confirm
from tui.commands.bisect.candidates import Candidates, candidates
from tui.commands.bisect.report import BisectView
from tui.commands.quality import quality_plan
from tui.wording import plural

_FAILURE_ROUNDS = 3
VIEW = BisectView()


@writes_json
def bisect(config: Config) -> ExitStatus:
    config = config if config.on else config.with_layers([new_layer("file", on=("slower",)), *config.layers])
    plan = bisect_plan(config)
    if config.git and is_url(config.git):
        print(f"Downloading the repository into {cache_folder() / 'commits'}.", file=sys.stderr)
    found = candidates(config, confirm)
    key = search_key(config, found, plan)
    search = Search(
        ",".join(config.on), found.builds, config.tolerance, key, () if config.fresh else unfinished_search(key)
    )
    print(_forecast(search, found), file=sys.stderr)
    ends = [found.spec(0)] if search.earlier else [found.spec(0), found.spec(-1)]
    if fetch_missing([spec for spec in ends if spec]):
        # The model may have arrived only now.
        search = structs.replace(search, key=search_key(config, found, plan))
    comparison = Comparison(dict.fromkeys(SIDES[:2], found.server(0)), config.timeouts, save=not config.no_save)
    comparison.invocation = invocation_of(config, _pinned(config, found))
    return run_job(config, comparison, bisect_job(search, found.server, plan))


def search_key(config: Config, found: Candidates, plan: Plan) -> str:
    return fingerprint(config, found.named, found.builds, plan.prompts)


def unfinished_search(key: str) -> tuple[BisectStep, ...]:
    """The steps of the latest recording of this search, unless that came to an answer."""

    def is_this_search(first: Step) -> bool:
        return isinstance(first, BisectPart) and first.search is not None and first.search.key == key

    if recording := library.latest_beginning_with(is_this_search):
        return bisection(recording[1].parts).to_go_on_from
    return ()


def _forecast(search: Search, found: Candidates) -> str:
    good, bad = bounds(search.earlier, len(search.builds))
    steps = steps_needed(good, bad)
    left = f"up to {plural(steps, 'step')} and a confirmation" if steps else "a confirmation"
    said = f"{len(search.builds):,} builds: the two ends, then {left}."
    if search.earlier:
        said = f"Going on with an unfinished search, which needs {left}. --fresh starts it over."
    spec = found.spec((good + bad) // 2)
    if spec and spec.commit:
        ends = 0 if search.earlier else 2
        commits = f"up to {plural(steps + ends, 'commit')}"
        return f"{said}\nThat builds {commits}, each in a folder of its own under {spec.commit.repository.folder}."
    # The ends are listed when they are fetched. Releases that lie near each other have much the same size.
    missing = (each.build for each in map(found.spec, range(good + 1, bad)) if each and each.build)
    if build := next((build for build in missing if not build.installed), None):
        with contextlib.suppress(LlmduelError):
            size_mb = sum(download.size_bytes for download in build.missing_downloads()) / 1e6
            return (
                f"{said}\nEach step may download a build of about {size_mb:,.0f} MB: {steps * size_mb:,.0f} MB in all."
            )
    return said


def _pinned(config: Config, found: Candidates) -> list[str]:
    """The operands, with ends that will mean the same builds tomorrow."""
    operands = list(config.operands)
    if len(operands) == 2:
        for place, build in enumerate((found.builds[0], found.builds[-1])):
            name, mark, model = operands[place].partition("#")
            if config.git or name not in config.backends:
                operands[place] = build.name if config.git else build.name + mark + model
    return operands


def bisect_plan(config: Config) -> Plan:
    test = ",".join(config.on)
    unused = ("rounds", "warmup", "cache") if test == "quality" else ("prompts",)
    if given := [name for name in unused for layer in config.layers if layer.origin == "flag" and name in layer.given]:
        count = "--prompts" if test == "quality" else "--rounds"
        raise UsageError(f"--on {test} does not use --{given[0]}.", f"Leave it out. {count} sets a step's length.")
    if test == "quality":
        return quality_plan(config)
    plan = replace(run_plan(config, _FAILURE_ROUNDS if test == "fails" else "auto"), mode="alternating", noise=False)
    if test == "fails":
        return replace(plan, cool_to="off", rounds=plan.rounds or max(_FAILURE_ROUNDS, len(plan.prompts)))
    if plan.rounds and plan.rounds < FEWEST_FOR_A_VERDICT:
        raise UsageError(
            f"A verdict takes at least {FEWEST_FOR_A_VERDICT} rounds, and --rounds is {plan.rounds}.",
            "Give --rounds auto, which gives each step as many as it needs.",
        )
    return plan
