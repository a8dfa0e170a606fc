"""What the rest of llmduel asks of a tokenizer, whatever it was made from."""

import re
from enum import IntEnum
from typing import Protocol

import msgspec

from backends.model.errors import UsageError

OTHER_SOURCE = "Give --tokenizer the model's GGUF file, its tokenizer.json or its Hugging Face name."
_SURROGATE = re.compile("[\ud800-\udfff]")
_GENERAL = ("architecture", "name", "basename")


class TokenizerError(UsageError):
    """A source that cannot give a trustworthy count."""


class Tokenizer(Protocol):
    description: str
    guessed: bool
    """Its rule for splitting text is not known to be the model's."""

    def count(self, text: str) -> int:
        """What a server counts for this templated text, with BOS and EOS where the vocabulary adds them.

        A special token in the text is one token, and a BOS that opens the text is not added again.
        """
        ...

    def offset(self, text: str, tokens: int) -> int:
        """The index in `text` at which its first `tokens` tokens end, counted as `count` counts.

        A character that those tokens cover only in part lies after the index.
        """
        ...


def well_formed(text: str) -> str:
    """UTF-8 has no lone surrogates. Each becomes one U+FFFD, so that indexes still hold."""
    return _SURROGATE.sub("\ufffd", text)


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
