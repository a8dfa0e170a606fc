"""The commands. Each imports what it alone needs, so that `run` never loads the screen."""

import argparse
import asyncio
import sys

from backends.analysis.state import Duel
from backends.clients.detect import USUAL_PORTS, discover
from backends.duel.planner import Planner
from backends.errors import BackendError, UsageError
from backends.events import Messages
from backends.texts import CHAT_PROMPT
from tui.cli import choices, outcome
from tui.cli.config import Config, load_config
from tui.cli.context import run_context
from tui.cli.headless import run_headless
from tui.cli.statuses import Status
from tui.reports.json_report import json_report

_NAME_SERVERS = "Give two, as in `llmduel run ollama llama.cpp`; set a and b in llmduel.toml; or try `llmduel demo`."


def dispatch(arguments: argparse.Namespace) -> Status:
    config = load_config(arguments, use_files=arguments.command != "demo")
    outcome.check_json_file(config)
    try:
        if arguments.command == "demo":
            return _demo(config)
        if arguments.command == "context":
            return run_context(config, arguments.sides or choices.named_sides(config))
        return _compare(config, on_screen=arguments.command != "run" and _has_terminal(config))
    except (BackendError, KeyboardInterrupt):
        outcome.write_json(config, json_report(Duel()))
        raise


def _has_terminal(config: Config) -> bool:
    """The screen reads keys from standard input, and draws on standard error."""
    shown = sys.stdout.isatty() or config.get("json") == "-"
    return shown and sys.stderr.isatty() and bool(sys.stdin) and sys.stdin.isatty() and config.get("prompt_file") != "-"


def _compare(config: Config, on_screen: bool) -> Status:
    names = choices.named_sides(config)
    if not on_screen:
        if names is None:
            raise UsageError("No servers are named.", _NAME_SERVERS)
        return _headless(config, names, choices.given_prompt(config, CHAT_PROMPT))
    messages = choices.given_prompt(config)
    if names is None:
        from tui.app import PickerApp

        picked = PickerApp(asyncio.run(discover(config.get("ports", USUAL_PORTS)))).run()
        if picked is None:
            return Status.DONE
        if not picked:
            return _demo(Config(overrides=config.overrides))
        names = picked
    return _screen(config, names, messages)


def _demo(config: Config) -> Status:
    from backends.launch.demo import OVERFLOW_PROMPT, demo_servers
    from tui.cli.demo import prepare_demo

    messages = choices.given_prompt(config, CHAT_PROMPT)
    prepare_demo()
    with demo_servers() as names:
        if not _has_terminal(config):
            return _headless(config, names, messages)
        return _screen(config, names, messages, first_warmup=1, overflow_prompt=OVERFLOW_PROMPT)


def _headless(config: Config, names: list[str], messages: Messages) -> Status:
    plan = choices.plan(config, messages, rounds="auto", warmup=1)
    return run_headless(config, choices.new_session(config, names), plan)


def _screen(
    config: Config, names: list[str], messages: Messages, first_warmup: int = 0, overflow_prompt: str = ""
) -> Status:
    from tui.app import DuelApp
    from tui.screens.duel import DuelScreen

    duel = Duel()
    with choices.new_session(config, names) as session:
        first = choices.plan(config, messages, rounds=1, warmup=first_warmup) if messages else None
        planner = Planner(choices.plan(config, (), rounds=1, warmup=0), config.get("system"))
        app = DuelApp(DuelScreen(session, duel, planner, first, overflow_prompt))
        app.run()
    for event in session.take():
        duel.apply(event)
    status = outcome.conclude(
        config, duel if duel.started else app.live.cleared, interrupted=app.return_code == Status.INTERRUPTED
    )
    return Status.BACKEND_FAILED if app.return_code == 1 else status
