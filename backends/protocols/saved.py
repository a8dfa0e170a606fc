"""Reads what the APIs' saved requests have in common. Clients mix the APIs' spellings, so any is taken anywhere."""

import re
from typing import Any, TypeVar

from msgspec.structs import replace

from backends.model.errors import UsageError
from backends.model.requests import PART_BREAK, Extra, Image, Message, Messages, Part, Tool, ToolCall
from backends.protocols.json_fields import json_text

T = TypeVar("T")
_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}
_ROLES = {"developer": "system", "function": "tool"}
_URL = re.compile(r"\w\w+:")
_DATA_URL = re.compile(r"data:([\w/.+-]*)(?:;[\w=.-]+)*;base64,")


class Fields:
    """An object of a saved request. What nobody takes out of it is its `rest`."""

    def __init__(self, value: Any, place: str) -> None:
        if not isinstance(value, dict):
            raise UsageError(f"{place} is not a JSON object.", "Fix it, or take it out.")
        self.left: dict[str, Any] = {key: item for key, item in value.items() if item is not None}
        self.place = place
        self._inner: dict[str, Fields] = {}

    def take(self, key: str, kind: type[T]) -> T:
        """An empty one where it is absent."""
        value = self.left.pop(key, kind())
        if not isinstance(value, kind):
            raise UsageError(f'{self.place} has a "{key}" that is not {_KINDS[kind]}.', "Fix it, or take it out.")
        return value

    def need(self, key: str) -> str:
        if not (text := self.take(key, str)).strip():
            raise UsageError(f'{self.place} needs a "{key}".', "Add what is missing.")
        return text

    def has(self, key: str, kind: type) -> bool:
        return isinstance(self.left.get(key), kind)

    def inner(self, key: str) -> "Fields":
        if key not in self._inner:
            self._inner[key] = Fields(self.take(key, dict), self.place)
        return self._inner[key]

    def each(self, key: str, noun: str) -> list["Fields"]:
        return [Fields(item, f"{noun} {n} of {self.place}") for n, item in enumerate(self.take(key, list), 1)]

    @property
    def rest(self) -> Extra:
        return self.left | {key: rest for key, inner in self._inner.items() if (rest := inner.rest)}


def read_system(body: Fields) -> Messages:
    system = read_content(body, "system", "system")[-1]
    return (system,) if system.content or system.parts else ()


def read_messages(body: Fields) -> Messages:
    return tuple(message for entry in body.each("messages", "Message") for message in read_message(entry))


def read_message(entry: Fields) -> Messages:
    """Several, where it holds tools' results as parts."""
    role = entry.need("role").strip().lower()
    if role == "developer":
        entry.left["role"] = role
    if role == "user" and not entry.left.keys() & {"content", "images"}:
        entry.need("content")
    *results, message = read_content(entry, "content", _ROLES.get(role, role))
    calls = [read_call(call) for call in entry.each("tool_calls", "Call")]
    if entry.has("function_call", dict):
        calls.append(read_call(Fields(entry.take("function_call", dict), entry.place)))
    thoughts = [entry.take(key, str) for key in ("reasoning_content", "thinking") if entry.has(key, str)]
    # Servers differ on which key they read, so this one is sent under its own name as well.
    thoughts += [entry.left["reasoning"]] if entry.has("reasoning", str) else []
    named = entry.left["name"] if message.role == "tool" and entry.has("name", str) else ""
    message = replace(
        message,
        images=(*message.images, *read_images(entry)),
        tool_calls=(*message.tool_calls, *calls),
        tool_call_id=entry.take("tool_call_id", str),
        tool_name=entry.take("tool_name", str) or named,
        reasoning=next(filter(None, thoughts), message.reasoning),
        extra=entry.rest,
    )
    return (*results, message) if message.parts or not results else tuple(results)


