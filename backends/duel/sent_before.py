"""What each server was sent lately, and so may have in its cache."""

from collections import defaultdict, deque
from dataclasses import dataclass

from backends.clients.server import Server
from backends.events import Messages
from backends.prefixes import shared_start

_REMEMBERED = 16


@dataclass
class Sending:
    text: str
    repeated_chars: int
    """The length of the longest start that it shares with an earlier prompt."""
    first_wait_ms: float | None
    """How long this very prompt took to be read, the first time that it was sent."""


class SentBefore:
    def __init__(self) -> None:
        self._sent: defaultdict[tuple[object, ...], deque[Sending]] = defaultdict(lambda: deque(maxlen=_REMEMBERED))

    def note(self, server: Server, messages: Messages) -> Sending:
        text = "".join(message.content for message in messages)
        earlier = self._sent[server.cache_identity]
        sending = Sending(
            text,
            max((shared_start(text, other.text) for other in earlier), default=0),
            next((other.first_wait_ms for other in earlier if other.text == text and other.first_wait_ms), None),
        )
        earlier.append(sending)
        return sending
