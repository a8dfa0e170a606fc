"""A config file in the current folder may be someone else's: what it may run, send and write."""

import contextlib
import hashlib
import os
import re
import shlex
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from backends.engines.key_search import split_secrets
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.system.files import config_folder, data_folder

_TRUSTED = "trusted"
_SHELL_SYNTAX = re.compile(r"[\s;|&`<>(]")
_STREAMS = ("-", "/dev/stdout", "/dev/stderr", os.devnull)


class Question(Struct, frozen=True):
    """With no terminal to ask at, `run` and `send` are refused. A `notice` is only shown."""

    kind: Literal["run", "send", "notice"]
    text: str
    subject: tuple[object, ...] = ()
    """A yes is remembered until this changes."""

    @property
    def digest(self) -> str:
        return hashlib.sha256(ascii(self.subject).encode()).hexdigest()

    @property
    def answered(self) -> bool:
        with contextlib.suppress(OSError):
            return self.digest.encode() in (data_folder() / _TRUSTED).read_bytes()
        return False

    def remember_yes(self) -> None:
        with contextlib.suppress(OSError):
            data_folder().mkdir(parents=True, exist_ok=True)
            with (data_folder() / _TRUSTED).open("a") as remembered:
                print(self.digest, file=remembered)


def is_foreign(file: Path | None) -> bool:
    return file is not None and os.path.realpath(file.parent) != os.path.realpath(config_folder())


def is_outside(path: str, file: Path) -> bool:
    """Links are followed. Hidden files count as outside: .env and .git hold what is the user's, not the project's."""
    real, folder = Path(os.path.realpath(path)), os.path.realpath(file.parent)
    return not real.is_relative_to(folder) or any(part.startswith(".") for part in real.relative_to(folder).parts)


def questions_on(spec: LaunchSpec, file: Path | None) -> list[Question]:
    """`file` is the one that describes the server."""
    if not (file and is_foreign(file)) or (spec.build and not spec.environment):
        return []
    command = spec.command or [spec.title]
    typed = [*(f"{name}={value}" for name, value in spec.environment.items()), *command]
    # A mask must not hide what a shell would run.
    words = (
        word if _SHELL_SYNTAX.search("".join(secrets)) else masked
        for word, (masked, secrets) in zip(typed, split_secrets(command, spec.environment), strict=True)
    )
    shown = " ".join(shlex.quote(word.replace("\n", "\\n")) for word in words)
    subject = (file.absolute(), spec.title, list(spec.command), dict(spec.environment))
    return [Question("run", f"{file.absolute()} would run: {shown}", subject)]


def check_result_file(name: str, file: Path | None) -> None:
    """A new file must end in .json: a result holds a server's text, which a shell would run from its start-up file."""
    if not (file and is_foreign(file)) or name in _STREAMS or not is_outside(name, file):
        return
    real = Path(os.path.realpath(name))
    if not (_is_result(real) if os.path.exists(real) else real.suffix.lower() == ".json"):
        raise UsageError(
            f"json in {file.absolute()} leads to {real}, which is neither an earlier result nor a new .json file.",
            "If it is to be written, name it with --json.",
        )


def _is_result(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, RecursionError):
        keys = msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw]).keys() if path.is_file() else set()
        return keys >= {"format", "runs", "verdicts"} or keys >= {"format", "checks"}
    return False
