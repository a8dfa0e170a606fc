"""The fields of a data set's row, under plain names. What no reader takes out of a row is reported as not sent."""

import functools
import re
from typing import Any

import msgspec
from msgspec import Struct

Body = dict[str, Any]

PROMPT_FIELDS = ("prompt", "instruction", "text", "question", "query", "user_prompt", "problem", "input")
ANSWER_FIELDS = frozenset(
    {"answer", "answers", "output", "outputs", "response", "responses", "completion", "ideal", "target", "solution"}
    | {"reference", "expected", "ground_truth", "label", "chosen", "rejected"}
)
LABELS = ("expect", "kind")
"""Fields that are for llmduel, and never sent."""
_MOST_KEYS_NAMED = 40


@functools.lru_cache(maxsize=4096)
def plain_name(key: str) -> str:
    """`userPrompt` and `User prompt` are both `user_prompt`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", key)
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def field_name(key: str) -> str:
    """The plain name, with `inputs` and the like in the singular."""
    name = plain_name(key)
    singular = name.removesuffix("s")
    return singular if singular in PROMPT_FIELDS else name


def has_text(value: Any) -> bool:
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, dict):
            waiting.extend(item.values())
        elif isinstance(item, list):
            waiting.extend(item)
        elif isinstance(item, str) and item.strip():
            return True
    return False


def unpacked(value: Any) -> Any:
    """Tables, and data sets made from them, keep a list or an object as JSON in a text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return value
    return value


def quoted(keys: list[str]) -> str:
    """Keys as a list for a message."""
    named = ", ".join(f'"{key[:80]}"' for key in keys[:_MOST_KEYS_NAMED])
    if len(keys) > _MOST_KEYS_NAMED:
        return f"{named} and {len(keys) - _MOST_KEYS_NAMED:,} more"
    return named


class Field(Struct, frozen=True):
    path: str
    """The keys that lead to it, as the file spells them."""
    value: Any


class Row:
    """A record's own fields, and those that it inherits from the records around it."""

    def __init__(self, record: Body, path: str = "", inherited: dict[str, Field] | None = None) -> None:
        self.fields: dict[str, Field] = {}
        self._hidden: list[Field] = []
        """Those whose name another field has."""
        for key, value in record.items():
            if value is not None:
                self._add(field_name(key), Field(f"{path}.{key}" if path else key, value))
        for name, field in (inherited or {}).items():
            self._add(name, field)

    def _add(self, name: str, field: Field) -> None:
        if name in self.fields and self.fields[name].value != "":
            self._hidden.append(field)
        else:
            self.fields[name] = field

    def value(self, name: str) -> Any:
        field = self.fields.get(name)
        return field.value if field else None

    def text(self, name: str) -> str:
        """Empty unless the field is a text that is not blank."""
        value = self.value(name)
        return value if isinstance(value, str) and value.strip() else ""

    def take(self, name: str) -> Field:
        return self.fields.pop(name)

    def unsent(self) -> list[str]:
        """The paths of the fields that are left and hold text."""
        left = [field for name, field in self.fields.items() if name not in LABELS]
        return [field.path for field in (*left, *self._hidden) if has_text(field.value)]
