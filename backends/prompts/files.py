"""Reads prompts, and text files in general, as editors on any system save them."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from backends.model.errors import Failure, UsageError
from backends.model.requests import Message, Messages, Prompt, user_prompt

MAX_FILE_BYTES = 32 * 2**20

_BODY_KEYS = ("model", "messages", "prompt", "system", "stream", "stream_options")
_LOOKS_LIKE_MESSAGES = re.compile(r'\s*(\[\s*\{\s*"(role|content)"|\{.{0,2000}?"messages"\s*:\s*\[)', re.DOTALL)


class UnreadableFileError(UsageError):
    pass


def read_text(name: str, raw: bool = False) -> str:
    """`-` is standard input. Unless `raw`, line ends become LF, and blank space at the very end is dropped."""
    try:
        if name == "-":
            name, data = "Standard input", sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
        else:
            with Path(name).expanduser().open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UnreadableFileError(f"Cannot read {name}: {cause}.", "Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{name} is over {MAX_FILE_BYTES >> 20} MiB.", "Use a part of it.")
    not_text = UsageError(f"{name} is not a text file.", "Save it as plain text, in UTF-8.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if b"\0" in data:
            raise not_text from None
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name} is not UTF-8: see line {line}.", "Save it as UTF-8.") from None
    if "\0" in text or text.startswith("%PDF-"):
        raise not_text
    text = text.lstrip("\ufeff")
    return text if raw else re.sub(r"\r\r?\n|\r", "\n", text).rstrip("\x1a").rstrip()


def read_prompt_file(name: str, warn: Callable[[Failure], None] = lambda _: None, raw: bool = False) -> Prompt:
    """Plain text, a JSON array of chat messages, or a saved request body that holds one."""
    text = read_text(name, raw)
    if not text.strip():
        raise UsageError(f"{'Standard input' if name == '-' else name} is empty.", "Put a prompt in it.")
    try:
        document = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        named_json = name.lower().endswith(".json") and re.search(r"\brole\W?\s*:", text)
        if named_json or (_LOOKS_LIKE_MESSAGES.match(text) and not name.lower().endswith((".txt", ".md"))):
            raise UsageError(
                f"{name} looks like chat messages, but {error}.", "Fix it, or name it .txt to send it as plain text."
            ) from None
        document = None
    messages = _messages(document, name)
    if isinstance(document, dict):
        prompt, system = (document.get(key) for key in ("prompt", "system"))
        if not messages and "model" in document and isinstance(prompt, str):
            messages = (Message("user", prompt),)
        if messages and (unused := [key for key in document if key not in _BODY_KEYS]):
            advice = "Give those that matter with --set: tools lengthen a prompt, and num_ctx sets the context length."
            warn(Failure(f"Only the text of {name} is sent, and not its {', '.join(unused)}.", advice))
        messages = compose(Prompt(messages), "", system if isinstance(system, str) else None).messages
    return Prompt(messages) or user_prompt(text)


def read_prompt_list(name: str, raw: bool = False) -> tuple[Prompt, ...]:
    """A prompt on each line; or JSON, as an array or line by line, of texts, conversations or request bodies."""
    text = read_text(name, raw)
    # Only LF ends a line: Unicode's other separators are text.
    lines = [
        (f"Line {number} of {name}", line.removesuffix("\r") if raw else line.strip())
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]
    try:
        document = msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        if lines and name.lower().endswith(".json") and not lines[0][1].endswith("}"):
            raise UsageError(f"{name} is not valid: {error}.", "Fix it.") from None
        document = None
    if _messages(document, name):
        prompts: tuple[Prompt, ...] = (_prompt(document, name),)
    elif isinstance(document, list | dict):
        entries = document if isinstance(document, list) else [document]
        prompts = tuple(_prompt(entry, f"Prompt {number} of {name}") for number, entry in enumerate(entries, 1))
    elif name.lower().endswith((".jsonl", ".ndjson")) or (lines and lines[0][1].startswith('{"')):
        prompts = tuple(_prompt(_json_line(line, place), place) for place, line in lines)
    else:
        prompts = tuple(user_prompt(line) for _, line in lines)
    if not prompts:
        raise UsageError(f"{name} holds no prompt.", "Put one on each line.")
    return prompts


def _json_line(line: str, place: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place} is not valid: {error}.", "Fix it.") from None


def _prompt(entry: Any, place: str) -> Prompt:
    system = entry.get("system") if isinstance(entry, dict) else None
    text = entry.get("prompt", entry.get("text")) if isinstance(entry, dict) else entry
    if not (messages := _messages(entry, place)):
        if not isinstance(text, str) or not text.strip():
            raise UsageError(f"{place} is no prompt.", 'Give a text, or an object with "prompt", "text" or "messages".')
        messages = (Message("user", text),)
    return compose(Prompt(messages), "", system if isinstance(system, str) else None)


def _messages(document: Any, name: str) -> Messages:
    """Empty where the document is not a conversation."""
    entries = document.get("messages") if isinstance(document, dict) else document
    if isinstance(entries, list) and any(isinstance(entry, dict) and "role" in entry for entry in entries):
        return tuple(_message(entry, f"Message {number} of {name}") for number, entry in enumerate(entries, 1))
    return ()


def _message(entry: Any, place: str) -> Message:
    role, content = (entry.get("role"), entry.get("content")) if isinstance(entry, dict) else (None, None)
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "\n".join(part["text"] for part in content)
    if isinstance(entry, dict) and (isinstance(content, list) or entry.get("images") or entry.get("tool_calls")):
        raise UsageError(f"{place} holds more than text.", "Take out its images, files or tool calls.")
    if not isinstance(role, str) or not role.strip() or not isinstance(content, str):
        raise UsageError(f'{place} needs a "role" and a "content", both text.', "Add what is missing.")
    return Message(role.strip().lower(), content)


def compose(from_file: Prompt, typed: str, system: str | None) -> Prompt:
    """Typed text goes after a file's, as a question on it. A system text replaces the file's own."""
    messages = list(from_file.messages)
    if typed and messages and messages[-1].role == "user":
        messages[-1] = msgspec.structs.replace(messages[-1], content=f"{messages[-1].content}\n\n{typed}")
    elif typed:
        messages.append(Message("user", typed))
    if system and messages:
        messages[: messages[0].role == "system"] = [Message("system", system)]
    return from_file.with_messages(messages)
