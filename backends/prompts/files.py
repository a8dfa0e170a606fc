"""Finds the prompts in a file. It brings the reader of every format, so it is imported only when a file is named."""

import io
import re
import shlex
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from backends.model.errors import Failure, UsageError
from backends.model.requests import Prompt, user_prompt
from backends.prompts.fields import quoted
from backends.prompts.logs import are_one_conversation, logged_chats
from backends.prompts.nesting import rows_of_columns
from backends.prompts.notes import Notes, Omission
from backends.prompts.records import read_record, too_deep
from backends.prompts.tables import table_rows
from backends.prompts.text import Warn, read_text, shown_name
from backends.prompts.turns import is_message

MAX_PROMPTS = 100_000
MAX_WORKLOAD_CHARS = 2**28
"""A passage is repeated for each of its questions, so the prompts can be far larger than their file."""

_Placed = tuple[str, Any]
"""A record, after the words that name its place in a message."""
_JSON = (".json", ".jsonl", ".ndjson")
_LOOKS_LIKE_JSON = re.compile(r"""\A[\s\[]*+\{\s*+["']|\A\s*+\[\s*+"|["'](messages|conversations)["']\s*+:\s*+\[""")
_LOOKS_LIKE_MESSAGES = re.compile(r'\s*+(\[\s*+\{\s*+"(role|content)"|\{.{0,2000}?"messages"\s*+:\s*+\[)', re.DOTALL)
_NAMES_A_ROLE = re.compile(r"\brole\W?\s*+:")


class _InvalidJsonError(UsageError):
    pass


def read_prompt_file(name: str, warn: Warn = lambda _: None, raw: bool = False) -> Prompt:
    """The file's one request or conversation. Any other file is a text to ask about, with a note if it is data."""
    file = _File(name, raw)
    if not file.text.strip():
        raise UsageError(f"{file.name} is empty.", "Put a prompt in it.")
    if not (file.named_table or file.unpacked_name.endswith(_JSON) or _LOOKS_LIKE_JSON.search(file.text)):
        return user_prompt(file.text)
    named_text = file.unpacked_name.endswith((".txt", ".md"))
    # Sent as text, a request with a typing mistake in it would be measured as something else.
    names_a_role = file.unpacked_name.endswith(".json") and _NAMES_A_ROLE.search(file.text)
    meant_as_chat = not named_text and bool(_LOOKS_LIKE_MESSAGES.match(file.text) or names_a_role)
    try:
        prompts = file.prompts()
    except _InvalidJsonError as error:
        if meant_as_chat:
            advice = "Fix it, or name it .txt to send it as plain text."
            raise UsageError(f"{file.name} looks like chat messages. {error.message}", advice) from None
        prompts = ()
    except UsageError:
        if file.is_request:
            raise
        prompts = ()
    if len(prompts) == file.chats == 1 and (file.is_request or not named_text):
        file.tell(warn, 1)
        return prompts[0]
    if not prompts or file.by_line:
        advice = 'To send it as a chat, write it as an array of messages with "role" and "content".'
        warn(
            Failure(
                f"{file.name} is sent as plain text, as llmduel does not recognise it as a request or a chat.", advice
            )
        )
        return user_prompt(file.text)
    holds = f"{file.name} holds {len(prompts):,} prompts" if len(prompts) > 1 else f"{file.name} holds 1 prompt"
    advice = f"To send {'each in turn' if len(prompts) > 1 else 'only that'}, use --workload {shlex.quote(name)}."
    if file.chats and not named_text and _LOOKS_LIKE_MESSAGES.match(file.text):
        raise UsageError(f"{holds}.", f"{advice} To send the file as plain text, name it .txt.")
    warn(Failure(f"{holds}, but the whole file is sent as one plain text.", advice))
    return user_prompt(file.text)


def read_prompt_list(name: str, warn: Warn = lambda _: None, raw: bool = False) -> tuple[Prompt, ...]:
    file = _File(name, raw)
    if not (prompts := file.prompts()):
        raise file.no_prompt()
    file.tell(warn, len(prompts))
    return prompts


