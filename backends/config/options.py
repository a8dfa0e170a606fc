"""Every option, once: an attribute here is a flag, an LLMDUEL_ variable, a key of llmduel.toml, help and completion.

Each class is a section of --help, under its docstring. Nothing heavy is imported, so that --help is quick.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from backends.config import values

FORMATS = ("md", "html", "csv", "json")
_DUELS = ("", "run", "demo")
_TIMED = (*_DUELS, "sweep")
_COMPARING = (*_TIMED, "context")
_WITH_SERVERS = (*_COMPARING, "doctor")


@dataclass(frozen=True)
class Option:
    metavar: str
    """Empty for a switch. Its words in small letters are completed, and so are files if it has FILE."""
    help: str
    parse: Callable[[str], object] = str
    commands: tuple[str, ...] = _TIMED
    """Those that take the flag. The live screen is the empty name."""
    per_side: bool = False
    """A value may begin with a side's letter and a colon."""
    repeats: bool = False
    """`parse` gives a tuple, and those of several flags are joined."""
    sources: Literal["all", "no_file", "flag"] = "all"
    """Where it can be set. A file may come from someone else."""
    completions: Callable[[], Iterable[str]] = tuple
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"LLMDUEL_{self.name.upper()}"

    @property
    def takes_several(self) -> bool:
        return self.per_side or self.repeats


def _switch(help: str, commands: tuple[str, ...] = _TIMED, **keys: Any) -> Option:
    return Option("", help, values.switch, commands, **keys)


def _choice(words: tuple[str, ...], help: str, **keys: Any) -> Option:
    return Option("|".join(words), help, values.one_of(*words), **keys)


def _per_side(metavar: str, help: str, parse: Callable[[str], object], **keys: Any) -> Option:
    return Option(metavar, help, parse, _WITH_SERVERS, per_side=True, **keys)


@dataclass(frozen=True)
class _OfOneCommand:
    """this command"""

    over: Annotated[
        tuple[str, list[Any]] | None,
        Option(
            "KEY=V1,V2",
            "prompt_tokens, concurrency (up to 64), or a request setting",
            values.over,
            ("sweep",),
            completions=lambda: ("concurrency=", "prompt_tokens="),
        ),
    ] = None
    up_to: Annotated[int, Option("TOKENS", "the longest prompt to try", values.whole(256), ("context",))] = 300_000
    delete: Annotated[bool, _switch("delete the recordings that are named", ("history",), sources="flag")] = False
    speed: Annotated[float, Option("FACTOR", "from 0.125 to 64", values.positive, ("replay",), sources="flag")] = 1
    format: Annotated[
        str | None, _choice(FORMATS, "default: by --output's ending, or md", commands=("report",), sources="flag")
    ] = None
    output: Annotated[
        str, Option("FILE", "default: standard output", values.some_text, ("report",), sources="flag")
    ] = "-"
    no_text: Annotated[bool, _switch("leave out prompts and replies", ("report",), sources="flag")] = False
    clear: Annotated[bool, _switch("delete all of it", ("cache",), sources="flag")] = False


@dataclass(frozen=True)
class _Prompt:
    """what to send"""

    prompt: Annotated[str | None, Option("TEXT", "the prompt; with --prompt-file, it follows the file's text")] = None
    prompt_file: Annotated[str | None, Option("FILE", "text, or JSON chat messages; - is standard input")] = None
    workload: Annotated[
        str | None,
        Option(
            "NAME|TOKENS|FILE",
            "chat, document, needle or soak; a prompt length; or a file of prompts",
            values.some_text,
            completions=values.workload_names,
        ),
    ] = None
    system: Annotated[str | None, Option("TEXT", "a system message")] = None
    raw: Annotated[bool, _switch("skip the chat template on both sides")] = False
    max_tokens: Annotated[int | None, Option("N", "the longest reply; default: 256", values.whole(1))] = None
    set: Annotated[
        tuple[tuple[str, Any], ...],
        _per_side(
            "KEY=VALUE", "a request setting, such as a:num_ctx=8192", lambda text: (values.setting(text),), repeats=True
        ),
    ] = ()


