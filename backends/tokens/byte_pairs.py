"""Merges one piece of a byte-level BPE vocabulary, with tiktoken."""

from collections.abc import Iterable

import msgspec

from backends.tokens.merges import ranked_tokens

# These vocabularies spell each byte as a visible character: itself if it is one, else one from U+0100 on.
_HIDDEN = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN_1 = [0xFFFD if byte in _HIDDEN else byte for byte in range(256)] + _HIDDEN
SPACE = "Ġ"


class BytePairTable(msgspec.Struct, tag=True):
    ranked: list[bytes]
    """Every single byte, and all that merging can make, in order of rank."""
    whole: list[bytes] = []
    """Tokens that no merge makes, used only for a piece that equals one."""
    strays: dict[int, int] = {}
    """How many tokens stand for each rank that the vocabulary lacks."""


def byte_pair_table(tokens: set[str], merges: list[str], whole_pieces: bool) -> BytePairTable:
    singles = [chr(code) for code, byte in enumerate(_TO_LATIN_1) if byte < 256]
    spellings = singles + ranked_tokens(merges)
    table = BytePairTable([])
    for spelling in spellings:
        if (token := _bytes_of(spelling)) is None:
            continue
        if spelling not in tokens:
            # llama.cpp keeps such a symbol's ASCII characters, a token each, and drops the rest unseen.
            table.strays[len(table.ranked)] = sum(char.isascii() and char in tokens for char in spelling)
        table.ranked.append(token)
    if whole_pieces:
        table.whole = sorted(filter(None, map(_bytes_of, tokens.difference(spellings))))
    return table


def _bytes_of(spelling: str) -> bytes | None:
    try:
        return spelling.translate(_TO_LATIN_1).encode("latin-1")
    except UnicodeEncodeError:
        return None


class BytePairMerger:
    def __init__(self, table: BytePairTable) -> None:
        import tiktoken

        ranks = {token: rank for rank, token in enumerate(table.ranked)}
        # The text arrives in pieces: tiktoken takes one pattern, and several families need more passes.
        self._encoding = tiktoken.Encoding("pieces", pat_str="(?s).+", mergeable_ranks=ranks, special_tokens={})
        self._whole = frozenset(table.whole)
        self._strays = table.strays

    def count(self, piece: str) -> int:
        if self._whole and piece.encode() in self._whole:
            return 1
        ranks = self._encoding.encode_ordinary(piece)
        return sum(self._strays.get(rank, 1) for rank in ranks) if self._strays else len(ranks)

    def symbols(self, piece: str) -> Iterable[tuple[int, int]]:
        if piece.encode() in self._whole:
            return [(len(piece.encode()), 1)]
        return (
            (len(self._encoding.decode_single_token_bytes(rank)), self._strays.get(rank, 1))
            for rank in self._encoding.encode_ordinary(piece)
        )
