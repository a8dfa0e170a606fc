"""Names that are cut to fit keep what tells them apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.analysis.setups.short_names import short_names


@pytest.mark.parametrize(
    ("names", "most", "short"),
    [
        (["--spec-ngram-size-m 8", "--spec-ngram-size-m 16"], 11, ["…size-m 8", "…size-m 16"]),
        (["--spec-ngram-size-m 8", "--spec-ngram-size-n 8"], 20, ["…ngram-size-m 8", "…ngram-size-n 8"]),
        (["llama.cpp", "--spec-type ngram-mod"], 11, ["llama.cpp", "…ngram-mod"]),
        (["Qwen3-30B-Instruct-2507-Q4_K_M", "Qwen3-30B-Thinking-2507-Q4_K_M"], 10, ["…Instruct…", "…Thinking…"]),
        (["a" * 30 + "1" + "b" * 30, "a" * 30 + "2" + "b" * 30], 7, ["…aa1bb…", "…aa2bb…"]),
        (["/home/me/models/smol-f16.gguf"] * 2, 15, ["…smol-f16.gguf"] * 2),
    ],
)
def test_the_telling_words_stay_whole(names, most, short):
    assert list(short_names(dict(enumerate(names)), most).values()) == short


@given(st.lists(st.text("ab1 -=…#2", max_size=24), min_size=1, max_size=8, unique=True), st.integers(2, 16))
def test_no_two_names_are_cut_to_the_same_text(names, most):
    short = list(short_names(dict(enumerate(names)), most).values())
    assert len(set(short)) == len(names)
    assert max(map(len, short)) <= most
