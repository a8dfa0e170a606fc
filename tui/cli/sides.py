"""Gets the sides ready from a terminal: asks what this folder's llmduel.toml may do, and downloads what is missing."""

import sys
from collections.abc import Sequence

from backends.config.loading import Config
from backends.config.sides import targets
from backends.config.trust import Question
from backends.duel.comparison import Comparison, Rewrite
from backends.engines.target import Target
from backends.launch.build_help import refuse_lacking
from backends.launch.launcher import spec_of
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.model.requests import Side
from tui.cli.cache import fetch_missing
from tui.wording import escape_controls


def new_comparison(
    config: Config, names: Sequence[str | LaunchSpec], save: bool = True, record_as: Rewrite | None = None
) -> Comparison:
    return Comparison(
        ready_targets(config, names), config.timeouts, save=save and not config.no_save, record_as=record_as
    )


def ready_targets(config: Config, names: Sequence[str | LaunchSpec]) -> dict[Side, Target]:
    sides = targets(config, names, confirm)
    fetch_missing(specs := list(filter(None, map(spec_of, sides.values()))))
    for spec in specs:
        refuse_lacking(spec)
    return sides


def confirm(question: Question) -> None:
    if question.answered:
        return
    text = escape_controls(question.text)
    if question.kind == "notice":
        print(f"llmduel: warning: {text}", file=sys.stderr)
        return
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError(f"{question.text}\nConfirm it once in a terminal, or give --trust.")
    runs = question.kind == "run"
    print(f"{text}\n{'Run it' if runs else 'Allow it'}? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("The command was not run." if runs else "Nothing was sent.", "Answer y to allow it.")
    question.remember_yes()
