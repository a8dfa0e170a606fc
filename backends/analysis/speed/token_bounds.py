"""How few and how many tokens a streamed reply can have, to hold against the server's count of it."""

import re
from collections import Counter
from collections.abc import Sequence

_SPACED_WORD = re.compile(r" [^\W_]")
_MOST_WORDS_IN_A_TOKEN = 1.5
"""On average: a few vocabularies have tokens that span words."""
_MOST_CHARS_IN_A_TOKEN = 4
_OPENING_SHARE = 0.7
_FEWEST_TELLING_CHUNKS = 8
_MARGIN = 1.05
_PIECES = re.compile(r" ?[A-Za-z][a-z]{0,2}| [^\s\d]|.", re.DOTALL)
_ONE_WORD = re.compile(r" ?[A-Za-z]+")
_ACROSS_WORDS = re.compile(r"\w\s")
_STRAY_SHARE = 0.02


def fewest_tokens(chunks: Sequence[str]) -> float:
    """On the low side: a token for each word, and one for each chunk unless the server cuts its tokens smaller."""
    words = len(_SPACED_WORD.findall("".join(chunks)))
    # A token begins with its space, whereas a server that smooths its stream cuts anywhere.
    opening_words = sum(bool(_SPACED_WORD.match(chunk)) for chunk in chunks)
    cut_smaller = words >= _FEWEST_TELLING_CHUNKS and opening_words < _OPENING_SHARE * words
    if all(len(chunk) == 1 for chunk in chunks) and not "".join(chunks).isascii():
        # Chinese has no spaces to tell by, but hardly any vocabulary writes it only one character at a time.
        return len(chunks) / _MOST_CHARS_IN_A_TOKEN
    return max(words / _MOST_WORDS_IN_A_TOKEN, 0 if cut_smaller else len(chunks) / _MARGIN)


def most_tokens(chunks: Sequence[str]) -> float:
    """On the high side: a token for three letters, for each other sign, and for each byte outside ASCII.

    Where chunks begin with their space and hardly ever go past a word's end, each is one token, and so is each word.
    """
    counts = Counter(chunks).items()
    one_by_one = (
        len(chunks) >= _FEWEST_TELLING_CHUNKS
        and sum(times for chunk, times in counts if chunk.startswith(" ")) >= len(chunks) / 2
        and sum(times for chunk, times in counts if _ACROSS_WORDS.search(chunk)) <= len(chunks) * _STRAY_SHARE
    )
    return _MARGIN * sum(
        times * (1 if one_by_one and _ONE_WORD.fullmatch(chunk) else _most_in(chunk)) for chunk, times in counts
    )


def _most_in(chunk: str) -> int:
    return len(_PIECES.findall(chunk)) + len(chunk.encode(errors="replace")) - len(chunk)
