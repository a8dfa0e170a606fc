"""What a prompt holds that does not reach the model on a route. Names are those of the APIs' own fields."""

from collections.abc import Iterator

from backends.model.requests import Extra, Message, Prompt
from backends.protocols.writing import CHOICE_WORDS, arguments_object

HINTS = frozenset(
    {"cache_control", "prompt_cache_key", "metadata", "user", "store", "service_tier", "include", "signature"}
    | {"strict", "detail", "is_error", "parallel_tool_calls"}
)
"""A model is asked the same without them."""
_BY_URL, _NOT_AN_OBJECT = "images given by URL", "arguments that are not a JSON object"
FIXED_NAMES = HINTS | {"tool_choice", "response_format", _BY_URL, _NOT_AN_OBJECT}
"""Any other name is quoted from the request."""
_LABELS = {"role", "type", "id", "status", "index"}
_WITHOUT_PARTS = ("chat", "generate", "completions")
_WITH_OBJECT_ARGUMENTS = ("chat", "anthropic")


def left_out(prompt: Prompt, api: str, passed_over: frozenset[str] = frozenset()) -> list[str]:
    """`passed_over` is what the engine does not read on this route, although the API has a place for it."""
    names = []
    named = prompt.tool_choice not in CHOICE_WORDS and "named_tool_choice" in passed_over
    if prompt.tool_choice not in ("", "auto") and (named or api in _WITHOUT_PARTS or "tool_choice" in passed_over):
        names.append("tool_choice")
    any_json = prompt.response_format == {} and "json_object" in passed_over
    if prompt.response_format is not None and (any_json or "response_format" in passed_over):
        names.append("response_format")
    for message in prompt.messages:
        if api in _WITHOUT_PARTS and any(image.url for image in message.images):
            names.append(_BY_URL)
        if api in _WITH_OBJECT_ARGUMENTS and any(arguments_object(call) is None for call in message.tool_calls):
            names.append(_NOT_AN_OBJECT)
        if prompt.api != api or api in _WITHOUT_PARTS:
            names += _unknown_parts(message)
    if prompt.api != api:
        names += _unknown_keys(prompt)
    return list(dict.fromkeys(names))


def _unknown_parts(message: Message) -> Iterator[str]:
    for part in message.parts:
        if part.kind in ("unknown", "item"):
            yield f"{str(part.extra.get('type', 'untyped'))[:40]} {'items' if part.kind == 'item' else 'parts'}"
        elif part.kind != "reasoning":
            yield from _keys(part.extra)


def _unknown_keys(prompt: Prompt) -> Iterator[str]:
    others = prompt.extra.get("tools")
    yield from (f"the {str(tool.get('type'))[:40]} tool" for tool in others or () if isinstance(tool, dict))
    yield from _keys({key: value for key, value in prompt.extra.items() if key != "tools"})
    for tool in prompt.tools:
        yield from _keys(tool.extra)
    for message in prompt.messages:
        read = ("reasoning", "name") if message.role == "tool" else ("reasoning",)
        yield from _keys({key: value for key, value in message.extra.items() if key not in read})
        for call in message.tool_calls:
            yield from _keys(call.extra)


def _keys(extra: Extra) -> Iterator[str]:
    for key, value in extra.items():
        if key in ("function", "image_url") and isinstance(value, dict):
            yield from _keys(value)
        elif key == "response_format" and isinstance(value, dict) and "type" not in value:
            # What is left of a format that was read: its name, and whether it is strict.
            continue
        elif key == "text" and isinstance(value, dict):
            yield from _keys({"response_format" if name == "format" else name: each for name, each in value.items()})
        elif key not in _LABELS and value not in ("", [], {}):
            yield key[:40]
