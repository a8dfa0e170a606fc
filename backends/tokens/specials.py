"""Finds special tokens in a text as llama.cpp does: the longest first, wherever it stands."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

_ASCII_SPACE = re.compile(r"\s*", re.ASCII)
_OPENING = 4


class Specials:
    def __init__(self, tokens: Iterable[str], swallow_space: Iterable[str]) -> None:
        # Some vocabularies reserve thousands that open alike, and one search rules all of those out.
        self._by_opening = defaultdict(list)
        for token in tokens:
            self._by_opening[token[:_OPENING]].append(token)
        self._swallow_space = frozenset(swallow_space)

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The start and end of each special token, in the text's order."""
        likely = [token for opening, alike in self._by_opening.items() if opening in text for token in alike]
        taken = bytearray(len(text) + 1)
        spans = []
        for token in sorted(likely, key=lambda token: -len(token.encode())):
            for start, end in self._free_spans(token, text, taken):
                taken[start:end] = b"\1" * (end - start)
                spans.append((start, end))
        return sorted(spans)

    def _free_spans(self, token: str, text: str, taken: bytearray) -> Iterator[tuple[int, int]]:
        start = text.find(token)
        while start >= 0:
            end = start + len(token)
            if (clash := taken.find(1, start, end)) >= 0:
                start = text.find(token, taken.find(0, clash))
                continue
            if token in self._swallow_space and (space := _ASCII_SPACE.match(text, end)):
                clash = taken.find(1, end, space.end())
                end = space.end() if clash < 0 else clash
            yield start, end
            start = text.find(token, end)
