"""Finds the conversation in a data set's row by its shape, under whatever key it stands."""

import re
from itertools import cycle
from typing import Any

from backends.model.errors import UsageError
from backends.prompts.fields import ANSWER_FIELDS, Body, Row, field_name, unpacked
from backends.prompts.notes import Notes, Omission
from backends.prompts.questions import asked_text
from backends.prompts.turns import ROLES, is_message, read_turn, role_of

CONVERSATION_FIELDS = ("conversations", "conversation", "messages", "dialog", "dialogue", "chat", "conv")
HISTORY_FIELDS = ("history", "chat_history", "conversation_history", "context")
"""Beside a question, turns under these names come before it."""
_FIRST_CHOICES = ("conversations", "conversation", "prompt", "messages")
_LABEL = re.compile(r"(?:\A\s*|\n\n)(?:### )?(Human|USER|User|Assistant|ASSISTANT|FUNCTION RESPONSE): ?")
_END_OF_TEXT = "<|endoftext|>"


def conversation_field(row: Row) -> str:
    """The name of the field that holds the row's conversation. Empty if it has none, or if its question goes first."""
    question = asked_text(row)
    for name in dict.fromkeys((*_FIRST_CHOICES, *row.fields)):
        value = row.value(name)
        if value is None or (question and (name in HISTORY_FIELDS or (name == "prompt" and value == question))):
            continue
        turns = _turns(name, value, transcripts=not question)
        if name in CONVERSATION_FIELDS and (turns or (value == [] and not question)):
            return name
        said = [turn for turn in turns if role_of(turn) == "user"]
        if name == "turns" and len(said) == len(turns) and not _are_rounds(value):
            # With no answers between them, they are the rounds of a question.
            continue
        if said and (not question or name in _FIRST_CHOICES or any(_quotes(turn, question) for turn in said)):
            return name
    return ""


def _quotes(turn: Body, question: str) -> bool:
    return any(isinstance(value, str) and question in value for value in turn.values())


def read_conversation(row: Row, name: str, place: str, notes: Notes) -> list[Body]:
    field = row.take(name)
    value = unpacked(field.value)
    turns = _turns(name, value, transcripts=True)
    if _are_rounds(value):
        notes.omitted[Omission.TURN] += len(value) - 1
    if isinstance(value, dict):
        turns = _without_replies(turns, notes)
    is_sharegpt = not turns or (isinstance(turns[0], dict) and "from" in turns[0])
    notes.formats["ShareGPT conversations" if is_sharegpt else "conversations"] = None
    if name not in (*CONVERSATION_FIELDS, "prompt"):
        notes.found_under[field.path] = None
    messages = _messages(turns, field.path, place, notes)
    # Many data sets repeat the first question in a field of its own.
    said = [message["content"] for message in messages if message["role"] == "user"]
    for repeated in [name for name in row.fields if row.text(name) and row.text(name) in said]:
        row.take(repeated)
    return messages


def read_history(row: Row, place: str, notes: Notes) -> list[Body]:
    """The turns before the row's question."""
    for name in HISTORY_FIELDS:
        value = unpacked(row.value(name))
        # Passages come in pairs and lists too, so a context is a history only if it names its speakers.
        turns = _turns(name, value, transcripts=False) if name != "context" or _are_messages(value) else []
        if turns:
            return _messages(turns, row.take(name).path, place, notes)
    return []


def _messages(turns: list[Any], path: str, place: str, notes: Notes) -> list[Body]:
    messages = []
    for number, turn in enumerate(turns, 1):
        if not isinstance(turn, dict):
            raise UsageError(f"Turn {number} of {place} is not a JSON object.", "Fix it, or take it out.")
        messages += read_turn(turn, path, place, notes)
    return messages


def _turns(name: str, value: Any, transcripts: bool) -> list[Any]:
    """One object for each turn, or none if the value is no conversation."""
    value = unpacked(value)
    if isinstance(value, str):
        return _transcript(value) if transcripts else []
    if isinstance(value, dict):
        return _first_branch(value) if role_of(value) else []
    if not isinstance(value, list) or not value:
        return []
    turns = [_unwrapped(turn) for turn in value]
    if _are_messages(turns):
        return turns
    if _are_rounds(value) and name in ("question", "turns", "prompt"):
        return list(value[0])
    is_named = name in (*CONVERSATION_FIELDS, *HISTORY_FIELDS)
    if is_named and all(isinstance(text, str) for text in value):
        return [{"role": role, "content": text} for role, text in zip(cycle(("user", "assistant")), value)]
    exchanges = [_exchange(item) for item in value] if is_named or name == "turns" else []
    return [turn for exchange in exchanges for turn in exchange] if all(exchanges) else []


def _unwrapped(turn: Any) -> Any:
    """LangChain keeps all of a message but its speaker under `data`."""
    match turn:
        case {"type": str(speaker), "data": {"content": _} as message} if len(turn) == 2:
            return message | {"type": speaker}
    return turn


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def _are_rounds(value: Any) -> bool:
    """Each round is a list of messages, and the model answers between them."""
    return isinstance(value, list) and bool(value) and _are_messages(value[0])


def _exchange(item: Any) -> list[Body]:
    """A question with its answer, as a pair or as one object."""
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        return [{"role": "user", "content": item[0]}, {"role": "assistant", "content": item[1]}]
    if not isinstance(item, dict):
        return []
    turns: dict[str, Body] = {}
    others = {}
    for key, text in item.items():
        role = _role_by_key(field_name(key))
        if role and role not in turns and isinstance(text, str):
            turns[role] = {"role": role, "content": text}
        else:
            others[key] = text
    if not turns:
        return []
    first, *later = (turns[role] for role in ("system", "user", "assistant", "tool") if role in turns)
    return [others | first, *later]


def _role_by_key(name: str) -> str:
    if name in ("prompt", "instruction", "question", "query", "input"):
        return "user"
    if name in ANSWER_FIELDS:
        return "assistant"
    return ROLES.get(name, "") if name != "model" else ""


def _transcript(text: str) -> list[Body]:
    """A whole conversation in one text, with a speaker's name before each turn."""
    if not _LABEL.match(text):
        return []
    _, *pieces = _LABEL.split(text)
    turns = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": speaker, "content": said.strip().removesuffix(_END_OF_TEXT).rstrip()} for speaker, said in turns]


def _replies(node: Body) -> list[Body]:
    replies = node.get("replies")
    return [reply for reply in replies if isinstance(reply, dict)] if isinstance(replies, list) else []


def _first_branch(root: Body) -> list[Body]:
    branch = [root]
    while replies := _replies(branch[-1]):
        branch.append(replies[0])
    return branch


def _without_replies(branch: list[Body], notes: Notes) -> list[Body]:
    others = [reply for node in branch for reply in _replies(node)[1:]]
    while others:
        notes.omitted[Omission.BRANCH] += 1
        others += _replies(others.pop())
    return [{key: value for key, value in node.items() if key != "replies"} for node in branch]
