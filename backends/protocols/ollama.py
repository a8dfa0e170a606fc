"""Ollama's own routes, which stream JSON lines."""

from typing import Any

from backends.model.errors import UsageError
from backends.model.observations import Usage
from backends.model.requests import Prompt, Settings
from backends.protocols.api import Api, Dialect, Update, as_dicts, raw_text
from backends.protocols.framing import JsonLines
from backends.protocols.json_fields import at, count_at, number_at, text_at

_NAMES = {"max_tokens": "num_predict", "reasoning": "think"}
_ON_BOTH_ROUTES = {"think", "truncate", "shift", "keep_alive", "format", "logprobs", "top_logprobs", "runner"}
TOP_LEVEL = {
    "chat": _ON_BOTH_ROUTES | {"tools"},
    "generate": _ON_BOTH_ROUTES | {"raw", "template", "system", "suffix", "context", "images"},
}
"""The keys that stand beside `options`, by route."""


def _common(model: str, settings: Settings) -> dict[str, Any]:
    named = {_NAMES.get(name, name): value for name, value in settings.items()}
    top = {name: named.pop(name) for name in list(named) if any(name in keys for keys in TOP_LEVEL.values())}
    return {"model": model, "stream": True, "options": named, **top}


def _chat_body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> dict[str, Any]:
    return {**_common(model, settings), "messages": as_dicts(prompt.messages)}


def _generate_body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> dict[str, Any]:
    if settings.get("raw"):
        return {**_common(model, settings), "prompt": raw_text(prompt)}
    roles = [message.role for message in prompt.messages]
    if roles not in (["user"], ["system", "user"]):
        raise UsageError(
            "/api/generate takes one prompt and a system text, not a conversation.", "Use --api chat for this side."
        )
    system = {"system": prompt.messages[0].content} if "system" in roles else {}
    return {**_common(model, settings), "prompt": prompt.messages[-1].content, **system}


def _read(frame: dict[str, Any]) -> Update:
    text = text_at(frame, "message", "content") or text_at(frame, "response")
    reasoning = text_at(frame, "message", "thinking") or text_at(frame, "thinking")
    unread = "tool_calls" if at(frame, "message", "tool_calls") else ""
    if frame.get("done") is not True:
        return Update(text, reasoning, unread=unread)
    usage = Usage(
        # Old releases send 0 or nothing after a cache hit. Neither is a count.
        prompt_tokens=count_at(frame, "prompt_eval_count") or None,
        cached_tokens=count_at(frame, "prompt_eval_cached_count"),
        output_tokens=count_at(frame, "eval_count") or None,
        load_ms=_milliseconds(frame, "load_duration"),
        prefill_ms=_milliseconds(frame, "prompt_eval_duration"),
        decode_ms=_milliseconds(frame, "eval_duration"),
    )
    return Update(text, reasoning, None, usage, True, text_at(frame, "done_reason") or None, unread=unread)


def _milliseconds(frame: dict[str, Any], key: str) -> float | None:
    nanoseconds = number_at(frame, key)
    return nanoseconds / 1e6 if nanoseconds else None


CHAT = Api("chat", "/api/chat", JsonLines, _chat_body, lambda: _read)
GENERATE = Api("generate", "/api/generate", JsonLines, _generate_body, lambda: _read)
