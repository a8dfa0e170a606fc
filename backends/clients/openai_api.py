"""OpenAI's routes, which stream server-sent events, with the additions of llama-server, SGLang and TabbyAPI."""

from typing import Any

from backends.clients.api import Api, Update, as_dicts, raw_text, with_settings
from backends.clients.fields import at, count_at, number_at, text_at
from backends.clients.framing import ServerSentEvents
from backends.engines import Engine
from backends.events import Messages, Settings, Usage


def _common(engine: Engine, model: str, settings: Settings) -> dict[str, Any]:
    extras = {"stream_options": {"include_usage": True}, **engine.openai_extras}
    return {**with_settings(extras, spelled, engine, settings), "model": model, "stream": True}


def _chat_body(engine: Engine, model: str, messages: Messages, settings: Settings) -> dict[str, Any]:
    return {**_common(engine, model, settings), "messages": as_dicts(messages)}


def _completion_body(engine: Engine, model: str, messages: Messages, settings: Settings) -> dict[str, Any]:
    # Reasoning is switched in the template, and there is none.
    sampling = {name: value for name, value in settings.items() if name != "reasoning"}
    return {**_common(engine, model, sampling), "prompt": raw_text(messages)}


def spelled(engine: Engine, name: str, value: Any) -> dict[str, Any]:
    if name == "repeat_penalty":
        return dict.fromkeys(engine.penalty_keys, value)
    if name != "reasoning":
        return {name: value}
    if engine.reasoning_switch == "effort":
        return {"reasoning_effort": value if isinstance(value, str) else "medium" if value else "none"}
    effort = {"reasoning_effort": value} if isinstance(value, str) else {}
    switch = {"enable_thinking": bool(value)}
    return (switch if engine.reasoning_switch == "flag" else {"chat_template_kwargs": switch}) | effort


def _read(frame: dict[str, Any]) -> Update:
    choice = at(frame, "choices", 0)
    delta = at(choice, "delta") or at(choice, "message")
    stop_reason = text_at(choice, "finish_reason") or None
    usage = _usage(frame) if frame.get("usage") or frame.get("timings") else None
    return Update(
        text=text_at(delta, "content") or text_at(choice, "text"),
        reasoning=text_at(delta, "reasoning_content") or text_at(delta, "reasoning"),
        tokens=usage.output_tokens if usage else None,
        usage=usage,
        finished=stop_reason is not None,
        stop_reason=stop_reason,
    )


def _usage(frame: dict[str, Any]) -> Usage:
    usage, timings = frame.get("usage"), frame.get("timings")
    fresh, cached = count_at(timings, "prompt_n"), count_at(timings, "cache_n")
    # prompt_n leaves out the cached part, so without cache_n it is no total.
    timed_total = None if fresh is None or cached is None else fresh + cached
    return Usage(
        prompt_tokens=timed_total or count_at(usage, "prompt_tokens") or None,
        cached_tokens=count_at(usage, "prompt_tokens_details", "cached_tokens") if cached is None else cached,
        output_tokens=count_at(usage, "completion_tokens") or count_at(timings, "predicted_n") or None,
        reasoning_tokens=count_at(usage, "completion_tokens_details", "reasoning_tokens")
        or count_at(usage, "reasoning_tokens"),
        prefill_ms=number_at(timings, "prompt_ms") or _milliseconds(usage, "prompt_time"),
        decode_ms=number_at(timings, "predicted_ms") or _milliseconds(usage, "completion_time"),
    )


def _milliseconds(usage: Any, key: str) -> float | None:
    seconds = number_at(usage, key)
    return seconds * 1000 if seconds else None


OPENAI_CHAT = Api("openai", "/v1/chat/completions", ServerSentEvents, _chat_body, lambda: _read, spelled)
COMPLETIONS = Api("completions", "/v1/completions", ServerSentEvents, _completion_body, lambda: _read, spelled)
