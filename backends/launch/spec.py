"""What a server that llmduel starts is made of."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from backends.engines.api_keys import is_secret
from backends.engines.engine import Engine, Launch
from backends.engines.key_search import keys_in_words
from backends.engines.table import ENGINES
from backends.launch.builds import Build
from backends.launch.models import Model

if TYPE_CHECKING:
    from backends.launch.commits import Commit

_LAUNCHES = {engine.name: engine.launch for engine in ENGINES.values() if engine.launch}
_USUAL_ENGINE = "llama.cpp"
"""Any other program is given this one's arguments and variables."""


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
    context: int | None = 4096
    slots: int | None = 1
    """For these two, None leaves it to the server."""
    memory_limit: int | Literal["off"] | None = None
    """In bytes. Unless it is off, the server is also stopped before the machine runs out of memory."""
    arguments: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    """These two were typed or varied, and never come from a file. They beat all the rest, and are recorded."""
    cpu_only: bool = False
    """Its build was chosen for the CPU, whatever the machine has."""

    @property
    def asks_for_cpu(self) -> bool:
        return self.cpu_only or (self.build is not None and self.build.variant == "cpu")

    @property
    def limit_bytes(self) -> int | None:
        return self.memory_limit if isinstance(self.memory_limit, int) else None

    @property
    def model_bytes(self) -> int:
        """0 where llmduel has no file for it."""
        with contextlib.suppress(OSError):
            return self.model.gguf.stat().st_size if self.model else 0
        return 0

    @property
    def working_folder(self) -> Path | None:
        return self.folder or (self.build.prefix if self.build else None)

    @property
    def program_name(self) -> str:
        if self.build:
            return str(ENGINES[self.build.package].program)
        return Path(self.program or self.command[0]).name.lower()

    @property
    def program_path(self) -> Path | None:
        """None for a whole command."""
        return self.build.program(self.program_name) if self.build else self.program

    @property
    def subcommand(self) -> tuple[str, ...]:
        """llama.cpp's installer provides all its tools as one program."""
        return ("serve",) if Path(self.program_name).stem == "llama" else ()

    @property
    def library_path(self) -> dict[str, str]:
        """The makers' older archives do not look beside the program for their libraries, and newer ones not first."""
        program = self.program_path
        if (
            not (self.build and self.build.from_makers and program)
            or self.launch.model_store
            or sys.platform == "win32"
        ):
            return {}
        search = "DYLD_LIBRARY_PATH" if sys.platform == "darwin" else "LD_LIBRARY_PATH"
        return {search: os.pathsep.join(filter(None, (str(program.parent), os.environ.get(search))))}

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
    def runs_llama_server(self) -> bool:
        """Also as Ollama's runner, and behind a wrapper such as taskset or numactl."""
        words = [Path(word).name.lower().removesuffix(".exe") for word in self.command]
        return self.engine is not None or "llama-server" in words or ("llama", "serve") in pairwise(words)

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
