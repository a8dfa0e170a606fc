"""One side's own server, which can be stopped and started again at the same address."""

import os
import re
import shlex
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from backends.engines.api_keys import MASK, is_secret, masked
from backends.engines.engine import Engine, Launch, split_flags
from backends.engines.key_search import keys_in_words, masked_words
from backends.engines.table import ENGINES
from backends.engines.target import Target
from backends.launch.builds import Build
from backends.launch.downloads import Download, cache_error, no_room_in
from backends.launch.models import Model
from backends.launch.ollama import add_model, link_model, ollama_environment
from backends.launch.server_process import ServerProcess, free_port
from backends.model.errors import BackendError, UsageError
from backends.model.setup import ARG, ENV, START_SETTINGS

if TYPE_CHECKING:
    from backends.launch.commits import Commit

_LAUNCHES = {engine.name: engine.launch for engine in ENGINES.values() if engine.launch}
_USUAL_ENGINE = "llama.cpp"
"""Any other program is given this one's arguments and variables."""
_MOVING_FLAGS = re.compile(r"--(host(name)?|port|listen|bind|uds|reuse.port|api.prefix)")
_MOVING_VARIABLES = re.compile(r"(?i)((LLAMA_ARG|OLLAMA|UVICORN)_)?(HOST|PORT|REUSE_PORT|API_PREFIX)")
# llama-server's. A preset such as --gpt-oss-20b-default downloads a model, and changes the port too.
_REMOTE = re.compile(
    r"-(hf(?!t)[a-z]*|mm?u|dr)|--(rpc|hf-(repo|file)[\w-]*|[\w-]+-(hf|url)|docker-repo|fim-.+|(?!spec-).+-default)"
    r"|LLAMA_ARG_(RPC|\w*HF_(REPO|FILE)\w*|\w+_URL|DOCKER_REPO)"
)
_MODEL = ("-m", "--model", "LLAMA_ARG_MODEL")
_SIZES = (
    "-c",
    "--ctx-size",
    "-np",
    "--parallel",
    "LLAMA_ARG_CTX_SIZE",
    "LLAMA_ARG_N_PARALLEL",
    "OLLAMA_CONTEXT_LENGTH",
)


@dataclass(frozen=True)
class LaunchSpec:
    """What to run: a released build, the path of a program, or a whole command."""

    build: Build | None = None
    program: Path | None = None
    commit: "Commit | None" = None
    """What `program` is built from, when it is first needed."""
    command: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    folder: Path | None = None
    """Without one, a build runs in its own."""
    model: Model | None = None
    model_text: str = ""
    """What stands for {model} where llmduel has no file for it."""
    context: int = 4096
    slots: int = 1
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """These two were typed or varied, and never come from a file. They beat all the rest, and are recorded."""
    cpu_only: bool = False
    """Its build was chosen for the CPU, whatever the machine has."""

    @property
    def asks_for_cpu(self) -> bool:
        return self.cpu_only or (self.build is not None and self.build.variant == "cpu")

    @property
    def working_folder(self) -> Path | None:
        return self.folder or (self.build.prefix if self.build else None)

    @property
    def program_name(self) -> str:
        if self.build:
            return str(ENGINES[self.build.package].program)
        return Path(self.program or self.command[0]).name.lower()

    @property
    def launch(self) -> Launch:
        # From the end, since "ollama-server" holds "llama-server".
        named = (name for name in reversed(_LAUNCHES) if str(ENGINES[name].program) in self.program_name)
        return _LAUNCHES[next(named, _USUAL_ENGINE)]

    @property
    def engine(self) -> Engine | None:
        """None for a command whose flags llmduel does not know."""
        return next(each for each in ENGINES.values() if each.launch is self.launch) if self.takes_gguf else None

    @property
    def secrets(self) -> list[str]:
        words = [*(self.command or [self.program_name]), *self.arguments]
        return list(filter(is_secret, keys_in_words(words, {**self.environment, **self.variables})))

    @property
    def takes_gguf(self) -> bool:
        return not self.command or "llama" in self.program_name

    def mentions(self, placeholder: str) -> bool:
        return any(placeholder in word for word in (*self.command, *self.environment.values()))

    @property
    def title(self) -> str:
        return str(self.build or self.commit or self.program or self.command[0])


def missing_downloads(specs: Iterable[LaunchSpec]) -> list[Download]:
    """Each once, in the order that they must be fetched."""
    parts = dict.fromkeys(part for spec in specs for part in (spec.build, spec.model) if part)
    found = [download for part in parts for download in part.missing_downloads()]
    return list({download.title: download for download in found}.values())