@dataclass(frozen=True, repr=False)
class _Servers:
    """the servers"""

    model: Annotated[
        str | None,
        Option(
            "NAME|FILE",
            "for sides with no #MODEL; for a build: a GGUF file, Ollama model or Hugging Face name",
            commands=_WITH_SERVERS,
        ),
    ] = None
    api: Annotated[
        str | None,
        _per_side(
            "ROUTE",
            "chat or generate (Ollama's own), openai (/v1) or anthropic (/v1/messages)",
            values.route,
            completions=lambda: dict.fromkeys(values.ROUTES.values()),
        ),
    ] = None
    api_key: Annotated[
        str | None, _per_side("KEY", "sent as a bearer token, and never saved", values.api_key, sources="no_file")
    ] = None
    context: Annotated[
        int | None,
        _per_side("TOKENS", "the context length of a server that llmduel starts; default: 4096", values.whole(1)),
    ] = None
    slots: Annotated[int | None, _per_side("N", "how many requests it serves at once; default: 1", values.whole(1))] = (
        None
    )
    one_at_a_time: Annotated[
        bool, _switch("unload or stop each side before the other runs, for a model that fits only once")
    ] = False
    ports: Annotated[
        tuple[int, ...] | None,
        Option("N,N", "the loopback ports to look at when no servers are named", values.ports, (*_DUELS, "doctor")),
    ] = None
    wait_timeout: Annotated[
        float, Option("SECONDS", "how long to wait for a reply to begin", values.positive, _WITH_SERVERS)
    ] = 1800
    stall_timeout: Annotated[float, Option("SECONDS", "how long a reply may pause", values.positive, _COMPARING)] = 60
    trust: Annotated[
        bool, _switch("allow what this folder's llmduel.toml would ask", _WITH_SERVERS, sources="no_file")
    ] = False


@dataclass(frozen=True)
class _Rounds:
    """rounds and the verdict"""

    rounds: Annotated[
        int | Literal["auto"] | None, Option("N|auto", "default: 1 on the screen, auto for run", values.rounds)
    ] = None
    warmup: Annotated[
        int | None, Option("N", "untimed runs for each side; default: 0 on the screen, 1 for run", values.whole(0))
    ] = None
    mode: Annotated[
        Literal["alternating", "parallel"],
        _choice(("alternating", "parallel"), "one side at a time (the default), or both at once"),
    ] = "alternating"
    time_limit: Annotated[float, Option("SECONDS", "for --rounds auto and for a soak", values.positive)] = 300
    tolerance: Annotated[float, Option("SHARE", "a smaller gap counts as the same; 5% or 0.05", values.tolerance)] = (
        0.03
    )
    cool_to: Annotated[
        float | Literal["auto", "off"],
        Option(
            "CELSIUS|off",
            "wait for this before each run; default: near the temperature after the warm-up",
            values.cool_to,
        ),
    ] = "auto"
    cache: Annotated[
        Literal["bust", "allow"] | None,
        _choice(
            ("bust", "allow"),
            "bust starts each round's prompt with a new marker; allow, the default for one round, sends it as given",
        ),
    ] = None
    noise: Annotated[bool, _switch("run A against itself, to see this machine's noise; B may be left out", _DUELS)] = (
        False
    )


@dataclass(frozen=True)
class _Measuring:
    """token counts and sensors"""

    tokenizer: Annotated[
        str | None,
        Option(
            "FILE|NAME",
            "a GGUF file, tokenizer.json, Hugging Face name or tiktoken encoding; the last two are downloaded",
            values.some_text,
            (*_TIMED, "doctor"),
            per_side=True,
        ),
    ] = None
    process: Annotated[
        str | None,
        _per_side("PID|NAME|CONTAINER", "the server's process, where its port does not lead to it", values.some_text),
    ] = None
    exporter: Annotated[
        tuple[str, ...], _per_side("URL", "a Prometheus exporter on its machine", values.exporter, repeats=True)
    ] = ()


@dataclass(frozen=True)
class _Output:
    """output"""

    json: Annotated[
        str | None,
        Option("FILE|-", "write the result as JSON; with -, all else goes to standard error", str, _WITH_SERVERS),
    ] = None
    fail_on: Annotated[
        tuple[str, ...],
        Option(
            "CODE",
            "exit 1 on this finding, or on slower or undecided",
            values.conditions,
            _COMPARING,
            repeats=True,
            completions=values.condition_names,
        ),
    ] = ()
    no_save: Annotated[bool, _switch("keep no recording", _COMPARING)] = False
    verbose: Annotated[
        bool,
        _switch(
            "print the log on standard error, unless the screen is up",
            (*_WITH_SERVERS, "history", "replay", "report", "cache"),
        ),
    ] = False


@dataclass(frozen=True, repr=False)
class Options(_OfOneCommand, _Prompt, _Servers, _Rounds, _Measuring, _Output):
    """None is an option that was not given, and whose default depends on the command or the server."""

    __repr__ = object.__repr__  # It may hold a key.


SECTIONS: list[tuple[str | None, list[Option]]] = [
    (section.__doc__, [replace(hint.__metadata__[0], name=name) for name, hint in section.__annotations__.items()])
    for section in Options.__bases__
]
OPTIONS = {option.name: option for _, options in SECTIONS for option in options}
