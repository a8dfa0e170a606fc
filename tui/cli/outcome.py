"""What every comparing command does at the end: the JSON, and the exit status."""

import os
import sys
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

from backends.analysis.fail_on import conditions_held, conditions_unchecked
from backends.analysis.state import Duel
from backends.model.errors import ExitStatus, UsageError
from backends.model.observations import Failure
from backends.system.files import write_whole
from tui.cli import choices
from tui.cli.config import Config
from tui.cli.trust import check_result_file
from tui.reports.json_report import json_report
from tui.wording import escape_controls


def check_json_file(config: Config) -> None:
    """Before the duel, so that its result is not lost to a typing error."""
    if (name := config.get("json")) in (None, "-"):
        return
    check_result_file(name, config.source("json"))
    path = Path(name)
    place = path if os.path.exists(path) else path.parent
    if os.path.isdir(path) or not os.access(place, os.W_OK) or not os.path.isdir(path.parent):
        raise UsageError(f"Cannot write {name}.", "Give --json a file in a folder that exists and is writable.")
    prompt_file = Path(config.get("prompt_file", "-"))
    if os.path.isfile(path) and os.path.isfile(prompt_file) and path.samefile(prompt_file):
        raise UsageError(f"--json would overwrite the prompt file {name}.", "Give it another name.")


def write_json(config: Config, report: bytes) -> ExitStatus:
    if (name := config.get("json")) is None:
        return ExitStatus.DONE
    if name != "-":
        try:
            write_whole(Path(name), report)
            return ExitStatus.DONE
        except BrokenPipeError:
            return ExitStatus.DONE
        except OSError as error:
            print(
                escape_controls(f"llmduel: cannot write {name}: {error.strerror}. The JSON follows."), file=sys.stderr
            )
    sys.stdout.buffer.write(report)
    sys.stdout.buffer.flush()
    return ExitStatus.DONE if name == "-" else ExitStatus.BACKEND_FAILED


def report(
    config: Config, duel: Duel, result: RenderableType, interrupted: bool, recording: Path | None = None
) -> ExitStatus:
    console = Console(stderr=config.get("json") == "-", highlight=False)
    try:
        console.print(result)
        if recording:
            console.print(Text(f"Recorded in {recording}", "dim"), soft_wrap=True)
    finally:
        # A terminal that has gone away must not cost the JSON file.
        status = conclude(config, duel, interrupted)
    return status


def conclude(config: Config, duel: Duel, interrupted: bool) -> ExitStatus:
    for condition, reason in conditions_unchecked(duel, choices.fail_on(config)).items():
        duel.notices.append(notice := Failure(f"--fail-on {condition} was not checked", detail=f"{reason}."))
        print(escape_controls(f"llmduel: warning: {notice.message}"), file=sys.stderr)
    return max(write_json(config, json_report(duel)), _status(config, duel, interrupted))


def _status(config: Config, duel: Duel, interrupted: bool) -> ExitStatus:
    if interrupted:
        return ExitStatus.INTERRUPTED
    failures = [
        *(run.failed for part in duel.parts for run in part.runs),
        *(survey.failure for survey in duel.context_reports.values()),
    ]
    if any(failures) or (duel.ended and duel.ended.failure):
        return ExitStatus.BACKEND_FAILED
    if held := conditions_held(duel, choices.fail_on(config)):
        for condition, seen in held.items():
            print(escape_controls(f"Failed on {condition}: {seen}"), file=sys.stderr)
        return ExitStatus.CONDITION_HELD
    return ExitStatus.DONE
