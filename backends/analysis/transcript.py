"""A reply's text. Its chunks are joined as they pile up: a soak keeps hundreds of thousands."""

from array import array
from itertools import accumulate, groupby, pairwise

Piece = tuple[str, bool]
"""Text, and whether it is reasoning."""

_MOST_LOOSE = 256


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
