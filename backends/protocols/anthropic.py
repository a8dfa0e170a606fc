"""Anthropic's /v1/messages, which streams server-sent events."""

import itertools
from typing import Any

from msgspec.structs import replace

from backends.model.errors import UsageError
from backends.model.observations import CallPiece, Usage
from backends.model.requests import Image, Message, Messages, Prompt, Settings
from backends.protocols import openai, saved
from backends.protocols.api import Api, Dialect, Update, with_settings
from backends.protocols.framing import ServerSentEvents
from backends.protocols.json_fields import at, count_at, json_text, list_at, text_at
from backends.protocols.writing import (
    NO_PARAMETERS,
    Json,
    arguments_object,
    as_read_by,
    content,
    media_type,
    merged,
    present,
)

# Servers drop any other key without a word, so it is left out here, where the user can be told.
_TAKEN = {"max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "thinking", "output_config"}
_TAKEN |= {"tools", "tool_choice", "metadata", "chat_template_kwargs"}
_SMALLEST_BUDGET = 1024
_PROMPT_PARTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_READ = {"text", "text_delta", "thinking", "thinking_delta", "signature_delta", "citations_delta"}
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_STOP_REASONS = {
    "tool_use": "tool_calls",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
}


def read_prompt(body: saved.Fields) -> Prompt:
    messages = (*saved.read_system(body), *saved.read_messages(body))
    tools, choice = saved.read_tools(body), saved.read_tool_choice(body)
    schema = saved.read_format(body.inner("output_config"), "format")
    return Prompt(messages, tools, choice, schema or saved.read_format(body, "output_format"))


def _body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> Json:
    prompt = as_read_by(MESSAGES.name, prompt)
    opening = tuple(itertools.takewhile(lambda message: message.role == "system", prompt.messages))
    messages, choice, schema = prompt.messages[len(opening) :], prompt.tool_choice, prompt.response_format
    if prompt.api != MESSAGES.name and any(message.role == "system" for message in messages):
        raise UsageError("/v1/messages takes system text only at the start.", "Use --api openai for this side.")
    tools = [
        {"name": tool.name, **present(description=tool.description), "input_schema": tool.parameters or NO_PARAMETERS}
        | tool.extra
        for tool in prompt.tools
    ]
    known = present(
        system=_content(opening[0]) if len(opening) == 1 else [b for each in opening for b in _blocks(_content(each))],
        tools=tools,
        tool_choice=choice and ({"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}),
        output_config=schema is not None
        and {"format": {"type": "json_schema", "schema": schema or {"type": "object"}}},
    )
    body = merged(known, prompt.extra)
    saved_thinking = body.pop("thinking") if isinstance(body.get("thinking"), dict) else {}
    body = with_settings(body, _spelled, dialect, settings)
    if at(body, "thinking", "type") == "enabled":
        # The API demands a budget. Only max_tokens is meant to end the reasoning, as on the other routes.
        budgeted = {"budget_tokens": max(_SMALLEST_BUDGET, settings.get("max_tokens", 0) - 1)} | body["thinking"]
        body["thinking"] = saved_thinking if "type" in saved_thinking else budgeted | saved_thinking
    return {**body, "model": model, "messages": _turns(messages), "stream": True}


def _turns(messages: Messages) -> list[Json]:
    """Results of tools are blocks of one user's turn, which also takes what the user says next."""
    turns: list[Json] = []
    answering = False
    for message in messages:
        if message.role == "tool":
            result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": _content(message)}
            turn: Json = {"role": "user", "content": [merged(result, message.extra)]}
        else:
            turn = merged({"role": message.role, "content": _content(message)}, message.extra)
        if answering and turn["role"] == "user":
            turn["content"] = turns.pop()["content"] + _blocks(turn["content"])
        turns.append(turn)
        answering = message.role == "tool"
    return turns


def _content(message: Message) -> str | list[Json]:
    calls = tuple(
        merged(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments_object(call) or {}}, call.extra
        )
        for call in message.tool_calls
    )
    said = content(message, "text", _image, calls)
    if message.reasoning and not any(part.kind == "reasoning" for part in message.parts):
        return [{"type": "thinking", "thinking": message.reasoning, "signature": ""}, *_blocks(said)]
    return said


def _blocks(said: str | list[Json]) -> list[Json]:
    if isinstance(said, list):
        return said
    return [{"type": "text", "text": said}] if said else []


def _image(image: Image) -> Json:
    inline = {"type": "base64", "media_type": media_type(image), "data": image.data}
    return {"type": "image", "source": {"type": "url", "url": image.url} if image.url else inline}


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
        self._calls: list[int | None] = []
        """The index of each call's block."""
        self._without_input: set[int | None] = set()

    def __call__(self, frame: dict[str, Any]) -> Update:
        match frame.get("type"):
            case "message_start":
                self._note(at(frame, "message", "usage"))
                if not self._trusts_opening:
                    self._counts.pop("input_tokens", None)
            case "content_block_start" | "content_block_delta":
                block = frame.get("delta") or frame.get("content_block")
                kind = text_at(block, "type")
                if kind == "tool_use":
                    return Update(calls=(self._open_call(count_at(frame, "index"), block),))
                if kind == "input_json_delta":
                    return self._argue(count_at(frame, "index"), text_at(block, "partial_json"))
                return Update(text_at(block, "text"), text_at(block, "thinking"), unread="" if kind in _READ else kind)
            case "content_block_stop" if count_at(frame, "index") in self._without_input:
                return self._argue(count_at(frame, "index"), "{}")
            case "message_delta":
                return self._ending(frame.get("usage"), text_at(frame, "delta", "stop_reason"))
            case "message_stop":
                return Update(finished=True, last=True)
            case "message":
                blocks = list_at(frame, "content")
                text, reasoning = ("".join(text_at(block, key) for block in blocks) for key in ("text", "thinking"))
                ending = self._ending(frame.get("usage"), text_at(frame, "stop_reason"))
                uses = (block for block in blocks if text_at(block, "type") == "tool_use")
                calls = tuple(self._open_call(None, block, "{}") for block in uses)
                return replace(ending, text=text, reasoning=reasoning, calls=calls)
        return Update()

    def _open_call(self, index: int | None, block: Any, no_input: str = "") -> CallPiece:
        self._calls.append(index)
        if not (arguments := json_text(at(block, "input") or no_input)):
            self._without_input.add(index)
        return CallPiece(len(self._calls) - 1, text_at(block, "name"), arguments, text_at(block, "id"))

    def _argue(self, index: int | None, arguments: str) -> Update:
        """A tool that the server runs itself has arguments too, and is no call."""
        if not arguments or index not in self._calls:
            return Update()
        self._without_input.discard(index)
        latest = max(place for place, each in enumerate(self._calls) if each == index)
        return Update(calls=(CallPiece(latest, arguments=arguments),))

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
