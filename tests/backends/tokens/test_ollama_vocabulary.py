import httpx
import pytest

from backends.launch.builds import Build
from backends.launch.ollama import add_model, private_ollama
from backends.tokens.sources import from_ollama
from backends.tokens.tokenizer import TokenizerError
from tests.support import vocabularies as built
from tests.support.vocabularies import TEXTS, show_body


def counts(metadata, texts=TEXTS):
    return list(map(from_ollama(show_body(metadata), None).count, texts))


@pytest.mark.parametrize(
    "architecture, stored, used",
    [
        ("gptoss", "default", "gpt-4o"),
        ("mistral3", None, "tekken"),
        ("mistral3", "qwen2", "qwen2"),
        ("lfm2", "default", "lfm2"),
        ("glm4moelite", "llama-bpe", "glm4"),
        ("glmocr", "llama-bpe", "chatglm-bpe"),
        ("llama", "default", "default"),
    ],
)
def test_the_splitting_rule_is_corrected(architecture, stored, used):
    metadata = built.byte_level(stored, architecture=architecture)
    assert from_ollama(show_body(metadata), None).description.startswith(f"byte-level BPE, {used}, ")
    assert counts(metadata, TEXTS[:4]) == counts(built.byte_level(used), TEXTS[:4])


def test_llama_3_is_known_by_its_end_token():
    metadata = built.byte_level("default")
    tokens, types = metadata["tokenizer.ggml.tokens"], metadata["tokenizer.ggml.token_type"]
    tokens += [""] * (128009 - len(tokens)) + ["<|eot_id|>"]
    types += [built.UNUSED] * (len(tokens) - len(types))
    assert counts(metadata) == counts(built.byte_level("llama-bpe"))


def test_gemma_4_marked_as_sentence_piece():
    assert counts(built.gemma4(architecture="gemma4", model="llama")) == counts(built.gemma4())


@pytest.mark.parametrize("architecture, model", [("gemma3", "llama"), ("gemma3n", "gpt2")])
def test_gemma_3_has_no_space_prefix(architecture, model):
    metadata = built.sentence_piece(architecture=architecture) | {"tokenizer.ggml.model": model}
    assert counts(metadata) == counts(built.sentence_piece(add_space_prefix=False))


def test_phi_3_is_recognised_without_its_name():
    texts = ["<|user|>\n\n Hi", "<|user|>Hi"]
    older = built.sentence_piece(architecture="phi3")
    assert len(set(counts(older, texts))) == 1
    assert counts(older | {"general.basename": "Phi-3"}, texts) == counts(built.sentence_piece(), texts)


def test_gpt_oss_keeps_a_combining_mark_in_its_word():
    word = built.spelled("e\u0301")
    merges = [f"{word[0]} {word[1]}", f"{word[:2]} {word[2]}"]
    metadata = built.byte_level("gpt-4o", merges=merges)
    metadata["tokenizer.ggml.tokens"][-2:] = [word[:2], word]
    assert counts(metadata | {"general.architecture": "gptoss"}, ["e\u0301"]) == [1]
    assert counts(metadata, ["e\u0301"]) == [3]
    on_llama_cpp = from_ollama(show_body(metadata | {"general.architecture": "gptoss"}), None, own_engine=False)
    assert on_llama_cpp.count("e\u0301") == 3


@pytest.mark.parametrize(
    "make, key, value, cause",
    [
        (built.sentence_piece, "model", "t5", "'t5' is not supported"),
        (built.sentence_piece, "model", None, "holds no vocabulary"),
        (built.sentence_piece, "tokens", None, "gave no vocabulary"),
        (built.sentence_piece, "tokens", [1], "unreadable"),
        (built.sentence_piece, "scores", [0.0], "a score for each token"),
        (built.sentence_piece, "token_type", [1], "a type for each token"),
        (built.sentence_piece, "bos_token_id", 10**6, "BOS token that it does not hold"),
        (built.gemma4, "merges", None, "no list of merges"),
        (built.gemma4, "model", "gpt2", "no token for a space"),
    ],
)
def test_an_unusable_vocabulary_is_refused(make, key, value, cause):
    with pytest.raises(TokenizerError, match=cause) as caught:
        from_ollama(show_body(make() | {f"tokenizer.ggml.{key}": value}), "key")
    assert "--tokenizer" in caught.value.advice


@pytest.mark.parametrize("body", [b"", b"<html>", b"[]", b"{}", b'{"model_info": {"general.name": "\xff"}}'])
def test_an_answer_that_is_no_description_is_refused(body):
    with pytest.raises(TokenizerError, match="Ollama"):
        from_ollama(body, None)


def test_a_vocabulary_that_yields_nothing_is_refused():
    metadata = built.byte_level("gpt-2", add_bos_token=True, tokens=["Ġ", "<s>"], token_type=[1, 3], merges=["Ġ Ġ"])
    with pytest.raises(TokenizerError, match="yields no tokens"):
        from_ollama(show_body(metadata), None)


@pytest.mark.parametrize(
    "key, value, cause",
    [("scores", 1e300, "out of range"), ("tokens", "x" * 20_000, "refused")],
    ids=["score", "token"],
)
def test_what_sentence_piece_cannot_hold_is_refused(key, value, cause):
    metadata = built.sentence_piece()
    metadata[f"tokenizer.ggml.{key}"][500] = value
    with pytest.raises(TokenizerError, match=cause):
        from_ollama(show_body(metadata), None)


def test_the_count_equals_what_a_real_ollama_reads(smol_gguf, monkeypatch):
    # The builds are beside the model, in the real cache. Nothing is stored there without a key.
    monkeypatch.setenv("LLMDUEL_CACHE_DIR", str(smol_gguf.parents[1]))
    with (
        private_ollama(Build("ollama", "0.20.7").program("ollama")) as server,
        httpx.Client(timeout=120, trust_env=False) as client,
    ):
        add_model(server, "smol", [smol_gguf])
        show = client.post(f"{server.url}/api/show", json={"model": "smol", "verbose": True})
        tokenizer = from_ollama(show.content, None)
        for text in (TEXTS[1], TEXTS[5], TEXTS[9], "12345 a\x04b"):
            request = {"model": "smol", "prompt": text, "raw": True, "stream": False, "options": {"num_predict": 1}}
            reply = client.post(f"{server.url}/api/generate", json=request).json()
            assert tokenizer.count(text) == reply["prompt_eval_count"]
