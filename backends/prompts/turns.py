"""Reads one turn of a conversation, however a data set or a log spells its speaker, text, calls and results."""

from dataclasses import dataclass, field
from typing import Any

from backends.model.errors import UsageError
from backends.prompts.fields import Body, has_text, plain_name, quoted, unpacked
from backends.prompts.notes import Notes, Omission

ROLES = {
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "gemini", "model", "ai", "bot"), "assistant"),
    **dict.fromkeys(("chatbot", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "tool_response", "tool_result"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_API_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_CALLERS = ("function_call", "tool_call")
"""Speakers, and types of part, whose text is a call in JSON."""
_SPEAKER_KEYS = ("role", "from", "speaker", "sender", "author", "type")
_TEXT_KEYS = ("content", "value", "text", "message", "parts", "utterance")
_API_KEYS = ("tool_calls", "function_call", "tool_call_id", "tool_name", "name", "images")
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_CALL_ITEMS = ("function_call", "custom_tool_call")
_RESULT_ITEMS = ("function_call_output", "custom_tool_call_output")
_MEDIA_PARTS = ("image", "image_url", "video", "video_url", "audio", "audio_url")


def role_of(turn: Any) -> str:
    """The API's name for its speaker. Empty for anything that is not a turn by a known speaker."""
    if not isinstance(turn, dict):
        return ""
    if _is_tool_item(turn):
        return "assistant" if turn["type"] in _CALL_ITEMS else "tool"
    key = _speaker_key(turn)
    if not key or turn.keys() & {"prompt", "instruction", "question", "messages"}:
        return ""
    if key != "role" and not _text_key(turn):
        return ""
    return ROLES.get(plain_name(turn[key]), "")


def is_message(turn: Any) -> bool:
    if not isinstance(turn, dict):
        return False
    return bool(role_of(turn)) or {"role", "content"} <= turn.keys() or {"from", "value"} <= turn.keys()


def needs_translating(turn: Any, names_model: bool) -> bool:
    """Whether no API would take it as it is. A request that names a model may have a role of that model's own."""
    if not isinstance(turn, dict):
        return False
    if "role" not in turn:
        return is_message(turn)
    if _text_key(turn) not in ("", "content"):
        return True
    if names_model:
        return False
    parts = turn["content"] if isinstance(turn.get("content"), list) else []
    if any(isinstance(part, dict) and "value" in part for part in parts):
        return True
    return bool(role_of(turn)) and plain_name(turn["role"]) not in _API_ROLES


def read_turn(turn: Body, path: str, place: str, notes: Notes) -> list[Body]:
    """The turn as an API's message, after any results of tools that it holds. `path` leads to it in its record."""
    left = {key: value for key, value in turn.items() if value is not None}
    messages = [_tool_item(left)] if _is_tool_item(turn) else _spoken(left, place, notes)
    notes.leave_out(f"{path}.{key}" if path else key for key, value in left.items() if has_text(value))
    return messages


def _speaker_key(turn: Body) -> str:
    return next((key for key in _SPEAKER_KEYS if isinstance(turn.get(key), str)), "")


def _text_key(turn: Body) -> str:
    return next((key for key in _TEXT_KEYS if isinstance(turn.get(key), str | list)), "")


def _is_tool_item(turn: Body) -> bool:
    """The Responses API keeps calls and results beside the messages, with no speaker."""
    return turn.get("type") in (*_CALL_ITEMS, *_RESULT_ITEMS) and isinstance(turn.get("call_id"), str)


def _tool_item(left: Body) -> Body:
    kind, call_id = left.pop("type"), left.pop("call_id")
    if kind in _RESULT_ITEMS:
        return {"role": "tool", "tool_call_id": call_id, "content": left.pop("output", "")}
    arguments = left.pop("arguments") if "arguments" in left else {"input": left.pop("input", "")}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "name": left.pop("name", ""), "arguments": arguments}]}


