import pytest

from backends.system.files import cache_folder
from backends.tokens import cache
from backends.tokens.sources import from_cache, from_ollama
from tests.support import vocabularies as built
from tests.support.vocabularies import TEXTS, show_body


def stored_entry(key):
    from_ollama(show_body(built.byte_level("qwen2")), key)
    (entry,) = (cache_folder() / "vocabularies").iterdir()
    return entry


@pytest.mark.parametrize(
    "make",
    [
        lambda: built.byte_level("llama-bpe", without="Q"),
        lambda: built.sentence_piece(architecture="phi3"),
        built.gemma4,
    ],
)
def test_an_entry_counts_as_the_original(make):
    original, kept = from_ollama(show_body(make()), "key"), from_cache("key")
    assert kept.description == original.description
    assert list(map(kept.count, TEXTS)) == list(map(original.count, TEXTS))
    assert from_cache("another key") is None


def test_nothing_is_kept_without_a_key():
    from_ollama(show_body(built.gemma4()), None)
    assert not cache_folder().exists()


@pytest.mark.parametrize("key", ["", "../../up", "a\0\ud800", "x" * 5000], ids=range(4))
def test_any_string_is_a_key(key):
    assert len(stored_entry(key).name) == 64
    assert from_cache(key) is not None


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-9], lambda data: data.replace(b"quick", b"quack")]
)
def test_a_damaged_entry_is_absent_until_stored_again(damage):
    entry = stored_entry("key")
    entry.write_bytes(damage(entry.read_bytes()))
    assert from_cache("key") is None
    stored_entry("key")
    assert from_cache("key") is not None


def test_an_entry_from_other_code_is_absent(monkeypatch):
    stored_entry("key")
    monkeypatch.setattr(cache, "_layout", lambda: b"a later release")
    assert from_cache("key") is None


def test_an_unwritable_cache_is_no_error():
    cache_folder().write_text("a file where the folder should be")
    assert from_ollama(show_body(built.gemma4()), "key").count("") == 1
    assert from_cache("key") is None
