"""Every option, once: an attribute here is a flag, an LLMDUEL_ variable, a key of llmduel.toml, help and completion.

Each class is a section of --help, under its docstring. Nothing heavy is imported, not even dataclasses, so that --help
is quick.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

from backends.config import values

FORMATS = ("md", "html", "csv", "json")
REPORT_FORMATS = (*FORMATS, "svg")
"""The last holds one chart of the page."""
_WATCH_PORT = 11435
_SCREENS = ("", "demo")
_DUELS = (*_SCREENS, "run")
_TIMED = (*_DUELS, "sweep", "explain", "bisect")
_PROMPTED = (*_TIMED, "quality")
_COMPARING = (*_PROMPTED, "context")
_SENDING = (*_COMPARING, "doctor")
_WITH_SERVERS = (*_SENDING, "watch")


class Option(NamedTuple):
    metavar: str
    """Empty for a switch. Its words in small letters are completed, and so are files if it has FILE."""
    help: str
    parse: Callable[[str], object] = str
    commands: tuple[str, ...] = _PROMPTED
    """Those that take the flag. The live screen is the empty name."""
    per_side: bool = False
    """A value may begin with a side's letter and a colon."""
    repeats: bool = False
    """`parse` gives a tuple, and those of several flags are joined."""
    sources: Literal["all", "no_file", "flag"] = "all"
    """Where it can be set. A file may come from someone else."""
    completions: Callable[[], Iterable[str]] = tuple
    help_of: Mapping[str, str] = {}
    """By command, where `help` would mislead."""
    default: object = None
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


class _Attribute:
    def __init__(self, option: Option) -> None:
        self.option = option

    def __set_name__(self, section: type, name: str) -> None:
        self.option = self.option._replace(name=name)

    def __get__(self, options: "Options", section: type) -> object:
        return options.given.get(self.option.name, self.option.default)


def _option(*declaration: Any, **keys: Any) -> Any:
    """Takes the arguments of Option."""
    return _Attribute(Option(*declaration, **keys))


def _switch(help: str, commands: tuple[str, ...] = _PROMPTED, **keys: Any) -> Any:
    return _option("", help, values.switch, commands, default=False, **keys)


def _choice(words: tuple[str, ...], help: str, **keys: Any) -> Any:
    return _option("|".join(words), help, values.one_of(*words), **keys)


def _per_side(metavar: str, help: str, parse: Callable[[str], object], **keys: Any) -> Any:
    return _option(metavar, help, parse, per_side=True, **{"commands": _WITH_SERVERS} | keys)


def _of_git(metavar: str, help: str) -> Any:
    return _option(metavar, help, values.some_text, ("bisect",), sources="flag")


class _OfOneCommand:
    """this command"""

    over: tuple[tuple[str, list[Any]], ...] = _option(
        "KEY=V1,V2",
        "workload, prompt_tokens, concurrency, depth, a request setting, a start-up setting such as model, context or "
        "threads, arg:FLAG or env:NAME; several make a grid",
        lambda text: (values.over(text),),
        ("sweep",),
        repeats=True,
        completions=values.sweep_keys,
        default=(),
    )
    up_to: int = _option("TOKENS", "the longest prompt to try", values.whole(256), ("context",), default=300_000)
    prompts: int | None = _option(
        "N", "how many prompts to grade on; default: until each grade is clear", values.whole(1), ("quality", "bisect")
    )
    git: str | None = _of_git("REPO", "search the commits of this folder or URL; GOOD and BAD are then revisions")
    build: str | None = _of_git("COMMAND", "the shell command that builds a commit, run at the top of its copy")
    program: str | None = _of_git("PATH", "the server that --build makes, such as build/bin/llama-server")
    fresh: bool = _switch(
        "start an unfinished search over, and retry failed builds",
        ("bisect", "sweep"),
        sources="flag",
        help_of={"sweep": "start an interrupted sweep over"},
    )
    listen: tuple[str, int] = _option(
        "[HOST:]PORT",
        f"where the app connects; 0 is any free port; default: localhost:{_WATCH_PORT}",
        values.listen,
        ("watch",),
        sources="no_file",
        default=("localhost", _WATCH_PORT),
    )
    allow_host: tuple[str, ...] = _option(
        "NAME",
        "also accept requests for this host name",
        values.host_name,
        ("watch",),
        repeats=True,
        sources="no_file",
        default=(),
    )
    allow_all_routes: bool = _switch(
        "let other machines use every route, model pulls and deletions included", ("watch",), sources="no_file"
    )
    delete: bool = _switch("delete the recordings that are named", ("history",), sources="flag")
    speed: float = _option(
        "FACTOR", "the pace of the replay, from 0.125 to 64", values.positive, ("replay",), sources="flag", default=1
    )
    format: str | None = _choice(
        REPORT_FORMATS, "the report's; default: by --output's ending, or md", commands=("report",), sources="flag"
    )
    chart: str | None = _option(
        "N|WORDS",
        "the chart to save as SVG, by its number or title; default: the first",
        str,
        ("report",),
        sources="flag",
    )
    output: str = _option(
        "FILE",
        "where to write the report; default: standard output",
        values.some_text,
        ("report",),
        sources="flag",
        default="-",
    )
    clear: bool = _switch("delete all that llmduel keeps in the cache", ("cache",), sources="flag")
    capture: str | None = _option(
        "FILE", "save the sensors' raw readings, to send with a report", values.some_text, ("doctor",), sources="flag"
    )