class Launcher:
    """`start` and `stop` block, and may be called from different threads."""

    def __init__(self, spec: LaunchSpec) -> None:
        self.spec = spec
        self.port = free_port()
        self.starts = 0
        self._server: ServerProcess | None = None
        self._starting = threading.Lock()
        self._stops = 0
        self._last_log = ""

    @property
    def model_name(self) -> str | None:
        """What requests must ask for, where the server will not simply have one model."""
        model = self.spec.model if self.spec.launch.model_store else None
        return model.name.removesuffix(":latest") if model else None

    @property
    def version(self) -> str | None:
        build, prefix = self.spec.build, self.spec.launch.version_prefix
        return f"{prefix if build.version.isdigit() else 'v'}{build.version}" if build and prefix else None

    @property
    def title(self) -> str:
        return self.spec.title

    @property
    def running(self) -> bool:
        return self._server is not None and self._server.alive and not self._starting.locked()

    def origin(self) -> dict[str, str]:
        """A command's own arguments are left out: they may hold a key under any name."""
        spec = self.spec
        typed = {"args": masked_words(["", *spec.arguments], {})[1:], "env": masked_words([], spec.variables)}
        shown = {
            key: " ".join(w if MASK in w else shlex.quote(w) for w in words) for key, words in typed.items() if words
        }
        if spec.commit:
            return {"commit": spec.commit.hash, "program": spec.commit.repository.program} | shown
        return (spec.build.origin() if spec.build else {"program": spec.title}) | shown

    def extras(self) -> dict[str, bool | str]:
        """The flags and variables that have no common name. One that holds a key can be neither shown nor copied."""
        spec = self.spec
        flags = [flag for flag in spec.engine.server_flags if flag.key in START_SETTINGS] if spec.engine else ()
        common = {*_SIZES, *(word for flag in flags for word in (*flag.flags, *flag.negations, *flag.variables))}
        words = masked_words(["", *spec.arguments], {})
        given = [(ARG, flag, value) for flag, value, _ in split_flags(words) if flag.startswith("-")]
        given += [(ENV, *word.partition("=")[::2]) for word in masked_words([], spec.variables)]
        return {
            kind + name: True if value is None else value
            for kind, name, value in given
            if name not in common and MASK not in (value or "")
        }

    def log(self) -> str:
        """A server may print its own command line."""
        log = (self._server.log() if self._server else self._last_log).encode()
        for key in self.spec.secrets:
            log = masked(key, log)
        return log.decode()

    def start(self, timeout_s: float) -> float | None:
        """Gives the seconds until the server was ready, or None if it already ran. A later `stop` calls it off."""
        stops = self._stops
        with self._starting:
            if self._server and self._server.alive:
                return None
            self._discard()
            self.starts += 1
            self._server = server = ServerProcess(self.spec.title, self.port, timeout_s, lambda: self._stops != stops)
            try:
                return self._start(server)
            except BackendError:
                self._discard()
                raise
            except OSError as error:
                self._discard()
                if no_room := no_room_in(str(error)):
                    raise cache_error(no_room) from None
                raise BackendError(f"{self.spec.title} could not be started", "Check its files.", f"{error}.") from None

    def stop(self) -> None:
        self._stops += 1
        if server := self._server:
            server.stop()
        with self._starting:
            self._discard()

    def _discard(self) -> None:
        if server := self._server:
            server.stop()
            self._last_log, self._server = server.log(), None
            server.close()

    def _start(self, server: ServerProcess) -> float:
        spec, model, launch = self.spec, self.spec.model, self.spec.launch
        program = spec.build.program(spec.program_name) if spec.build else spec.program
        weights = str(model.gguf) if model else spec.model_text

        def filled(text: str) -> str:
            return text.replace("{port}", str(self.port)).replace("{model}", weights)

        command = [filled(word) for word in spec.command] or [str(program), *map(filled, launch.arguments)]
        command += spec.arguments
        variables = launch.variables(spec.context, spec.slots, model.name.removesuffix(":latest") if model else None)
        if spec.build and spec.build.from_makers and program and not launch.model_store and sys.platform != "win32":
            # Older archives do not look beside the program for their libraries, and newer ones not there first.
            search = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
            variables[search] = os.pathsep.join(filter(None, (str(program.parent), os.environ.get(search))))
        variables |= {name: filled(value) for name, value in spec.environment.items()} | dict(spec.variables)
        environment = ollama_environment(server, variables) if launch.model_store else {**os.environ, **variables}
        took_s = server.start(command, environment, launch.ready_route, spec.working_folder)
        if launch.model_store and model and model.manifest:
            link_model(server, model.name, model.manifest, model.blobs)
        elif launch.model_store and model:
            add_model(server, model.name, [model.gguf])
        return took_s


def spec_of(target: Target) -> LaunchSpec | None:
    """None for a server that llmduel does not start."""
    return target.managed.spec if isinstance(target.managed, Launcher) else None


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
