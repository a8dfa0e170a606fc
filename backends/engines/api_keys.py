"""Takes an API key out of whatever a server says, since some repeat what they were sent."""

import re
from collections import defaultdict
from functools import cache

from msgspec.structs import replace

from backends.model.events import TextArrived

MASK = "[key]"
_SHORTEST_SECRET = 6
_HELD_PER_CHAR = 4
"""Chunks, for each of the key's characters. A text that ends on its first must not hold up a long call after it."""
_PLACEHOLDERS = {"ollama", "lm-studio", "not-needed"}


def is_secret(key: str | None) -> bool:
    """People give a word or a letter to a server that takes any key. Hiding that would mangle honest text."""
    return key is not None and len(key) >= _SHORTEST_SECRET and key.lower() not in _PLACEHOLDERS


@cache
def spellings(key: str) -> re.Pattern[bytes]:
    """As it is, or escaped for JSON (once or more), a URL or HTML."""

    def spelling(sign: str) -> str:
        code = f"(?i:{ord(sign):02x})"
        return sign if sign.isalnum() else rf"(?:&#?\w{{2,5}};|%{code}|\\{{1,4}}u00{code}|\\{{0,7}}{re.escape(sign)})"

    return re.compile("".join(map(spelling, key)).encode())


def masked(key: str, data: bytes) -> bytes:
    return spellings(key).sub(MASK.encode(), data)


class KeyMasker:
    """Stars out a key in a reply, however it is split into chunks. Every chunk keeps its stamp and its length."""

    def __init__(self, key: str | None) -> None:
        self._key = key if key and is_secret(key) else ""
        self._held: list[TextArrived] = []

    def pass_on(self, chunk: TextArrived) -> list[TextArrived]:
        """Chunks that end in the key's first characters wait for the next."""
        key = self._key
        if not key:
            return [chunk]
        chunks = [*self._held, chunk]
        # Calls that stream side by side are each a text of their own.
        lanes: defaultdict[int | None, str] = defaultdict(str)
        for each in chunks:
            lanes[None] += each.reasoning + each.text
            for piece in each.calls:
                lanes[piece.index] += piece.name + piece.arguments
        starred = {lane: text.replace(key, "*" * len(key)) for lane, text in lanes.items()}
        open_from = {
            lane: len(text) - next((n for n in range(len(key) - 1, 0, -1) if text.endswith(key[:n])), 0)
            for lane, text in starred.items()
        }
        taken = dict.fromkeys(lanes, 0)

        def take(lane: int | None, text: str) -> str:
            taken[lane] += len(text)
            return starred[lane][taken[lane] - len(text) : taken[lane]]

        passed: list[TextArrived] = []
        self._held, most_held = [], _HELD_PER_CHAR * len(key)
        for each in chunks:
            calls = tuple(
                replace(piece, name=take(piece.index, piece.name), arguments=take(piece.index, piece.arguments))
                for piece in each.calls
            )
            screened = replace(each, reasoning=take(None, each.reasoning), text=take(None, each.text), calls=calls)
            waits = any(taken[lane] > open_from[lane] for lane in lanes) and len(chunks) - len(passed) <= most_held
            (self._held if waits else passed).append(screened)
        return passed

    def release(self) -> list[TextArrived]:
        held, self._held = self._held, []
        return held
