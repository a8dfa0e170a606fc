"""Anthropic's /v1/messages, which streams server-sent events."""

from typing import Any

from msgspec.structs import replace

from backends.model.errors import UsageError
from backends.model.observations import Usage
from backends.model.requests import Prompt, Settings
from backends.protocols import openai
from backends.protocols.api import Api, Dialect, Update, as_dicts, with_settings
from backends.protocols.framing import ServerSentEvents
from backends.protocols.json_fields import at, count_at, list_at, text_at

# Servers drop any other key without a word, so it is left out here, where the user can be told.
_TAKEN = {"max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "thinking", "output_config"}
_TAKEN |= {"tools", "tool_choice", "metadata", "chat_template_kwargs"}
_SMALLEST_BUDGET = 1024
_PROMPT_PARTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_READ = {"text", "text_delta", "thinking", "thinking_delta", "signature_delta", "citations_delta"}
_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
}


def _body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> dict[str, Any]:
    messages = prompt.messages
    if any(message.role == "system" for message in messages[1:]):
        raise UsageError("/v1/messages takes one system text, at the start.", "Use --api openai for this side.")
    body = with_settings({}, _spelled, dialect, settings)
    if at(body, "thinking", "type") == "enabled":
        # The API demands a budget. Only max_tokens is meant to end the reasoning, as on the other routes.
        body["thinking"] = {"budget_tokens": max(_SMALLEST_BUDGET, settings["max_tokens"] - 1)} | body["thinking"]
    if messages[0].role == "system":
        body["system"], messages = messages[0].content, messages[1:]
    return {**body, "model": model, "messages": as_dicts(messages), "stream": True}


def _spelled(dialect: Dialect, name: str, value: Any) -> dict[str, Any]:
    if name == "stop":
        return {"stop_sequences": [value] if isinstance(value, str) else value}
    if name != "reasoning":
        return {name: value} if name in _TAKEN else {}
    # llama-server passes over "disabled", and needs its template's own switch.
    in_template = openai.spelled(dialect, name, bool(value)) if dialect.reasoning_switch == "template" else {}
    return {"thinking": {"type": "enabled" if value else "disabled"}, **in_template}


class _Reader:
    def __init__(self, trusts_opening: bool = True) -> None:
        self._trusts_opening = trusts_opening
        self._counts: dict[str, int] = {}

    def __call__(self, frame: dict[str, Any]) -> Update:
        match frame.get("type"):
            case "message_start":
                self._note(at(frame, "message", "usage"))
                if not self._trusts_opening:
                    self._counts.pop("input_tokens", None)
            case "content_block_start" | "content_block_delta":
                block = frame.get("delta") or frame.get("content_block")
                kind = text_at(block, "type")
                return Update(text_at(block, "text"), text_at(block, "thinking"), unread="" if kind in _READ else kind)
            case "message_delta":
                return self._ending(frame.get("usage"), text_at(frame, "delta", "stop_reason"))
            case "message_stop":
                return Update(finished=True, last=True)
            case "message":
                blocks = list_at(frame, "content")
                text, reasoning = ("".join(text_at(block, key) for block in blocks) for key in ("text", "thinking"))
                ending = self._ending(frame.get("usage"), text_at(frame, "stop_reason"))
                return replace(ending, text=text, reasoning=reasoning)
        return Update()

    def _note(self, usage: Any) -> None:
        """A later value takes the place of an earlier one."""
        self._counts |= {key: count for key in _PROMPT_PARTS if (count := count_at(usage, key)) is not None}

    def _ending(self, counts: Any, reason: str) -> Update:
        self._note(counts)
        usage = Usage(
            prompt_tokens=(sum(self._counts.values()) or None) if "input_tokens" in self._counts else None,
            cached_tokens=self._counts.get("cache_read_input_tokens"),
            output_tokens=count_at(counts, "output_tokens") or None,
        )
        return Update(usage=usage, finished=bool(reason), stop_reason=_STOP_REASONS.get(reason, reason) or None)


MESSAGES = Api("anthropic", "/v1/messages", ServerSentEvents, _body, _Reader, _spelled)
MESSAGES_COUNTED_LAST = replace(MESSAGES, reader=lambda: _Reader(trusts_opening=False))
