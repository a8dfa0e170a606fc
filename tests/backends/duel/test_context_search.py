import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.commands.context.search import ContextSearch, Scale

TEMPLATE = 11
# By how each treats a prompt of `n` tokens in a window of `w`. None is a refusal.
SERVERS = {
    "old Ollama": lambda n, w: min(n, w),
    "Ollama 0.30.0": lambda n, w: min(n, w - 1),
    "new Ollama": lambda n, w: n if n < w else w - (w - 4) // 2,
    "refusing": lambda n, w: n if n < w else None,
    "a third is kept": lambda n, w: n if n <= w else w // 3,
}


def searched(server, context_length, stated=None, per_word=1, ceiling=300_000):
    def tokens(words):
        return TEMPLATE + int(words * per_word)

    search, sizes = ContextSearch(Scale((8, tokens(8)), (24, tokens(24))), stated, ceiling), []
    while (words := search.next_words()) is not None:
        sizes.append(tokens(words))
        assert len(sizes) < 60
        search.tell(words, SERVERS[server](tokens(words), context_length))
    return search, sizes


@given(st.sampled_from(list(SERVERS)), st.integers(64, 200_000), st.sampled_from([None, 4096]))
def test_the_longest_prompt_is_exact_whatever_is_stated(server, context_length, stated):
    search, _ = searched(server, context_length, stated)
    assert search.longest_tokens == (
        context_length if SERVERS[server](context_length, context_length) == context_length else context_length - 1
    )


@pytest.mark.parametrize("server", list(SERVERS)[:3])
@pytest.mark.parametrize(("stated", "most_requests"), [(4096, 3), (None, 5)])
def test_a_usual_window_takes_few_requests(server, stated, most_requests):
    search, sizes = searched(server, 4096, stated)
    assert search.limit == 4096
    assert len(sizes) <= most_requests


@pytest.mark.parametrize("per_word", [1.3, 4])
def test_a_coarser_tokenizer_gives_a_near_limit(per_word):
    search, _ = searched("new Ollama", 4096, per_word=per_word)
    assert search.limit == 4096


def test_nothing_longer_than_the_ceiling_is_sent():
    search, sizes = searched("old Ollama", 10**6, stated=10**6, ceiling=5000)
    assert (search.limit, search.longest_tokens, max(sizes)) == (None, 5000, 5000)


def test_an_uneven_count_that_is_capped_does_not_make_the_search_crawl():
    search, sizes = searched("old Ollama", 4096, per_word=4 / 3.5)
    assert (search.limit, len(sizes) < 25) == (4096, True)
