"""Requests that refer to earlier turns in place of holding them, as by previous_response_id."""

import msgspec

from backends.model.requests import Prompt

_MOST_CONVERSATIONS = 1000


class References:
    def __init__(self) -> None:
        self._conversations: dict[int, None] = {}
        """Hashes of the ids that the server has answered, the latest last."""

    def key_of(self, prompt: Prompt) -> str:
        """The key that stands for earlier turns, if there surely are some and the request does not repeat them."""
        extra = prompt.extra
        if _holds_its_chat(prompt):
            return ""
        if extra.get("previous_response_id"):
            return "previous_response_id"
        if extra.get("conversation") and _conversation(prompt) in self._conversations:
            return "conversation"
        # On /api/generate it is part of the render, so a count that matches shows that it was read.
        tokens = extra.get("context")
        if prompt.api != "generate" and isinstance(tokens, list) and tokens and isinstance(tokens[0], int):
            return "context"
        return ""

    def note_answered(self, prompt: Prompt) -> None:
        if prompt.extra.get("conversation"):
            self._conversations.pop(key := _conversation(prompt), None)
            self._conversations[key] = None
            if len(self._conversations) > _MOST_CONVERSATIONS:
                del self._conversations[next(iter(self._conversations))]


def _conversation(prompt: Prompt) -> int:
    named = prompt.extra["conversation"]
    return hash(msgspec.json.encode(named.get("id") if isinstance(named, dict) else named))


def _holds_its_chat(prompt: Prompt) -> bool:
    roles = [message.role for message in prompt.messages if message.role != "system"]
    return roles[:1] == ["user"] and "assistant" in roles
