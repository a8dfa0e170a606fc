"""What a recording's events must hold beyond their types, so that nothing that reads a duel need guard itself."""

from collections.abc import Iterator

import msgspec

from backends import events

_LARGEST = 2**64
_LATEST_S = 1e11
_DEEPEST = 100


class Checker:
    """Sees the events of one recording, in order."""

    def __init__(self) -> None:
        self._started: events.DuelStarted | None = None
        self._prompts: dict[int, events.Messages] = {}
        self._runs: dict[int, events.Messages] = {}
        self._sent_t: dict[int, float] = {}
        self._answered: set[int] = set()

    def check(self, event: events.AnyEvent) -> None:
        """Raises ValueError for a wrong value, and LookupError where an earlier line is missing."""
        if abs(event.t) > _LATEST_S or any(abs(number) > _LARGEST for number in _numbers(event)):
            raise ValueError("a number is out of range")
        match event:
            case events.DuelStarted():
                if any(type(event.settings.get(side, {}).get("max_tokens")) is not int for side in events.SIDES):
                    raise ValueError("each side's settings need a whole number for max_tokens")
                if event.at_once < 1 or not 0 <= event.tolerance < 1:
                    raise ValueError("at_once or tolerance is out of range")
                if event.point and event.point.index and not (self._started and self._started.point):
                    raise LookupError
                self._started = event
                self._prompts.clear()
            case events.PromptAdded():
                if not event.messages:
                    raise ValueError("the prompt has no message")
                self._prompts[event.prompt] = event.messages
            case events.RunStarted() if event.purpose != "probe":
                if not self._started:
                    raise LookupError
                self._runs[event.run] = self._prompts[event.prompt]
            case events.RequestSent():
                if event.run in self._answered:
                    raise ValueError("the request comes after its reply")
                self._sent_t[event.run] = event.t
            case events.TextArrived() | events.RunEnded(status="ok"):
                if event.t <= self._sent_t.get(event.run, -_LATEST_S):
                    raise ValueError("the reply is older than its request")
                if isinstance(event, events.RunEnded) and min(_numbers(event.usage), default=0) < 0:
                    raise ValueError("a count or a duration is negative")
                self._answered.add(event.run)
            case events.PromptCounted(count=count) if messages := self._runs.get(event.run):
                places = (*count.dropped, *count.omitted, *(stretch.message for stretch in count.cut))
                if not all(0 <= place < len(messages) for place in places):
                    raise ValueError("it names a message that the prompt does not have")


def _numbers(value: object, depth: int = 0) -> Iterator[float]:
    """Those that llmduel computes with. A setting is the server's to judge."""
    if depth > _DEEPEST:
        raise ValueError("a value is nested too deeply")
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            if not isinstance(field := getattr(value, name), str | None):
                inner = _numbers(field, depth + 1)
                yield from (0 for _ in inner) if name in ("settings", "value") else inner
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item, depth + 1)
