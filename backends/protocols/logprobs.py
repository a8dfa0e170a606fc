"""Logprobs in a request and in a frame. Ollama's routes and OpenAI's chat share a form; completions has its own."""

import re
from typing import Any

from backends.model.observations import Position
from backends.model.requests import Settings
from backends.protocols.json_fields import at, list_at, text_at

TOP = 20
"""The most that Ollama and vLLM give."""
LOST = "\ufffd".encode()
"""Stands for the bytes of part of a character, where a server has passed them through a string."""
_IMPOSSIBLE = -9999.0
"""What OpenAI sends for minus infinity. Others send null."""


def asking(api: str, length: int = TOP) -> Settings:
    """The settings that ask for a list of this length at each token. Empty for an API that has none."""
    if api == "completions":
        return {"logprobs": length}
    if api in ("chat", "generate", "openai"):
        return {"logprobs": True, "top_logprobs": length}
    return {}


def shorter_lists(body: dict[str, Any], server_error: bytes) -> Settings:
    """What to change in a request whose logprobs were refused. Empty where a shorter list cannot help."""
    key = "top_logprobs" if "top_logprobs" in body else "logprobs"
    asked = body.get(key)
    if type(asked) is not int or asked <= 1 or not re.search(rb"log.?prob", server_error, re.IGNORECASE):
        return {}
    # Most servers name their limit. Any other number in the error costs only one more refusal.
    numbers = map(int, re.findall(rb"\b\d{1,2}\b", server_error))
    return {key: max((number for number in numbers if 1 < number < asked), default=asked // 2)}


def read_positions(frame: dict[str, Any], text: str) -> list[Position]:
    """`text` is what the frame adds to the reply."""
    given = frame.get("logprobs") or at(frame, "choices", 0, "logprobs")
    positions = [
        _position(_token(entry), [(_token(each), at(each, "logprob")) for each in list_at(entry, "top_logprobs")])
        for entry in list_at(given) or list_at(given, "content")
    ] or [
        _position(str(token).encode(), [(key.encode(), value) for key, value in top.items()])
        for token, top in zip(list_at(given, "tokens"), list_at(given, "top_logprobs"), strict=False)
        if isinstance(top, dict)
    ]
    if text and any(LOST in each.token for each in positions):
        # Ollama loses the bytes, but holds these tokens back until their text is whole.
        return [Position(text.encode(), positions[-1].top, positions[-1].logprobs)]
    return positions


def _token(entry: Any) -> bytes:
    try:
        return bytes(list_at(entry, "bytes")) or text_at(entry, "token").encode()
    except (TypeError, ValueError):
        return LOST


def _position(token: bytes, top: list[tuple[bytes, Any]]) -> Position:
    ranked = sorted(((each, _logprob(value)) for each, value in top), key=lambda entry: -entry[1])[:TOP]
    return Position(token, tuple(each for each, _ in ranked), tuple(value for _, value in ranked))


def _logprob(value: Any) -> float:
    return round(float(min(value, 1)), 5) if type(value) in (int, float) and value > _IMPOSSIBLE else _IMPOSSIBLE