class _Prompt:
    """what to send"""

    prompt: str | None = _option("TEXT", "the prompt; with --prompt-file, it follows the file's text")
    prompt_file: str | None = _option("FILE", "text, a saved request or an exported chat; - is standard input")
    workload: str | None = _option(
        "NAME|TOKENS|FILE",
        "chat, document, needle, mixed or soak; a prompt length; a file of prompts; or a recording",
        values.some_text,
        completions=values.workload_names,
    )
    system: str | None = _option("TEXT", "a system message")
    raw: bool = _switch("skip the chat template on every side")
    max_tokens: int | None = _option(
        "N",
        "the longest reply; default: 256, or what suits the workload or the figure",
        values.whole(1),
        help_of={"quality": "the longest reply; default: 32 for its own prompts"},
    )
    set: tuple[tuple[str, Any], ...] = _per_side(
        "KEY=VALUE",
        "a request setting, such as a:num_ctx=8192",
        lambda text: (values.setting(text),),
        commands=_SENDING,
        repeats=True,
        default=(),
    )


class _Servers:
    """the servers"""

    model: str | None = _option(
        "NAME|FILE",
        "for sides with no #MODEL; for a build: a GGUF file, Ollama model or Hugging Face name",
        commands=_WITH_SERVERS,
    )
    label: str | None = _per_side(
        "TEXT",
        "a side's name; default: its name in llmduel.toml, or what tells it from the others",
        values.some_text,
        commands=tuple(name for name in _WITH_SERVERS if name != "bisect"),
    )
    api: str | None = _per_side(
        "ROUTE",
        "chat or generate (Ollama's own), openai (/v1), anthropic (/v1/messages) or responses",
        values.route,
        commands=_SENDING,
        completions=lambda: dict.fromkeys(values.ROUTES.values()),
    )
    api_key: str | None = _per_side("KEY", "sent as a bearer token, and never saved", values.api_key, sources="no_file")
    context: int | Literal["default"] | None = _per_side(
        "TOKENS|default",
        "the context length of a server that llmduel starts: 4096 unless given; default leaves it to the server",
        values.count_or_default,
    )
    slots: int | Literal["default"] | None = _per_side(
        "N|default", "how many requests a started server takes at once: 1 unless given", values.count_or_default
    )
    memory_limit: int | Literal["off"] | None = _per_side(
        "SIZE|off",
        "stop a started server that uses more, such as 8GB; default: stop it before the machine runs out",
        values.memory_limit,
    )
    args: tuple[str, ...] = _per_side(
        "'FLAGS'",
        "flags for a server that llmduel starts, such as b:'-t 4'",
        values.flags,
        repeats=True,
        sources="flag",
        default=(),
    )
    env: tuple[tuple[str, str], ...] = _per_side(
        "NAME=VALUE",
        "an environment variable for a server that llmduel starts",
        values.variable,
        repeats=True,
        sources="flag",
        default=(),
    )
    like: str | None = _option(
        "SIDE",
        "start a side with another's effective settings, as in b:a",
        values.one_of(*"abcdefgh"),
        (*_DUELS, "sweep", "quality"),
        per_side=True,
        sources="flag",
    )
    one_at_a_time: bool = _switch("unload or stop each side before the next runs, for a model that fits only once")
    ports: tuple[int, ...] | None = _option(
        "N,N", "the loopback ports to look at when no servers are named", values.ports, (*_DUELS, "doctor")
    )
    wait_timeout: float = _option(
        "SECONDS", "for a start, a model load or a reply to begin", values.positive, _WITH_SERVERS, default=1800
    )
    stall_timeout: float = _option("SECONDS", "how long a reply may pause", values.positive, _COMPARING, default=60)
    trust: bool = _switch("trust this folder's llmduel.toml without being asked", _WITH_SERVERS, sources="no_file")


