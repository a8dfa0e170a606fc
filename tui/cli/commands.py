"""The commands. Each imports what it alone needs, so that `run` never loads the screen."""

import argparse
import asyncio
import os
import sys
from collections.abc import Sequence

from rich.console import Console

from backends.analysis.state import Duel
from backends.duel.plan import Plan
from backends.duel.planner import Planner
from backends.engines.detect import USUAL_PORTS, discover
from backends.launch.demo import OVERFLOW_PROMPT, demo_specs
from backends.launch.launcher import LaunchSpec
from backends.model.errors import BackendError, ExitStatus, UsageError
from backends.prompts.builtin import CHAT_PROMPT
from tui.cli import choices, outcome
from tui.cli.config import Config, load_config
from tui.cli.imports import imports_without_gc
from tui.cli.lineup import SideEditor
from tui.cli.parser import COMMANDS
from tui.cli.sides import named_sides
from tui.reports.json_report import json_report
from tui.reports.terminal import closing_table

_NAME_SERVERS = "Give two, as in `llmduel run ollama llama.cpp`; set a and b in llmduel.toml; or try `llmduel demo`."


def dispatch(arguments: argparse.Namespace) -> ExitStatus:
    command, name = arguments.command, next(iter(arguments.operands), None)
    config = load_config(arguments, use_files=COMMANDS[command].takes_sides)
    if command == "replay":
        return _replay(config, name)
    if command in ("history", "report", "cache"):
        from tui.cli import kept

        if command == "history":
            kept.history(config, arguments.operands)
        elif command == "report":
            kept.report(config, name)
        else:
            kept.cache(config)
        return ExitStatus.DONE
    outcome.check_json_file(config)
    if command == "doctor":
        from tui.cli.doctor import run_doctor

        return run_doctor(config, arguments.sides or named_sides(config))
    try:
        if command == "demo":
            return _demo(config)
        if command == "context":
            from tui.cli.context import run_context

            return run_context(config, arguments.sides or named_sides(config))
        if command == "sweep":
            return _sweep(config)
        return _compare(config, on_screen=command != "run" and _has_terminal(config))
    except (BackendError, KeyboardInterrupt):
        outcome.write_json(config, json_report(Duel()))
        raise


def _replay(config: Config, name: str | None) -> ExitStatus:
    from backends.recordings import library

    path = library.find_recording(name)
    events, duel = library.load(path)
    if not _has_terminal(config):
        Console(highlight=False).print(closing_table(duel))
        return ExitStatus.DONE
    from tui.app import DuelApp
    from tui.screens.replay import ReplayScreen

    (app := DuelApp(ReplayScreen(path.stem, events, config.get("speed", 1)))).run()
    return ExitStatus.BACKEND_FAILED if app.return_code == 1 else ExitStatus.DONE


def _sweep(config: Config) -> ExitStatus:
    plans = choices.sweep(config)
    if (names := named_sides(config)) is None:
        raise UsageError("No servers are named.", _NAME_SERVERS)
    return _headless(config, names, *plans)


def _headless(config: Config, names: Sequence[str | LaunchSpec], *plans: Plan) -> ExitStatus:
    from tui.cli.headless import run_headless

    return run_headless(config, choices.new_comparison(config, names), *plans)


def _has_terminal(config: Config) -> bool:
    """The screen reads keys from standard input, and draws on standard error."""
    shown = sys.stdout.isatty() or config.get("json") == "-"
    return (
        shown
        and sys.stderr.isatty()
        and bool(sys.stdin)
        and sys.stdin.isatty()
        and "-" not in (config.get("prompt_file"), config.get("workload"))
    )


def _opening_plan(config: Config, on_screen: bool, demo: bool) -> Plan | None:
    if not on_screen:
        return choices.opening_plan(config, "auto", 1, CHAT_PROMPT)
    return choices.opening_plan(config, 1, int(demo), CHAT_PROMPT if demo else "")


def _compare(config: Config, on_screen: bool) -> ExitStatus:
    names, first = named_sides(config), _opening_plan(config, on_screen, demo=False)
    if names is None and not on_screen:
        raise UsageError("No servers are named.", _NAME_SERVERS)
    if names is None:
        from tui.app import PickerApp

        if (names := PickerApp(asyncio.run(discover(config.get("ports", USUAL_PORTS)))).run()) is None:
            return ExitStatus.DONE
        if not names:
            return _demo(Config(overrides=config.overrides))
    return _duel(config, names, first, on_screen)


def _demo(config: Config) -> ExitStatus:
    on_screen = _has_terminal(config)
    return _duel(config, demo_specs(), _opening_plan(config, on_screen, demo=True), on_screen, OVERFLOW_PROMPT)


def _duel(
    config: Config, names: Sequence[str | LaunchSpec], first: Plan | None, on_screen: bool, overflow_prompt: str = ""
) -> ExitStatus:
    if first and not on_screen:
        return _headless(config, names, first)
    # Textual repaints only what has changed, but a key waits for its next frame.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    with imports_without_gc():
        from tui.app import DuelApp
        from tui.screens.duel import DuelScreen

    planner = Planner(choices.plan(config, rounds=1, warmup=0), config.get("system"))
    with choices.new_comparison(config, names) as comparison:
        app = DuelApp(
            live := DuelScreen(
                comparison, planner, SideEditor(config, names, comparison.targets), first, overflow_prompt
            )
        )
        app.run()
    status = outcome.conclude(
        config,
        comparison.duel if comparison.duel.started else live.cleared,
        interrupted=app.return_code == ExitStatus.INTERRUPTED,
    )
    return ExitStatus.BACKEND_FAILED if app.return_code == 1 else status
