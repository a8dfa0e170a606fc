"""The base of every object in the JSON result, and how it is written.

`make reference` turns these types into `docs/reference/json.md`. The first line of a class's docstring is its heading
there. The docstring under a field describes it, and any fields just above it that have none.
"""

from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import UNSET, Struct

FigureKey = Annotated[str, "the key of one of FIGURES"]
JudgedKey = Annotated[str, "the key of one of them that gets a verdict"]


class JsonObject(Struct):
    """The keys are a promise to other programs: add to them, and change none. A field that is UNSET is left out."""

    inlined: ClassVar[tuple[str, ...]] = ()
    """The fields, each a dict or another object, whose keys become keys of this object itself."""


def plain(value: Any) -> Any:
    """The value with each `JsonObject` in it turned into a dict."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if not isinstance(value, JsonObject):
        return value
    keys: dict[str, Any] = {}
    for name, key in zip(value.__struct_fields__, value.__struct_encode_fields__, strict=True):
        item = plain(getattr(value, name))
        if name in value.inlined:
            keys |= item
        elif item is not UNSET:
            keys[key] = item
    return keys


def encoded(value: Any) -> bytes:
    return msgspec.json.format(msgspec.json.encode(plain(value))) + b"\n"


def rounded(value: float | None, digits: int = 3) -> float | None:
    return None if value is None else round(value, digits)


def whole(value: float | None) -> int | None:
    return None if value is None else round(value)
