"""Merges one piece of a vocabulary that works on characters, with SentencePiece.

A character that is no token falls back to one token for each of its bytes.
"""

import re
import struct
from collections.abc import Iterable, Mapping

import msgspec

from backends.tokens.merges import ranked_tokens
from backends.tokens.tokenizer import OTHER_SOURCE, TokenizerError

SPACE = "▁"
_BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# SentencePiece insists on an unknown token. No text is split into this one, as it is never merged.
_UNKNOWN = "<llmduel: unknown>"
_FIRST_TEXT_ID = 1 + len(_BYTE_TOKENS)


class SentencePieceTable(msgspec.Struct, tag=True):
    model: bytes
    """A serialised SentencePiece model."""
    whole: list[str] = []
    """Tokens that are used, without merging, for a piece that equals one."""
    strays: list[str] = []
    """What merging can make though the vocabulary lacks it."""


def table_from_scores(tokens: list[str], scores: list[float]) -> SentencePieceTable:
    try:
        return SentencePieceTable(_model(dict(zip(tokens, scores, strict=True))))
    except OverflowError:
        raise TokenizerError("The model's vocabulary has a score that is out of range.", OTHER_SOURCE) from None


def table_from_merges(tokens: set[str], merges: list[str]) -> SentencePieceTable:
    ranked = ranked_tokens(merges)
    scores = dict.fromkeys(sorted(token for token in tokens if len(token) == 1), 0.0)
    scores.update((token, -rank) for rank, token in enumerate(ranked))
    return SentencePieceTable(
        _model(scores),
        whole=sorted(token for token in tokens if token and not token.strip("\n")),
        strays=[token for token in ranked if token not in tokens],
    )


def word_pattern(tokens: Iterable[str]) -> str:
    """Splits before each space that no token reaches across. It changes no count, and keeps pieces short."""
    joiners = {char for token in tokens if SPACE in token[1:] for char in re.findall(f"(?s).(?={SPACE})", token)}
    return f"(?<![{re.escape(''.join(sorted(joiners | {SPACE})))}])(?={SPACE})"


def _model(scores: Mapping[str, float]) -> bytes:
    """Writes SentencePiece's protobuf directly: these few fields do not justify a protobuf library."""
    piece_is_unknown, piece_is_byte, score_follows = b"\x18\x02", b"\x18\x06", b"\x15"
    bpe_with_byte_fallback = b"\x18\x02\x98\x02\x01"
    no_prefix_and_spaces_untouched = b"\x18\x00\x20\x00\x28\x00"
    reserved = {"", _UNKNOWN, *_BYTE_TOKENS}
    model = bytearray(_field(1, _field(1, _UNKNOWN.encode()) + piece_is_unknown))
    for token in _BYTE_TOKENS:
        model += _field(1, _field(1, token.encode()) + piece_is_byte)
    for token, score in scores.items():
        # SentencePiece refuses NUL in a token. Alone it is one token either way, as a byte.
        if token not in reserved and "\0" not in token:
            model += _field(1, _field(1, token.encode()) + score_follows + struct.pack("<f", score))
    return bytes(model + _field(2, bpe_with_byte_fallback) + _field(3, no_prefix_and_spaces_untouched))


def _field(number: int, payload: bytes) -> bytes:
    head, size = [number << 3 | 2], len(payload)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes((*head, size)) + payload


class SentencePieceMerger:
    def __init__(self, table: SentencePieceTable) -> None:
        import sentencepiece

        try:
            self._processor = sentencepiece.SentencePieceProcessor(model_proto=table.model)
        except RuntimeError as error:
            raise TokenizerError(f"SentencePiece refused the model's vocabulary ({error}).", OTHER_SOURCE) from None
        self._whole = frozenset(table.whole)
        self._strays = frozenset(table.strays)

    def count(self, piece: str) -> int:
        if self._strays or piece in self._whole:
            return sum(tokens for _, tokens in self.symbols(piece))
        return len(self._processor.encode(piece))

    def symbols(self, piece: str) -> Iterable[tuple[int, int]]:
        if piece in self._whole:
            yield len(piece.encode()), 1
            return
        for index in self._processor.encode(piece):
            token = self._processor.id_to_piece(index)
            size = len(token.encode()) if index >= _FIRST_TEXT_ID else 1
            yield size, size if token in self._strays else 1
