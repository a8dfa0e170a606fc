"""A config file in the current folder may be someone else's, so what it would run is shown and confirmed first."""

import contextlib
import hashlib
import shlex
import sys
from pathlib import Path

from backends.clients.keys import MASK
from backends.errors import UsageError
from backends.folders import config_folder, data_folder
from backends.launch.launcher import Recipe
from backends.launch.secrets import split_secrets
from tui.wording import harmless

_TRUSTED = "trusted"


def question_on(recipe: Recipe, file: Path | None) -> str:
    """Empty where none is needed. `file` is where the recipe stands."""
    released = recipe.build and not recipe.environment
    if file is None or released or file.parent.absolute() == config_folder():
        return ""
    with contextlib.suppress(OSError):
        if _digest(recipe, file).encode() in (data_folder() / _TRUSTED).read_bytes():
            return ""
    return f"{file.absolute()} would run: {_shown(recipe)}"


def confirm(recipe: Recipe, file: Path | None) -> None:
    """A yes is remembered until the command, its variables or the folder change."""
    if not (question := question_on(recipe, file)):
        return
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise UsageError(f"{question}\nConfirm it once in a terminal, or give --trust.")
    print(f"{harmless(question)}\nRun it? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("The command was not run.", "Answer y to run it.")
    with contextlib.suppress(OSError):
        data_folder().mkdir(parents=True, exist_ok=True)
        with (data_folder() / _TRUSTED).open("a") as remembered:
            print(_digest(recipe, file), file=remembered)


def _digest(recipe: Recipe, file: Path | None) -> str:
    what = (file and file.absolute(), recipe.title, list(recipe.command), dict(recipe.environment))
    return hashlib.sha256(ascii(what).encode()).hexdigest()


def _shown(recipe: Recipe) -> str:
    words = split_secrets(recipe.command or [recipe.title], recipe.environment)
    return " ".join(shlex.quote(word.replace("\n", "\\n") + MASK * bool(secret)) for word, secret in words)
