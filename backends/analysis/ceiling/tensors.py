"""Sums up a model's table of tensors, for the architectures whose way of decoding is known.

Which layers attend, and how wide their caches are, is read from the tensors. The metadata has that in lists, which
Ollama leaves out of its answer.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from backends.model.shape import TYPE_BITS, Attention, ModelShape, Tensor, TensorTable

_WITHOUT_WINDOWS = (
    "command-r deepseek2 gemma glm4 glm4moe glm4moelite granite granitehybrid granitemoe lfm2 lfm2moe llama mamba "
    "mamba2 minimax-m2 mistral3 nemotron_h nemotron_h_moe phi3 qwen2 qwen25vl qwen2moe qwen2vl qwen3 qwen35 qwen35moe "
    "qwen3moe qwen3next qwen3vl qwen3vlmoe seed_oss smollm3"
)
_FULL_LAYER_EVERY = {
    "cohere2": 4,
    "gemma2": 2,
    "gemma3": 6,
    "gemma3n": 5,
    "gemma4": 6,
    "gpt-oss": 2,
    "gptoss": 2,
    "olmo2": 4,
    "olmo3": 4,
}
"""The last layer of every so many sees the whole context, and the others have a sliding window."""
ARCHITECTURES = frozenset((*_WITHOUT_WINDOWS.split(), *_FULL_LAYER_EVERY))
_NOT_READ = ("token_embd.", "per_layer_token_embd.", "position_embd.", "v.", "a.", "mm.", "mtp.")
"""Tables that are looked up, and the parts for images, sound and drafts."""
_IN_LAYER = re.compile(r"blk\.(\d{1,4})\.(.+)")
_EXPERTS = re.compile(r"_exps\b|^ffn_(gate|up|down)\.\d")
_STATE_BYTES = 4
_MOST_VALUES = 2**44

_Layer = dict[str, Tensor]
"""By the part of each name after the layer's number."""


class _UnknownError(Exception):
    """Its text is the reason, as a clause."""


class _Metadata:
    def __init__(self, table: TensorTable) -> None:
        self.architecture = str(table.metadata.get("general.architecture"))
        self._values = table.metadata

    def get(self, key: str) -> object:
        return self._values.get(f"{self.architecture}.{key}")

    def number(self, key: str) -> int:
        """0 where there is none."""
        value = self.get(key)
        return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0

    def required(self, key: str) -> int:
        if number := self.number(key):
            return number
        raise _UnknownError(f"the model does not give its {key}")


def shape_of(table: TensorTable) -> ModelShape:
    metadata = _Metadata(table)
    if metadata.architecture not in ARCHITECTURES:
        name = re.sub(r"[^\w.-]", "", metadata.architecture)[:40]
        return ModelShape(name, f"llmduel does not know the architecture {name}")
    try:
        return _summed_up(table, metadata)
    except _UnknownError as reason:
        return ModelShape(metadata.architecture, str(reason))


def _summed_up(table: TensorTable, metadata: _Metadata) -> ModelShape:
    layers, outside = _by_layer(table, metadata)
    in_layers = [(name, tensor) for layer in layers for name, tensor in layer.items()]
    expert_bytes = _bytes(tensor for name, tensor in in_layers if _EXPERTS.search(name))
    active_share = 0.0
    if expert_bytes:
        active_share = min(1, metadata.required("expert_used_count") / metadata.required("expert_count"))
    output = [tensor for name, tensor in outside.items() if not name.startswith(_NOT_READ)]
    if "output.weight" not in outside:
        output.append(outside["token_embd.weight"])
    return ModelShape(
        metadata.architecture,
        layers=len(layers),
        layer_bytes=_bytes(tensor for _, tensor in in_layers) - expert_bytes,
        output_bytes=_bytes(output),
        expert_bytes=expert_bytes,
        active_expert_bytes=round(expert_bytes * active_share),
        attention=_attention(layers, metadata),
        state_bytes=sum(map(_is_recurrent, layers)) * _state_values(metadata) * _STATE_BYTES,
        heads=metadata.number("attention.head_count"),
    )


