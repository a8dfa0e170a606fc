"""OpenAI's chat and completion routes, which stream server-sent events, with what other servers add to them."""

from typing import Any

from backends.model.observations import Usage
from backends.model.requests import Prompt, Settings
from backends.protocols.api import Api, Dialect, Update, as_dicts, raw_text, with_settings
from backends.protocols.framing import ServerSentEvents
from backends.protocols.json_fields import at, count_at, list_at, number_at, text_at

# Gateways repeat one text under several of these, so only the first that has any is read.
_REASONING_KEYS = (
    "reasoning_content",
    "reasoning",
    "reasoning_text",
    "thinking",
    "reasoning_details",
    "thinking_blocks",
)
_REASONING_PARTS = ("thinking", "reasoning")
_CACHED_KEYS = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_TOOL_KEYS = ("tool_calls", "function_call")
_NOT_OUTPUT = {"role", "id", "type", "channel", "format", "data", "signature", "thought_signature", "annotations"}
_BANNER_RULE, _BANNER_END = "━━━━━\n", " \n"
_DEEPEST = 4


class Reader:
    def __init__(self) -> None:
        self._frames = 0
        self._streamed = False
        self._banner_keys: set[str] | None = None
        self._banner_rules = 0

    def __call__(self, frame: dict[str, Any]) -> Update:
        self._frames += 1
        choice = at(frame, "choices", 0)
        # Some servers close with the whole reply once more, as a message.
        delta = at(choice, "delta") or (None if self._streamed else at(choice, "message"))
        delta = delta if isinstance(delta, dict) else {}
        text, reasoning = _texts(choice, delta)
        if self._in_banner(frame, reasoning):
            return Update(loading=True)
        self._streamed |= bool((text or reasoning) and at(choice, "delta"))
        stop_reason = text_at(choice, "finish_reason") or None
        # The frames that open and close a reply carry labels of all kinds.
        labels_only = text or reasoning or stop_reason or (self._frames == 1 and "role" in delta)
        unread = (key for key in (_TOOL_KEYS if labels_only else delta) if _holds_text(key, delta.get(key)))
        usage = _usage(frame.get("usage") or at(choice, "usage") or at(frame, "x_groq", "usage"), frame.get("timings"))
        return Update(
            text=text,
            reasoning=reasoning,
            tokens=usage.output_tokens if usage else None,
            usage=usage,
            finished=stop_reason is not None,
            stop_reason=stop_reason,
            unread=next(unread, ""),
        )

    def _in_banner(self, frame: dict[str, Any], reasoning: str) -> bool:
        """While it loads a model, llama-swap streams its progress as reasoning, between two rules."""
        if self._frames == 1 and reasoning.startswith(_BANNER_RULE):
            self._banner_keys = set(frame)
        if self._banner_keys is None:
            return False
        if frame.keys() == self._banner_keys and reasoning and (self._banner_rules < 2 or reasoning == _BANNER_END):
            self._banner_rules += reasoning.count(_BANNER_RULE)
            return True
        self._banner_keys = None
        return False


def _texts(choice: Any, delta: dict[str, Any]) -> tuple[str, str]:
    parts = list_at(delta, "content")
    thoughts = [part for part in parts if text_at(part, "type") in _REASONING_PARTS]
    answer = [part for part in parts if text_at(part, "type") not in _REASONING_PARTS]
    spellings = (*map(delta.get, _REASONING_KEYS), thoughts, at(choice, "reasoning"))
    return (
        _joined(answer or text_at(delta, "content") or text_at(delta, "refusal") or text_at(choice, "text")),
        next(filter(None, map(_joined, filter(None, spellings))), ""),
    )


def _joined(value: Any, depth: int = 0) -> str:
    """The text of a string, a typed part or a list of those."""
    if isinstance(value, list) and depth < _DEEPEST:
        return "".join(_joined(item, depth + 1) for item in value)
    if isinstance(value, dict) and depth < _DEEPEST:
        return _joined(value.get("text") or value.get("thinking") or value.get("summary"), depth + 1)
    return value if isinstance(value, str) else ""


def _holds_text(key: str, value: Any, depth: int = 0) -> bool:
    if not value or key in _NOT_OUTPUT or depth > _DEEPEST:
        return False
    if isinstance(value, list):
        return any(_holds_text(key, item, depth + 1) for item in value)
    if isinstance(value, dict):
        return any(_holds_text(name, item, depth + 1) for name, item in value.items())
    return isinstance(value, str)


def _usage(usage: Any, timings: Any) -> Usage | None:
    if not (usage or timings):
        return None
    fresh, cached = count_at(timings, "prompt_n"), count_at(timings, "cache_n")
    # prompt_n leaves out the cached part, so without cache_n it is no total.
    timed_total = None if fresh is None or cached is None else fresh + cached
    cached_counts = (
        cached,
        count_at(usage, "prompt_tokens_details", "cached_tokens"),
        *(count_at(usage, key) for key in _CACHED_KEYS),
    )
    return Usage(
        prompt_tokens=timed_total or count_at(usage, "prompt_tokens") or None,
        cached_tokens=next((count for count in cached_counts if count is not None), None),
        output_tokens=count_at(usage, "completion_tokens")
        or count_at(usage, "output_tokens")
        or count_at(timings, "predicted_n")
        or None,
        reasoning_tokens=count_at(usage, "completion_tokens_details", "reasoning_tokens")
        or count_at(usage, "reasoning_tokens"),
        prefill_ms=number_at(timings, "prompt_ms") or _milliseconds(usage, "prompt_time"),
        decode_ms=number_at(timings, "predicted_ms") or _milliseconds(usage, "completion_time"),
    )


def _milliseconds(usage: Any, key: str) -> float | None:
    seconds = number_at(usage, key)
    return seconds * 1000 if seconds else None


def _common(dialect: Dialect, model: str, settings: Settings) -> dict[str, Any]:
    extras = {"stream_options": {"include_usage": True}, **dialect.extras}
    return {**with_settings(extras, spelled, dialect, settings), "model": model, "stream": True}


def _chat_body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> dict[str, Any]:
    return {**_common(dialect, model, settings), "messages": as_dicts(prompt.messages)}


def _completion_body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> dict[str, Any]:
    # Reasoning is switched in the template, and there is none.
    sampling = {name: value for name, value in settings.items() if name != "reasoning"}
    return {**_common(dialect, model, sampling), "prompt": raw_text(prompt)}


def spelled(dialect: Dialect, name: str, value: Any) -> dict[str, Any]:
    if name == "repeat_penalty":
        return dict.fromkeys(dialect.penalty_keys, value)
    if name != "reasoning":
        return {name: value}
    if dialect.reasoning_switch == "effort":
        return {"reasoning_effort": value if isinstance(value, str) else "medium" if value else "none"}
    effort = {"reasoning_effort": value} if isinstance(value, str) else {}
    switch = {"enable_thinking": bool(value)}
    return (switch if dialect.reasoning_switch == "flag" else {"chat_template_kwargs": switch}) | effort


OPENAI_CHAT = Api("openai", "/v1/chat/completions", ServerSentEvents, _chat_body, Reader, spelled)

COMPLETIONS = Api("completions", "/v1/completions", ServerSentEvents, _completion_body, Reader, spelled)
