"""Keeps a server that llmduel starts on loopback, on its model, and free of settings that nobody can see."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from backends.engines.help_text import Help
from backends.launch.spec import LaunchSpec
from backends.model.errors import Failure, UsageError

_MOVING_FLAGS = re.compile(r"--(host(name)?|port|listen|bind|uds|reuse.port|api.prefix)")
_MOVING_VARIABLES = re.compile(r"(?i)((LLAMA_ARG|OLLAMA|UVICORN)_)?(HOST|PORT|REUSE_PORT|API_PREFIX)")
# llama-server's. A preset such as --gpt-oss-20b-default downloads a model, and changes the port too.
_REMOTE = re.compile(
    r"-(hf(?!t)[a-z]*|mm?u|dr)|--(rpc|hf-(repo|file)[\w-]*|[\w-]+-(hf|url)|docker-repo|fim-.+|(?!spec-).+-default)"
    r"|LLAMA_ARG_(RPC|\w*HF_(REPO|FILE)\w*|\w+_URL|DOCKER_REPO)"
)
_MODEL = ("-m", "--model", "LLAMA_ARG_MODEL")
_TUNNEL = re.compile(r"--connect(-code)?|LLAMA_ARG_CONNECT(_CODE)?")
_CONFIG_FILE = Path("llama.cpp", "config.ini")
_CONFIG_LINE = re.compile(r"\s*(?:\[\s*(?P<section>[^]]*?)\s*\]|(?P<key>[\w.-]+)\s*=)")
_CONFIG_HOME = "APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
SHARED_CONFIG = Path(os.environ.get("PROGRAMDATA", "") if sys.platform == "win32" else "/etc", _CONFIG_FILE)
"""Current llama.cpp builds read this and the user's own file at every start, before variables and flags."""


def refuse_moving(spec: LaunchSpec) -> None:
    """Before it starts. Where it really listens is checked again afterwards."""
    flags = [word.partition("=")[0] for word in spec.arguments]
    # Some servers take the start of a flag for the whole.
    moving = [flag for flag in flags if _MOVING_FLAGS.fullmatch(flag) or flag in ("--ho", "--hos", "--po", "--por")]
    if moving := moving + list(filter(_MOVING_VARIABLES.fullmatch, spec.variables)):
        raise UsageError(
            f"{moving[0]} would change where {spec.title} listens, and llmduel keeps it on a port of 127.0.0.1.",
            "Leave it out, or start the server yourself and give its address.",
        )
    # A tunnel leaves the listener on loopback, so no later check would find one in the command or its variables.
    for name in (*flags, *spec.variables, *spec.command[1:], *spec.environment) if spec.runs_llama_server else ():
        if _TUNNEL.fullmatch(name):
            raise UsageError(
                f"{name} would open {spec.title} to other machines, and llmduel keeps it on a port of 127.0.0.1.",
                "Leave it out, or start the server yourself and give its address.",
            )
    for name in (*flags, *spec.variables) if spec.engine else ():
        if name in _MODEL:
            raise UsageError(f"{name} would load another model than the one that is reported.", "Give it to --model.")
        if _REMOTE.fullmatch(name):
            raise UsageError(
                f"{name} would have {spec.title} reach another machine, and llmduel keeps it on this one.",
                "Name the model with --model, or start the server yourself and give its address.",
            )
    if spec.launch.model_store and (fixed := sorted(spec.variables.keys() & {"HOME", "USERPROFILE", "OLLAMA_MODELS"})):
        raise UsageError(
            f"{fixed[0]} cannot be set, as {spec.title} gets a home and a store of its own.", "Leave it out."
        )


def refuse_configured_reach(spec: LaunchSpec, help: Help | None) -> None:
    """No flag or variable takes back a tunnel that a config.ini opens."""
    for file in config_files(spec):
        for key in config_keys(file):
            if key.isupper():
                name = key
            elif help and f"-{key}" in help:
                name = f"-{key}"
            else:
                name = f"--{key}"
            is_read = help is None or name.isupper() or name in help
            if is_read and _leads_away(name):
                raise UsageError(
                    f"{file} sets {key}, with which {spec.title} could reach other machines, or they it.",
                    "Take it out of that file, or start the server yourself and give its address.",
                )


def config_files(spec: LaunchSpec) -> list[Path]:
    """Those that a current build reads all the same: the machine's, and one in a folder that the side was given."""
    if not spec.runs_llama_server:
        return []
    given = {**spec.environment, **spec.variables}
    if _CONFIG_HOME not in given:
        return [SHARED_CONFIG]
    folder = given[_CONFIG_HOME] or os.path.expanduser("~/.config")
    return [SHARED_CONFIG, Path(spec.working_folder or "", folder, _CONFIG_FILE)]


def confined(spec: LaunchSpec, environment: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Its variables, less inherited ones that lead to another machine, and with the user's config.ini out of sight.

    Ollama's runner is a llama-server, and reads both too.
    """
    if not spec.runs_llama_server:
        return dict(environment)
    kept = {name: value for name, value in environment.items() if name in spec.environment or not _leads_away(name)}
    # Only then, as GPU drivers keep their own files there.
    if _hides_users_config(spec):
        kept[_CONFIG_HOME] = str(scratch)
    return kept


def config_notices(spec: LaunchSpec) -> Iterator[Failure]:
    """What became of each config.ini. Only names are given, as a value may be a key."""
    if spec.runs_llama_server and (keys := config_keys(SHARED_CONFIG)):
        summary = f"Current llama.cpp builds take {', '.join(keys)} from {SHARED_CONFIG}, and older ones do not."
        yield Failure(summary, "To compare like with like, give those settings to every side with --args.")
    if _hides_users_config(spec) and not spec.launch.model_store and (keys := config_keys(_users_config())):
        summary = "llmduel starts its servers without your llama.cpp/config.ini, which sets"
        yield Failure(summary, "Give any that you want with --args.", detail=f"{', '.join(keys)}.")


def config_keys(file: Path) -> list[str]:
    """Those that apply to every start. A section with any other name is a router's preset for one model."""
    try:
        lines = file.read_text("utf-8-sig", "replace").splitlines()
    except OSError:
        return []
    section, keys = "default", []
    for line in filter(None, map(_CONFIG_LINE.match, lines)):
        if line["section"] is not None:
            section = line["section"]
        elif section in ("*", "default") and line["key"] != "version":
            keys.append(line["key"])
    return list(dict.fromkeys(keys))


def _users_config() -> Path:
    return Path(os.environ.get(_CONFIG_HOME) or os.path.expanduser("~/.config"), _CONFIG_FILE)


def _hides_users_config(spec: LaunchSpec) -> bool:
    """A side that is given its own config folder is meant to read it."""
    chosen = _CONFIG_HOME in spec.environment or _CONFIG_HOME in spec.variables
    return spec.runs_llama_server and not chosen and os.path.isfile(_users_config())


def _leads_away(name: str) -> bool:
    return bool(_TUNNEL.fullmatch(name) or _REMOTE.fullmatch(name))
