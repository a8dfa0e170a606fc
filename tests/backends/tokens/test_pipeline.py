import pytest

from backends.tokens.sources import from_ollama
from tests.support import vocabularies as built
from tests.support.vocabularies import BOS, EOS, show_body

KINDS = {
    "llama-bpe": lambda: built.byte_level("llama-bpe"),
    "gpt-4o": lambda: built.byte_level("gpt-4o", add_bos_token=True),
    "deepseek-llm": lambda: built.byte_level("deepseek-llm", add_bos_token=True),
    "SentencePiece": built.sentence_piece,
    "Gemma 4": built.gemma4,
}


@pytest.fixture(params=KINDS, scope="module")
def tokenizer(request):
    return from_ollama(show_body(KINDS[request.param]()), None)


def test_bos_is_counted_once(tokenizer):
    assert [tokenizer.count(text) for text in ("", BOS, BOS * 2, EOS)] == [1, 1, 2, 2]
    assert tokenizer.count(BOS + "The fox") == tokenizer.count("The fox")


def test_bos_takes_up_text_only_when_it_is_written(tokenizer):
    assert [tokenizer.offset(EOS + "a", count) for count in range(3)] == [0, 0, len(EOS)]
    assert [tokenizer.offset(BOS + EOS + "a", count) for count in range(3)] == [0, len(BOS), len(BOS + EOS)]


def test_a_lone_surrogate_counts_as_the_replacement_character(tokenizer):
    assert tokenizer.count("a\udc80b\ud83d") == tokenizer.count("a\ufffdb\ufffd")
    assert tokenizer.offset("a\udc80b", tokenizer.count("a\udc80b")) == 3


def test_nul_is_a_token(tokenizer):
    assert tokenizer.count("a\0\0") == tokenizer.count("a") + 2


@pytest.mark.parametrize("character", ["a", " ", "\n", "😀"])
def test_a_long_run_is_counted_in_proportion(tokenizer, character):
    short, long = (tokenizer.count(character * size + "x") for size in (10_000, 100_000))
    assert long == pytest.approx(short * 10, rel=0.03)


def test_a_million_tokens():
    tokenizer = from_ollama(show_body(built.byte_level("qwen2")), None)
    line = built.TEXTS[0] + "\n"
    each = tokenizer.count(line)
    lines = 1_000_000 // each + 1
    assert tokenizer.count(line * lines) == each * lines
    assert tokenizer.offset(line * lines, each * 1000) == len(line) * 1000