def _by_layer(table: TensorTable, metadata: _Metadata) -> tuple[list[_Layer], dict[str, Tensor]]:
    """The layers that decode, which those for drafts do not; and the tensors outside any layer."""
    numbered: dict[int, _Layer] = defaultdict(dict)
    outside = {}
    for tensor in table.tensors:
        if found := _IN_LAYER.fullmatch(tensor.name):
            numbered[int(found[1])][found[2]] = tensor
        else:
            outside[tensor.name] = tensor
    count = metadata.required("block_count") - metadata.number("nextn_predict_layers")
    in_all_files = table.metadata.get("split.tensors.count")
    lacks_a_file = isinstance(in_all_files, int) and len(table.tensors) < in_all_files
    lacks_a_layer = count < 1 or any(place not in numbered for place in range(count))
    if lacks_a_file or lacks_a_layer or "token_embd.weight" not in outside:
        raise _UnknownError("not all of the model's tensors are listed")
    return [numbered[place] for place in range(count)], outside


def _bytes(tensors: Iterable[Tensor]) -> int:
    bits = 0.0
    for tensor in tensors:
        values = math.prod(tensor.shape)
        if tensor.type not in TYPE_BITS or not tensor.shape or not 0 < values < _MOST_VALUES:
            raise _UnknownError("the model has a kind of tensor that llmduel does not know")
        bits += values * TYPE_BITS[tensor.type]
    return round(bits / 8)


def _is_recurrent(layer: _Layer) -> bool:
    return any(name.startswith(("ssm_", "shortconv.")) for name in layer)


def _state_values(metadata: _Metadata) -> int:
    """What one recurrent layer carries from token to token: its state, and the inputs of its convolution."""
    if length := metadata.number("shortconv.l_cache"):
        return metadata.number("embedding_length") * (length - 1)
    inner, state = metadata.number("ssm.inner_size"), metadata.number("ssm.state_size")
    channels = inner + 2 * metadata.number("ssm.group_count") * state
    return inner * state + max(0, metadata.number("ssm.conv_kernel") - 1) * channels


def _attention(layers: list[_Layer], metadata: _Metadata) -> tuple[Attention, ...]:
    first_borrower = len(layers) - metadata.number("attention.shared_kv_layers")
    kinds: Counter[Attention] = Counter()
    latest: dict[int | None, Attention] = {}
    for place, layer in enumerate(layers):
        window = _window(place, layer, metadata)
        if place >= first_borrower and window in latest:
            kinds[replace(latest[window], borrowed=True)] += 1
        elif widths := _cache_widths(layer, metadata):
            latest[window] = Attention(1, *widths, window)
            kinds[latest[window]] += 1
    return tuple(replace(kind, layers=count) for kind, count in kinds.items())


def _cache_widths(layer: _Layer, metadata: _Metadata) -> tuple[int, int] | None:
    """The keys and the values that a layer caches for a token. None for a layer that does not attend."""
    if _is_recurrent(layer):
        return None
    if keys := layer.get("attn_k.weight"):
        return keys.shape[-1], layer.get("attn_v.weight", keys).shape[-1]
    if "attn_k_b.weight" in layer and (latent := layer.get("attn_kv_a_mqa.weight")):
        # One compressed vector serves as both.
        return latent.shape[-1], 0
    if not any(name.startswith(("attn_q", "attn_kv")) for name in layer):
        return None
    heads = metadata.required("attention.head_count_kv")
    key_length = metadata.number("attention.key_length")
    if not key_length:
        key_length = metadata.required("embedding_length") // metadata.required("attention.head_count")
    return heads * key_length, heads * (metadata.number("attention.value_length") or key_length)


def _window(place: int, layer: _Layer, metadata: _Metadata) -> int | None:
    window = metadata.number("attention.sliding_window")
    if not window or metadata.architecture not in _FULL_LAYER_EVERY:
        return None
    pattern = metadata.get("attention.sliding_window_pattern")
    sliding_head = metadata.number("attention.key_length_swa")
    head_norm = layer.get("attn_q_norm.weight")
    if isinstance(pattern, list) and place < len(pattern):
        slides = bool(pattern[place])
    elif head_norm and sliding_head not in (0, metadata.number("attention.key_length")):
        slides = head_norm.shape[0] == sliding_head
    else:
        period = metadata.number("attention.sliding_window_pattern") or _FULL_LAYER_EVERY[metadata.architecture]
        slides = (place + 1) % period != 0
    return window if slides else None
