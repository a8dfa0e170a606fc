import importlib
import json
import sys

import pytest

from backends.model.errors import BackendError
from backends.model.observations import Embedding
from backends.protocols.framing import Inflater
from backends.proxy.embeddings import Size, inputs_of, judge
from backends.tokens.sources import from_ollama

zstd = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


@pytest.mark.parametrize(
    ("counts", "read", "limits", "verdict"),
    [
        ([200, 200], 404, [256], ("intact", 0, 256)),
        ([20, 300, 900], 534, [256], ("truncated", 2, 256)),
        ([255], 256, [256], ("unknown", 0, 256)),
        # The server's tokenizer makes less of this text than llmduel's does.
        ([400], 180, [256], ("intact", 0, 256)),
        ([400], None, [256], ("truncated", 1, 256)),
        ([270], None, [256], ("unknown", 0, 256)),
        ([3000], 2048, [2048, 8192], ("truncated", 1, 2048)),
        ([3000], 3002, [2048, 8192], ("intact", 0, 8192)),
        ([3000], 3002, [], ("intact", 0, None)),
        ([3000], 512, [], ("unknown", 0, None)),
    ],
)
def test_an_input_is_called_cut_only_where_that_is_sure(counts, read, limits, verdict):
    sizes = [Size(round(count * 0.85), round(count * 1.15), count) for count in counts]
    judged = judge(Embedding("", "m", len(counts), read=read), sizes, limits)
    assert (judged.state, judged.cut, judged.limit) == verdict


@pytest.mark.parametrize(
    ("body", "texts"),
    [({"input": "a"}, ["a"]), ({"prompt": "a"}, ["a"]), ({"input": [[1, 2]]}, []), ({"input": []}, []), (None, [])],
)
def test_only_texts_are_inputs(body, texts):
    assert inputs_of(body) == texts


def test_a_bert_vocabulary_counts_word_pieces():
    info = {"tokenizer.ggml.model": "bert", "tokenizer.ggml.tokens": ["[UNK]", "▁play", "ing", "▁!"]}
    tokenizer = from_ollama(json.dumps({"model_info": info}).encode(), None)
    assert (tokenizer.count("Playing chess!"), tokenizer.offset("Playing chess!", 2)) == (6, 4)


@pytest.mark.parametrize("step", [1, 10**6])
def test_zstd_is_unpacked_however_it_is_split(step):
    packed = zstd.compress(b"a" * 200_000) + zstd.compress(b"end")
    parts = [packed[start : start + step] for start in range(0, len(packed), step)]
    assert b"".join(Inflater(200, "zstd").feed(parts)) == b"a" * 200_000 + b"end"


def test_zstd_that_is_damaged_or_unpacks_to_too_much_is_refused():
    for data, says in ((b"not zstd", "not valid zstd"), (zstd.compress(bytes(65 * 2**20)), "over 64 MiB")):
        with pytest.raises(BackendError, match=says):
            list(Inflater(200, "zstd").feed([data]))
