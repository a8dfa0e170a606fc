"""Turns a list of merges into a ranking of tokens that gives the same result.

A merge list joins only the pairs that it names. tiktoken and SentencePiece join any two neighbours
that spell a token, and tiktoken takes a piece that is a token without merging at all. Given the
vocabulary as it stands, they can therefore count too few.

Two neighbours have never merged across their outer edges, so they are exactly what merging their
joint text alone would have reached. Hence only one pair can ever make a given token: the last one
joined when its own text is merged. Rank each token by that pair, leave out the tokens whose own text
does not merge into them, and both ways of merging take the same steps on every text.
"""

import sys

_NEVER = sys.maxsize


def ranked_tokens(merges: list[str]) -> list[str]:
    """The tokens that `merges` can make, the most eagerly made first."""
    # Filled backwards, as the first of two equal merges is the one that counts.
    ranks = dict(zip(reversed(merges), range(len(merges) - 1, -1, -1), strict=True))
    made: dict[str, int] = {}
    seams: dict[str, int] = {}
    doubtful = set()
    for rank, merge in enumerate(merges):
        seam = merge.find(" ", 1)
        left, right = merge[:seam], merge[seam + 1 :]
        token = left + right
        if seam < 0 or not right or token in made or ranks[merge] != rank:
            continue
        if _meet_intact(left, right, ranks, made, seams):
            made[token], seams[token] = rank, seam
        else:
            doubtful.add(token)
    for token in doubtful - made.keys():
        if (rank := _last_merge(token, ranks)) != _NEVER:
            made[token] = rank
    return sorted(made, key=made.__getitem__)


def _meet_intact(left: str, right: str, ranks: dict[str, int], made: dict[str, int], seams: dict[str, int]) -> bool:
    """A short cut for nearly all tokens: those whose two halves were made by earlier merges.

    Undoes the merges on both sides of the seam, latest first, and looks for a pair across the seam
    that would have been joined sooner. False only means that this could not show it.
    """
    left_rank, right_rank = made.get(left, -1), made.get(right, -1)
    if (left_rank < 0 and len(left) > 1) or (right_rank < 0 and len(right) > 1):
        return False
    while left_rank >= 0 or right_rank >= 0:
        if left_rank > right_rank:
            limit = left_rank
            left = left[seams[left] :]
            left_rank = made.get(left, -1)
        else:
            # Of two equal merges the leftmost goes first, and here that is the one across the seam.
            limit = right_rank + 1
            right = right[: seams[right]]
            right_rank = made.get(right, -1)
        if ranks.get(f"{left} {right}", _NEVER) < limit:
            return False
    return True


def _last_merge(token: str, ranks: dict[str, int]) -> int:
    parts = list(token)
    pairs = [ranks.get(f"{parts[at]} {parts[at + 1]}", _NEVER) for at in range(len(parts) - 1)]
    while (rank := min(pairs)) != _NEVER and len(pairs) > 1:
        at = pairs.index(rank)
        parts[at] += parts.pop(at + 1)
        del pairs[at]
        for near in range(max(at - 1, 0), min(at + 1, len(pairs))):
            pairs[near] = ranks.get(f"{parts[near]} {parts[near + 1]}", _NEVER)
    return rank
