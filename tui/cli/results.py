"""What every comparing command does at the end: the table, the JSON, and the exit status."""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from rich.console import Console
from rich.text import Text

from backends.analysis.experiment import Experiment
from backends.commands import command_of, conditions_held, conditions_unchecked
from backends.config.loading import Config
from backends.config.outputs import refuse_overwriting
from backends.config.trust import check_result_file
from backends.duel.comparison import Comparison
from backends.model.errors import BackendError, ExitStatus, Failure, UsageError
from backends.system.files import write_whole
from tui.cli.output import PlainConsole
from tui.reports.privacy import redacted
from tui.wording import escape_controls


def writes_json(command: Callable[[Config], ExitStatus]) -> Callable[[Config], ExitStatus]:
    """Only wrong usage may end such a command with no JSON written."""

    def guarded(config: Config) -> ExitStatus:
        check_json_file(config)
        try:
            return command(config)
        except (BackendError, KeyboardInterrupt):
            _write_result(config, Experiment(config.sides) if config.sides and not config.noise else Experiment())
            raise

    return guarded


def check_json_file(config: Config) -> None:
    """Before the duel, so that its result is not lost to a typing error."""
    if (name := config.json) is None or name == "-":
        return
    check_result_file(name, config.source("json").file)
    path = Path(name)
    place = path if os.path.exists(path) else path.parent
    if os.path.isdir(path) or not os.access(place, os.W_OK) or not os.path.isdir(path.parent):
        raise UsageError(f"Cannot write {name}.", "Give --json a file in a folder that exists and is writable.")
    refuse_overwriting("--json", name, config)


def write_json(config: Config, report: bytes) -> ExitStatus:
    if (name := config.json) is None:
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


def _write_result(config: Config, experiment: Experiment) -> ExitStatus:
    from tui.reports.json_report import json_report

    return write_json(config, json_report(experiment)) if config.json else ExitStatus.DONE


def result_console(config: Config) -> Console:
    """Standard output, unless the JSON goes there."""
    return PlainConsole(stderr=config.json == "-")


def close(config: Config, comparison: Comparison, interrupted: bool) -> ExitStatus:
    """Prints the table and where it is recorded, and concludes."""
    from tui.reports.terminal import closing_table

    console, comparison.experiment.private = result_console(config), config.no_text
    try:
        console.print(closing_table(comparison.experiment, piped=not console.is_terminal), crop=False)
        if comparison.recorder and comparison.recorder.path:
            console.print(Text(f"Recorded in {comparison.recorder.path}", "dim"), soft_wrap=True)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        # A terminal that has gone away must not cost the JSON file.
        status = conclude(config, comparison.experiment, interrupted)
    return status


def conclude(config: Config, experiment: Experiment, interrupted: bool) -> ExitStatus:
    experiment.private = config.no_text
    unchecked = conditions_unchecked(redacted(experiment), config.fail_on)
    for condition, gap in unchecked.items():
        how = "could not be checked" if gap.fails else "was inconclusive"
        notice = Failure(f"--fail-on {condition} {how}", detail=f"{gap.reason}.")
        experiment.duel.notices.append(notice)
        _warn(f"llmduel: {notice.message}" if gap.fails else f"llmduel: warning: {notice.message}")
    unchecked_status = ExitStatus.CONDITION_HELD if any(gap.fails for gap in unchecked.values()) else ExitStatus.DONE
    return max(_write_result(config, experiment), _status(config, experiment, interrupted), unchecked_status)


def _warn(text: str) -> None:
    """A terminal that has gone away must cost neither the JSON nor the exit status."""
    with contextlib.suppress(OSError):
        print(escape_controls(text), file=sys.stderr)


def _status(config: Config, experiment: Experiment, interrupted: bool) -> ExitStatus:
    if interrupted:
        return ExitStatus.INTERRUPTED
    ended = experiment.duel.ended
    if command_of(experiment).failed(experiment) or (ended and ended.failure):
        return ExitStatus.BACKEND_FAILED
    if held := conditions_held(redacted(experiment), config.fail_on):
        for condition, seen in held.items():
            # A bare "A" would read as the article.
            _warn(f"Failed on {condition}: {'side ' if seen.startswith('A ') else ''}{seen}")
        return ExitStatus.CONDITION_HELD
    return ExitStatus.DONE
