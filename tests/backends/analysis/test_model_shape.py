import pytest
from msgspec.structs import replace

from backends.analysis.ceiling.kv_cache import (
    USUAL_BITS,
    cache_bits,
    kv_bytes_per_token,
    kv_bytes_read,
    kv_bytes_stored,
)
from backends.analysis.ceiling.tensors import shape_of
from backends.duel.model_shape import model_shape
from backends.engines.ollama_rows import tensor_table
from backends.model.setup import SetupKey
from backends.model.shape import TYPE_BITS, TYPE_NAMES, Attention, Tensor
from backends.tokens.gguf_file import read_tensors
from tests.support import shapes
from tests.support.shapes import F16, attention, table

LAYER = attention(64, 4, 2, 16)


def test_each_type_has_the_number_and_size_that_ggml_gives_it():
    import gguf

    known = {kind.name: kind for kind in gguf.GGMLQuantizationType if kind.name in TYPE_BITS}
    assert len(known) > 20
    for name, kind in known.items():
        values, size = gguf.GGML_QUANT_SIZES[kind]
        assert (TYPE_NAMES[kind.value], TYPE_BITS[name]) == (name, size * 8 / values)


def test_an_embedding_table_is_read_only_where_it_is_the_output_layer():
    apart, tied = (shape_of(table("llama", 64, 1000, [LAYER], ("F16", "F32"), tied)) for tied in (False, True))
    assert (apart.output_bytes, tied.output_bytes) == (64_000 * 4, 64_000 * 2)


def test_parts_for_images_and_drafts_are_not_read():
    plain = table("qwen35", 64, 1000, [LAYER], F16)
    more = [Tensor(name, "F16", (64, 64)) for name in ("v.blk.0.attn_k.weight", "mm.0.weight", "mtp.fc.weight")]
    assert shape_of(table("qwen35", 64, 1000, [LAYER] * 2, F16, more=more, nextn_predict_layers=1)) == shape_of(plain)


def test_only_the_active_experts_are_read():
    shape = shape_of(shapes.qwen3_30b_a3b())
    assert shape.expert_bytes == 16 * shape.active_expert_bytes
    # Its makers give 3.3 billion active parameters, with 0.3 in the table that is looked up.
    assert shape.read_bytes / 8.5 * 8 == pytest.approx(3.04e9, rel=0.01)


@pytest.mark.parametrize(
    ("model", "size"),
    [(shapes.llama_8b, 131072), (shapes.smol, 23040), (shapes.qwen35_9b, 32768), (shapes.gemma4_e2b, 6144)],
)
def test_what_a_token_of_context_adds(model, size):
    assert kv_bytes_per_token(shape_of(model()), USUAL_BITS) == size


def test_the_cache_has_its_types():
    shape = shape_of(shapes.llama_8b())
    both = cache_bits({SetupKey.KV_CACHE: "q8_0"})
    mixed = cache_bits({SetupKey.KV_CACHE: "q8_0", SetupKey.KV_CACHE_VALUES: "q4_0"})
    assert [kv_bytes_per_token(shape, bits) for bits in (both, mixed)] == [69632, 53248]
    assert cache_bits({}) is None


def test_a_sliding_window_stops_growing_and_a_borrowed_cache_is_read_but_not_stored():
    shape = shape_of(shapes.gemma4_e2b())
    assert kv_bytes_read(shape, USUAL_BITS, 10_000) == 7 * 2048 * 10_000 + 28 * 1024 * 512
    assert kv_bytes_stored(shape, USUAL_BITS, 10_000) == 3 * 2048 * 10_000 + 12 * 1024 * 512