class _File:
    """Finds the records of a file, whatever holds them: JSON, JSON lines, a table, or lines of text."""

    def __init__(self, name: str, raw: bool) -> None:
        self.text = read_text(name, raw)
        self.name = shown_name(name)
        self.unpacked_name = name.lower().removesuffix(".gz")
        self.named_table = self.unpacked_name.endswith((".csv", ".tsv"))
        self.is_request = self.by_line = False
        self._listed = True
        self._raw = raw
        self._notes = Notes()

    @property
    def chats(self) -> int:
        return self._notes.chats

    def prompts(self) -> tuple[Prompt, ...]:
        try:
            return self._read_prompts()
        except RecursionError:
            raise too_deep(self.name) from None

    def _read_prompts(self) -> tuple[Prompt, ...]:
        prompts: list[Prompt] = []
        chars = 0
        for place, record in self._records():
            for prompt in read_record(record, place, self._notes, self._listed):
                prompts.append(prompt)
                chars += sum(len(message.content) for message in prompt.messages)
                if len(prompts) > MAX_PROMPTS:
                    raise self._too_many()
                if chars > MAX_WORKLOAD_CHARS:
                    seen = f"The prompts of {self.name} come to more than {MAX_WORKLOAD_CHARS:,} characters."
                    raise UsageError(seen, "Use a part of it.")
        self._notes.omitted[Omission.EMPTY] += sum(not prompt for prompt in prompts)
        return tuple(filter(None, prompts))

    def no_prompt(self) -> UsageError:
        if not self._notes.unsent:
            return UsageError(f"{self.name} holds no prompt.", "Put one on each line.")
        keys = quoted(list(self._notes.unsent))
        return UsageError(f"{self.name} holds no prompt", 'Put each in "prompt".', f"its text is under {keys}.")

    def _too_many(self) -> UsageError:
        return UsageError(f"{self.name} holds more than {MAX_PROMPTS:,} prompts.", "Use a part of it.")

    def tell(self, warn: Warn, prompts: int) -> None:
        for note in self._notes.about(self.name, prompts):
            warn(note)
        if self.by_line and (self.named_table or _LOOKS_LIKE_JSON.search(self.text)):
            warn(
                Failure(
                    f"Each line of {self.name} is sent as plain text: it is not valid JSON, and has no heading row.",
                    'If it is a table, head a column "prompt". If it is JSON, name it .json to see what is wrong.',
                )
            )

    def _records(self) -> Iterable[_Placed]:
        name, first = self.unpacked_name, next(self._lines(), ("", ""))[1]
        document = None
        try:
            document = _decode(self.text, self.name)
        except _InvalidJsonError:
            if (first and name.endswith(".json") and not first.endswith(("}", "]"))) or self._is_broken_chat(first):
                raise
        if isinstance(document, list):
            return self._in_list([(f"Prompt {number} of {self.name}", each) for number, each in enumerate(document, 1)])
        if isinstance(document, dict):
            return self._in_object(document)
        if name.endswith(_JSON) or first.startswith(('{"', '[{"')):
            return self._in_list(self._limited((place, _decode(line, place)) for place, line in self._lines()))
        if (rows := table_rows(self.text, self.name, self.named_table, self._raw)) is not None:
            self._notes.formats["a table with a heading row"] = None
            return self._in_list(self._limited(rows))
        self.by_line = True
        return self._lines()

    def _is_broken_chat(self, first_line: str) -> bool:
        return not first_line.endswith(("}", "]")) and bool(_LOOKS_LIKE_MESSAGES.match(self.text))

    def _limited(self, records: Iterable[_Placed]) -> list[_Placed]:
        first = list(islice(records, MAX_PROMPTS + 1))
        if len(first) > MAX_PROMPTS:
            raise self._too_many()
        return first

    def _in_list(self, placed: list[_Placed]) -> list[_Placed]:
        """Each record is a prompt, unless they are the messages of conversations."""
        records = [record for _, record in placed]
        if chats := logged_chats(records):
            return [(f"Conversation {number} of {self.name}", chat) for number, chat in enumerate(chats, 1)]
        if are_one_conversation(records):
            return self._in_object({"messages": records}, listed=False)
        return placed

    def _in_object(self, document: dict[str, Any], listed: bool = True) -> list[_Placed]:
        if rows := rows_of_columns(document):
            return [(f"Row {number} of {self.name}", row) for number, row in enumerate(rows, 1)]
        match document:
            case {"messages": list(messages)}:
                self.is_request = any(is_message(message) and "role" in message for message in messages)
            case {"model": _} if {"prompt", "input"} & document.keys():
                self.is_request = True
        # One line of JSON lines is still a row of a data set.
        self._listed = listed and self.unpacked_name.endswith((".jsonl", ".ndjson"))
        return [(self.name, document)]

    def _lines(self) -> Iterator[tuple[str, str]]:
        # Only LF ends a line: Unicode's other separators are text. Joined files have a byte order mark each.
        for number, line in enumerate(io.StringIO(self.text), 1):
            if text := line.lstrip("\ufeff").strip():
                yield f"Line {number} of {self.name}", line.removesuffix("\n").removesuffix("\r") if self._raw else text


def _decode(text: str, place: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise _InvalidJsonError(too_deep(place).message, "Flatten it.") from None
    except ValueError as error:
        raise _InvalidJsonError(f"{place} is not valid: {error}.", "Fix it.") from None
