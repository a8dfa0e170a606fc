"""Reads an option's value from text. Each function raises ValueError, with what it expected."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

from backends.system.processes import split_words

BISECT_TESTS = ("quality", "fails")
"""What `--on` takes besides figures."""


def one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (word := text.strip().lower()) not in words:
            raise ValueError(f"one of {', '.join(words)}")
        return word

    return parse


def whole(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or int(text) < least:
            raise ValueError(f"a whole number from {least} up")
        return int(text)

    return parse


def rounds(text: str) -> int | Literal["auto"]:
    try:
        return "auto" if text.strip().lower() == "auto" else whole(1)(text)
    except ValueError as expected:
        raise ValueError(f"{expected}, or auto") from None


def count_or_default(text: str) -> int | Literal["default"]:
    try:
        return "default" if text.strip().lower() == "default" else whole(1)(text)
    except ValueError as expected:
        raise ValueError(f"{expected}, or default") from None


def positive(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text.strip()) or not float(text):
        raise ValueError("a number above 0")
    return float(text)


def bandwidth(text: str) -> float:
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(gb/s)?", text.strip().lower())
    if not found or not 1 <= float(found[1]) < 100_000:
        raise ValueError("gigabytes a second, such as 936")
    return float(found[1])


def memory_limit(text: str) -> int | Literal["off"]:
    """In bytes. GB and GiB mean the same, as they do on a GPU's box."""
    if (word := text.strip().lower()) == "off":
        return "off"
    found = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,9}) ?([mgt])(i?b)?", word)
    size = round(float(found[1]) * {"m": 2**20, "g": 2**30, "t": 2**40}[found[2]]) if found else 0
    if not 2**20 <= size < 2**50:
        raise ValueError("a size with its unit, such as 8GB or 500MB, or off")
    return size


def cool_to(text: str) -> float | Literal["off"]:
    if (word := text.strip().lower()) == "off":
        return "off"
    if not (degrees := re.fullmatch(r"([0-9]{1,3}(\.[0-9]+)?) ?°?c?", word)) or not 0 < float(degrees[1]) < 120:
        raise ValueError("degrees Celsius, such as 50, or off")
    return float(degrees[1])


def tolerance(text: str) -> float:
    if found := re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text.strip()):
        number = float(found[1])
        if (found[2] or number >= 1) and number < 100:
            return number / 100
        # A bare 0.5 could be either half of one per cent, or half.
        if number < 0.25:
            return number
    raise ValueError("a share such as 3% or 0.03")


def ports(text: str) -> tuple[int, ...]:
    numbers = tuple(int(port) for port in text.replace(",", " ").split() if re.fullmatch("[0-9]{1,5}", port))
    if len(numbers) != len(text.replace(",", " ").split()) or not all(0 < port < 2**16 for port in numbers):
        raise ValueError("port numbers, with commas between them")
    return numbers


def listen(text: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([\w.-]+):|\[([0-9A-Fa-f:.]+)\]:|:?)([0-9]{1,5})", text.strip())
    if not found or int(found[3]) >= 2**16:
        raise ValueError("a port number, or HOST:PORT")
    return found[1] or found[2] or "localhost", int(found[3])


def host_name(text: str) -> tuple[str]:
    if not (found := re.fullmatch(r"([\w.-]+)(:[0-9]+)?", text.strip())):
        raise ValueError("a host name, such as llm.example.com")
    return (found[1],)


def switch(text: str) -> bool:
    return one_of("true", "false", "1", "0", "yes", "no")(text) in ("true", "1", "yes")


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def setting(text: str) -> tuple[str, Any]:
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


def over(text: str) -> tuple[str, list[Any]]:
    key, _, listed = (part.strip() for part in text.partition("="))
    values = [value.strip() for value in listed.split(",")]
    if not re.fullmatch(r"(arg:|env:)?[\w.-]+", key) or not all(values) or "\0" in listed:
        raise ValueError("KEY=V1,V2, such as concurrency=1,2,4 or prompt_tokens=500,2000")
    # A thousands separator would make two points of one.
    for high, low in re.findall(r"(?<![\d.])(?=(\d{1,3}),(\d{3})(?![\d.]))", listed):
        if (
            low.startswith("0")
            or int(high + low) % 4096 == 0
            or (key in ("num_ctx", "prompt_tokens", "workload") and int(high) < 64)
        ):
            raise ValueError(f"KEY=V1,V2 with {high}{low} if {high},{low} is one number, or a space after that comma")
    return key, [_word(key, value) if ":" in key or key in ("model", "workload") else _value(value) for value in values]


def _word(key: str, text: str) -> Any:
    """A program gets it as it was typed. For a flag, on and off say whether it is given."""
    if key.startswith("arg:") and text in ("on", "off"):
        return text == "on"
    return int(text) if re.fullmatch(r"0|-?[1-9][0-9]{0,8}", text) else text


def sweep_keys() -> Iterable[str]:
    from backends.model.setup import START_SETTINGS

    return [f"{key}=" for key in ("concurrency", "depth", "prompt_tokens", "workload", *START_SETTINGS)]


def flags(text: str) -> tuple[str, ...]:
    try:
        return tuple(split_words(text))
    except ValueError:
        raise ValueError("flags as a shell would take them, with every quote closed") from None


def variable(text: str) -> tuple[tuple[str, str]]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(r"[A-Za-z_]\w*", name):
        raise ValueError("NAME=VALUE, such as b:OLLAMA_FLASH_ATTENTION=1")
    return ((name, value),)


def api_key(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text.strip()):
        raise ValueError("a key of plain ASCII characters, with no spaces")
    return text.strip()


ROUTES = {
    "/api/chat": "chat",
    "/api/generate": "generate",
    "/v1/chat/completions": "openai",
    "/v1": "openai",
    "/v1/messages": "anthropic",
    "/v1/responses": "responses",
}


def route(text: str) -> str:
    name = ROUTES.get("/" + text.strip().strip("/").lower(), text)
    try:
        return one_of(*dict.fromkeys(ROUTES.values()))(name)
    except ValueError as expected:
        raise ValueError(f"{expected}, or the route's path") from None


def some_text(text: str) -> str:
    if not text.strip():
        raise ValueError("a file, a folder or a name")
    return text.strip()


def exporter(text: str) -> tuple[str]:
    from backends.sensors.exporters import exporter_url

    return (exporter_url(text),)


def condition_names() -> Iterable[str]:
    from backends.analysis.fail_on import CONDITIONS

    return CONDITIONS


def conditions(text: str) -> tuple[str, ...]:
    return tuple(map(one_of(*condition_names()), text.split(",")))


def figure_names() -> Iterable[str]:
    from backends.analysis.speed.figures import judged_figures

    return [*(figure.on for figure in judged_figures()), "slower"]


def figures(text: str) -> tuple[str, ...]:
    if text.strip().lower() in BISECT_TESTS:
        return (text.strip().lower(),)
    return tuple(dict.fromkeys(map(one_of(*figure_names()), text.split(","))))


def workload_names() -> Iterable[str]:
    from backends.prompts.workloads import BUILT_IN

    return BUILT_IN