class _Rounds:
    """rounds and the verdict"""

    on: tuple[str, ...] = _option(
        "FIGURE,…",
        "decode (the default), prefill, ttft, total, load, memory or energy; slower is the first three",
        values.figures,
        _TIMED,
        completions=values.figure_names,
        help_of={
            "bisect": "what makes a build bad: decode, prefill, ttft, total, load, memory, energy, quality or fails; "
            "default: slower, which is any of the first three"
        },
        default=(),
    )
    rounds: int | Literal["auto"] | None = _option(
        "N|auto",
        "default: auto, which goes on until there is a verdict",
        values.rounds,
        help_of=dict.fromkeys(_SCREENS, "auto goes on until there is a verdict; default: 1, or auto for a workload")
        | {
            "sweep": "at each point; default: 3, or for a grid the 6 or more that a verdict needs",
            "quality": "rounds of a timed duel before the check; default: 5 if the weights differ, else none",
        },
    )
    warmup: int | None = _option(
        "N",
        "runs for each side that do not count; default: 1",
        values.whole(0),
        _TIMED,
        help_of={"": "runs for each side that do not count; default: 0, or 1 for a workload"},
    )
    mode: Literal["alternating", "parallel"] = _choice(
        ("alternating", "parallel"),
        "one side at a time (the default), or all at once",
        commands=(*_DUELS, "sweep", "explain"),
        default="alternating",
    )
    time_limit: float = _option(
        "SECONDS", "for --rounds auto and a soak", values.positive, help_of={"quality": "for the check"}, default=300
    )
    tolerance: float = _option(
        "SHARE", "a smaller gap counts as the same; 5% or 0.05", values.tolerance, (*_TIMED, "compare"), default=0.03
    )
    cool_to: float | Literal["auto", "off"] = _option(
        "CELSIUS|off",
        "cool to this before each run; default: near the temperature after the warm-up",
        values.cool_to,
        _TIMED,
        default="auto",
    )
    cache: Literal["bust", "allow"] | None = _choice(
        ("bust", "allow"),
        "bust starts each round's prompt with a new marker; allow, the default for one round, sends it as given",
        commands=_TIMED,
    )
    noise: bool = _switch("run A against itself, to see this machine's noise; B may be left out", _DUELS)


class _Measuring:
    """token counts and sensors"""

    tokenizer: str | None = _option(
        "FILE|NAME",
        "a GGUF file, tokenizer.json, Hugging Face name or tiktoken encoding; the last two are downloaded",
        values.some_text,
        (*_PROMPTED, "doctor", "watch"),
        per_side=True,
    )
    process: str | None = _per_side(
        "PID|NAME|CONTAINER", "the server's process, if llmduel cannot find it by its port", values.some_text
    )
    exporter: tuple[str, ...] = _per_side(
        "URL", "a Prometheus exporter on the server's machine", values.exporter, repeats=True, default=()
    )
    bandwidth: float | None = _per_side(
        "GBPS", "memory bandwidth in GB/s, for a device that llmduel cannot see or does not know", values.bandwidth
    )


class _Output:
    """output"""

    json: str | None = _option(
        "FILE|-", "write the result as JSON; with -, all else goes to standard error", str, (*_WITH_SERVERS, "compare")
    )
    fail_on: tuple[str, ...] = _option(
        "CODE",
        "exit 1 on this finding, or on slower or undecided",
        values.conditions,
        (*_COMPARING, "watch"),
        repeats=True,
        completions=values.condition_names,
        help_of=dict.fromkeys(("context", "watch"), "exit 1 on this finding, such as truncated"),
        default=(),
    )
    no_save: bool = _switch(
        "keep no recording", (*_COMPARING, "watch"), help_of={"context": "no effect, as this keeps no recording"}
    )
    no_text: bool = _switch(
        "leave prompts and replies out of tables, JSON and reports; a recording keeps them",
        (*_COMPARING, "watch", "replay", "report", "compare"),
        help_of={"watch": "leave prompts and replies out of tables, JSON, reports and the recording"},
        sources="flag",
    )
    verbose: bool = _switch(
        "print every round and the log on standard error, unless the screen is up",
        (*_WITH_SERVERS, "history", "replay", "report", "compare", "cache"),
    )


class Options(_OfOneCommand, _Prompt, _Servers, _Rounds, _Measuring, _Output):
    """None is an option that was not given, and whose default depends on the command or the server."""

    given: Mapping[str, object]
    """The options that are set. The others have their defaults."""


SECTIONS: list[tuple[str | None, list[Option]]] = [
    (section.__doc__, [each.option for each in vars(section).values() if isinstance(each, _Attribute)])
    for section in Options.__bases__
]
OPTIONS = {option.name: option for _, options in SECTIONS for option in options}
