"""Finds keys by their names, places and shapes: in a command, a variable or the JSON of a request."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from backends.engines.api_keys import MASK, SHORTEST_UNMISTAKABLE

_KEY_NAME = re.compile(
    r"(?i).*(keys?|token|secret|passw(or)?d|passphrase|authorization|credentials?|cookie)([_-]?\d+)?"
    r"|(.*[_.-])?(auth|bearer|pat)|.*[_.]pass|-hft|.*(api.?key|secret|password)[_-]\w+"
)
_OTHER_NAME = re.compile(
    r"(?i)(.*[_.-])?(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|special|per|max|min)[_-]?token"
    r"|.*cache[_-]?key|.*[_-](file|path|dir|env|name|header)"
)
_KEY_INSIDE = re.compile(r"(?i)(.*[_.-])?(key|token)[_.-].*")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-]{12,}")
"""With these two, a name such as HF_TOKEN_READ is a key's only if its value could be one."""
_SCHEME = r"(?i:bearer|basic|token) +"
_ASSIGNED = re.compile(
    r"(?<![\w.-])(?:"
    r"(?P<flag>--?\w[\w-]*+) +(?!-)"
    r"|(?P<variable>[\w.-]++)=(?!=)"
    r"|(?P<quoted>[\w.-]++)\\?[\"'] *: *"
    r"|(?P<header>\w++-[\w-]++|(?i:authorization|cookie)): *"
    r")"
)
"""What comes before a value inside a text, such as a script, a header or a variable that holds flags or JSON."""
_VALUE = re.compile(rf"\\?\"([^\"\\]*)|'([^']*)|(?:{_SCHEME})?([^\s\"'&;|]+)")
_IN_URL = re.compile(r"(?i)://[^\s/:@]*:([^\s/]+)@|://([^\s/:@]+)@|[?&](?:[\w-]*signature|sig)=([\w.%~+/=-]+)")
_SHAPES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"sk-(?<![\w-]sk-)(?=[\w-]*\d)[\w-]{20,}",
        r"hf_(?<!\whf_)[A-Za-z0-9]{30,}",
        r"gsk_(?<!\wgsk_)[A-Za-z0-9]{40,}",
        r"gh[pousr]_[A-Za-z0-9]{36,}",
        r"github_pat_\w{40,}",
        r"glpat-[\w-]{20,}",
        r"Bearer ((?=[\w.~+/-]*\d)[\w.~+/-]{20,}=*)",
    )
]
"""The keys of the common model hosts and code hosts. Each pattern opens with fixed text, which makes it quick."""


def is_key_name(name: str) -> bool:
    return bool(_KEY_NAME.fullmatch(name)) and not _OTHER_NAME.fullmatch(name)


def _holds_key(name: str, value: str) -> bool:
    inside = _KEY_INSIDE.fullmatch(name) and not _OTHER_NAME.fullmatch(name)
    return is_key_name(name) or bool(inside and _RANDOM.fullmatch(value))


def keys_by_shape(text: str) -> list[str]:
    """In running text a name proves nothing: `token = next_word` is a line of code."""
    return [key for shape in _SHAPES for key in shape.findall(text)]


def keys_in_words(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    return [key for _, secrets in split_secrets(command, environment) for secret in secrets for key in _keys_in(secret)]


def keys_in_environment() -> list[str]:
    """A server that llmduel starts inherits these, and may print them."""
    found = keys_in_words([], os.environ)
    return [key for key in found if len(key) >= SHORTEST_UNMISTAKABLE and not os.path.exists(key)]


def masked_words(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """The variables, and then the words."""
    return [shown for shown, _ in split_secrets(command, environment)]


def split_secrets(command: Sequence[str], environment: Mapping[str, str]) -> Iterator[tuple[str, list[str]]]:
    """Each variable and word as it may be shown, and the secrets masked in it. A program is never one."""
    for name, value in environment.items():
        shown, secrets = _split_value(name, value)
        yield f"{name}={shown}", secrets
    key_flag = ""
    for place, word in enumerate(command):
        flag = command[place - 1] if place > 1 else ""
        name, equals, value = word.partition("=")
        # vLLM takes several keys after one flag.
        key_flag = key_flag if _RANDOM.fullmatch(word) and not word.startswith("-") else ""
        if flag.startswith("-") and "=" not in flag and is_key_name(flag) and not word.startswith("--"):
            key_flag = flag
        if key_flag:
            yield _split_value(key_flag, word)
        elif place and equals and " " not in name and " -" not in value and _holds_key(name, value):
            shown, secrets = _split_value(name, value)
            yield f"{name}={shown}", secrets
        else:
            yield _split_text(word)


def masked_json(value: Any, found: list[str], name: str = "") -> Any:
    """A copy of a setting's value, or of a request's own fields. The keys that it held are added to `found`."""
    if isinstance(value, dict):
        return {key: masked_json(item, found, _name_of(str(key), value, name)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(masked_json(item, found, name) for item in value)
    if isinstance(value, str) or (type(value) is int and value > 99_999):
        shown, secrets = _split_value(name, str(value))
        found += (key for secret in secrets for key in _keys_in(secret))
        return shown if secrets else value
    return value


def _name_of(key: str, holder: dict[Any, Any], holders_name: str) -> str:
    """A header may be a pair of `name` and `value`, and a table of keys has the services' names."""
    if key == "value" and isinstance(holder.get("name"), str):
        return str(holder["name"])
    is_random = isinstance(holder.get(key), str) and _RANDOM.fullmatch(holder[key])
    return holders_name if is_random and is_key_name(holders_name) else key


def _split_value(name: str, value: str) -> tuple[str, list[str]]:
    if value and _holds_key(name, value) and not value.startswith(MASK):
        return MASK, [value]
    return _split_text(value)


def _split_text(text: str) -> tuple[str, list[str]]:
    matches = [*_IN_URL.finditer(text), *(found for shape in _SHAPES for found in shape.finditer(text))]
    for before in _ASSIGNED.finditer(text):
        if is_key_name(before[before.lastindex or 0]) and (value := _VALUE.match(text, before.end())):
            is_structure = before["quoted"] and value[0].startswith(("{", "["))
            if not is_structure:
                matches.append(value)
    shown, secrets, done = "", [], 0
    for start, end in sorted(found.span(found.lastindex or 0) for found in matches):
        if start < end and text[start:end] != MASK:
            secrets.append(text[start:end])
            if start >= done:
                shown += text[done:start] + MASK
            done = max(done, end)
    return shown + text[done:], secrets


def _keys_in(secret: str) -> list[str]:
    """A server repeats a key without its `Bearer`, and llama-server takes several with commas between them."""
    keys = re.sub(f"^{_SCHEME}", "", secret).split(",")
    # Neither a special token nor a shell's variable is a key.
    return [key for key in keys if not key.startswith(("<", "$", "{"))]
