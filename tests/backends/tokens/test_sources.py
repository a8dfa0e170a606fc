import json
import os
import socket
from pathlib import Path

import gguf
import huggingface_hub
import pytest
import tokenizers
from tiktoken_ext import openai_public

from backends.launch.demo import SMALL_MODEL
from backends.tokens.sources import from_ollama, from_source
from backends.tokens.tokenizer import TokenizerError
from tests.support import vocabularies as built
from tests.support.needs import unavailable
from tests.support.vocabularies import TEXTS, show_body, write_gguf


@pytest.fixture
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the network was used"))


@pytest.fixture
def json_text():
    """One token a byte, but for "ab". It adds BOS, and asks to cut at 8 and pad to 64."""
    vocabulary = ["<s>", "ab", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    ids = {token: index for index, token in enumerate(vocabulary)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(ids, [("a", "b")], dropout=0.9))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=64)
    return tokenizer.to_str(pretty=True)


@pytest.mark.usefixtures("no_network")
class TestGguf:
    @pytest.mark.parametrize("order", list(gguf.GGUFEndian))
    def test_a_huge_blob_without_an_extension(self, tmp_path, order):
        metadata = built.sentence_piece()
        blob = write_gguf(tmp_path / "sha256-0123", metadata, endianess=order)
        os.truncate(blob, 20 << 30)
        assert list(map(from_source(str(blob)).count, TEXTS)) == list(
            map(from_ollama(show_body(metadata), None).count, TEXTS)
        )
        blob.unlink()

    def test_a_replaced_file_is_read_again(self):
        write_gguf("model.gguf", built.byte_level("qwen2"))
        assert "qwen2" in from_source("model.gguf").description
        write_gguf("model.gguf", built.byte_level("tekken"))
        assert "tekken" in from_source("model.gguf").description

    @pytest.mark.parametrize("size", [4, 10, 30, 200, 5000, -40])
    def test_a_file_cut_short(self, tmp_path, size):
        model = write_gguf(tmp_path / "model.gguf", built.gemma4())
        model.write_bytes(model.read_bytes()[:size])
        with pytest.raises(TokenizerError, match="is incomplete"):
            from_source(str(model))

    def test_damage_anywhere_in_the_head_is_explained_or_harmless(self, tmp_path):
        whole = write_gguf(tmp_path / "model", built.byte_level("qwen2")).read_bytes()
        refused = []
        for at in range(0, 160, 3):
            Path(f"model-{at}").write_bytes(whole[:at] + b"\xff" + whole[at + 1 :])
            try:
                assert from_source(f"model-{at}").count("a") == 1
            except TokenizerError:
                refused.append(at)
        assert {0, 6, 24, 27, 30} <= set(refused), "the magic, the version and the length of the first key"

    def test_a_file_with_no_vocabulary(self):
        write_gguf("projector.gguf", {"general.architecture": "clip"})
        with pytest.raises(TokenizerError, match="holds no vocabulary"):
            from_source("projector.gguf")


@pytest.mark.usefixtures("no_network")
class TestJson:
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
    def test_it_is_read_however_it_was_saved_and_never_cuts_or_pads(self, tmp_path, json_text, encoding):
        (tmp_path / "tokenizer.json").write_text(json_text, encoding=encoding, newline="\r\n")
        for source in (".", "tokenizer.json"):
            tokenizer = from_source(source)
            assert tokenizer.description == "tokenizer.json, BPE, 258 tokens"
            assert [tokenizer.count(text) for text in ("", "ab", "ab" * 2000, "\udc80")] == [1, 2, 2001, 4]

    def test_bos_and_offsets(self, json_text):
        Path("saved").write_text(json_text, encoding="utf-8")
        tokenizer = from_source("saved")
        assert [tokenizer.count(text) for text in ("ab", "<s>ab", "ab<s>")] == [2, 2, 3]
        assert [tokenizer.offset("abé c", count) for count in range(-1, 8)] == [0, 0, 0, 2, 2, 3, 4, 5, 5]
        assert [tokenizer.offset("<s>abc", count) for count in range(4)] == [0, 3, 5, 6]

    @pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"model": {}}', b"\x80\x81 binary"])
    def test_another_kind_of_file(self, content):
        Path("tokenizer.json").write_bytes(content)
        with pytest.raises(TokenizerError, match="neither a GGUF file nor"):
            from_source("tokenizer.json")

    def test_one_that_yields_nothing(self, json_text):
        emptied = json.loads(json_text)
        emptied["model"] |= {"vocab": {"<s>": 0}, "merges": []}
        Path("tokenizer.json").write_text(json.dumps(emptied))
        with pytest.raises(TokenizerError, match="yields no tokens"):
            from_source("tokenizer.json")

    def test_a_folder_without_one(self):
        with pytest.raises(TokenizerError, match=r"tokenizer\.json: No such file"):
            from_source(".")


@pytest.mark.parametrize("source", ["", "nothing", "models/typo.gguf", "./a/b", "~nobody-here/x", "a\0"])
def test_a_source_that_is_nothing_lists_the_choices(no_network, source):
    with pytest.raises(TokenizerError, match=r"There is no file.*cl100k_base"):
        from_source(source)


def test_a_tiktoken_encoding_is_downloaded_once(no_network, monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"  ": 256, b"ab": 257}
    downloads = [ranks]
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: downloads.pop())
    for _ in range(2):
        tokenizer = from_source("cl100k_base")
        assert tokenizer.description == "tiktoken, cl100k_base, 263 tokens"
        assert tokenizer.count("abc<|endoftext|>   d") == 6


def test_failed_downloads_are_explained(no_network, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", refuse)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(TokenizerError, match="Could not download the tiktoken encoding o200k_base"):
        from_source("o200k_base")
    with pytest.raises(TokenizerError, match=r"owner/model.*no route.*HF_TOKEN"):
        from_source("owner/model")


def test_a_hugging_face_name():
    try:
        tokenizer = from_source(SMALL_MODEL.repository)
    except TokenizerError as error:
        unavailable(error.message)
    assert tokenizer.description == "tokenizer.json, BPE, 49,152 tokens"
    assert tokenizer.count("<|im_start|>user\nHello, world 2026<|im_end|>") == 12
    assert tokenizer.offset("Hello, world 2026", 3) == len("Hello, world")
