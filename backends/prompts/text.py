"""Reads text files as editors on any system save them, and joins a prompt's texts."""

import gzip
import json
import re
import sys
import zlib
from collections.abc import Callable
from pathlib import Path

import msgspec

from backends.model.errors import Failure, UsageError
from backends.model.requests import Message, Prompt

MAX_FILE_BYTES = 32 * 2**20
Warn = Callable[[Failure], None]

_LINE_END = re.compile(r"\r{1,2}\n|\r")
"""Python's csv module on Windows can write CR twice."""


class UnreadableFileError(UsageError):
    pass


def read_text(name: str, raw: bool = False) -> str:
    """`-` is standard input. Unless `raw`, line ends become LF, and blank space at the very end is dropped."""
    data = _read_bytes(name)
    advice = "Unpack it if it is compressed, or save it as text in UTF-8."
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{shown_name(name)} is not {error.encoding.upper()} text: see line {line}.", advice) from None
    if "\0" in text or text.startswith("%PDF-"):
        raise UsageError(f"{shown_name(name)} is not a text file.", advice)
    if raw:
        return text
    return _LINE_END.sub("\n", text).rstrip()


def _read_bytes(name: str) -> bytes:
    try:
        if name == "-":
            data = sys.stdin.buffer.read(MAX_FILE_BYTES + 1) if sys.stdin else b""
        else:
            opener = gzip.open if name.lower().endswith(".gz") else open
            with opener(Path(name).expanduser(), "rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        advice = "Download it again, or take .gz off its name if it is unpacked already."
        raise UsageError(f"{name} is damaged, cut short or not a gzip file.", advice) from None
    except (OSError, ValueError, RuntimeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UnreadableFileError(f"Cannot read {name}: {cause}.", "Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{shown_name(name)} is over {MAX_FILE_BYTES >> 20} MiB.", "Use a part of it.")
    return data


def shown_name(name: str) -> str:
    return "Standard input" if name == "-" else name


def compose(from_file: Prompt, typed: str, system: str | None) -> Prompt:
    """Typed text goes after a file's, as a question on it. A system text replaces the file's own."""
    messages = list(from_file.messages)
    if typed and messages and messages[-1].role == "user":
        messages[-1] = msgspec.structs.replace(messages[-1], content=f"{messages[-1].content}\n\n{typed}")
    elif typed:
        messages.append(Message("user", typed))
    if system and messages:
        if messages[0].role == "system":
            del messages[0]
        messages.insert(0, Message("system", system))
    return from_file.with_messages(messages)
