"""Every family against the real llama-tokenize."""

import json
import random
from itertools import accumulate

import pytest

from backends.tokens.families import FAMILIES
from backends.tokens.sources import from_ollama, from_source
from tests.support import vocabularies as built
from tests.support.vocabularies import BOS, TEXTS, judged_counts, judged_ids, random_texts, show_body, write_gguf

# The full stop keeps a text from opening with BOS, which llama-tokenize would count twice.
SAMPLES = TEXTS + ["." + text for text in random_texts(seed=5, count=250)]
OTHERS = {
    "no pre": lambda: built.byte_level(None),
    "missing bytes": lambda: built.byte_level("default", without="ĄðQ"),
    "BOS and EOS asked for": lambda: built.byte_level("qwen2", add_bos_token=True, add_eos_token=True),
    "BOS declined": lambda: built.byte_level("llama-bpe", add_bos_token=False),
    "Llama 2 and Mistral": built.sentence_piece,
    "Gemma 1 to 3": built.gemma3,
    "Phi-3": lambda: built.sentence_piece(name="Phi3", add_bos_token=False),
    "Gemma 4": lambda: built.gemma4(add_bos_token=False),
}


def assert_agrees(llama_cpp_bin, model):
    tokenizer = from_source(str(model))
    judged = judged_counts(llama_cpp_bin, model, SAMPLES)
    assert [(text, tokenizer.count(text)) for text in SAMPLES] == list(zip(SAMPLES, judged, strict=True))


@pytest.mark.parametrize("pre", FAMILIES)
def test_byte_level_counts(llama_cpp_bin, tmp_path, pre):
    assert_agrees(llama_cpp_bin, write_gguf(tmp_path / "model", built.byte_level(pre)))


@pytest.mark.parametrize("kind", OTHERS)
def test_other_counts(llama_cpp_bin, tmp_path, kind):
    assert_agrees(llama_cpp_bin, write_gguf(tmp_path / "model", OTHERS[kind]()))


@pytest.mark.parametrize("make", [lambda: built.byte_level("qwen2"), built.gemma4])
def test_merges_that_make_something_the_vocabulary_lacks(llama_cpp_bin, tmp_path, make):
    metadata = make()
    tokens = metadata["tokenizer.ggml.tokens"]
    for place in range(400, 1000, 7):
        tokens[place] = f"<removed {place}>"
    assert_agrees(llama_cpp_bin, write_gguf(tmp_path / "model", metadata))


def test_the_samples_tell_every_rule_from_every_other():
    one_name_each = {family: pre for pre, family in FAMILIES.items()}.values()
    tokenizers = [from_ollama(show_body(built.byte_level(pre, add_bos_token=False)), None) for pre in one_name_each]
    assert len({tuple(map(tokenizer.count, SAMPLES)) for tokenizer in tokenizers}) == len(tokenizers)


def test_the_demo_model(llama_cpp_bin, smol_gguf):
    tokenizer = from_source(str(smol_gguf))
    texts = [*SAMPLES, "a\x04\x06b \U00040000", "<|im_start|>user\nHello<|im_end|>\n"]
    assert tokenizer.description == "byte-level BPE, default, 49,152 tokens"
    assert list(map(tokenizer.count, texts)) == judged_counts(llama_cpp_bin, smol_gguf, texts, "<repo_name>", 3)
    assert tokenizer.count("\x04") == 0


@pytest.mark.parametrize("pre", ["default", "llama-bpe"])
def test_byte_level_offsets(llama_cpp_bin, tmp_path, pre):
    metadata, text = built.byte_level(pre), "".join(TEXTS)
    model = write_gguf(tmp_path / "model", metadata)
    tokens = [metadata["tokenizer.ggml.tokens"][index] for index in judged_ids(llama_cpp_bin, model, text)]
    sizes = [0 if (place, token) == (0, BOS) else len(token) for place, token in enumerate(tokens)]
    ends = [len(text.encode()[:size].decode(errors="ignore")) for size in accumulate(sizes, initial=0)]
    assert_offsets(from_source(str(model)), text, ends)


@pytest.mark.parametrize("kind, prefix", [("Llama 2 and Mistral", "▁"), ("Gemma 4", "")])
def test_character_offsets(llama_cpp_bin, tmp_path, kind, prefix):
    metadata, text = OTHERS[kind](), "".join(TEXTS[:9])
    model = write_gguf(tmp_path / "model", metadata)
    tokens = [metadata["tokenizer.ggml.tokens"][index] for index in judged_ids(llama_cpp_bin, model, text)]
    sizes = [0] + [1 if token.startswith("<0x") else len(token.encode()) for token in tokens[1:]]
    spelling = (prefix + text.replace(" ", "▁")).encode()
    ends = [len(spelling[:size].decode(errors="ignore")) - len(prefix) for size in accumulate(sizes, initial=0)]
    assert_offsets(from_source(str(model)), text, [max(end, 0) for end in ends])


def assert_offsets(tokenizer, text, ends):
    counts = [0, 1, 2, len(ends) - 1, *random.Random(3).sample(range(len(ends)), 80)]
    assert [tokenizer.offset(text, count) for count in counts] == [ends[count] for count in counts]
    assert (tokenizer.offset(text, -5), tokenizer.offset(text, 10**9)) == (0, len(text))


def test_an_unknown_rule_is_called_a_guess():
    guess = from_ollama(show_body(built.byte_level("next-year")), None)
    known = from_ollama(show_body(built.byte_level("dbrx")), None)
    assert "next-year (unknown, so its splitting rule is a guess)" in guess.description
    assert "guess" not in known.description
    assert guess.count(json.dumps(TEXTS)) == known.count(json.dumps(TEXTS))
