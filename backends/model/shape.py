"""A model's tensors, and what decoding one token reads of them."""

from msgspec import Struct

from backends.model.requests import Record

_TYPES = (
    (0, "F32", 32),
    (1, "F16", 16),
    (2, "Q4_0", 4.5),
    (3, "Q4_1", 5),
    # Ollama's own files have this number for it.
    (4, "MXFP4", 4.25),
    (6, "Q5_0", 5.5),
    (7, "Q5_1", 6),
    (8, "Q8_0", 8.5),
    (10, "Q2_K", 2.625),
    (11, "Q3_K", 3.4375),
    (12, "Q4_K", 4.5),
    (13, "Q5_K", 5.5),
    (14, "Q6_K", 6.5625),
    (16, "IQ2_XXS", 2.0625),
    (17, "IQ2_XS", 2.3125),
    (18, "IQ3_XXS", 3.0625),
    (19, "IQ1_S", 1.5625),
    (20, "IQ4_NL", 4.5),
    (21, "IQ3_S", 3.4375),
    (22, "IQ2_S", 2.5625),
    (23, "IQ4_XS", 4.25),
    (26, "I32", 32),
    (29, "IQ1_M", 1.75),
    (30, "BF16", 16),
    (34, "TQ1_0", 1.6875),
    (35, "TQ2_0", 2.0625),
    (39, "MXFP4", 4.25),
    (40, "NVFP4", 4.5),
    (41, "Q1_0", 1.125),
)
"""ggml's number for each type, its name, and its bits for each value, with the block's scales."""
TYPE_NAMES = {number: name for number, name, _ in _TYPES}
TYPE_BITS = {name: bits for _, name, bits in _TYPES}


class Tensor(Struct, frozen=True):
    name: str
    type: str
    shape: tuple[int, ...]
    """In ggml's order: a matrix has its inputs first."""


class TensorTable(Struct, frozen=True):
    """As a GGUF file or a server lists it. It is too long to record."""

    metadata: dict[str, object]
    tensors: tuple[Tensor, ...]


class Attention(Record, frozen=True):
    """Layers that use the KV cache in the same way."""

    layers: int
    keys: int
    values: int
    """How many numbers each layer holds for a token of context."""
    window: int | None = None
    """A sliding window: they look at no more tokens than this."""
    borrowed: bool = False
    """They read an earlier layer's cache, and store none."""


class ModelShape(Record, frozen=True):
    """The sizes that set a model's speed. Tables that are only looked up, and parts for images, are in none."""

    architecture: str
    unknown: str = ""
    """Why there are no sizes, as a clause."""
    layers: int = 0
    layer_bytes: int = 0
    """What every token reads in all the layers, apart from experts."""
    output_bytes: int = 0
    expert_bytes: int = 0
    active_expert_bytes: int = 0
    """The part of `expert_bytes` that one token reads."""
    attention: tuple[Attention, ...] = ()
    state_bytes: int = 0
    """Of the recurrent layers, at any depth."""
    heads: int = 0
    """The attention heads of a layer. 0 where the model does not give one number for all."""

    @property
    def stored_bytes(self) -> int:
        """What a GPU holds when it has all the weights."""
        return self.layer_bytes + self.output_bytes + self.expert_bytes

    @property
    def read_bytes(self) -> int:
        """The weights that one token reads."""
        return self.layer_bytes + self.output_bytes + self.active_expert_bytes
