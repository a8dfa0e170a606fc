"""Stars out keys in a reply, however it is split into chunks. Every chunk keeps its stamp and its length."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from backends.engines.api_keys import SHORTEST_UNMISTAKABLE, Key, masked_text, starred_text
from backends.model.events import TextArrived
from backends.model.requests import shared_start

_HELD_PER_CHAR = 4
"""Chunks, for each of a key's characters. A text that ends on its first must not hold up a long call after it."""


class KeyStream:
    """For one run."""

    def __init__(self, keys: Sequence[Key]) -> None:
        self._keys = keys
        self._first_signs = {key.text[0] for key in keys}
        self._most_held = _HELD_PER_CHAR * max((len(key.text) for key in keys), default=0)
        self._held: list[TextArrived] = []

    def pass_on(self, chunk: TextArrived) -> list[TextArrived]:
        """Chunks that end in a key's first characters wait for the next."""
        if not self._keys:
            return [chunk]
        if not (self._held or chunk.calls) and self._first_signs.isdisjoint(chunk.reasoning + chunk.text):
            return [chunk]
        if any(piece.id for piece in chunk.calls):
            chunk = replace(chunk, calls=tuple(replace(p, id=masked_text(p.id, self._keys)) for p in chunk.calls))
        return self._screened([*self._held, chunk], last=False)

    def release(self) -> list[TextArrived]:
        """At the reply's end."""
        return self._screened(self._held, last=True)

    def _screened(self, chunks: list[TextArrived], last: bool) -> list[TextArrived]:
        # Calls that stream side by side are each a text of their own.
        lanes: defaultdict[int | None, str] = defaultdict(str)
        for each in chunks:
            lanes[None] += each.reasoning + each.text
            for piece in each.calls:
                lanes[piece.index] += piece.name + piece.arguments
        open_from: dict[int | None, int] = {}
        for lane, text in lanes.items():
            text = starred_text(text, self._keys)
            end = open_from[lane] = len(text) if last else self._open_from(text)
            lanes[lane] = self._without_starts(text[:end]) + text[end:]
        taken = dict.fromkeys(lanes, 0)

        def take(lane: int | None, text: str) -> str:
            taken[lane] += len(text)
            return lanes[lane][taken[lane] - len(text) : taken[lane]]

        passed: list[TextArrived] = []
        self._held = []
        for each in chunks:
            calls = tuple(
                replace(piece, name=take(piece.index, piece.name), arguments=take(piece.index, piece.arguments))
                for piece in each.calls
            )
            screened = replace(each, reasoning=take(None, each.reasoning), text=take(None, each.text), calls=calls)
            is_open = any(taken[lane] > open_from[lane] for lane in lanes)
            if is_open and len(chunks) - len(passed) <= self._most_held:
                self._held.append(screened)
            else:
                passed.append(screened)
        return passed

    def _open_from(self, text: str) -> int:
        """Where the text's end begins to spell a key; its length if it does not."""
        earliest = len(text)
        for key in self._keys:
            start = text.find(key.text[0], max(0, len(text) - len(key.text)))
            while 0 <= start < earliest:
                if key.text.startswith(text[start:]):
                    earliest = start
                start = text.find(key.text[0], start + 1)
        return earliest

    def _without_starts(self, text: str) -> str:
        """A model may misquote a key near its end, or reach its token limit there."""
        for key in self._keys:
            start = text.find(key.text[:SHORTEST_UNMISTAKABLE])
            while start >= 0:
                length = shared_start(text[start : start + len(key.text)], key.text)
                text = text[:start] + "*" * length + text[start + length :]
                start = text.find(key.text[:SHORTEST_UNMISTAKABLE], start + length)
        return text
