"""What every comparing command does at the end: the JSON, and the exit status."""

import os
import sys
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from backends.analysis.gate import conditions_held
from backends.analysis.state import Duel
from backends.errors import UsageError
from tui.cli import choices
from tui.cli.config import Config
from tui.cli.statuses import Status
from tui.reports.json_report import json_report
from tui.wording import harmless


def check_json_file(config: Config) -> None:
    """Before the duel, so that its result is not lost to a typing error."""
    if (name := config.get("json")) in (None, "-"):
        return
    path = Path(name)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK) or not path.parent.is_dir():
        raise UsageError(f"Cannot write {name}.", "Give --json a file in a folder that exists and is writable.")
    prompt_file = Path(config.get("prompt_file", "-"))
    if path.is_file() and prompt_file.is_file() and path.samefile(prompt_file):
        raise UsageError(f"--json would overwrite the prompt file {name}.", "Give it another name.")


def write_json(config: Config, report: bytes) -> None:
    if (name := config.get("json")) is None:
        return
    if name != "-":
        try:
            Path(name).write_bytes(report)
            return
        except OSError as error:
            print(f"llmduel: cannot write {name}: {error.strerror}. The JSON follows.", file=sys.stderr)
    sys.stdout.buffer.write(report)
    sys.stdout.buffer.flush()


def report(
    config: Config, duel: Duel, result: RenderableType, interrupted: bool, recording: Path | None = None
) -> Status:
    console = Console(stderr=config.get("json") == "-", highlight=False)
    try:
        console.print(result)
        if recording:
            console.print(Text(f"Recorded in {recording}", "dim"), soft_wrap=True)
    finally:
        # A reader that has gone away, as `head` does, must not cost the JSON file.
        status = conclude(config, duel, interrupted)
    return status


def conclude(config: Config, duel: Duel, interrupted: bool) -> Status:
    write_json(config, json_report(duel))
    if interrupted:
        return Status.INTERRUPTED
    failures = [
        *(run.failed for part in duel.parts for run in part.runs),
        *(survey.failure for survey in duel.surveys.values()),
    ]
    if any(failures) or (duel.ended and duel.ended.failure):
        return Status.BACKEND_FAILED
    if held := conditions_held(duel, choices.fail_on(config)):
        for condition, seen in held.items():
            print(harmless(f"Failed on {condition}: {seen}"), file=sys.stderr)
        return Status.CONDITION_HELD
    return Status.DONE
