"""Asks a llama.cpp build which flags it has, once for each build."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from backends.engines.engine import ServerFlag, split_flags
from backends.engines.help_text import Help, read_help, spelled
from backends.engines.llama_cpp import LLAMA_CPP
from backends.launch.confinement import confined
from backends.launch.server_process import ServerProcess
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.model.setup import START_SETTINGS, SetupKey, mmap_of, normal

_HELP_S = 30
"""A build loads its GPU's libraries before it prints anything."""
_OWN_PROGRAMS = re.compile(r"llama(-server)?(\.exe)?")
_COMPILED = (b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe")
"""How a program begins on Linux, Windows and macOS."""
_AS_LOAD_MODE = {"--mlock": "mmap+mlock", "-dio": "dio", "--direct-io": "dio"}
_GIVEN_AS_VARIABLE = {
    "LLAMA_ARG_MMAP": "--mmap",
    "LLAMA_ARG_NO_MMAP": "--no-mmap",
    "LLAMA_ARG_MLOCK": "--mlock",
    "LLAMA_ARG_DIO": "--direct-io",
    "LLAMA_ARG_LOAD_MODE": "--load-mode",
}
"""A build that lacks one of these flags passes over its variable without a word."""
_known: dict[tuple[Path, int, int], Help | None] = {}
"""By the program's path, size and time of change, so that a rebuild is asked again."""


def help_of(spec: LaunchSpec, cancelled: Callable[[], bool] = lambda: False) -> Help | None:
    """None for another engine, a build that is not installed yet, and a program that lists no llama.cpp flags."""
    try:
        if not (program := _program(spec)):
            return None
        status = program.stat()
    except OSError:
        return None
    build = (program, status.st_size, status.st_mtime_ns)
    if build not in _known:
        environment = {**os.environ, **spec.library_path, **spec.environment, **spec.variables}
        with ServerProcess(spec.title, timeout_s=_HELP_S, cancelled=cancelled) as process:
            # It reads config.ini before it prints anything, and ends on one that it cannot read.
            environment = confined(spec, environment, process.folder)
            text = process.output_of([program, *spec.subcommand, "--help"], environment, spec.working_folder)
        if cancelled():
            return None
        _known[build] = read_help(text)
    return _known[build]


def _program(spec: LaunchSpec) -> Path | None:
    """Any other command is not run for this: it might ignore --help, and start a server."""
    if spec.engine is not LLAMA_CPP:
        return None
    if not spec.command:
        return spec.program_path
    if not _OWN_PROGRAMS.fullmatch(spec.program_name):
        return None
    first = spec.command[0]
    found = shutil.which(Path(spec.folder or "", first).absolute() if os.path.dirname(first) else first)
    return Path(found) if found else None


def refuse_lacking(spec: LaunchSpec) -> None:
    """Names a flag that the build does not have, or the variable of one. A script may have flags of its own."""
    for variable, name in _GIVEN_AS_VARIABLE.items():
        if variable in spec.variables and (help := help_of(spec)) is not None and name not in help:
            value = "" if name == "--no-mmap" else spec.variables[variable]
            raise UsageError(f"{spec.title} does not read {variable}.", _advice(name, value, help))
    is_value = False
    for name, given, _ in split_flags(spec.arguments):
        if is_value or not name.startswith("-"):
            is_value = False
            continue
        is_setting = _setting_of(name) is not None or name in _AS_LOAD_MODE
        if not (is_setting or _is_compiled(spec)) or (help := help_of(spec)) is None:
            continue
        if name not in help:
            raise UsageError(f"{spec.title} has no {name}.", _advice(name, given, help))
        is_value = help[name].takes_value and given is None


def _setting_of(name: str) -> ServerFlag | None:
    return next((flag for flag in LLAMA_CPP.server_flags if name in (*flag.flags, *flag.negations)), None)


def _is_compiled(spec: LaunchSpec) -> bool:
    with contextlib.suppress(OSError):
        if program := _program(spec):
            with program.open("rb") as file:
                return file.read(4).startswith(_COMPILED)
    return False


def _advice(name: str, value: str | None, help: Help) -> str:
    """What to give in place of a flag that the build lacks."""
    flag, instead = _setting_of(name), None
    if name in _AS_LOAD_MODE and "--load-mode" in help and normal(SetupKey.MMAP, value) is not False:
        instead = ["--load-mode", _AS_LOAD_MODE[name]]
    elif flag and flag.key is SetupKey.LOAD_MODE and (mapped := mmap_of(value)) is not None:
        instead = spelled(LLAMA_CPP, SetupKey.MMAP, mapped, help)
    elif flag and flag.key in START_SETTINGS:
        instead = spelled(LLAMA_CPP, flag.key, normal(flag.key, value or name not in flag.negations), help)
    return f"Give {' '.join(instead)} in its place." if instead else "Leave it out, or name another build."
