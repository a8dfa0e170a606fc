"""What can be said of a text's length in tokens with no tokenizer at all."""

import re
from dataclasses import dataclass

from backends.events import Messages

_IDEOGRAPHS = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]")
_REPEATS = re.compile(r"(.)\1{2,}")
_HAS_WORD = re.compile(r"[^\W_]")
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)
_LONGEST_MEAN_TOKEN = 16
_LONGEST_MEAN_IDEOGRAPH_TOKEN = 3
_MARGIN = 0.8
_SLACK_TOKENS = 16
_ADDED_TOKENS = 2
"""BOS and EOS."""


@dataclass(frozen=True)
class Bounds:
    low: int
    guess: int
    high: int


def bounds(text: str) -> Bounds:
    """No common tokenizer joins words across a space, and none makes more than one token of a byte."""
    spaced, ideographs = _IDEOGRAPHS.subn(" ", _REPEATS.sub(r"\1", text))
    words = sum(max(1, len(word) // _LONGEST_MEAN_TOKEN) for word in spaced.split() if _HAS_WORD.search(word))
    low = max(0, int(_MARGIN * (words + ideographs / _LONGEST_MEAN_IDEOGRAPH_TOKEN)) - _SLACK_TOKENS)
    # Some gateways do not tokenize at all, and report a quarter of the characters.
    low = min(low, int(_MARGIN * len(text) / 4))
    size = len(text.encode())
    return Bounds(low, max(low, size // 4, 1), size + _ADDED_TOKENS)


def certain_text(messages: Messages) -> str:
    """What any chat template passes on. Many trim each message, and leave out earlier reasoning."""
    texts = (_THINKING.sub("", m.content) if m.role == "assistant" else m.content for m in messages)
    return "\n".join(text.strip() for text in texts)
