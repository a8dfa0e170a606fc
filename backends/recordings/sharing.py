"""Keeps once what prompts have in common, in memory and in a recording.

An app sends its whole history on each turn, and a depth curve sends one long text with many endings.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from backends.model.events import PromptAdded
from backends.model.requests import Message, Prompt, Tool, shared_start

_MOST_KEPT, _MOST_BYTES = 4000, 2**23
_LONG_CHARS = 2000
_T = TypeVar("_T", Message, Tool)
Ranges = list[tuple[int, int]]
"""Numbers of stored messages or tools: each first one, and the one after each last."""


class PromptShared(msgspec.Struct, omit_defaults=True, tag_field="event", tag="prompt_shared"):
    """A line that stands for a `prompt_added`, whose own messages and tools are only those not stored before."""

    added: PromptAdded
    messages: Ranges
    tools: Ranges = []
    afresh: bool = False
    """All that was stored is forgotten first, so that neither the writer nor a reader holds ever more."""


class PromptContinued(msgspec.Struct, tag_field="event", tag="prompt_continued"):
    """A line that stands for a `prompt_added`, whose last message lacks the start that the latest long one had too."""

    added: PromptAdded
    chars: int


class LongTexts:
    """The latest long last message. A writer and a reader each show one of these every prompt, in the same order."""

    def __init__(self) -> None:
        self._latest = ""

    def shortened(self, event: PromptAdded) -> PromptAdded | PromptContinued:
        text = _last_text(event)
        chars = shared_start(text, self._latest)
        self.note(event)
        return PromptContinued(_with_last_text(event, text[chars:]), chars) if chars >= _LONG_CHARS else event

    def restored(self, line: PromptContinued) -> PromptAdded:
        """Raises LookupError where an earlier line is missing."""
        if not (0 < line.chars <= len(self._latest) and line.added.content):
            raise LookupError
        return _with_last_text(line.added, self._latest[: line.chars] + _last_text(line.added))

    def note(self, event: PromptAdded) -> None:
        if len(text := _last_text(event)) >= _LONG_CHARS:
            self._latest = text


def _last_text(event: PromptAdded) -> str:
    return event.content.messages[-1].content if event.content else ""


def _with_last_text(event: PromptAdded, text: str) -> PromptAdded:
    *earlier, last = event.content.messages
    return replace(event, content=event.content.with_messages((*earlier, replace(last, content=text))))


class Copies:
    """Holds nothing that no prompt holds."""

    def __init__(self) -> None:
        self._held: WeakValueDictionary[bytes, Any] = WeakValueDictionary()

    def shared(self, prompt: Prompt) -> Prompt:
        """The same, made of the objects that earlier prompts hold."""
        messages, tools = (
            tuple(self._held.setdefault(_identity(each)[0], each) for each in items)
            for items in (prompt.messages, prompt.tools)
        )
        return replace(prompt, messages=messages, tools=tools)


class _Written:
    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        self.size = 0

    def add(self, items: tuple[_T, ...]) -> tuple[Ranges, tuple[_T, ...]]:
        """Their numbers, and those that are new."""
        numbers, new = [], []
        for item in items:
            key, size = _identity(item)
            if key not in self.numbers:
                self.numbers[key] = len(self.numbers)
                self.size += size
                new.append(item)
            numbers.append(self.numbers[key])
        return _ranges(numbers), tuple(new)


class Packer:
    def __init__(self) -> None:
        self._messages, self._tools = _Written(), _Written()

    def pack(self, event: PromptAdded) -> PromptShared:
        stores = (self._messages, self._tools)
        if afresh := any(len(store.numbers) > _MOST_KEPT or store.size > _MOST_BYTES for store in stores):
            self._messages, self._tools = _Written(), _Written()
        prompt = event.content
        (messages, new_messages), (tools, new_tools) = (
            self._messages.add(prompt.messages),
            self._tools.add(prompt.tools),
        )
        new = replace(prompt, messages=new_messages, tools=new_tools)
        return PromptShared(replace(event, content=new), messages, tools, afresh)


class Unpacker:
    def __init__(self) -> None:
        self._messages: list[Message] = []
        self._tools: list[Tool] = []

    def unpack(self, line: PromptShared) -> PromptAdded:
        """Raises LookupError where an earlier line is missing."""
        if line.afresh:
            self._messages, self._tools = [], []
        new = line.added.content
        self._messages += new.messages
        self._tools += new.tools
        messages, tools = _picked(self._messages, line.messages), _picked(self._tools, line.tools)
        return replace(line.added, content=replace(new, messages=messages, tools=tools))


def _identity(item: Message | Tool) -> tuple[bytes, int]:
    """A digest and a size of its encoding: equality overlooks the order of a schema's keys, and a template does not."""
    encoded = msgspec.json.encode(item)
    return hashlib.sha256(encoded).digest(), len(encoded)


def _ranges(numbers: Iterable[int]) -> Ranges:
    ranges: Ranges = []
    for number in numbers:
        first = ranges.pop()[0] if ranges and ranges[-1][1] == number else number
        ranges.append((first, number + 1))
    return ranges


def _picked(items: list[_T], ranges: Ranges) -> tuple[_T, ...]:
    if not all(0 <= first < end <= len(items) for first, end in ranges):
        raise LookupError
    return tuple(item for first, end in ranges for item in items[first:end])
