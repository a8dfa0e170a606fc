"""How few tokens a streamed reply can have, to hold against the server's count of it."""

import re
from collections.abc import Sequence

_SPACED_WORD = re.compile(r" [^\W_]")
_MOST_WORDS_IN_A_TOKEN = 1.5
"""On average: a few vocabularies have tokens that span words."""
_OPENING_SHARE = 0.7
_FEWEST_TELLING_CHUNKS = 8
_MARGIN = 1.05


def fewest_tokens(chunks: Sequence[str]) -> float:
    """On the low side: a token for each word, and one for each chunk unless the server cuts its tokens smaller."""
    words = len(_SPACED_WORD.findall("".join(chunks)))
    # A token begins with its space, whereas a server that smooths its stream cuts anywhere.
    opening_words = sum(bool(_SPACED_WORD.match(chunk)) for chunk in chunks)
    cut_smaller = words >= _FEWEST_TELLING_CHUNKS and opening_words < _OPENING_SHARE * words
    return max(words / _MOST_WORDS_IN_A_TOKEN, 0 if cut_smaller else len(chunks) / _MARGIN)
