"""Asks a llama.cpp build which flags it has, once for each build."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from backends.engines.engine import split_flags
from backends.engines.help_text import Help, read_help, spelled
from backends.engines.llama_cpp import LLAMA_CPP
from backends.launch.server_process import ServerProcess
from backends.launch.spec import LaunchSpec
from backends.model.errors import UsageError
from backends.model.setup import START_SETTINGS, SetupKey, mmap_of, normal

_HELP_S = 30
"""A build loads its GPU's libraries before it prints anything."""
_OWN_PROGRAMS = re.compile(r"llama(-server)?(\.exe)?")
_AS_LOAD_MODE = {"--mlock": "mmap+mlock", "-dio": "dio", "--direct-io": "dio"}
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
    """Names a setting's flag that the build does not have. Any other flag may be a wrapper's, and is left to it."""
    for name, value, _ in split_flags(spec.arguments):
        flag = next((each for each in LLAMA_CPP.server_flags if name in (*each.flags, *each.negations)), None)
        if not (flag or name in _AS_LOAD_MODE) or (help := help_of(spec)) is None or name in help:
            continue
        instead = None
        if name in _AS_LOAD_MODE and "--load-mode" in help:
            instead = ["--load-mode", _AS_LOAD_MODE[name]]
        elif flag and flag.key is SetupKey.LOAD_MODE and (mapped := mmap_of(value)) is not None:
            instead = spelled(LLAMA_CPP, SetupKey.MMAP, mapped, help)
        elif flag and flag.key in START_SETTINGS:
            instead = spelled(LLAMA_CPP, flag.key, normal(flag.key, value or name not in flag.negations), help)
        advice = f"Give {' '.join(instead)} in its place." if instead else "Leave it out, or name another build."
        raise UsageError(f"{spec.title} has no {name}.", advice)
