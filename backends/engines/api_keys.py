"""The keys that this process has seen, and how each is taken out of a text."""

import re
import threading
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

MASK = "[key]"
SHORTEST_UNMISTAKABLE = 12
"""A shorter text that only seems to be a key may be an ordinary word, such as `anything`."""
_SHORTEST_SECRET = 6
_LONGEST_PLAIN_STARS = 100
"""A reply that ended in more would pass for a loop."""
_MOST_LIKELY_KEYS = 256
"""Some apps have a new key for every request."""
_PLACEHOLDERS = {"ollama", "lm-studio", "lmstudio", "not-needed", "anything", "whatever", "unused", "placeholder"}
_LETTERS_AND_DIGITS = re.compile("[A-Za-z0-9]+")


def is_secret(key: str | None) -> bool:
    """People give a word or a letter to a server that takes any key. Hiding that would mangle honest text."""
    return key is not None and len(key) >= _SHORTEST_SECRET and key.lower() not in _PLACEHOLDERS


@lru_cache(2 * _MOST_LIKELY_KEYS)
def spellings(key: str) -> re.Pattern[str]:
    """As it is, or escaped for JSON (once or more), a URL, HTML or a shell."""

    def spelling(sign: str) -> str:
        if sign.isalnum():
            return sign
        code = f"(?i:{ord(sign):02x})"
        in_shell = "'\"'\"'|" if sign == "'" else ""
        return rf"(?:{in_shell}&#?\w{{2,5}};|%{code}|\\{{1,4}}u00{code}|\\{{0,7}}{re.escape(sign)})"

    return re.compile("".join(map(spelling, key)))


def masked(key: str, data: bytes) -> bytes:
    text = data.decode(errors="surrogateescape")
    return spellings(key).sub(MASK, text).encode(errors="surrogateescape")


class Key(Struct, frozen=True):
    text: str
    core: str
    """Its longest run of letters and digits, which no escaping changes. A search for that is quick."""
    stars: str
    """As long as the key. They end in a number if an earlier key is as long, or if they are very many."""
    unmistakable: bool
    """Any other is looked for only in errors and logs."""


def masked_text(text: str, keys: Iterable[Key]) -> str:
    for key in keys:
        if key.core in text:
            text = spellings(key.text).sub(MASK, text)
    return text


def starred_text(text: str, keys: Iterable[Key]) -> str:
    """Of the same length, so that every offset into the text still holds."""
    for key in keys:
        if key.core in text:
            for spelled in set(spellings(key.text).findall(text)):
                text = text.replace(spelled, key.stars.rjust(len(spelled), "*"))
    return text


class KnownKeys:
    """Any thread may add to it or read it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.clear()

    def clear(self) -> None:
        self._given: dict[str, Key] = {}
        self._likely: dict[str, Key] = {}
        self._of_length: dict[int, int] = {}
        self.all: tuple[Key, ...] = ()
        self.unmistakable: tuple[Key, ...] = ()
        """Both have the longest first, as one key may hold another."""

    def add(self, keys: Iterable[str | None]) -> None:
        """For what the user gave as a server's key."""
        with self._lock:
            for text in keys:
                if text and is_secret(text) and text not in self._given:
                    self._likely.pop(text, None)
                    self._given[text] = self._new_key(text, unmistakable=True)
                    self._sort()

    def add_likely(self, keys: Iterable[str]) -> None:
        """For what passes for a key by its name, its place or its shape. Those not seen for longest are forgotten."""
        with self._lock:
            grown = False
            for text in keys:
                if is_secret(text) and text not in self._given:
                    known = self._likely.pop(text, None)
                    self._likely[text] = known or self._new_key(text, len(text) >= SHORTEST_UNMISTAKABLE)
                    grown = grown or known is None
            if grown:
                self._likely = dict(list(self._likely.items())[-_MOST_LIKELY_KEYS:])
                self._sort()

    def _new_key(self, text: str, unmistakable: bool) -> Key:
        """Prompts that differ in a key must still differ, as they did for the server's cache."""
        number = self._of_length[len(text)] = self._of_length.get(len(text), 0) + 1
        ending = str(number % 1000) if number > 1 or len(text) > _LONGEST_PLAIN_STARS else ""
        core = max(_LETTERS_AND_DIGITS.findall(text), key=len, default="")
        return Key(text, core, ending.rjust(len(text), "*"), unmistakable)

    def _sort(self) -> None:
        keys = [*self._given.values(), *self._likely.values()]
        self.all = tuple(sorted(keys, key=lambda key: len(key.text), reverse=True))
        self.unmistakable = tuple(key for key in self.all if key.unmistakable)


KEYS = KnownKeys()


def without_keys(message: str) -> str:
    """For an error or a line of a log, which may repeat whatever was typed or sent."""
    return masked_text(message, KEYS.all)
