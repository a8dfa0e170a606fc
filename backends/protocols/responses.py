"""OpenAI's /v1/responses, which streams server-sent events."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from backends.model.observations import CallPiece, Usage
from backends.model.requests import PART_BREAK, Image, Message, Part, Prompt, Settings
from backends.protocols import openai, saved
from backends.protocols.api import Api, Dialect, Update, with_settings
from backends.protocols.framing import Frame, ServerSentEvents, parsed_frame
from backends.protocols.json_fields import at, count_at, json_text, list_at, text_at
from backends.protocols.writing import CHOICE_WORDS, Json, as_read_by, content, function, image_url, merged, present

_REASONING_EVENTS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
_STOP_REASONS = {"max_output_tokens": "length", "max_tokens": "length"}


def read_prompt(body: saved.Fields) -> Prompt:
    instructions = body.take("instructions", str)
    messages = [Message("system", instructions)] if instructions else []
    if body.has("input", str):
        messages.append(Message("user", body.take("input", str)))
    for item in body.each("input", "Item"):
        message, last = _read_item(item), messages[-1] if messages else Message("", "")
        # The other APIs have one message for a turn's reasoning, text and calls.
        same_turn = last.role == message.role == "assistant" and not (_item_of(last, "item") or message.reasoning)
        if same_turn and message.tool_calls:
            messages[-1] = replace(last, tool_calls=last.tool_calls + message.tool_calls)
        elif same_turn and message.content and _item_of(last, "reasoning") and not (last.content or last.tool_calls):
            messages[-1] = replace(message, reasoning=last.reasoning, parts=last.parts + message.parts)
        else:
            messages.append(message)
    tools, choice = saved.read_tools(body), saved.read_tool_choice(body)
    return Prompt(tuple(messages), tools, choice, saved.read_format(body.inner("text"), "format"))


def _read_item(item: saved.Fields) -> Message:
    whole = item.rest
    match item.take("type", str):
        case "message" | "":
            message = saved.read_message(item)[-1]
            # With its role kept, a system text stays an item and does not become the instructions.
            return replace(message, extra={"role": "system"} | message.extra) if message.role == "system" else message
        case "function_call":
            return Message("assistant", "", tool_calls=(saved.read_call(item, "call_id"),))
        case "function_call_output":
            call_id, result = item.take("call_id", str), saved.read_content(item, "output", "tool")[-1]
            return replace(result, tool_call_id=call_id, extra=item.rest)
        case "reasoning" if thought := _thought(whole):
            return Message("assistant", "", reasoning=thought, parts=(Part("reasoning", extra=whole),))
    return Message("assistant", "", parts=(Part("item", extra=whole),))


def _thought(item: Any) -> str:
    return PART_BREAK.join(text_at(part, "text") for part in list_at(item, "content") or list_at(item, "summary"))


def _item_of(message: Message, kind: str) -> Json:
    return next((part.extra for part in message.parts if part.kind == kind), {})


def _body(dialect: Dialect, model: str, prompt: Prompt, settings: Settings) -> Json:
    prompt = as_read_by(RESPONSES.name, prompt)
    messages, instructions = prompt.messages, ""
    if messages and messages[0] == Message("system", messages[0].content):
        instructions, messages = messages[0].content, messages[1:]
    choice, schema = prompt.tool_choice, prompt.response_format
    wanted = {"type": "json_schema", "name": "reply", "schema": schema} if schema else {"type": "json_object"}
    known = present(
        instructions=instructions,
        tools=[merged({"type": "function", **function(tool)}, tool.extra) for tool in prompt.tools],
        tool_choice=choice if choice in ("", *CHOICE_WORDS) else {"type": "function", "name": choice},
        text=schema is not None and {"format": wanted},
    )
    body = with_settings(merged(known, prompt.extra), _spelled, dialect, settings)
    return body | {
        "model": model,
        "input": [item for each in messages for item in _items(dialect, each)],
        "stream": True,
    }


def _items(dialect: Dialect, message: Message) -> Iterator[Json]:
    if item := _item_of(message, "item"):
        yield item
        return
    if thought := message.reasoning:
        parts = {"summary": [], "content": [{"type": "reasoning_text", "text": thought}]}
        own = {dialect.thought_item_key: thought} if dialect.thought_item_key else {}
        yield _item_of(message, "reasoning") or {"type": "reasoning", **parts, **own}
    spoken = replace(message, parts=tuple(part for part in message.parts if part.kind != "reasoning"))
    said = content(spoken, "output_text" if message.role == "assistant" else "input_text", _image)
    if message.role == "tool":
        yield merged({"type": "function_call_output", "call_id": message.tool_call_id, "output": said}, message.extra)
    elif said or not (message.tool_calls or thought):
        yield merged({"type": "message", "role": message.role, "content": said}, message.extra)
    for call in message.tool_calls:
        known = {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments or "{}"}
        yield merged(known, call.extra)


def _image(image: Image) -> Json:
    return {"type": "input_image", "image_url": image_url(image)}


def _spelled(dialect: Dialect, name: str, value: Any) -> Json:
    if name == "max_tokens":
        return {"max_output_tokens": value}
    if name == "response_format":
        return {}
    if name == "reasoning" and isinstance(value, dict):
        return {name: value}
    spelled = openai.spelled(dialect, name, value)
    if effort := spelled.pop("reasoning_effort", None):
        spelled["reasoning"] = {"effort": effort}
    return spelled


class _Events(ServerSentEvents):
    """Gives a failure the form that errors have on the other routes."""

    def feed(self, data: bytes) -> list[Frame]:
        return [self._checked(frame) if b'"error"' in frame.data else frame for frame in super().feed(data)]

    def _checked(self, frame: Frame) -> Frame:
        bare = at(frame.json, "type") == "error" and not at(frame.json, "error")
        error = frame.json if bare else at(frame.json, "response", "error")
        return parsed_frame(json_text({"error": error}).encode()) if error else frame


class _Reader:
    def __init__(self) -> None:
        self._calls: dict[str, int] = {}
        self._argued: set[int] = set()
        self._reasoning_event = ""
        self._streamed = False

    def __call__(self, frame: Json) -> Update:
        event, delta = text_at(frame, "type"), text_at(frame, "delta")
        self._streamed |= bool(delta)
        match event:
            case "response.output_text.delta" | "response.refusal.delta":
                return Update(delta)
            case _ if event in _REASONING_EVENTS:
                # A summary beside the reasoning itself is no further output.
                self._reasoning_event = self._reasoning_event or event
                return Update(reasoning=delta if event == self._reasoning_event else "")
            case "response.function_call_arguments.delta" if delta:
                index = self._calls.get(text_at(frame, "item_id"), max(0, len(self._calls) - 1))
                self._argued.add(index)
                return Update(calls=(CallPiece(index, arguments=delta),))
            case "response.output_item.added" | "response.output_item.done":
                kind = text_at(frame, "item", "type")
                unread = "" if kind in ("message", "reasoning", "function_call") else kind
                return Update(calls=self._call(frame.get("item")), unread=unread)
            case "response.completed" | "response.incomplete" | "response.failed":
                return self._ending(frame.get("response"), frame.get("timings"))
        return self._ending(frame, frame.get("timings")) if frame.get("object") == "response" else Update()

    def _call(self, item: Any) -> tuple[CallPiece, ...]:
        """What is new in it: an item comes when it opens, when it is done, and once more in the last frame."""
        if text_at(item, "type") != "function_call":
            return ()
        call_id, count = text_at(item, "call_id"), len(self._calls)
        index = self._calls.setdefault(text_at(item, "id") or call_id, count)
        arguments = "" if index in self._argued else text_at(item, "arguments")
        if arguments:
            self._argued.add(index)
        if index == count:
            return (CallPiece(index, text_at(item, "name"), arguments, call_id),)
        return (CallPiece(index, arguments=arguments),) if arguments else ()

    def _ending(self, response: Any, timings: Any) -> Update:
        items = [] if self._streamed or self._calls else list_at(response, "output")
        kinds = [(text_at(item, "type"), item) for item in items]
        parts = [part for kind, item in kinds if kind == "message" for part in list_at(item, "content")]
        calls = tuple(piece for item in items for piece in self._call(item))
        counts = at(response, "usage")
        usage = openai.read_usage(counts, timings) or Usage()
        usage = replace(
            usage,
            prompt_tokens=count_at(counts, "input_tokens") or usage.prompt_tokens,
            cached_tokens=count_at(counts, "input_tokens_details", "cached_tokens") or usage.cached_tokens,
            reasoning_tokens=count_at(counts, "output_tokens_details", "reasoning_tokens") or None,
        )
        cause = text_at(response, "incomplete_details", "reason")
        ended = {"failed": "error", "cancelled": "abort", "incomplete": _STOP_REASONS.get(cause, cause) or "length"}
        return Update(
            "".join(text_at(part, "text") or text_at(part, "refusal") for part in parts),
            "".join(_thought(item) for kind, item in kinds if kind == "reasoning"),
            usage=usage,
            finished=True,
            stop_reason=ended.get(text_at(response, "status"), "tool_calls" if self._calls else "stop"),
            last=True,
            calls=calls,
        )


RESPONSES = Api("responses", "/v1/responses", _Events, _body, _Reader, _spelled, hides_limit=True)
