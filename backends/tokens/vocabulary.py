"""A vocabulary as GGUF metadata states it, whether that came from a file or from Ollama."""

from enum import IntEnum

import msgspec

_GENERAL = ("architecture", "name", "basename")


class TokenType(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4


def _metadata_key(field: str) -> str:
    return f"general.{field}" if field in _GENERAL else f"tokenizer.ggml.{field}"


class Vocabulary(msgspec.Struct, rename=_metadata_key):
    """None is a key that the metadata leaves out, which is not the same as false or empty."""

    architecture: str | None = None
    name: str | None = None
    basename: str | None = None
    model: str | None = None
    pre: str | None = None
    tokens: list[str] | None = None
    token_type: list[int] | None = None
    merges: list[str] | None = None
    scores: list[float] | None = None
    bos_token_id: int | None = None
    add_bos_token: bool | None = None
    add_eos_token: bool | None = None
    add_space_prefix: bool | None = None

    def token(self, index: int | None) -> str | None:
        if self.tokens is None or index is None or not 0 <= index < len(self.tokens):
            return None
        return self.tokens[index]


METADATA_KEYS = frozenset(Vocabulary.__struct_encode_fields__)
