"""A reply's text. Its chunks are joined as they pile up: a soak keeps hundreds of thousands."""

import re
from array import array
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

Piece = tuple[str, bool]
"""Text, and whether it is reasoning."""
_MOST_LOOSE = 256
_PIECES = re.compile(r" ?[A-Za-z][a-z]{0,2}| [^\s\d]|.", re.DOTALL)
_ONE_WORD = re.compile(r" ?[A-Za-z]+")
_ACROSS_WORDS = re.compile(r"\w\s")
_FEWEST_TELLING_CHUNKS = 8
_STRAY_SHARE = 0.02
_MARGIN = 1.05


class Transcript:
    def __init__(self) -> None:
        self.chars = 0
        self.has_reasoning = False
        self._joined: list[Piece] = []
        self._loose: list[Piece] = []
        self._chunk_chars = array("I")

    def add(self, text: str, reasoning: bool) -> None:
        if not text:
            return
        self.chars += len(text)
        self.has_reasoning |= reasoning
        self._chunk_chars.append(len(text))
        self._loose.append((text, reasoning))
        if len(self._loose) >= _MOST_LOOSE:
            self.join()

    def join(self) -> None:
        self._joined += _joined(self._loose)
        self._loose = []

    def since(self, chars: int = 0) -> list[Piece]:
        """All that follows so many characters. Its cost is that of the new text alone."""
        pieces, wanted = [], self.chars - chars
        for text, reasoning in (piece for part in (self._loose, self._joined) for piece in reversed(part)):
            if wanted <= 0:
                break
            pieces.append((text[-wanted:], reasoning))
            wanted -= len(text)
        return _joined(pieces[::-1])

    def text(self, reasoning: bool) -> str:
        return "".join(text for text, kind in (*self._joined, *self._loose) if kind == reasoning)

    def chunks(self) -> list[str]:
        whole = "".join(text for text, _ in self.since())
        return [whole[start:end] for start, end in pairwise(accumulate(self._chunk_chars, initial=0))]


def _joined(pieces: list[Piece]) -> list[Piece]:
    return [("".join(text for text, _ in group), kind) for kind, group in groupby(pieces, lambda piece: piece[1])]


def most_tokens(chunks: Sequence[str]) -> float:
    """On the high side: a token for three letters, for each other sign, and for each byte outside ASCII.

    Where chunks begin with their space and hardly ever go past a word's end, each is one token, and so is each word.
    """
    one_by_one = (
        len(chunks) >= _FEWEST_TELLING_CHUNKS
        and sum(chunk.startswith(" ") for chunk in chunks) >= len(chunks) / 2
        and sum(bool(_ACROSS_WORDS.search(chunk)) for chunk in chunks) <= len(chunks) * _STRAY_SHARE
    )
    return _MARGIN * sum(1 if one_by_one and _ONE_WORD.fullmatch(chunk) else _most_in(chunk) for chunk in chunks)


def _most_in(chunk: str) -> int:
    return len(_PIECES.findall(chunk)) + len(chunk.encode(errors="replace")) - len(chunk)
