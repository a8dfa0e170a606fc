"""A reply's text, reasoning and tool calls. Chunks are joined as they pile up: a soak keeps a great many."""

import re
import sys
from array import array
from enum import Enum, auto
from itertools import accumulate, chain, groupby, pairwise
from operator import itemgetter

from backends.analysis.replies.tool_calls import CALL_LABEL
from backends.model.events import TextArrived
from backends.model.observations import CallPiece
from backends.model.requests import ToolCall


class Kind(Enum):
    TEXT = auto()
    REASONING = auto()
    CALL = auto()


Piece = tuple[str, Kind]
_OPEN, _CLOSE, _UNCLOSED = "<think>", "</think>", sys.maxsize
_LONE_CLOSE = re.compile(rf"(?<![ `'\"“(]){_CLOSE}|{_CLOSE}(?=\n\n|\w)")
"""A closing think tag that stands neither in a sentence nor in quotes."""
_MOST_LOOSE = 256


class Transcript:
    def __init__(self, reads_think_tags: bool = True) -> None:
        self.chars = 0
        self.has_reasoning = False
        self.thought: tuple[int, int] | None = None
        """Where the text is thinking, between its tags. A change of this changes the kind of text already given."""
        self._joined: list[Piece] = []
        self._loose: list[Piece] = []
        self._chunk_chars = array("I")
        self._tail: str | None = "" if reads_think_tags else None
        """The end of the text, for as long as a think tag may still come."""
        self._call_parts: dict[int, tuple[list[str], list[str], list[str]]] = {}
        self._last_call: int | None = None

    def add_chunks(self, chunks: list[TextArrived]) -> None:
        plain = [chunk.text for chunk in chunks if chunk.text and not (chunk.reasoning or chunk.calls)]
        whole = "".join(plain)
        recent = (self._tail or "") + whole
        if plain and len(plain) == len(chunks) and _OPEN not in recent and _CLOSE not in recent:
            self.add(whole, Kind.TEXT)
            self._chunk_chars[-1:] = array("I", map(len, plain))
            return
        for chunk in chunks:
            self.add(chunk.reasoning, Kind.REASONING)
            self.add(chunk.text, Kind.TEXT)
            for piece in chunk.calls:
                self.add_call(piece)

    def add(self, text: str, kind: Kind) -> None:
        if not (length := len(text)):
            return
        self.chars += length
        self._chunk_chars.append(length)
        self._loose.append((text, kind))
        if len(self._loose) >= _MOST_LOOSE:
            self.join()
        if kind is not Kind.TEXT:
            self._tail = None
            self.has_reasoning |= kind is Kind.REASONING
        elif self._tail is not None:
            recent = self._tail + text
            self._tail = recent[-len(_CLOSE) - 1 :]
            if _CLOSE in recent or (_OPEN in recent and not self.thought):
                self._find_thought()

    def _find_thought(self) -> None:
        text = "".join(text for text, _ in self._stored(0))
        start, end = text.find(_OPEN), text.find(_CLOSE)
        if start >= 0 and not text[:start].strip():
            self.thought = (start + len(_OPEN), _UNCLOSED if end < 0 else end)
        elif end >= 0 and not 0 <= start < end:
            # The template may have opened it. An odd number of backticks puts the tag in code.
            if _LONE_CLOSE.match(text, end) and not text.count("`", 0, end) % 2:
                self.thought = (0, end)
            elif len(text) < end + len(_CLOSE) + 2:
                return
        self.has_reasoning = self.thought is not None
        if end >= 0 or not self.thought:
            self._tail = None

    def add_call(self, piece: CallPiece) -> None:
        names, arguments, ids = self._call_parts.setdefault(piece.index, ([], [], []))
        resumed = piece.index == self._last_call
        opening = ""
        if not resumed:
            line_break = "" if self._last_call is None else "\n"
            opening = line_break + CALL_LABEL + "".join(names)
        space = " " if piece.arguments and not (resumed and arguments) else ""
        self.add(opening + piece.name + space + piece.arguments, Kind.CALL)
        self._last_call = piece.index
        for parts, part in ((names, piece.name), (arguments, piece.arguments), (ids, piece.id)):
            if part:
                parts.append(part)

    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(
            ToolCall("".join(names), "".join(arguments), ids[0] if ids else "")
            for names, arguments, ids in self._call_parts.values()
        )

    def join(self) -> None:
        self._joined += _joined(self._loose)
        self._loose = []
        for _, arguments, _ in self._call_parts.values():
            if arguments:
                arguments[:] = ["".join(arguments)]

    def since(self, chars: int = 0) -> list[Piece]:
        """All that follows so many characters, less think tags. Its cost is that of the new text alone."""
        pieces = self._stored(chars)
        if not self.thought or not pieces or pieces[0][1] is not Kind.TEXT:
            return pieces
        (text, _), *rest = pieces
        thought_start, thought_end = self.thought
        reasoning = text[max(0, thought_start - chars) : max(0, thought_end - chars)]
        answer = text[max(0, thought_end + len(_CLOSE) - chars) :]
        return [piece for piece in ((reasoning, Kind.REASONING), (answer, Kind.TEXT), *rest) if piece[0]]

    def _stored(self, chars: int) -> list[Piece]:
        pieces, wanted = [], self.chars - chars
        for text, kind in chain(reversed(self._loose), reversed(self._joined)):
            if wanted <= 0:
                break
            pieces.append((text[-wanted:], kind))
            wanted -= len(text)
        return _joined(pieces[::-1])

    def text(self, kind: Kind) -> str:
        text = "".join(text for text, its_kind in self.since() if its_kind is kind)
        # Servers that take the tags out take the space after them too.
        return text.lstrip() if self.thought else text

    def chunks(self) -> list[str]:
        whole = "".join(text for text, _ in self._stored(0))
        return [whole[start:end] for start, end in pairwise(accumulate(self._chunk_chars, initial=0))]


def _joined(pieces: list[Piece]) -> list[Piece]:
    return [("".join(map(itemgetter(0), group)), kind) for kind, group in groupby(pieces, itemgetter(1))]
