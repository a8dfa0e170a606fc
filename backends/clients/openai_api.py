"""OpenAI's routes, which stream server-sent events."""

from typing import Any

from backends.clients.api import Api, as_dicts, raw_text, with_settings
from backends.clients.framing import ServerSentEvents
from backends.clients.openai_reader import Reader
from backends.engines import Engine
from backends.events import Messages, Settings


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


OPENAI_CHAT = Api("openai", "/v1/chat/completions", ServerSentEvents, _chat_body, Reader, spelled)
COMPLETIONS = Api("completions", "/v1/completions", ServerSentEvents, _completion_body, Reader, spelled)
