"""Counts by a recipe: special tokens first, then the family's cuts, then merges within each piece."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from typing import Protocol

import regex

from backends.tokens.byte_pairs import BytePairMerger, BytePairTable
from backends.tokens.recipe import Recipe
from backends.tokens.sentence_pieces import SentencePieceMerger
from backends.tokens.specials import Specials
from backends.tokens.tokenizer import well_formed


class Merger(Protocol):
    def count(self, piece: str) -> int: ...

    def symbols(self, piece: str) -> Iterable[tuple[int, int]]:
        """For each symbol that merging leaves: its length in bytes, and the tokens it stands for."""
        ...


class Pipeline:
    def __init__(self, recipe: Recipe) -> None:
        self.description = recipe.description
        self.guessed = recipe.guessed
        table = recipe.table
        self._merger: Merger = BytePairMerger(table) if isinstance(table, BytePairTable) else SentencePieceMerger(table)
        self._passes = [regex.compile(f"({pattern})", regex.VERSION1) for pattern in recipe.passes]
        self._specials = Specials(recipe.specials, recipe.swallow_space)
        self._bos = recipe.bos
        self._adds_eos = recipe.adds_eos
        self._space = recipe.space
        self._prefix = recipe.space if recipe.space_prefix else ""

    def count(self, text: str) -> int:
        total = int(self._adds_eos)
        pieces: Counter[str] = Counter()
        for start, end, special in self._stretches(text):
            if special:
                total += 1
            else:
                pieces.update(self._pieces(text[start:end]))
        return total + sum(self._merger.count(piece) * times for piece, times in pieces.items())

    def offset(self, text: str, tokens: int) -> int:
        count = cache(self._merger.count)
        for start, end, special in self._stretches(text):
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

    def _stretches(self, text: str) -> Iterator[tuple[int, int, bool]]:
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
