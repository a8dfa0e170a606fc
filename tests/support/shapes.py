"""Tables of tensors with the published shapes of well-known models, and duels of them on made-up devices."""

from backends.analysis.ceiling.tensors import shape_of
from backends.model import events
from backends.model.observations import Usage
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.model.reasons import Missing, MissingCause
from backends.model.requests import user_prompt
from backends.model.setup import SetupKey
from backends.model.shape import Tensor, TensorTable
from tests.support.made_up import MadeUp, exact

Q4_K_M, F16, Q8_0 = ("Q4_K", "Q6_K"), ("F16", "F16"), ("Q8_0", "Q8_0")
"""The type of most tensors, and that of the output layer and of some of each layer."""
ON_CPU = MemoryReading(vram_missing=Missing(MissingCause.NO_GPU))
_REPLY_TOKENS = 8


def table(architecture, width, vocabulary, layers, types, tied=False, more=(), **metadata):
    """Each layer is a dict from a tensor's name to its shape. Two underscores in a key of `metadata` are a dot."""
    usual, finer = types
    tensors = [Tensor("token_embd.weight", usual, (width, vocabulary)), *more]
    if not tied:
        tensors.append(Tensor("output.weight", finer, (width, vocabulary)))
    for place, layer in enumerate(layers):
        for name, shape in layer.items():
            kind = finer if place % 2 and name in ("attn_v", "ffn_down") else usual
            tensors.append(Tensor(f"blk.{place}.{name}.weight", kind if len(shape) > 1 else "F32", shape))
    metadata = {"block_count": len(layers), "embedding_length": width} | metadata
    named = {f"{architecture}.{key.replace('__', '.')}": value for key, value in metadata.items()}
    return TensorTable({"general.architecture": architecture} | named, tuple(tensors))


def attention(width, heads, kv_heads, head):
    cached = (width, kv_heads * head)
    return {"attn_q": (width, heads * head), "attn_k": cached, "attn_v": cached, "attn_output": (heads * head, width)}


def feed_forward(width, inner):
    return {"ffn_gate": (width, inner), "ffn_up": (width, inner), "ffn_down": (inner, width)}


def llama_8b(types=Q4_K_M):
    return table("llama", 4096, 128256, [attention(4096, 32, 8, 128) | feed_forward(4096, 14336)] * 32, types)


def smol(types=F16):
    return table("llama", 576, 49152, [attention(576, 9, 3, 64) | feed_forward(576, 1536)] * 30, types, tied=True)


def qwen35(count, width, inner, heads, value_heads):
    state = value_heads * 128
    # The queries come with a gate of their own size.
    full = attention(width, heads, 4, 256) | {"attn_q": (width, heads * 512)}
    linear = {"attn_qkv": (width, state + 4096), "attn_gate": (width, state), "ssm_out": (state, width)}
    layers = [(linear if (place + 1) % 4 else full) | feed_forward(width, inner) for place in range(count)]
    ssm = {"ssm__inner_size": state, "ssm__state_size": 128, "ssm__group_count": 16, "ssm__conv_kernel": 4}
    return table("qwen35", width, 248320, layers, Q4_K_M, **ssm)


def qwen35_9b():
    return qwen35(32, 4096, 12288, 16, 32)


def qwen35_27b():
    return qwen35(64, 5120, 17408, 24, 48)


def qwen3_30b_a3b():
    experts = {f"{name}_exps": (*shape, 128) for name, shape in feed_forward(2048, 768).items()}
    layer = attention(2048, 32, 4, 128) | experts | {"ffn_gate_inp": (2048, 128)}
    return table("qwen3moe", 2048, 151936, [layer] * 48, Q8_0, expert_count=128, expert_used_count=8)


def gemma4_e2b():
    layers = []
    for place in range(35):
        head, inner = 256 if (place + 1) % 5 else 512, 6144 if place < 15 else 12288
        own = {"attn_q_norm": (head,), "inp_gate": (1536, 256), "proj": (256, 1536)}
        layers.append(attention(1536, 8, 1, head) | feed_forward(1536, inner) | own)
    looked_up = [Tensor("per_layer_token_embd.weight", "Q5_K", (35 * 256, 262144))]
    cache = {"sliding_window": 512, "shared_kv_layers": 20, "key_length": 512, "key_length_swa": 256}
    keys = {f"attention__{key}": value for key, value in cache.items()}
    return table("gemma4", 1536, 262144, layers, Q4_K_M, tied=True, more=looked_up, **keys)


def gpu(name="NVIDIA GeForce RTX 3090", gbps=936, index=0, **keys):
    return GpuReading(index, name, bandwidth_gbps=gbps, **keys)


def held(gigabytes, gpus=(0,)):
    return MemoryReading(vram_bytes=round(gigabytes * 1e9), gpus=gpus)


def decoded(model, tps, memory=ON_CPU, gpus=(), depth=200, context=None, setup=None, usage=None, duel=None, **seen):
    """A duel in which a side made one run at this speed. `seen` are fields of its set-up's event."""
    duel = duel or MadeUp(urls=("http://a",))
    side, number = seen.pop("side", "a"), len(duel.runs) + 1
    start = number * 1000
    duel.apply(events.PromptAdded(start, number, user_prompt("Hello")))
    duel.apply(events.RunStarted(start, number, side, number, "measured", number))
    duel.apply(events.RequestSent(start, number))
    for token in range(_REPLY_TOKENS):
        duel.apply(events.TextArrived(start + 1 + token / tps, number, "word "))
    end = start + 1 + _REPLY_TOKENS / tps
    read = depth - _REPLY_TOKENS // 2
    duel.apply(events.RunEnded(end, number, "ok", "length", Usage(read, 0, _REPLY_TOKENS, **usage or {})))
    duel.apply(events.SensorsRead(end, CpuReading(), {side: memory}, tuple(gpus)))
    settings = {SetupKey.KV_CACHE: "f16"} | (setup or {})
    duel.apply(events.SetupSeen(end, side, settings, shape=model and shape_of(model), **seen))
    duel.apply(events.PromptCounted(end, number, exact(read), context))
    return duel
