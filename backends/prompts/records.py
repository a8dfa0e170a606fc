"""Turns one record of a file into prompts: a text, a request, a row of a data set, a log or an exported chat."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from backends.model.errors import UsageError
from backends.model.requests import Prompt, user_prompt
from backends.prompts.conversations import conversation_field, read_conversation, read_history
from backends.prompts.exports import exported_chat
from backends.prompts.fields import ANSWER_FIELDS, LABELS, Body, Field, Row, has_text, quoted
from backends.prompts.logs import LoggedChat, read_log
from backends.prompts.nesting import MOST_NAMED_FIELDS, SYSTEM_FIELDS, inner_records, nested_fields, take_inherited
from backends.prompts.notes import Notes, Omission
from backends.prompts.questions import are_choices, is_question, read_question
from backends.prompts.toolsets import TOOL_FIELDS, read_tools
from backends.prompts.turns import is_message, needs_translating
from backends.protocols.left_out import HINTS
from backends.protocols.requests import read_request

MAX_DEPTH, MAX_MESSAGES, MAX_TOOLS = 64, 20_000, 1000
_MEDIA_FIELDS = ("image", "images", "video", "videos", "audio", "audios")
"""A data set names these by their paths."""
_ONLY_IN_ROWS = ("system_prompt", "system_message", "function", "available_tools", *_MEDIA_FIELDS)
"""No API has these beside its messages."""


def read_record(record: Any, place: str, notes: Notes, listed: bool) -> Iterator[Prompt]:
    """An empty prompt stands for a record in which the user says nothing. `listed` is whether it is one of a list."""
    if isinstance(record, str):
        yield user_prompt(record) if record.strip() else Prompt()
    else:
        yield from _prompts(record, place, notes, listed, "", {})


def _prompts(
    record: Any, place: str, notes: Notes, listed: bool, path: str, inherited: dict[str, Field]
) -> Iterator[Prompt]:
    if isinstance(record, LoggedChat):
        notes.chats += 1
        yield _in_context(Row({}, path, inherited), read_log(record, place, notes), place, notes)
        return
    if isinstance(record, list) and any(map(is_message, record)):
        record = {"messages": record}
    if not isinstance(record, dict):
        raise _no_prompt(record, place)
    if listed and _is_unnamed_dialogue(record):
        record = {"dialogue" if key == "data" else key: value for key, value in record.items()}
    row = Row(record, path, inherited)
    shares_context = "model" not in record and bool(inherited.keys() & {*SYSTEM_FIELDS, *TOOL_FIELDS})
    prompt = _saved(record, place, notes)
    if prompt is None and not shares_context and not _is_row(record, listed):
        prompt = _saved_request(record, place, notes, listed, path)
    if prompt is not None:
        notes.chats += 1
        notes.leave_out(field.path for name, field in inherited.items() if name not in LABELS and has_text(field.value))
        yield _labelled(prompt, row, notes)
    elif names := nested_fields(row):
        yield from _nested(row, names, place, notes, listed, path)
    else:
        prompt = _from_row(row, place, notes)
        if prompt is None:
            raise _no_prompt(record, place)
        yield _labelled(prompt, row, notes)


def _nested(row: Row, names: list[str], place: str, notes: Notes, listed: bool, path: str) -> Iterator[Prompt]:
    fields = {name: row.take(name) for name in names}
    inherited = take_inherited(row)
    notes.leave_out(row.unsent())
    number = 0
    for name, field in fields.items():
        inner_path = field.path if len(fields) <= MOST_NAMED_FIELDS else f"{path}.*".removeprefix(".")
        if listed or inner_path not in ("prompts", "requests", "data"):
            notes.found_under[inner_path] = None
        for record in inner_records(name, field):
            number += 1
            is_only = len(fields) == 1 and isinstance(field.value, dict)
            inner_place = place if is_only else f"Prompt {number} of {place}"
            yield from _prompts(record, inner_place, notes, True, inner_path, inherited)


def _no_prompt(record: Any, place: str) -> UsageError:
    advice = 'Give a text, or an object with "messages" or with a text in "prompt".'
    if not isinstance(record, dict) or not record:
        return UsageError(f"{place} is not a prompt: it is neither a string nor a JSON object.", advice)
    return UsageError(f"{place} has no prompt", advice, f"its keys are {quoted(list(record))}.")


def _is_unnamed_dialogue(record: Body) -> bool:
    """A row with an id whose `data` is questions and answers in turn."""
    texts = record.get("data")
    if "id" not in record or not isinstance(texts, list):
        return False
    return len(texts) % 2 == 0 and all(isinstance(text, str) for text in texts)


def _saved(record: Body, place: str, notes: Notes) -> Prompt | None:
    """A line of a batch or an exported chat. None for anything else."""
    match record:
        case {"url": str(url), "body": dict()} if not url.rstrip("/").endswith(("completions", "responses")):
            raise UsageError(f"{place} is not a request for a completion.", "Take it out of the batch.")
        case {"custom_id": _, "body": dict(body)} | {"custom_id": _, "params": dict(body)}:
            notes.formats["a batch of requests"] = None
            envelope = ("custom_id", "method", "url", "body", "params", *LABELS)
            notes.leave_out(key for key, value in record.items() if key not in envelope and has_text(value))
            return _request(body, place)
    try:
        exported = exported_chat(record, notes.omitted)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise UsageError(
            f"{place} looks like a saved chat, but a field is missing or has another shape",
            'Export it again, or write it as an array of messages with "role" and "content".',
            f"its keys are {quoted(list(record))}.",
        ) from None
    if not exported:
        return None
    program, body = exported
    notes.formats[program] = None
    prompt = _conversation(body, place, notes)
    sent = prompt.text
    texts = {key: value for key, value in record.items() if isinstance(value, str) and key not in LABELS}
    notes.leave_out(key for key, text in texts.items() if text.strip() not in sent)
    return prompt


def _saved_request(record: Body, place: str, notes: Notes, listed: bool, path: str) -> Prompt | None:
    """It is sent whole: an assistant's last message is to be continued. A list may keep an answer with each one."""
    if not listed and "model" in record:
        return _request(record, place)
    prompt = _request({key: value for key, value in record.items() if key not in ANSWER_FIELDS}, place)
    if prompt:
        answers = (key for key, value in record.items() if key in ANSWER_FIELDS and has_text(value))
        notes.leave_out(f"{path}.{key}" if path else key for key in answers)
    if prompt and listed:
        unknown = (key for key, value in prompt.extra.items() if key not in (*HINTS, "tools") and has_text(value))
        notes.unknown_keys.update(dict.fromkeys(unknown))
    return prompt


