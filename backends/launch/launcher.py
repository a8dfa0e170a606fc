"""One side's own server, which can be stopped and started again at the same address."""

import os
import shlex
import threading
from collections.abc import Iterable

from backends.engines.api_keys import MASK, masked
from backends.engines.engine import split_flags
from backends.engines.key_search import masked_words
from backends.engines.llama_cpp import LOAD_MODE
from backends.engines.target import Target
from backends.launch.build_help import help_of
from backends.launch.confinement import config_notices, confined, refuse_configured_reach
from backends.launch.downloads import Download, cache_error, no_room_in
from backends.launch.memory_guard import GUARD, GuardedServer, MemoryStop
from backends.launch.ollama import add_model, copy_notice, link_model, ollama_environment
from backends.launch.server_process import ServerProcess, free_port
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError, Failure
from backends.model.readings import MemoryReading
from backends.model.setup import ARG, ENV, PLAIN_LOAD_MODES, START_SETTINGS

_SIZES = (
    "-c",
    "--ctx-size",
    "-np",
    "--parallel",
    "LLAMA_ARG_CTX_SIZE",
    "LLAMA_ARG_N_PARALLEL",
    "OLLAMA_CONTEXT_LENGTH",
)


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
        self._guarded: GuardedServer | None = None
        self._starting = threading.Lock()
        self._stops = 0
        self._last_log = ""
        self._copied_bytes = 0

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
        alive = self._server is not None and self._server.alive
        return alive and not self._starting.locked() and not self.memory_stop

    @property
    def memory_stop(self) -> MemoryStop | None:
        """Set if its latest start was ended for its memory."""
        return self._guarded.stop if self._guarded else None

    def forget_memory_stop(self) -> None:
        if self.memory_stop:
            # Its supervisor may still be tidying up, and must not pass for a running server.
            self.stop()
            self._guarded = None

    def note_reading(self, reading: MemoryReading) -> None:
        """Only the sensors can tell what it holds on a GPU."""
        if self._guarded:
            self._guarded.sensed = reading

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
        common = {*_SIZES, *(word for flag in flags for word in (*flag.flags, *flag.negations, *flag.all_variables))}
        words = masked_words(["", *spec.arguments], {})
        given = [(ARG, flag, value) for flag, value, _ in split_flags(words) if flag.startswith("-")]
        given += [(ENV, *word.partition("=")[::2]) for word in masked_words([], spec.variables)]
        return {
            kind + name: True if value is None else value
            for kind, name, value in given
            if name not in common and MASK not in (value or "") and not _says_only_mmap(name, value)
        }

    def notices(self) -> list[Failure]:
        """What the user should know of the last start."""
        notices = list(config_notices(self.spec))
        if self._copied_bytes and self.spec.model:
            notices.append(copy_notice(self.spec.model.name, self._copied_bytes))
        return notices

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
            refuse_configured_reach(self.spec, help_of(self.spec, lambda: self._stops != stops))
            self.starts += 1
            self._server = server = ServerProcess(self.spec.title, self.port, timeout_s, lambda: self._stops != stops)
            if self.spec.memory_limit != "off":
                self._guarded = GuardedServer(server.supervisor_pid, self.spec.limit_bytes, self.spec.model_bytes)
                GUARD.add(self._guarded)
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
        if self._guarded:
            GUARD.remove(self._guarded)

    def _start(self, server: ServerProcess) -> float:
        spec, model, launch = self.spec, self.spec.model, self.spec.launch
        weights = str(model.gguf) if model else spec.model_text

        def filled(text: str) -> str:
            return text.replace("{port}", str(self.port)).replace("{model}", weights)

        words = spec.command or [str(spec.program_path), *spec.subcommand, *launch.arguments]
        command = [*map(filled, words), *spec.arguments]
        own = launch.variables(spec.context, spec.slots, model.name.removesuffix(":latest") if model else None)
        variables = {name: str(value) for name, value in own.items() if value is not None} | spec.library_path
        variables |= {name: filled(value) for name, value in spec.environment.items()} | dict(spec.variables)
        # What is left to the server must not come from the user's shell either.
        inherited = {name: value for name, value in os.environ.items() if name not in own}
        environment = ollama_environment(server, variables) if launch.model_store else inherited | variables
        environment = confined(spec, environment, server.folder)
        took_s = server.start(command, environment, launch.ready_route, spec.working_folder)
        if launch.model_store and model and model.manifest:
            self._copied_bytes = link_model(server, model.name, model.manifest, model.blobs)
        elif launch.model_store and model:
            self._copied_bytes = add_model(server, model.name, [model.gguf])
        return took_s


def _says_only_mmap(name: str, value: str | None) -> bool:
    return name in (*LOAD_MODE.flags, *LOAD_MODE.variables) and value in PLAIN_LOAD_MODES


def spec_of(target: Target) -> LaunchSpec | None:
    """None for a server that llmduel does not start."""
    return target.managed.spec if isinstance(target.managed, Launcher) else None
