"""What a longer context costs in memory, by the model's shape, and how much of it a GPU has room for."""

from collections.abc import Sequence

from msgspec import Struct

from backends.analysis.ceiling.kv_cache import USUAL_BITS, CacheBits, cache_bits, kv_bytes_stored
from backends.engines.table import engine_of
from backends.model.events import SetupSeen
from backends.model.observations import Backend
from backends.model.readings import GpuReading, MemoryReading, held_bytes, size_text
from backends.model.setup import ARG, CONTEXT_PADDING, SetupKey
from backends.model.shape import ModelShape

GPU_MARGIN_BYTES = 2**30
"""Servers move layers to the CPU to keep about this much VRAM free: it is the default of llama.cpp's --fit-target."""
_ONE_CACHE_FLAGS = (f"{ARG}-kvu", f"{ARG}--kv-unified")
_USUAL_BATCH, _SCORE_BYTES = 512, 4


class ContextCost(Struct, frozen=True):
    shape: ModelShape
    bits: CacheBits | None
    """None where the KV cache's type was not seen. It is then taken to be f16."""
    caches: int
    """How many slots have a cache of the whole context length each."""
    score_bytes_per_token: int
    """Without flash attention, a buffer holds every head's scores for a batch against the whole context."""

    def cache_bytes(self, context: int) -> int:
        return self.caches * kv_bytes_stored(self.shape, self.bits or USUAL_BITS, context)

    def bytes_between(self, shorter: int, longer: int) -> int:
        scores = self.score_bytes_per_token * (longer - shorter)
        return self.cache_bytes(longer) - self.cache_bytes(shorter) + scores


def context_cost(seen: SetupSeen | None, backend: Backend | None) -> ContextCost | None:
    """None where the model's shape is not known, or the server sizes its cache by the memory, as vLLM does."""
    if not (seen and seen.shape and backend and engine_of(backend).context_flag) or seen.shape.unknown:
        return None
    score_bytes = 0
    if seen.setup.get(SetupKey.FLASH_ATTENTION) is False:
        batches = (seen.setup.get(key) for key in (SetupKey.UBATCH, SetupKey.BATCH))
        batch = next((size for size in batches if isinstance(size, int)), _USUAL_BATCH)
        score_bytes = batch * seen.shape.heads * _SCORE_BYTES
    return ContextCost(seen.shape, cache_bits(seen.setup), _caches(seen, backend), score_bytes)


def _caches(seen: SetupSeen, backend: Backend) -> int:
    """Each of Ollama's slots has its own. llama-server's have if they were asked for, and else share one."""
    if engine_of(backend).context_key:
        slots = seen.setup.get(SetupKey.SLOTS)
        return slots if isinstance(slots, int) else 1
    if any(flag in (seen.extras or {}) for flag in _ONE_CACHE_FLAGS):
        return 1
    # For a server that llmduel started, `shares` leaves out the slots that llmduel has allowed for itself.
    own_slots = backend.asked_slots if backend.origin else None
    return (own_slots or 1) * (backend.context_setup.shares or 1)


def free_vram_bytes(gpus: Sequence[GpuReading], memory: MemoryReading | None) -> int | None:
    """What a side's GPUs have left between them. On Apple silicon, that is what is left of macOS's limit."""
    if len(gpus) == 1 and gpus[0].wired_limit_bytes and memory and memory.rss_bytes:
        held = held_bytes(memory.rss_bytes, memory.rss_file_bytes, memory.vram_bytes, memory.footprint_bytes)
        return max(0, gpus[0].wired_limit_bytes - max(held, gpus[0].used_bytes or 0))
    if not gpus or any(not gpu.total_bytes or gpu.used_bytes is None for gpu in gpus):
        return None
    return sum(max(0, (gpu.total_bytes or 0) - (gpu.used_bytes or 0)) for gpu in gpus)


def longest_context(context: int, room_bytes: float, bytes_per_token: float) -> int:
    """How far a context of this length can grow into this much more memory, which may be negative."""
    return max(0, int(context + room_bytes / bytes_per_token) // CONTEXT_PADDING * CONTEXT_PADDING)


def gpu_warning(
    seen: SetupSeen | None,
    backend: Backend | None,
    gpus: Sequence[GpuReading],
    memory: MemoryReading | None,
    context: int | None,
    advised: int,
) -> str:
    """What to add to advice that raises the context length. Empty if the side uses no GPU, or that has room."""
    cpu_share = seen.cpu_share if seen else None
    on_gpu = cpu_share != 1 and (bool(gpus) or cpu_share is not None)
    if not (on_gpu and context and advised > context and engine_of(backend).context_flag):
        return ""
    cost, free = context_cost(seen, backend), free_vram_bytes(gpus, memory)
    if cost is None:
        has = f", and the GPU has {size_text(free)} free" if free is not None else ""
        return f"A longer context takes more VRAM{has}: check afterwards that the model still fits."
    more = cost.bytes_between(context, advised)
    takes = f"That takes about {size_text(more)} more VRAM" + ("" if cost.bits else " with an f16 KV cache")
    if cpu_share:
        return f"{takes}, and would push more of the model off the GPU: {cpu_share:.0%} is on the CPU already."
    if free is None:
        return f"{takes}, and llmduel cannot see how much is free: check afterwards that the model still fits."
    room = free - GPU_MARGIN_BYTES * len(gpus)
    if more <= max(0, room):
        return ""
    effect = "would" if more > free else "may"
    warning = f"{takes}, and {size_text(free)} is free, so it {effect} push part of the model off the GPU."
    fits = longest_context(context, room, more / (advised - context))
    if fits > context:
        warning += f" About {fits:,} tokens fit."
    if (cost.bits or USUAL_BITS).keys >= USUAL_BITS.keys:
        warning += " A q8_0 KV cache takes about half as much."
    return warning
