"""Request settings under their common names, whoever gave them."""

from typing import Any

from backends.model.errors import UsageError

SYNONYMS = {
    "num_predict": "max_tokens",
    "n_predict": "max_tokens",
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "repetition_penalty": "repeat_penalty",
    "think": "reasoning",
    "enable_thinking": "reasoning",
}
WHOLE_NUMBERS = ("max_tokens", "seed", "top_k", "num_ctx")
NUMBERS = ("temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
_RESERVED = ("model", "messages", "prompt", "input", "stream")


def checked_setting(given_name: str, value: Any) -> tuple[str, Any]:
    """A setting under its common name. One that llmduel does not know is the server's to judge."""
    name = SYNONYMS.get(given_name, given_name)
    if name in _RESERVED:
        raise UsageError(f"{name} is not a setting that can be changed.", "llmduel fills it in itself.")
    if name in WHOLE_NUMBERS and type(value) is not int:
        raise UsageError(f"{given_name} cannot be {value!r}.", "Give a whole number, in digits only.")
    if name in NUMBERS and type(value) not in (int, float):
        raise UsageError(f"{given_name} cannot be {value!r}.", "Give a number, such as 0.7.")
    return name, value