@pytest.mark.parametrize(
    ("architecture", "pattern", "sliding"),
    [("gemma3", None, 10), ("gptoss", None, 6), ("gemma3", [True] + [False] * 11, 1), ("phi3", None, 0)],
)
def test_which_layers_slide(architecture, pattern, sliding):
    keys = {"attention__sliding_window": 128, "attention__sliding_window_pattern": pattern}
    shape = shape_of(table(architecture, 64, 1000, [LAYER] * 12, F16, **keys))
    assert sum(kind.layers for kind in shape.attention if kind.window) == sliding


def test_a_recurrent_layer_has_a_state_and_no_cache():
    shape = shape_of(shapes.qwen35_9b())
    assert shape.attention == (Attention(8, 1024, 1024),)
    assert kv_bytes_read(shape, USUAL_BITS, 0) == 24 * 4 * (4096 * 128 + 3 * 8192)


def test_fused_and_latent_attention():
    heads = {"attention__head_count": 4, "attention__head_count_kv": 2}
    fused = table("phi3", 64, 1000, [{"attn_qkv": (64, 128)}], F16, **heads)
    latent = table("deepseek2", 64, 1000, [{"attn_kv_a_mqa": (64, 576), "attn_k_b": (8, 512, 4)}], F16)
    assert [shape_of(each).attention for each in (fused, latent)] == [(Attention(1, 32, 32),), (Attention(1, 576, 0),)]


@pytest.mark.parametrize(
    ("listed", "reason"),
    [
        (table("rwkv7\x1b", 64, 1000, [LAYER], F16), "llmduel does not know the architecture rwkv7"),
        (table("llama", 64, 1000, [LAYER], ("unknown", "F16")), "a kind of tensor that llmduel does not know"),
        (table("llama", 64, 1000, [LAYER], F16, block_count=2), "not all of the model's tensors are listed"),
        (table("llama", 64, 1000, [{"ffn_up_exps": (64, 8, 4)}], F16), "does not give its expert_used_count"),
        (table("llama", 64, 1000, [{"attn_k": ()}], F16), "a kind of tensor that llmduel does not know"),
    ],
)
def test_no_sizes_where_they_would_be_a_guess(listed, reason):
    shape = shape_of(listed)
    assert shape.unknown.endswith(reason)
    assert shape.read_bytes == 0


def _write(path, listed, **options):
    import gguf
    import numpy

    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(listed.metadata["llama.block_count"])
    for tensor in listed.tensors:
        writer.add_tensor(tensor.name, numpy.zeros(tensor.shape[::-1], numpy.float16))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_a_split_model_is_read_whole_or_not_at_all(tmp_path):
    listed = table("llama", 64, 100, [LAYER] * 2, F16)
    for name in ("whole", "holed"):
        _write(tmp_path / f"{name}.gguf", listed, split_max_tensors=4)
    (tmp_path / "holed-00003-of-00003.gguf").unlink()
    assert read_tensors(tmp_path / "whole-00001-of-00003.gguf").tensors == listed.tensors
    assert read_tensors(tmp_path / "holed-00001-of-00003.gguf") is None
    renamed = (tmp_path / "holed-00001-of-00003.gguf").rename(tmp_path / "blob")
    assert model_shape(None, renamed).unknown == "not all of the model's tensors are listed"


def test_the_file_fills_in_for_a_type_that_ollama_does_not_name(tmp_path):
    listed = table("llama", 64, 100, [LAYER], F16)
    _write(tmp_path / "m.gguf", listed)
    unnamed = replace(listed, tensors=tuple(replace(tensor, type="unknown") for tensor in listed.tensors))
    assert model_shape(unnamed, tmp_path / "m.gguf") == shape_of(listed)


def test_ollamas_list_of_tensors():
    shown = {"model_info": {"general.architecture": "llama"}, "tensors": [{"name": "x", "type": "F16", "shape": [2]}]}
    assert tensor_table(shown).tensors == (Tensor("x", "F16", (2,)),)
    odd = (None, {"model_info": {}}, shown | {"tensors": [{"name": "x", "shape": None}]})
    assert [tensor_table(each) for each in odd] == [None] * 3
