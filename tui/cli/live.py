"""`llmduel A B`, `demo` and `replay`: the live screen. It is imported only once there is a terminal for it."""

import asyncio
import gc
import os
import sys
from collections.abc import Sequence

from backends.config.loading import Config, load_keys
from backends.config.plans import empty_plan, opening_plan, run_plan
from backends.config.side_editor import SideEditor
from backends.config.sides import named_sides
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from backends.engines.detect import USUAL_PORTS, discover
from backends.history import library
from backends.history.damage import refusing_damage
from backends.launch.demo import OVERFLOW_PROMPT, demo_specs
from backends.launch.spec import LaunchSpec
from backends.model.errors import ExitStatus
from backends.prompts.builtin import CHAT_PROMPT
from backends.system.http import load_httpx
from tui.cli.output import PlainConsole
from tui.cli.results import conclude, writes_json
from tui.cli.sides import new_comparison
from tui.cli.startup import imports_without_gc
from tui.wording import escape_controls


@writes_json
def live(config: Config) -> ExitStatus:
    names = named_sides(config)
    if not has_terminal(config):
        return _without_screen(config, names)
    config = config if names else config.for_typed_sides()
    first = opening_plan(config, rounds=1, warmup=0)
    if not names:
        from tui.app import PickerApp

        servers = asyncio.run(discover(USUAL_PORTS if config.ports is None else config.ports))
        picked = PickerApp(servers, load_keys()).run()
        if picked is None:
            return ExitStatus.DONE
        if not (names := picked):
            return _demo(config.without_files())
    return _on_screen(config, names, first)


def _demo(config: Config) -> ExitStatus:
    if not has_terminal(config):
        return _without_screen(config, demo_specs())
    return _on_screen(config, demo_specs(), opening_plan(config, 1, 1, CHAT_PROMPT), OVERFLOW_PROMPT)


demo = writes_json(_demo)


def replay(config: Config) -> ExitStatus:
    path = library.find_recording(next(iter(config.operands), None))
    if not has_terminal(config):
        from tui.reports.terminal import closing_table

        _, experiment = library.load(path)
        experiment.private = config.no_text
        with refusing_damage(path):
            PlainConsole().print(closing_table(experiment, piped=True), crop=False)
        return ExitStatus.DONE
    from tui.app import DuelApp
    from tui.screens.replay import open_recording

    app = DuelApp(open_recording(path, config.speed), load_keys(), config.no_text)
    app.run()
    return ExitStatus.BACKEND_FAILED if app.return_code == 1 else ExitStatus.DONE


def has_terminal(config: Config) -> bool:
    """The screen reads keys from standard input, and draws on standard error."""
    draws = (sys.stdout.isatty() or config.json == "-") and sys.stderr.isatty()
    return draws and bool(sys.stdin) and sys.stdin.isatty() and "-" not in (config.prompt_file, config.workload)


def _without_screen(config: Config, names: Sequence[str | LaunchSpec]) -> ExitStatus:
    from tui.cli.jobs import run_duel

    return run_duel(config, names, run_plan(config))


def _on_screen(config: Config, names: Sequence[str | LaunchSpec], first: Plan | None, overflow: str = "") -> ExitStatus:
    # Textual repaints only what has changed, but a key waits for its next frame.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    keys = load_keys()
    planner = Planner(empty_plan(config, rounds=1, warmup=0), config.system)
    with new_comparison(config, names) as comparison:
        # Meanwhile the timing process starts, on another core.
        with imports_without_gc():
            from tui.app import DuelApp
            from tui.screens.duel import DuelScreen

            load_httpx()
        screen = DuelScreen(comparison, planner, SideEditor(config, names, comparison.targets), first, overflow, config)
        # Until the screen is up.
        gc.disable()
        (app := DuelApp(screen, keys, config.no_text)).run()
    if screen.copied:
        print(escape_controls(screen.copied.text, keep_tabs=True), file=sys.stderr)
    experiment = comparison.experiment if comparison.duel.started else screen.cleared
    status = conclude(config, experiment, interrupted=app.return_code == ExitStatus.INTERRUPTED)
    return ExitStatus.BACKEND_FAILED if app.return_code == 1 else status
