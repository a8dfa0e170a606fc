"""What the APIs have in common when they write a prompt."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from backends.model.errors import UsageError
from backends.model.requests import Extra, Image, Message, Messages, Part, Prompt, Tool, ToolCall
from backends.protocols.json_fields import parse_json

Json = dict[str, Any]
CHOICE_WORDS = ("auto", "none", "required")
NO_PARAMETERS = {"type": "object", "properties": {}}
_MEDIA_TYPES = {"/9j/": "image/jpeg", "R0lG": "image/gif", "UklG": "image/webp"}
"""By a file's first bytes, in base64. Ollama's API names no type."""


def as_read_by(api: str, prompt: Prompt) -> Prompt:
    """Without what has a meaning only in another API."""
    if prompt.api in ("", api):
        return prompt
    messages = tuple(
        replace(
            message,
            tool_calls=tuple(replace(call, extra={}) for call in message.tool_calls),
            # The order of text and images bears on the reply.
            parts=tuple(Part(part.kind, part.chars) for part in message.parts if part.kind in ("text", "image"))
            if message.images
            else (),
            extra={},
        )
        for message in prompt.messages
        if not (message.parts and message.parts[0].kind == "item")
    )
    tools = tuple(replace(tool, extra={}) for tool in prompt.tools)
    return replace(prompt, messages=linked(messages), tools=tools, api="", extra={})


def linked(messages: Messages) -> Messages:
    """Each call has an id, and each result the id and the name of its call: the oldest unanswered one that fits."""
    result: list[Message] = []
    waiting: list[ToolCall] = []
    count = 0
    for message in messages:
        if message.tool_calls:
            # Mistral's templates take only ids of nine letters and digits.
            waiting = [
                replace(call, id=call.id or f"call{number:05}")
                for number, call in enumerate(message.tool_calls, count + 1)
            ]
            count += len(waiting)
            result.append(replace(message, tool_calls=tuple(waiting)))
        elif message.role == "tool":
            call_id, name = message.tool_call_id, message.tool_name
            fitting = (call for call in waiting if (call.id == call_id if call_id else name in ("", call.name)))
            if call := next(fitting, None):
                waiting.remove(call)
                call_id, name = call.id, name or call.name
            result.append(replace(message, tool_call_id=call_id or "call00000", tool_name=name))
        else:
            result.append(message)
    return tuple(result)


def merged(known: Json, extra: Extra) -> Json:
    """Objects are merged and lists are joined. Of two other values, the extra one stands."""
    result = dict(known)
    for key, value in extra.items():
        mine = result.get(key)
        if isinstance(mine, dict) and isinstance(value, dict):
            result[key] = merged(mine, value)
        else:
            result[key] = mine + value if isinstance(mine, list) and isinstance(value, list) else value
    return result


def present(**fields: Any) -> Json:
    return {key: value for key, value in fields.items() if value}


def content(
    message: Message, text_type: str, image: Callable[[Image], Json], calls: tuple[Json, ...] = ()
) -> str | list[Json]:
    """Parts as the file had them. Plain text where that is all there is."""
    if not (message.parts or message.images or calls):
        return message.content
    texts, parts = iter(message.texts), list(message.parts)
    if not any(part.kind == "text" for part in parts):
        parts.append(Part("text"))
    waiting = {"image": list(map(image, message.images)), "call": list(calls)}
    written = []
    for part in parts:
        if part.kind == "text":
            written += [merged({"type": text_type, "text": text}, part.extra)] if (text := next(texts)) else []
        elif part.kind not in waiting:
            written.append(part.extra)
        elif waiting[part.kind]:
            written.append(merged(waiting[part.kind].pop(0), part.extra))
    return [*written, *waiting["image"], *waiting["call"]] or ""


def media_type(image: Image) -> str:
    return image.media_type or _MEDIA_TYPES.get(image.data[:4], "image/png")


def image_url(image: Image) -> str:
    return image.url or f"data:{media_type(image)};base64,{image.data}"


def arguments_object(call: ToolCall) -> Json | None:
    """None where they are not a JSON object."""
    arguments = parse_json(call.arguments.encode() or b"{}")
    return arguments if isinstance(arguments, dict) else None


def function(tool: Tool) -> Json:
    parameters = {} if tool.parameters is None else {"parameters": tool.parameters}
    return {"name": tool.name, **present(description=tool.description), **parameters}


def function_tools(prompt: Prompt) -> list[Json]:
    return [merged({"type": "function", "function": function(tool)}, tool.extra) for tool in prompt.tools]


def raw_text(prompt: Prompt) -> str:
    if [message.role for message in prompt.messages] != ["user"]:
        raise UsageError("--raw sends one text, and has no place for roles.", "Put all of it into the prompt.")
    if prompt.tools or prompt.messages[0].images:
        raise UsageError("--raw sends one text, and has no place for tools or images.", "Leave out --raw.")
    return prompt.messages[0].content
