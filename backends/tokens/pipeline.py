"""Counts by a tokenizer's spec: special tokens first, then the family's splits, then merges within each piece."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Protocol

import regex

from backends.tokens.byte_pairs import BytePairMerger, BytePairTable
from backends.tokens.sentence_pieces import SentencePieceMerger
from backends.tokens.spec import TokenizerSpec
from backends.tokens.tokenizer import well_formed

_ASCII_SPACE = re.compile(r"\s*", re.ASCII)
_OPENING = 4


class SpecialTokens:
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


class Merger(Protocol):
    def count(self, piece: str) -> int: ...

    def symbols(self, piece: str) -> Iterable[tuple[int, int]]:
        """For each symbol that merging leaves: its length in bytes, and the tokens it stands for."""
        ...


class Pipeline:
    def __init__(self, spec: TokenizerSpec) -> None:
        self.description = spec.description
        self.guessed = spec.guessed
        table = spec.table
        self._merger: Merger = BytePairMerger(table) if isinstance(table, BytePairTable) else SentencePieceMerger(table)
        self._passes = [regex.compile(f"({pattern})", regex.VERSION1) for pattern in spec.passes]
        self._specials = SpecialTokens(spec.specials, spec.swallow_space)
        self._bos = spec.bos
        self._adds_eos = spec.adds_eos
        self._space = spec.space
        self._prefix = spec.space if spec.space_prefix else ""

    def count(self, text: str) -> int:
        total = int(self._adds_eos)
        pieces: Counter[str] = Counter()
        for start, end, special in self._spans(text):
            if special:
                total += 1
            else:
                pieces.update(self._pieces(text[start:end]))
        return total + sum(self._merger.count(piece) * times for piece, times in pieces.items())

    def offset(self, text: str, tokens: int) -> int:
        count = cache(self._merger.count)
        for start, end, special in self._spans(text):
            if tokens <= 0:
                return start
            if special:
                tokens -= 1
                continue
            at = start - len(self._prefix)
            for piece in self._pieces(text[start:end]):
                if count(piece) > tokens:
                    return max(start, at + self._characters(piece, tokens))
                tokens -= count(piece)
                at += len(piece)
        return len(text)

    def _spans(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """Start, end and whether it is a special token. A BOS that the text lacks is an empty stretch."""
        skipped = len(self._bos) if self._bos and text.startswith(self._bos) else 0
        if self._bos is not None:
            yield 0, skipped, True
        at = skipped
        for start, end in self._specials.spans(text[skipped:]):
            if at < skipped + start:
                yield at, skipped + start, False
            at = skipped + end
            yield skipped + start, at, True
        if at < len(text):
            yield at, len(text), False

    def _pieces(self, text: str) -> Iterable[str]:
        pieces: Iterable[str] = [self._prefix + well_formed(text).replace(" ", self._space)]
        for pattern in self._passes:
            pieces = filter(None, chain.from_iterable(map(pattern.split, pieces)))
        return pieces

    def _characters(self, piece: str, tokens: int) -> int:
        covered = 0
        for size, weight in self._merger.symbols(piece):
            tokens -= weight
            if tokens < 0:
                break
            covered += size
        return len(piece.encode()[:covered].decode(errors="ignore"))