def _is_row(record: Body, listed: bool) -> bool:
    """Whether it is a data set's row, even if it has the keys of a request."""
    messages = record.get("messages")
    if "llmduel_api" in record:
        return False
    if isinstance(record.get("tools"), str):
        return True
    if isinstance(messages, list) and messages:
        if any(needs_translating(message, "model" in record) for message in messages):
            return True
        is_answered = isinstance(messages[-1], dict) and messages[-1].get("role") == "assistant"
        return "model" not in record and ((listed and is_answered) or bool(record.keys() & _ONLY_IN_ROWS))
    has_turns = any(isinstance(record.get(key), list) for key in ("conversation", "conversations"))
    if has_turns or record.keys() & {"instruction", "question", "choices"}:
        return True
    if isinstance(record.get("prompt"), list) and any(map(is_message, record["prompt"])):
        return True
    if isinstance(record.get("input"), list) and "model" not in record:
        turns = [item for item in record["input"] if is_message(item) and "call_id" not in item]
        return not turns or any(needs_translating(turn, names_model=False) for turn in turns)
    return are_choices(record.get("options"))


def _from_row(row: Row, place: str, notes: Notes) -> Prompt | None:
    """None where it has neither a conversation nor a question."""
    if name := conversation_field(row):
        notes.chats += 1
        messages = read_conversation(row, name, place, notes)
    elif is_question(row):
        messages = read_history(row, place, notes)
        question = read_question(row, notes)
        messages = [*messages, {"role": "user", "content": question}] if question else []
    else:
        return None
    return _in_context(row, messages, place, notes)


