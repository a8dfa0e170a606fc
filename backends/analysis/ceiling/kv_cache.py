"""The size of a model's KV cache, and how much of it a token reads."""

from typing import NamedTuple

from backends.model.setup import Setup, SetupKey
from backends.model.shape import TYPE_BITS, Attention, ModelShape


class CacheBits(NamedTuple):
    """The bits of each number in the cache."""

    keys: float
    values: float


USUAL_BITS = CacheBits(16, 16)


def cache_bits(setup: Setup) -> CacheBits | None:
    """None where the cache's type was not seen. A server with no setting for the values has one type for both."""
    key_type = setup.get(SetupKey.KV_CACHE)
    value_type = setup.get(SetupKey.KV_CACHE_VALUES) or key_type
    keys, values = TYPE_BITS.get(str(key_type).upper()), TYPE_BITS.get(str(value_type).upper())
    return CacheBits(keys, values) if keys and values else None


def kv_bytes_per_token(shape: ModelShape, bits: CacheBits) -> int:
    """What each further token of context adds to the cache, once the sliding windows are full."""
    growing = [kind for kind in shape.attention if not (kind.window or kind.borrowed)]
    return sum(_bytes(kind, bits, 1) for kind in growing)


def kv_bytes_stored(shape: ModelShape, bits: CacheBits, context: int) -> int:
    """The least that one slot of this length takes, with the state of any recurrent layers."""
    return shape.state_bytes + sum(_bytes(kind, bits, context) for kind in shape.attention if not kind.borrowed)


def kv_bytes_read(shape: ModelShape, bits: CacheBits, depth: int) -> int:
    """What one token reads with `depth` tokens before it, with the state of any recurrent layers."""
    return shape.state_bytes + sum(_bytes(kind, bits, depth) for kind in shape.attention)


def _bytes(kind: Attention, bits: CacheBits, tokens: int) -> int:
    seen = min(tokens, kind.window or tokens)
    return round(kind.layers * seen * (kind.keys * bits.keys + kind.values * bits.values) / 8)
