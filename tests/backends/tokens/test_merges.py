import random
from itertools import pairwise

import pytest

from backends.tokens.byte_pairs import BytePairMerger, byte_pair_table
from backends.tokens.merges import ranked_tokens
from backends.tokens.sentence_pieces import SentencePieceMerger, table_from_merges


def merged_by_the_list(text, merges):
    parts = list(text)
    while found := [
        (merges.index(" ".join(pair)), at) for at, pair in enumerate(pairwise(parts)) if " ".join(pair) in merges
    ]:
        _, at = min(found)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


def test_a_token_that_its_own_text_does_not_merge_into_is_left_out():
    assert ranked_tokens(["b c", "a b", "ab c"]) == ["bc", "ab"]


def test_a_token_is_ranked_by_the_pair_that_really_makes_it():
    assert ranked_tokens(["b c", "a b", "ab c", "c d", "a bc"]) == ["bc", "ab", "cd", "abc"]


def test_a_malformed_merge_joins_nothing():
    assert ranked_tokens(["", "ab", "a ", "a b"]) == ["ab"]


@pytest.mark.parametrize("seed", range(4))
def test_both_libraries_follow_any_merge_list(seed):
    rng = random.Random(seed)
    for _ in range(25):
        tokens, merges = list("abc"), []
        for _ in range(30):
            left, right = (rng.choice(tokens[: rng.randint(2, len(tokens))]) for _ in range(2))
            merges.insert(rng.choice([len(merges), rng.randint(0, len(merges))]), f"{left} {right}")
            tokens.append(left + right)
        mergers = [
            BytePairMerger(byte_pair_table(set(tokens), merges, whole_pieces=False)),
            SentencePieceMerger(table_from_merges(set(tokens), merges)),
        ]
        for text in tokens + ["".join(rng.choices("abc", k=rng.choice([9, 9, 9, 120]))) for _ in range(10)]:
            expected = [(len(part), 1) for part in merged_by_the_list(text, merges)]
            assert [list(merger.symbols(text)) for merger in mergers] == [expected, expected]
