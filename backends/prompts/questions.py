"""Puts a row's question together from its fields: what is asked, what it is asked about, and its choices."""

import re
from string import ascii_uppercase
from typing import Any

from backends.prompts.fields import ANSWER_FIELDS, PROMPT_FIELDS, Row, unpacked
from backends.prompts.notes import Notes, Omission
from backends.protocols.json_fields import json_text

QUESTION_FIELDS = ("prompt", "user_prompt", "question", "query", "problem")
"""Only the first that a row has is asked: beside a question, a `query` is often its answer in SQL."""
CONTEXT_FIELDS = ("input", "context", "contexts")
PASSAGE_FIELDS = ("passage", "passages", "paragraph", "article", "story", "premise", "document", "documents")
"""What a question is about. Beside a prompt, the same names hold what the model was to write."""
CHOICE_FIELDS = ("choices", "options", "endings")
_OTHER_NAME = re.compile(
    r"(?!system_|negative_)[a-z]+_(prompt|question|instruction|query|input)"
    r"|(prompt|question|instruction|query|problem|input|user)_(text|content|statement|stem|body|message)"
)
_LAST_RESORTS = ("stem", "ctx", "goal", "sentence", "human")
_CHOICE_COLUMN = re.compile(r"(?:(?:choice|option)_?([a-j0-9])|([a-j]))")


def is_prompt_name(name: str) -> bool:
    return name in PROMPT_FIELDS or bool(_OTHER_NAME.fullmatch(name))


def asked_text(row: Row) -> str:
    """The text of the field that makes the row a question, if it has one."""
    return row.text(_main_field(row))


def is_question(row: Row) -> bool:
    """Also where its prompt is blank."""
    if _first_turn(row) or _main_field(row):
        return True
    return any(isinstance(field.value, str) and is_prompt_name(name) for name, field in row.fields.items())


def read_question(row: Row, notes: Notes) -> str:
    if text := _first_turn(row):
        notes.formats["MT-bench questions"] = None
        notes.omitted[Omission.TURN] += len(row.take("turns").value) - 1
        return text
    whole = row.text("prompt") or (row.text("text") if _main_field(row) == "text" else "")
    pieces: list[str] = []
    for name in _fields_to_join(row):
        value = row.take(name).value
        text = _as_text(value)
        # A prompt may have been made from the row's other fields already.
        if text not in pieces and (text == whole or text not in whole):
            notes.joined[name] = None
            pieces.append(text)
    if pieces and (choices := _read_choices(row, whole, notes)):
        pieces.append(choices)
    return "\n\n".join(pieces)


def are_choices(value: Any) -> bool:
    """Ollama's requests have `options` too, but never as a list or under single letters."""
    if isinstance(value, dict):
        return bool(value) and all(len(label) == 1 for label in value)
    return isinstance(value, list)


def _first_turn(row: Row) -> str:
    match row.value("turns"):
        case [str(text) | {"content": str(text)}, *_]:
            return text
    return ""


def _main_field(row: Row) -> str:
    asking = [name for name in (*QUESTION_FIELDS, "instruction") if isinstance(row.value(name), str)]
    # Beside a blank prompt, `text` is a passage or an answer, and no prompt of its own.
    for name in (*asking, "input") if asking else ("text", "input"):
        if row.text(name):
            return name
    others = [name for name in row.fields if _OTHER_NAME.fullmatch(name)]
    # Alone, `user` is more likely a person's name.
    if row.fields.keys() & {"assistant", "system", *ANSWER_FIELDS}:
        others.append("user")
    return next((name for name in (*others, *_LAST_RESORTS) if row.text(name)), "")


def _fields_to_join(row: Row) -> list[str]:
    main = _main_field(row)
    names = ["instruction"] if row.text("instruction") else []
    if main:
        names.append(main)
    if main == "prompt" and row.text("question"):
        names.append("question")
    if main or "input" in row.fields:
        names += CONTEXT_FIELDS
    if main not in ("", "prompt", "user_prompt", "text"):
        if main != "instruction" or "input" not in row.fields:
            names += PASSAGE_FIELDS
        # For training, `text` holds the whole row in a template, answer included.
        is_template = row.text(main) in row.text("text") or "input" in row.fields
        if row.text("text") and not is_template:
            names.append("text")
    return [name for name in dict.fromkeys(names) if _as_text(row.value(name)).strip()]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value in (None, [], {}):
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return json_text(value)


def _read_choices(row: Row, whole: str, notes: Notes) -> str:
    """One to a line, each after its label. Empty where the prompt, `whole`, lists them itself."""
    for name in CHOICE_FIELDS:
        value = unpacked(row.value(name))
        text = value if isinstance(value, str) else _listed(_labelled_choices(value))
        if text.strip():
            row.take(name)
            if text in whole:
                return ""
            notes.joined[name] = None
            return text
    columns = {name: match[1] or match[2] for name in row.fields if (match := _CHOICE_COLUMN.fullmatch(name))}
    columns = {name: label for name, label in sorted(columns.items()) if _as_text(row.value(name)).strip()}
    # Two fields named "a" and "b" are as likely to be operands, or two models' answers.
    if len(columns) < 2 or list(columns) == ["a", "b"] or min(columns.values()) not in "01a":
        return ""
    notes.joined.update(dict.fromkeys(columns))
    return _listed([(label.upper(), row.take(name).value) for name, label in columns.items()])


def _labelled_choices(value: Any) -> list[tuple[Any, Any]]:
    match value:
        case {"text": list(texts), "label": list(labels)} if len(texts) == len(labels):
            return list(zip(labels, texts, strict=True))
        case dict() if are_choices(value):
            return [(label, text) for label, text in value.items() if text is not None]
        case list():
            labels = list(ascii_uppercase) if len(value) <= len(ascii_uppercase) else list(range(1, len(value) + 1))
            choices = [_choice(label, item) for label, item in zip(labels, value, strict=False)]
            # A logged reply has `choices` too, and they are no part of the question.
            return choices if all(text is not None for _, text in choices) else []
    return []


def _choice(label: Any, item: Any) -> tuple[Any, Any]:
    match item:
        case {"label": str(own), "text": text} | {"key": str(own), "value": text}:
            return own, text
        case dict() | list():
            return label, None
    return label, item


def _listed(choices: list[tuple[Any, Any]]) -> str:
    lines = []
    for label, value in choices:
        text = _as_text(value)
        is_labelled = text.startswith((f"{label}. ", f"{label})", f"({label})"))
        lines.append(text if is_labelled else f"{label}. {text}")
    return "\n".join(lines)