def _spoken(left: Body, place: str, notes: Notes) -> list[Body]:
    """Takes what it reads out of `left`."""
    speaker_key = _speaker_key(left)
    if not speaker_key:
        raise UsageError(f"{place} has a turn with no speaker", 'Give it a "role".', f"its keys are {quoted([*left])}.")
    role = ROLES.get(plain_name(left[speaker_key]), "")
    if not role and speaker_key == "type":
        # An event among the turns, such as the program's own notice.
        return []
    speaker = left.pop(speaker_key)
    if not role and speaker_key != "role":
        advice = "Name the speakers user, assistant, system or tool."
        raise UsageError(f"{place} has a speaker that llmduel does not know", advice, f"{quoted([speaker])}.")
    content = left.pop(_text_key(left) or "content", "")
    message: Body = {"role": role or speaker}
    message |= {key: left.pop(key) for key in (*_API_KEYS, *REASONING_KEYS) if key in left}
    if "toolCallId" in left:
        message["tool_call_id"] = left.pop("toolCallId")
    for key in ("tool_calls", "function_call"):
        if key in message:
            message[key] = unpacked(message[key]) or None
    if plain_name(speaker) in _CALLERS and (calls := _calls_in(content)):
        return [message | {"tool_calls": calls}]
    if isinstance(content, list) and (role != "tool" or _are_parts(content)):
        return _with_parts(message, content, notes)
    return [message | {"content": content}]


def _are_parts(content: list[Any]) -> bool:
    """A tool's result may be a list of its own data."""
    return all(isinstance(part, dict) and part.keys() & {"type", "text", "functionResponse"} for part in content)


def _calls_in(value: Any) -> list[Body]:
    calls = unpacked(value)
    if isinstance(calls, dict):
        calls = [calls]
    if isinstance(calls, list) and all(isinstance(call, dict) and call.keys() & {"name", "function"} for call in calls):
        return calls
    return []


@dataclass
class _Contents:
    """A turn's parts, sorted by where an API wants them."""

    parts: list[Any] = field(default_factory=list)
    calls: list[Body] = field(default_factory=list)
    results: list[Body] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)

    def add(self, part: Any, notes: Notes) -> None:
        match part:
            case {"type": "reasoning", "value": str(text)} | {"thought": True, "text": str(text)}:
                self.thoughts.append(text)
            case {"type": kind, "value": value} if kind in _CALLERS and _calls_in(value):
                self.calls += _calls_in(value)
            case {"type": kind} if kind in _MEDIA_PARTS and not part.keys() & {"image_url", "source"}:
                notes.omitted[Omission.ATTACHMENT] += 1
            case {"inlineData": _} | {"inline_data": _} | {"fileData": _} | {"file_data": _}:
                notes.omitted[Omission.ATTACHMENT] += 1
            case {"value": str(text)}:
                self.parts.append({"type": "text", "text": text})
            case {"type": "toolCall", "name": name}:
                self.calls.append({"id": part.get("id"), "name": name, "arguments": part.get("arguments")})
            case {"functionCall": {"name": name} as call}:
                self.calls.append({"name": name, "arguments": call.get("args")})
            case {"functionResponse": {"name": name} as result}:
                self.results.append({"role": "tool", "tool_name": name, "content": result.get("response")})
            case _:
                self.parts.append(part)


def _with_parts(message: Body, given: list[Any], notes: Notes) -> list[Body]:
    """The message with these parts in it, after a message for each tool result among them."""
    found = _Contents()
    for part in given:
        if isinstance(part, dict):
            # A data set that was stored in columns gives every part the keys of all the others.
            part = {key: value for key, value in part.items() if value is not None}
        found.add(part, notes)
    if found.thoughts:
        message["reasoning_content"] = "\n".join(found.thoughts)
    if found.calls:
        listed = message.get("tool_calls")
        message["tool_calls"] = [*listed, *found.calls] if isinstance(listed, list) else found.calls
    if found.results and not found.parts and not found.calls:
        return found.results
    return [*found.results, message | {"content": found.parts or ""}]