def _in_context(row: Row, messages: list[Body], place: str, notes: Notes) -> Prompt:
    """The messages with the row's system text and tools. The rest of the row is noted as not sent."""
    body: Body = {"messages": _with_system(row, messages)}
    if tools := read_tools(row):
        body["tools"] = tools
    for name in _MEDIA_FIELDS:
        if row.value(name):
            files = row.take(name).value
            notes.omitted[Omission.ATTACHMENT] += len(files) if isinstance(files, list) else 1
    notes.leave_out(row.unsent())
    return _conversation(body, place, notes)


def _with_system(row: Row, messages: list[Body]) -> list[Body]:
    """A system text among the messages goes before the row's."""
    if messages and messages[0]["role"] == "system" and has_text(messages[0].get("content")):
        return messages
    for name in SYSTEM_FIELDS:
        match row.value(name):
            case (str() | list() as system) | {"parts": list(system)} if has_text(system):
                row.take(name)
                others = messages[1:] if messages and messages[0]["role"] == "system" else messages
                return [{"role": "system", "content": system}, *others]
    return messages


def _conversation(body: Body, place: str, notes: Notes) -> Prompt:
    is_said = any(has_text(message.get("content")) or message.get("images") for message in body["messages"])
    return _up_to_question(_request(body, place) if is_said else None, notes.omitted)


def _labelled(prompt: Prompt, row: Row, notes: Notes) -> Prompt:
    """With the record's `expect` and `kind`. Data sets use those names too, so no value is an error."""
    if not prompt:
        return prompt
    given: Body = next((row.value(name) for name in ("body", "params") if isinstance(row.value(name), dict)), {})
    expect, kind = (row.value(name) if name in row.fields else given.get(name) for name in LABELS)
    if expect not in (None, "") and not _label(expect):
        notes.unusable_expects += 1
    expected = _label(expect) if _label(expect).strip() else ""
    return msgspec.structs.replace(prompt, expect=expected, kind=" ".join(_label(kind).split()))


def _label(value: Any) -> str:
    return str(value) if type(value) in (str, int, float) else ""


def _request(body: Body, place: str) -> Prompt | None:
    body = {key: value for key, value in body.items() if key not in LABELS}
    sizes = Counter({key: len(value) for key, value in body.items() if isinstance(value, list)})
    _check_counts(place, sizes["messages"] or sizes["input"], sizes["tools"] + sizes["functions"])
    level: list[Any] = [body]
    for _ in range(MAX_DEPTH):
        inner = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        if not (level := [item for item in inner if isinstance(item, dict | list)]):
            if prompt := read_request(body, place):
                # One saved message can hold many tools' results, and each becomes a message.
                _check_counts(place, len(prompt.messages), len(prompt.tools))
            return prompt
    raise too_deep(place)


def _check_counts(place: str, messages: int, tools: int) -> None:
    for count, most, what in ((messages, MAX_MESSAGES, "messages"), (tools, MAX_TOOLS, "tools")):
        if count > most:
            raise UsageError(f"{place} has {count:,} {what}, and the limit is {most:,}.", "Take some out.")


def too_deep(place: str) -> UsageError:
    return UsageError(f"{place} is nested more than {MAX_DEPTH} levels deep.", "Flatten it.")


def _up_to_question(prompt: Prompt | None, omitted: Counter[Omission]) -> Prompt:
    messages = list(prompt.messages if prompt else ())
    while messages and messages[-1].role not in ("user", "tool"):
        messages.pop()
    if not (prompt and messages):
        return Prompt()
    omitted[Omission.ANSWER] += len(messages) < len(prompt.messages)
    return prompt.with_messages(messages)
