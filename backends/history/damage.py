"""The one error for a damaged recording, and the values that count as damage because no report could draw them."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from backends.model import events
from backends.model.errors import UsageError
from backends.model.observations import PromptCount

_LARGEST, _LATEST_S, _DEEPEST = 2**64, 1e11, 100
_PASSED_ON = {"settings", "options", "parameters", "response_format", "extra", "changes"}
_PASSED_ON |= {"value", "grid", "sides", "extras", "setup"}
"""Fields with a user's or a server's own numbers, which may have any size."""


def damaged(path: Path, where: str) -> UsageError:
    return UsageError(f"{path} is damaged: {where}.", "Use a copy that was not edited, or delete it.")


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """For code that folds a recording's events, and fails where one refers to a line that is gone."""
    try:
        yield
    except (LookupError, ValueError, ArithmeticError) as error:
        logging.getLogger(__name__).info("Cannot fold %s", path, exc_info=error)
        raise damaged(path, "its lines do not fit together") from None


class Drawable:
    """Sees the events of one recording, in order."""

    def __init__(self) -> None:
        self._started: events.DuelStarted | None = None
        self._size_of_prompt: dict[int, tuple[int, int]] = {}
        """How many messages and tools each has."""
        self._size_of_run: dict[int, tuple[int, int]] = {}
        self._sent_t: dict[int, float] = {}

    def allows(self, event: events.AnyEvent) -> bool:
        if abs(event.t) > _LATEST_S or not _in_range(event, -_LARGEST, _LARGEST):
            return False
        match event:
            case events.DuelStarted():
                before, self._started = self._started, event
                return _can_start(event, before)
            case events.PromptAdded():
                self._size_of_prompt[event.prompt] = (len(event.content.messages), len(event.content.tools))
                return bool(event.content.messages)
            case events.RunStarted() if event.purpose != "probe":
                if event.prompt in self._size_of_prompt:
                    self._size_of_run[event.run] = self._size_of_prompt[event.prompt]
                return self._started is not None
            case events.RequestSent():
                self._sent_t[event.run] = event.t
            case events.TextArrived():
                return self._follows_request(event)
            case events.RunEnded(status="ok"):
                return self._follows_request(event) and _in_range(event.usage, 0, _LARGEST)
            case events.PromptCounted() if event.run in self._size_of_run:
                return _fits(event.count, *self._size_of_run[event.run])
        return True

    def _follows_request(self, event: events.RunEvent) -> bool:
        return event.t > self._sent_t.get(event.run, -math.inf)


def _can_start(started: events.DuelStarted, before: events.DuelStarted | None) -> bool:
    step = started.step
    if step and not step.can_be_first and not (before and type(before.step) is type(step)):
        return False
    has_limits = all(type(own.get("max_tokens")) is int for own in started.settings.values())
    return "a" in started.settings and has_limits and started.at_once >= 1 and 0 <= started.tolerance < 1


def _fits(count: PromptCount, messages: int, tools: int) -> bool:
    """Whether a count names only messages and tools that its prompt has."""
    named_messages = [*count.dropped, *count.omitted, *(span.message for span in count.cut)]
    named_parts = [*count.partly_cut, *count.wholly_cut]
    return (
        len(count.parts) in (0, messages + tools)
        and all(0 <= place < messages for place in named_messages)
        and all(0 <= place < len(count.parts) for place in named_parts)
        and all(part.tokens >= 0 for part in count.parts)
    )


def _in_range(value: object, least: float, most: float, depth: int = 0) -> bool:
    """Whether every number in a value lies between these two."""
    if depth > _DEEPEST:
        return False
    if isinstance(value, int | float):
        return least <= value <= most
    if isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            limits = (-math.inf, math.inf) if name in _PASSED_ON else (least, most)
            if not _in_range(getattr(value, name), *limits, depth + 1):
                return False
    elif isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        return all(_in_range(item, least, most, depth + 1) for item in items)
    return True
