"""Every option, once. Each is a flag; most are also an LLMDUEL_ variable and a key of llmduel.toml."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Option:
    name: str
    metavar: str
    help: str
    parse: Callable[[str], Any] = str
    """Raises ValueError, with what it expected."""
    kind: Literal["single", "repeated", "switch"] = "single"
    sources: Literal["all", "no_file", "flag"] = "all"
    """Where it can be set. A file may come from someone else."""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"LLMDUEL_{self.name.upper()}"


def _one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return word

    return parse


def _whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or int(text) < least:
            raise ValueError(f"a whole number from {least} up")
        return int(text)

    return parse


def _rounds(text: str) -> int | str:
    try:
        return "auto" if text.strip().lower() == "auto" else _whole(1)(text)
    except ValueError as expected:
        raise ValueError(f"{expected}, or auto") from None


def _positive(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()) or not float(text):
        raise ValueError("a number above 0")
    return float(text)


def _cool_to(text: str) -> float | str:
    if (word := text.strip().lower()) == "off":
        return word
    if not (degrees := re.fullmatch(r"([0-9]{1,3}(\.[0-9]+)?) ?°?c?", word)) or not 0 < float(degrees[1]) < 120:
        raise ValueError("degrees Celsius, such as 50, or off")
    return float(degrees[1])


def _tolerance(text: str) -> float:
    if found := re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text.strip()):
        number = float(found[1])
        if (found[2] or number >= 1) and number < 100:
            return number / 100
        # A bare 0.5 could be either half of one per cent, or half.
        if number < 0.25:
            return number
    raise ValueError("a share such as 3% or 0.03")


def _ports(text: str) -> tuple[int, ...]:
    ports = tuple(int(port) for port in text.replace(",", " ").split() if re.fullmatch("[0-9]{1,5}", port))
    if len(ports) != len(text.replace(",", " ").split()) or not all(0 < port < 2**16 for port in ports):
        raise ValueError("port numbers, with commas between them")
    return ports


def _switch(text: str) -> bool:
    return _one_of("true", "false", "1", "0", "yes", "no")(text) in ("true", "1", "yes")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def parse_setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not value or not re.fullmatch(r"[\w.-]+", key):
        raise ValueError("[a:|b:]KEY=VALUE, such as a:num_ctx=8192")
    return key, _value(value)


def _value(text: str) -> Any:
    if text.lower() in ("true", "on", "false", "off"):
        return text.lower() in ("true", "on")
    try:
        number_fixed = re.sub(r"^(-?)\.(?=\d+$)", r"\g<1>0.", text)
        return json.loads(number_fixed, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return text


def _over(text: str) -> tuple[str, list[Any]]:
    key, _, listed = (part.strip() for part in text.partition("="))
    values = [value.strip() for value in listed.split(",")]
    if not re.fullmatch(r"[\w.-]+", key) or not all(values):
        raise ValueError("KEY=V1,V2, such as concurrency=1,2,4 or prompt_tokens=500,2000")
    # A thousands separator would make two points of one.
    for high, low in re.findall(r"(?<![\d.])(?=(\d{1,3}),(\d{3})(?![\d.]))", listed):
        if (
            low.startswith("0")
            or int(high + low) % 4096 == 0
            or (key in ("num_ctx", "prompt_tokens") and int(high) < 64)
        ):
            raise ValueError(f"KEY=V1,V2 with {high}{low} if {high},{low} is one number, or a space after that comma")
    return key, [_value(value) for value in values]


def parse_key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("a key of plain ASCII characters, with no spaces")
    return text.strip()


def _sided(parse: Callable[[str], Any]) -> Callable[[str], tuple[str | None, Any]]:
    def parse_sided(text: str) -> tuple[str | None, Any]:
        # A drive letter such as B:\ is a path.
        if re.match(r"[abAB]:(?!\\)", text):
            return text[0].lower(), parse(text[2:])
        return None, parse(text)

    return parse_sided


ROUTES = {
    "/api/chat": "chat",
    "/api/generate": "generate",
    "/v1/chat/completions": "openai",
    "/v1": "openai",
    "/v1/messages": "anthropic",
}


def _route(text: str) -> str:
    name = ROUTES.get("/" + text.strip().strip("/").lower(), text)
    try:
        return _one_of(*dict.fromkeys(ROUTES.values()))(name)
    except ValueError as expected:
        raise ValueError(f"{expected}, or the route's path") from None


def _some_text(text: str) -> str:
    if not text.strip():
        raise ValueError("a file, a folder or a name")
    return text.strip()


def _exporter(text: str) -> str:
    from backends.sensors.exporters import exporter_url

    return exporter_url(text)


def _conditions(text: str) -> list[str]:
    from backends.analysis.fail_on import CONDITIONS

    return [_one_of(*CONDITIONS)(word) for word in text.split(",")]


_DUEL_OPTIONS = (
    Option("prompt", "TEXT", "the prompt; with --prompt-file, it follows the file's text"),
    Option("prompt_file", "FILE", "text, or JSON chat messages; - is standard input"),
    Option(
        "workload",
        "NAME|TOKENS|FILE",
        "chat, document, needle or soak; a prompt length; or a file of prompts",
        _some_text,
    ),
    Option("system", "TEXT", "a system message"),
    Option(
        "mode",
        "alternating|parallel",
        "one side at a time (the default), or both at once",
        _one_of("alternating", "parallel"),
    ),
    Option("rounds", "N|auto", "default: 1 on the screen, auto for run", _rounds),
    Option("time_limit", "SECONDS", "for --rounds auto and for a soak; default 300", _positive),
    Option("tolerance", "SHARE", "a smaller gap counts as the same; default 3%%", _tolerance),
    Option(
        "cool_to",
        "CELSIUS|off",
        "wait for this before each run; default: near the temperature after the warm-up",
        _cool_to,
    ),
    Option("noise", "", "run A against itself, to see this machine's noise; B may be left out", _switch, "switch"),
    Option("raw", "", "skip the chat template on both sides", _switch, "switch"),
    Option("warmup", "N", "untimed runs for each side; default: 0 on the screen, 1 for run", _whole(0)),
    Option("max_tokens", "N", "the longest reply; default 256", _whole(1)),
    Option(
        "cache",
        "bust|allow",
        "bust starts each round's prompt with a new marker; allow, the default for one round, sends it as given",
        _one_of("bust", "allow"),
    ),
    Option(
        "tokenizer",
        "[a:|b:]SOURCE",
        "a GGUF file, tokenizer.json, Hugging Face name or tiktoken encoding; the last two are downloaded",
        _sided(_some_text),
        "repeated",
    ),
    Option(
        "one_at_a_time",
        "",
        "unload or stop each side before the other runs, for a model that fits only once",
        _switch,
        "switch",
    ),
    Option("ports", "N,N", "the loopback ports to look at when no servers are named", _ports),
)
_CONTEXT_OPTIONS = (Option("up_to", "TOKENS", "the longest prompt to try; default 300000", _whole(256)),)
_COMMON_OPTIONS = (
    Option(
        "model",
        "NAME",
        "for both sides, unless ADDRESS#MODEL is given; for a build: a GGUF file, Ollama model or Hugging Face name",
    ),
    Option(
        "set",
        "[a:|b:]KEY=VALUE",
        "a request setting, such as a:num_ctx=8192; repeats",
        _sided(parse_setting),
        "repeated",
    ),
    Option(
        "api",
        "[a:|b:]ROUTE",
        "chat or generate (Ollama's own), openai (/v1) or anthropic (/v1/messages)",
        _sided(_route),
        "repeated",
    ),
    Option(
        "api_key", "[a:|b:]KEY", "sent as a bearer token, and never saved", _sided(parse_key), "repeated", "no_file"
    ),
    Option(
        "context",
        "[a:|b:]TOKENS",
        "the window of a server that llmduel starts; default 4096",
        _sided(_whole(1)),
        "repeated",
    ),
    Option("slots", "[a:|b:]N", "how many requests it serves at once; default 1", _sided(_whole(1)), "repeated"),
    Option(
        "process",
        "[a:|b:]PID|NAME|CONTAINER",
        "the server's process, where its port does not lead to it",
        _sided(_some_text),
        "repeated",
    ),
    Option("exporter", "[a:|b:]URL", "a Prometheus exporter on its machine; repeats", _sided(_exporter), "repeated"),
    Option("trust", "", "run the commands of this folder's llmduel.toml without asking", _switch, "switch", "no_file"),
    Option("fail_on", "CODE", "exit 1 on this finding, or on slower or undecided; repeats", _conditions, "repeated"),
    Option("json", "FILE|-", "write the result as JSON; with -, all else goes to standard error"),
    Option("no_save", "", "keep no recording", _switch, "switch"),
    Option("wait_timeout", "SECONDS", "how long to wait for a reply to begin; default 1800", _positive),
    Option("stall_timeout", "SECONDS", "how long a reply may pause; default 60", _positive),
)
_NOT_FOR_DOCTOR = ("fail_on", "no_save", "stall_timeout")
FORMATS = ("md", "html", "csv", "json")
_BY_COMMAND: dict[str, tuple[Option, ...]] = {
    "context": (*_CONTEXT_OPTIONS, *_COMMON_OPTIONS),
    "sweep": (
        Option("over", "KEY=V1,V2", "prompt_tokens, concurrency (up to 64), or a request setting", _over),
        *(option for option in _DUEL_OPTIONS if option.name not in ("noise", "ports")),
        *_COMMON_OPTIONS,
    ),
    "doctor": (
        *(option for option in _DUEL_OPTIONS if option.name in ("tokenizer", "ports")),
        *(option for option in _COMMON_OPTIONS if option.name not in _NOT_FOR_DOCTOR),
    ),
    "completion": (),
    "history": (Option("delete", "", "delete the recordings that are named", _switch, "switch", "flag"),),
    "replay": (Option("speed", "FACTOR", "from 0.125 to 64; default 1", _positive, sources="flag"),),
    "report": (
        Option("format", "|".join(FORMATS), "default: by --output's ending, or md", _one_of(*FORMATS), sources="flag"),
        Option("output", "FILE", "default: standard output", _some_text, sources="flag"),
        Option("no_text", "", "leave out prompts and replies", _switch, "switch", "flag"),
    ),
    "cache": (Option("clear", "", "delete all of it", _switch, "switch", "flag"),),
}
OPTIONS = {option.name: option for options in (_DUEL_OPTIONS, *_BY_COMMAND.values()) for option in options}


def options_of(command: str) -> tuple[Option, ...]:
    return _BY_COMMAND.get(command, (*_DUEL_OPTIONS, *_COMMON_OPTIONS))
