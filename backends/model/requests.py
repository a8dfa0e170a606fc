"""What is sent to a server: its side's letter, the messages and the settings."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

Side = Literal["a", "b"]
SIDES: tuple[Side, Side] = ("a", "b")
Settings = dict[str, Any]


class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    pass


class Message(Record, frozen=True):
    role: str
    content: str


Messages = tuple[Message, ...]


def marked(messages: Messages, marker: str) -> Messages:
    return (Message(messages[0].role, marker + messages[0].content), *messages[1:])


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