def read_content(entry: Fields, key: str, role: str) -> Messages:
    """The tools' results among its parts, and then one message of all the others."""
    if not entry.has(key, list):
        if role == "tool" and key in entry.left and not entry.has(key, str):
            return (Message(role, json_text(entry.left.pop(key))),)
        return (Message(role, entry.take(key, str)),)
    entry.left[key] = [{"text": part} if isinstance(part, str) else part for part in entry.left[key]]
    texts, thoughts, images, calls, parts, results = [], [], [], [], [], []
    for part in entry.each(key, "Part"):
        whole = part.rest
        match part.take("type", str):
            case "text" | "input_text" | "output_text" | "" if "text" in whole:
                texts.append(part.take("text", str))
                parts.append(Part("text", len(texts[-1]), part.rest))
            case "image_url" | "input_image" | "image" if image := _image(part):
                images.append(image)
                parts.append(Part("image", extra=part.rest))
            case "tool_use":
                calls.append(read_call(part))
                parts.append(Part("call"))
            case "tool_result" if role != "tool":
                call_id, result = part.take("tool_use_id", str), read_content(part, "content", "tool")[-1]
                results.append(replace(result, tool_call_id=call_id, extra=part.rest))
            case "thinking" if part.has("thinking", str):
                thoughts.append(part.take("thinking", str))
                parts.append(Part("reasoning", extra=whole))
            case _:
                parts.append(Part("unknown", extra=whole))
    message = Message(role, PART_BREAK.join(texts), tuple(images), tuple(calls), parts=tuple(parts))
    return (*results, replace(message, reasoning=PART_BREAK.join(thoughts)))


def _image(part: Fields) -> Image | None:
    """None for one that only its first server has, such as an uploaded file."""
    source = part.inner("source")
    source.take("type", str)
    if data := source.take("data", str):
        return Image(data, source.take("media_type", str))
    url = part.take("image_url", str) if part.has("image_url", str) else part.inner("image_url").take("url", str)
    return _image_at(url) if (url := url or source.take("url", str)) else None


def _image_at(url: str) -> Image:
    inline = _DATA_URL.match(url)
    return Image(url[inline.end() :], inline[1]) if inline else Image(url=url)


def read_images(entry: Fields) -> tuple[Image, ...]:
    images = entry.take("images", list)
    if not all(isinstance(image, str) and image for image in images):
        raise UsageError(f"{entry.place} has an image that is not text.", "Give each image in base64.")
    # Ollama's client libraries take a path here. Base64 has no dot and no backslash.
    if any(("." in image or "\\" in image) and not _URL.match(image) for image in images):
        advice = "Give each image in base64: llmduel opens no file that a request names."
        raise UsageError(f"{entry.place} has a file's path in place of an image.", advice)
    return tuple(_image_at(image) if ":" in image else Image(image) for image in images)


def read_call(call: Fields, id_key: str = "id") -> ToolCall:
    call.take("type", str)
    function = call.inner("function") if call.has("function", dict) else call
    arguments = function.left.pop("arguments", None) or function.left.pop("input", {})
    return ToolCall(function.need("name"), json_text(arguments), call.take(id_key, str), call.rest)


def read_tools(body: Fields) -> tuple[Tool, ...]:
    """Those that are not functions, such as a search that the server runs, stay in the body's rest."""
    tools, others = [], []
    for entry in (*body.each("tools", "Tool"), *body.each("functions", "Function")):
        whole = entry.rest
        if entry.take("type", str) not in ("", "function") and "input_schema" not in whole:
            others.append(whole)
            continue
        function = entry.inner("function") if entry.has("function", dict) else entry
        name, description = function.need("name"), function.take("description", str)
        key = next((key for key in ("parameters", "input_schema") if key in function.left), None)
        tools.append(Tool(name, description, function.take(key, dict) if key else None, entry.rest))
    if others:
        body.left["tools"] = others
    return tuple(tools)


def read_tool_choice(body: Fields) -> str:
    """One of a kind that is not known stays in the body's rest."""
    key = "function_call" if "function_call" in body.left else "tool_choice"
    if not body.has(key, dict):
        word = body.take(key, str)
    elif body.left[key].get("type") not in (None, "auto", "none", "any", "tool", "function"):
        return ""
    else:
        choice = body.inner(key)
        word = choice.take("type", str)
        if name := choice.inner("function").take("name", str) or choice.take("name", str):
            return name
    return "required" if word == "any" else word


def read_format(holder: Fields, key: str) -> dict[str, Any] | None:
    """One of a kind that is not known stays in the holder's rest."""
    if not holder.has(key, dict) or holder.left[key].get("type") not in ("text", "json_object", "json_schema"):
        return None
    wanted = holder.inner(key)
    if wanted.take("type", str) == "text":
        return None
    return wanted.inner("json_schema").take("schema", dict) or wanted.take("schema", dict)
