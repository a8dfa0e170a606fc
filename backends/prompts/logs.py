"""Reads a log that has one message to a record, among other events, as the conversations that it holds."""

from itertools import groupby
from typing import Any

from msgspec import Struct

from backends.prompts.fields import PROMPT_FIELDS, Body, has_text, plain_name
from backends.prompts.notes import Notes, Omission
from backends.prompts.turns import REASONING_KEYS, is_message, read_turn, role_of

_SESSION_KEYS = ("session_id", "conversation_id", "thread_id", "chat_id", "message_tree_id")
_ID_KEYS = ("uuid", "message_id", "id")
_PARENT_KEYS = ("parent_uuid", "parent_id", "parent_message_id")


class _Entry(Struct, eq=False):
    record: Body
    key: str
    """The record's key for its message. Empty where the record is the message itself."""
    message: Body | None
    session: str
    id: str
    parent: str

    @property
    def role(self) -> str:
        return role_of(self.message)


class LoggedChat(Struct):
    """One conversation's entries, in the log's order."""

    entries: list[_Entry]


def logged_chats(records: list[Any]) -> list[LoggedChat]:
    """Empty where the records are no log: each is a prompt of its own, or they are a plain list of messages."""
    entries = []
    for record in records:
        if not isinstance(record, dict):
            return []
        entry = _entry(record)
        is_event = entry.message is None and "type" in record
        is_bare_message = entry.message is record
        if not (is_event or is_bare_message) and record.keys() & {*PROMPT_FIELDS, "messages", "content"}:
            return []
        entries.append(entry)
    roles = {entry.role for entry in entries}
    is_linked = any(entry.session or entry.parent for entry in entries)
    is_plain = all(entry.message is entry.record and "call_id" not in entry.record for entry in entries)
    if "user" not in roles or (is_plain and not is_linked):
        return []
    if "assistant" not in roles and "" not in roles:
        return []
    return _by_session(entries)


def are_one_conversation(records: list[Any]) -> bool:
    """Whether records that are no log are a list of messages. Texts that are all the user's are separate prompts."""
    messages = [record for record in records if is_message(record)]
    is_all_user = all(role_of(message) == "user" for message in messages)
    return not is_all_user or any("text" not in message for message in messages)


def read_log(chat: LoggedChat, place: str, notes: Notes) -> list[Body]:
    notes.formats["a log of messages"] = None
    branch = _last_branch(chat.entries)
    messages = []
    for entry in chat.entries:
        if entry.message is not entry.record:
            notes.leave_out(key for key, value in entry.record.items() if key != entry.key and has_text(value))
        if entry.message is None:
            continue
        if entry in branch:
            messages += read_turn(entry.message, entry.key, place, notes)
        else:
            notes.omitted[Omission.BRANCH] += 1
    return _whole_turns(messages)


def _entry(record: Body) -> _Entry:
    wrapped = [key for key, value in record.items() if role_of(value)]
    key, message = "", None
    if len(wrapped) == 1:
        key, message = wrapped[0], record[wrapped[0]]
    elif role_of(record) and (record.get("type") != "system" or "role" in record):
        # An event whose type is `system` is the program's own notice, which the model never saw.
        message = record
    labels = {plain_name(name): str(value) for name, value in record.items() if isinstance(value, str | int)}
    session, own, parent = (_first(labels, names) for names in (_SESSION_KEYS, _ID_KEYS, _PARENT_KEYS))
    return _Entry(record, key, message, session, own, parent)


def _first(labels: dict[str, str], names: tuple[str, ...]) -> str:
    return next((labels[name] for name in names if name in labels), "")


def _by_session(entries: list[_Entry]) -> list[LoggedChat]:
    """A resumed session has a new name, so an entry belongs first of all with its parent."""
    sessions: dict[str, list[_Entry]] = {}
    session_of: dict[str, str] = {}
    session = next((entry.session for entry in entries if entry.session), "")
    ids = [entry.id for entry in entries if entry.id]
    ids_are_unique = len(ids) == len(set(ids))
    for entry in entries:
        if ids_are_unique and entry.parent in session_of:
            session = session_of[entry.parent]
        elif entry.session:
            session = entry.session
        if entry.id:
            session_of[entry.id] = session
        sessions.setdefault(session, []).append(entry)
    return [LoggedChat(own) for own in sessions.values()]


def _last_branch(entries: list[_Entry]) -> set[_Entry]:
    """The entries that lead to the last message. Rewinding, compacting and sub-agents make the other branches."""
    main = [entry for entry in entries if entry.record.get("isSidechain") is not True]
    if not any(entry.message for entry in main):
        main = entries
    by_id = {entry.id: entry for entry in main if entry.id}
    spoken = [entry for entry in main if entry.message]
    if not spoken or not any(entry.parent in by_id for entry in main):
        return set(main)
    before = dict(zip(main[1:], main, strict=False))
    branch: set[_Entry] = set()
    step: _Entry | None = spoken[-1]
    while step and step not in branch:
        branch.add(step)
        # Where the parent is missing from the log, the entry above stands in for it.
        step = by_id.get(step.parent, before.get(step)) if step.parent else None
    # Calls that ran side by side branch off, though they and their results belong to one turn.
    replies = {_reply_id(entry) for entry in branch} - {""}
    branch.update(entry for entry in spoken if _reply_id(entry) in replies)
    calls = {call for entry in branch for call in _part_values(entry, "id")}
    branch.update(entry for entry in spoken if calls.intersection(_part_values(entry, "tool_use_id")))
    return branch


def _reply_id(entry: _Entry) -> str:
    return str(entry.message.get("id") or "") if entry.message and entry.key and entry.role == "assistant" else ""


def _part_values(entry: _Entry, key: str) -> list[str]:
    content = entry.message.get("content") if entry.message else None
    parts = content if isinstance(content, list) else []
    return [part[key] for part in parts if isinstance(part, dict) and isinstance(part.get(key), str)]


def _whole_turns(messages: list[Body]) -> list[Body]:
    """A log writes a turn in pieces, and many chat templates refuse two messages in a row from one role."""
    turns = []
    for role, group in groupby(messages, key=lambda message: message["role"]):
        pieces = list(group)
        if role == "tool" or len(pieces) == 1:
            turns += pieces
            continue
        turn = {key: value for piece in pieces for key, value in piece.items()}
        for key in ("content", "tool_calls", "images"):
            turn[key] = [item for piece in pieces for item in _as_list(piece.get(key))]
        for key in REASONING_KEYS:
            if thoughts := [piece[key] for piece in pieces if isinstance(piece.get(key), str)]:
                turn[key] = "\n".join(thoughts)
        turns.append(turn)
    return turns


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []
