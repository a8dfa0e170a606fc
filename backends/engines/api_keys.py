"""Takes an API key out of whatever a server says, since some repeat what they were sent."""

import re
from functools import cache

from msgspec.structs import replace

from backends.model.events import TextArrived

MASK = "[key]"
_SHORTEST_SECRET = 6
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
        text = "".join(each.reasoning + each.text for each in chunks).replace(key, "*" * len(key))
        open_from = len(text) - next((n for n in range(len(key) - 1, 0, -1) if text.endswith(key[:n])), 0)
        passed: list[TextArrived] = []
        self._held, end = [], 0
        for each in chunks:
            start, middle = end, end + len(each.reasoning)
            end = middle + len(each.text)
            screened = replace(each, reasoning=text[start:middle], text=text[middle:end])
            (passed if end <= open_from else self._held).append(screened)
        return passed

    def release(self) -> list[TextArrived]:
        held, self._held = self._held, []
        return held
