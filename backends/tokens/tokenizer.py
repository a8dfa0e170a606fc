"""What the rest of llmduel asks of a tokenizer, whatever it was made from."""

import re
from typing import Protocol

from backends.errors import UsageError

OTHER_SOURCE = "Give --tokenizer the model's GGUF file, its tokenizer.json or its Hugging Face name."
_SURROGATE = re.compile("[\ud800-\udfff]")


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
