"""Finds the records inside a record: an instruction's instances, a passage's questions, or a wrapped row."""

from collections.abc import Iterator
from typing import Any

from backends.prompts.conversations import conversation_field
from backends.prompts.fields import ANSWER_FIELDS, LABELS, Field, Row, plain_name, unpacked
from backends.prompts.logs import logged_chats
from backends.prompts.questions import (
    CHOICE_FIELDS,
    CONTEXT_FIELDS,
    PASSAGE_FIELDS,
    QUESTION_FIELDS,
    asked_text,
    is_question,
)
from backends.prompts.toolsets import TOOL_FIELDS
from backends.prompts.turns import is_message

SYSTEM_FIELDS = ("system", "system_prompt", "system_message", "system_instruction")
MOST_NAMED_FIELDS = 8
"""A record with more records inside it than this has them under their ids."""
_LISTS = ("instances", "prompt", "question", "qas", "requests", "data", "rows", "items")
"""Where a record has one of these, its other lists, such as worked examples, are not its prompts."""
_LISTS_OF_TEXTS = (*QUESTION_FIELDS, "queries", "instruction", "text", "input", "instances", "requests", "data")
_INHERITED = (*SYSTEM_FIELDS, *TOOL_FIELDS, *QUESTION_FIELDS, *CONTEXT_FIELDS, *PASSAGE_FIELDS, *CHOICE_FIELDS, *LABELS)
_TASK_FIELDS = ("instruction", "definition", "task_prefix")
_DEEPEST = 6
_ITEMS_TRIED = 3


def nested_fields(row: Row, depth: int = 0) -> list[str]:
    """The names of the fields whose records are read in the row's place. Empty where the row itself is the prompt."""
    if depth > _DEEPEST or conversation_field(row):
        return []
    if not is_question(row):
        candidates = [name for name in row.fields if name not in (*ANSWER_FIELDS, *CHOICE_FIELDS, *TOOL_FIELDS)]
    elif asked_text(row) in (row.text("instruction"), row.text("text")) and not row.text("input"):
        candidates = [name for name in _LISTS if name in row.fields]
    else:
        candidates = ["instances"]
    holding = [name for name in candidates if _holds_prompts(name, unpacked(row.value(name)), depth)]
    if len(holding) > MOST_NAMED_FIELDS and len(holding) < len(candidates) / 2:
        # Records under their ids are alike, so these are chance matches in some other document.
        return []
    return [name for name in holding if name in _LISTS] or holding


def inner_records(name: str, field: Field) -> Iterator[Any]:
    """A list's texts become records, so that they inherit as the others do."""
    key = name if name in (*QUESTION_FIELDS, "instruction") else "input"
    value = unpacked(field.value)
    items = value if isinstance(value, list) else [value]
    for item in logged_chats(items) or items:
        yield {key: item} if isinstance(item, str) else item


def take_inherited(row: Row) -> dict[str, Field]:
    """The fields that every record inside the row shares."""
    inherited = {name: row.take(name) for name in _INHERITED if name in row.fields}
    if row.text("text") and "context" not in inherited:
        inherited["context"] = row.take("text")
    for name in _TASK_FIELDS:
        match row.value(name):
            case str(text) | [str(text)] if text.strip():
                inherited["instruction"] = Field(row.take(name).path, text)
                break
    return inherited


def rows_of_columns(document: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table that was saved as JSON by its columns, as pandas does. Empty for anything else."""
    match document:
        case {"columns": [str(), *_] as names, "data": [list(), *_] as rows}:
            fitting = all(isinstance(row, list) and len(row) == len(names) for row in rows)
            return [dict(zip(map(str, names), row, strict=True)) for row in rows] if fitting else []
    if len(document) < 2:
        return []
    columns = {}
    for key, column in document.items():
        if isinstance(column, dict) and all(map(str.isdecimal, column)):
            column = list(column.values())
        if not isinstance(column, list):
            return []
        is_shared = plain_name(key) in (*TOOL_FIELDS, "messages") and any(isinstance(cell, dict) for cell in column)
        if is_shared:
            return []
        columns[key] = column
    if len({len(column) for column in columns.values()}) > 1:
        return []
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return rows if rows and asked_text(Row(rows[0])) else []


def _holds_prompts(name: str, value: Any, depth: int) -> bool:
    if isinstance(value, list) and logged_chats(value):
        return True
    for item in value[:_ITEMS_TRIED] if isinstance(value, list) else [value]:
        if isinstance(item, str) and isinstance(value, list) and name in _LISTS_OF_TEXTS:
            return True
        if isinstance(item, list) and any(map(is_message, item)):
            return True
        if isinstance(item, dict):
            row = Row(item)
            if is_question(row) or conversation_field(row) or nested_fields(row, depth + 1):
                return True
    return False
