"""Reads values out of a server's JSON. Whatever is absent or of the wrong type is None."""

import re
from typing import Any, TypeVar

import jiter
import msgspec

EACH = "*"
"""A step of a path that stands for every item of a list."""
JsonPath = tuple[str | int, ...]
_T = TypeVar("_T")
_ESCAPE = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(?P<lone_surrogate>ud[89a-f]..))", re.IGNORECASE)
"""An escaped backslash and a whole pair are matched too, so that no part of either is taken for a lone surrogate."""


def parse_json(data: bytes) -> Any:
    """None for what is not JSON. A model can produce half a character, which servers pass on raw or as an escape."""
    if not data.isascii():
        data = data.decode(errors="replace").removeprefix("\ufeff").encode()
    if b"\\u" in data:
        data = _ESCAPE.sub(_without_lone_surrogate, data)
    try:
        return jiter.from_json(data, allow_inf_nan=True)
    except ValueError:
        return None


def _without_lone_surrogate(escape: re.Match[bytes]) -> bytes:
    return b"?" if escape["lone_surrogate"] else escape[0]


def json_text(value: Any) -> str:
    """A string is taken to be JSON already."""
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def at(value: Any, *path: str | int) -> Any:
    return _follow(value, path)


def _follow(value: Any, path: JsonPath) -> Any:
    for step in path:
        # Most of what is asked for is absent, and an exception for each would be the main cost of reading a frame.
        if type(value) is dict:
            value = value.get(step)
        elif value is None:
            break
        else:
            try:
                value = value[step]
            except (KeyError, IndexError, TypeError):
                return None
    return value


def all_at(value: Any, path: JsonPath) -> list[Any]:
    found = [value]
    for step in path:
        if step == EACH:
            found = [item for each in found for item in list_at(each)]
        else:
            found = [at(each, step) for each in found]
    return found


def first_of(kind: type[_T], *values: Any) -> _T:
    """The first that is of this kind and not empty; otherwise, an empty one."""
    for value in values:
        if value and isinstance(value, kind):
            return value
    return kind()


def text_at(value: Any, *path: str | int) -> str:
    found = _follow(value, path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str | int) -> list[Any]:
    found = _follow(value, path)
    return found if isinstance(found, list) else []


def number_at(value: Any, *path: str | int) -> float | None:
    found = _follow(value, path)
    return found if type(found) in (int, float) and 0 <= found < 2**63 else None


def count_at(value: Any, *path: str | int) -> int | None:
    if value is None:
        return None
    found = _follow(value, path)
    return int(found) if type(found) in (int, float) and 0 <= found < 2**63 else None
