"""Reads the conversations that chat programs export: the branch that was on screen, as plain chat messages."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from backends.prompts.fields import Body
from backends.prompts.notes import Omission
from backends.prompts.turns import ROLES

_OPEN_WEBUI_STEPS = re.compile(r'<details type=".*?(?:</details>\s*|\Z)', re.DOTALL)
"""Open WebUI keeps reasoning and tool calls inside the answer's text."""


def exported_chat(record: Any, omitted: Counter[Omission]) -> tuple[str, Body] | None:
    """The program's name and a chat request. Raises LookupError, TypeError or AttributeError for a damaged one."""
    match record:
        case {"mapping": dict(nodes), "current_node": leaf}:
            program, turns = "ChatGPT", _chatgpt(_branch(nodes, leaf, "parent", omitted), omitted)
        case {"chat_messages": list()}:
            program, turns = "Claude", _claude(record, omitted)
        case {"chat": {"history": {"messages": dict()}} as chat} | ({"history": {"messages": dict()}} as chat):
            program, turns = "Open WebUI", _open_webui(chat, omitted)
        case {"messages": [{"versions": list()}, *_]}:
            program, turns = "LM Studio", _lm_studio(record, omitted)
        case {"conv": {"currNode": leaf}, "messages": list(nodes)}:
            branch = _branch({node["id"]: node for node in nodes}, leaf, "parent", omitted)
            omitted[Omission.ATTACHMENT] += sum(len(node.get("extra") or ()) for node in branch)
            program, turns = "llama.cpp", ((node["role"], node["content"]) for node in branch)
        case _:
            return None
    # Many chat templates refuse two messages in a row from one role.
    messages: list[tuple[str, list[Body | str]]] = []
    for speaker, part in turns:
        if (role := ROLES[speaker.strip().lower()]) == "tool":
            omitted[Omission.STEP] += 1
        elif isinstance(part, dict) or (part and part.strip()):
            if not messages or messages[-1][0] != role:
                messages.append((role, []))
            messages[-1][1].append(part)
    return f"an export from {program}", {"messages": [_message(*message) for message in messages]}


def _message(role: str, parts: list[Body | str]) -> Body:
    text = "\n\n".join(part for part in parts if isinstance(part, str))
    images = [part for part in parts if isinstance(part, dict)]
    return {"role": role, "content": [{"type": "text", "text": text}, *images] if images else text}


def _branch(nodes: dict[Any, Body], leaf: Any, parent: str, omitted: Counter[Omission]) -> list[Body]:
    """From the root to `leaf`, or to the last node. Edits and regenerated answers make the other branches."""
    left, branch = dict(nodes), []
    key = leaf if leaf in left else next(reversed(left), None)
    while key in left:
        branch.append(left.pop(key))
        key = branch[-1].get(parent)
    omitted[Omission.BRANCH] += len(left)
    return branch[::-1]


def _chatgpt(branch: list[Body], omitted: Counter[Omission]) -> Iterator[tuple[str, Any]]:
    for message in filter(None, (node.get("message") for node in branch)):
        role, content = message["author"]["role"], message["content"]
        if content.get("content_type") == "user_editable_context":
            yield from (("system", content.get(key)) for key in ("user_profile", "user_instructions"))
        elif "parts" not in content or message.get("recipient") not in ("all", None):
            omitted[Omission.STEP] += 1
        else:
            texts = [part.get("text") if isinstance(part, dict) else part for part in content["parts"]]
            # An image is listed both as a part and as an attachment.
            attached = (message.get("metadata") or {}).get("attachments") or ()
            omitted[Omission.ATTACHMENT] += max(texts.count(None), len(attached))
            yield from ((role, text) for text in texts)


def _claude(chat: Body, omitted: Counter[Omission]) -> Iterator[tuple[str, Any]]:
    messages = chat["chat_messages"]
    if any(message.get("parent_message_uuid") for message in messages):
        nodes = {message["uuid"]: message for message in messages}
        messages = _branch(nodes, chat.get("current_leaf_message_uuid"), "parent_message_uuid", omitted)
    for message in messages:
        role = ROLES[message["sender"].strip().lower()]
        yield from ((role, attached.get("extracted_content")) for attached in message.get("attachments") or ())
        omitted[Omission.ATTACHMENT] += len(message.get("files") or ())
        yield from _texts(role, message.get("content") or [{"type": "text", "text": message["text"]}], omitted)


def _open_webui(chat: Body, omitted: Counter[Omission]) -> Iterator[tuple[str, Any]]:
    yield "system", (chat.get("params") or {}).get("system") or chat.get("system")
    for message in _branch(chat["history"]["messages"], chat["history"].get("currentId"), "parentId", omitted):
        role, text = message["role"], message.get("content") or ""
        if role == "assistant":
            text, steps = _OPEN_WEBUI_STEPS.subn("", text)
            omitted[Omission.STEP] += steps
        yield role, text
        for file in message.get("files") or ():
            if role == "user" and (file.get("url") or "").startswith("data:image/"):
                yield role, {"type": "image_url", "image_url": {"url": file["url"]}}
            else:
                omitted[Omission.ATTACHMENT] += 1


def _lm_studio(chat: Body, omitted: Counter[Omission]) -> Iterator[tuple[str, Any]]:
    fields = {field["key"]: field["value"] for field in (chat.get("perChatPredictionConfig") or {}).get("fields", ())}
    yield "system", fields.get("llm.prediction.systemPrompt") or chat.get("systemPrompt")
    for message in chat["messages"]:
        version = message["versions"][message.get("currentlySelected", 0)]
        omitted[Omission.BRANCH] += len(message["versions"]) - 1
        for step in version.get("steps", [version]):
            if (step.get("style") or {}).get("type") == "thinking":
                omitted[Omission.STEP] += 1
            elif step.get("shouldIncludeInContext", True):
                yield from _texts(version["role"], step.get("content", ()), omitted)


def _texts(role: str, parts: list[Body], omitted: Counter[Omission]) -> Iterator[tuple[str, Any]]:
    for part in parts:
        if part["type"] == "text":
            yield role, part["text"]
        else:
            omitted[Omission.ATTACHMENT if role == "user" else Omission.STEP] += 1
