"""Reads values out of a server's JSON. Whatever is absent or of the wrong type is None."""

import json
from typing import Any

import msgspec

EACH = "*"
"""A step of a path that stands for every item of a list."""
JsonPath = tuple[str | int, ...]


def parse_json(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except (ValueError, RecursionError):
        pass
    # A model can produce half a character, which some servers pass on raw or as a lone surrogate.
    try:
        lenient = json.loads(data.decode("utf-8-sig", errors="replace"))
        return json.loads(json.dumps(lenient, ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def json_text(value: Any) -> str:
    """A string is taken to be JSON already."""
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def at(value: Any, *path: str | int) -> Any:
    for step in path:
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


def text_at(value: Any, *path: str | int) -> str:
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def list_at(value: Any, *path: str | int) -> list[Any]:
    found = at(value, *path)
    return found if isinstance(found, list) else []


def number_at(value: Any, *path: str | int) -> float | None:
    found = at(value, *path)
    return found if type(found) in (int, float) and 0 <= found < 2**63 else None


def count_at(value: Any, *path: str | int) -> int | None:
    found = number_at(value, *path)
    return None if found is None else int(found)
