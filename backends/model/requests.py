"""What is sent to a server: its side's letter, the prompt and the settings."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

Side = Literal["a", "b"]
SIDES: tuple[Side, Side] = ("a", "b")
Settings = dict[str, Any]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Image(Record, frozen=True):
    data: str = ""
    """In base64. Empty for one that is given by its address."""
    media_type: str = ""
    url: str = ""


class ToolCall(Record, frozen=True):
    name: str
    arguments: str = ""
    """As the model wrote them, which should be JSON."""
    id: str = ""


class Tool(Record, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    """A JSON schema."""


class Message(Record, frozen=True):
    role: str
    """A tool's result has the role `tool`."""
    content: str
    images: tuple[Image, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    tool_name: str = ""
    """These two say which call a result answers."""
    reasoning: str = ""

    def __hash__(self) -> int:
        return hash((self.role, self.content))


Messages = tuple[Message, ...]


class Prompt(Record, frozen=True):
    """All of a request that the model reads, in no API's shape, with the options of the file that it came from."""

    messages: Messages = ()
    tools: tuple[Tool, ...] = ()
    tool_choice: str = ""
    """auto, none, required, or a tool's name."""
    response_format: dict[str, Any] | None = None
    """A JSON schema; an empty one asks for any JSON."""
    options: Settings = {}
    """Under their common names."""

    def __hash__(self) -> int:
        return hash(self.messages)

    def __bool__(self) -> bool:
        return bool(self.messages)

    @property
    def text(self) -> str:
        return "".join(message.content for message in self.messages)

    def with_messages(self, messages: Iterable[Message]) -> "Prompt":
        return replace(self, messages=tuple(messages))


def user_prompt(text: str) -> Prompt:
    return Prompt((Message("user", text),))


def marked(prompt: Prompt, marker: str) -> Prompt:
    first, *rest = prompt.messages
    return prompt.with_messages([replace(first, content=marker + first.content), *rest]) if marker else prompt


class TextSpan(Record, frozen=True):
    """Characters of one message as it was sent, marker included."""

    message: int
    start: int
    end: int


def shared_start(first: str, second: str) -> int:
    """By halving, which compares whole slices at a time: a prompt can be megabytes long."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if first[low:middle] == second[low:middle] else (low, middle - 1)
    return low


class Timeouts(Struct, frozen=True):
    wait_s: float = 1800
    """For the first text: a model load or a long prefill can take many minutes."""
    stall_s: float = 60
    """Between one piece of text and the next."""
