"""How many tokens a reply's chunks can stand for, going by their text alone."""

import re
from collections.abc import Sequence

_PIECES = re.compile(r" ?[A-Za-z][a-z]{0,2}| [^\s\d]|.", re.DOTALL)
_ONE_WORD = re.compile(r" ?[A-Za-z]+")
_ACROSS_WORDS = re.compile(r"\w\s")
_FEWEST_TELLING_CHUNKS = 8
_STRAY_SHARE = 0.02
_MARGIN = 1.05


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
