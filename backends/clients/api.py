"""What every streaming API provides: a request body, and a reading of each frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from backends.clients.framing import Framing
from backends.engines import Engine
from backends.errors import UsageError
from backends.events import Messages, Settings, Usage


@dataclass(frozen=True)
class Update:
    text: str = ""
    reasoning: str = ""
    tokens: int | None = None
    usage: Usage | None = None
    finished: bool = False
    stop_reason: str | None = None


@dataclass(frozen=True)
class Api:
    name: str
    route: str
    framing: Callable[[], Framing]
    body: Callable[[Engine, str, Messages, Settings], dict[str, Any]]
    read: Callable[[dict[str, Any]], Update]
    openai_style: bool = False


def as_dicts(messages: Messages) -> list[dict[str, Any]]:
    return [{"role": message.role, "content": message.content} for message in messages]


def raw_text(messages: Messages) -> str:
    if [message.role for message in messages] != ["user"]:
        raise UsageError("--raw sends one text, and has no place for roles.", "Put all of it into the prompt.")
    return messages[0].content
