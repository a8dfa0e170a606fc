"""What a duel is to do."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field

from backends.events import Cache, Message, Messages, Mode, Settings, Side
from backends.texts import TEST_TEXT

# Doubles as the counter's test, which saves a probe.
WARMUP: Messages = (Message("user", TEST_TEXT),)
WARMUP_TOKENS = 16


@dataclass(frozen=True)
class Plan:
    messages: Messages
    mode: Mode = "alternating"
    rounds: int | None = 1
    """None goes on until decode speed is decided."""
    warmup: int = 0
    cache: Cache | None = None
    """None sends a single round as it is, and defeats the cache for more."""
    tolerance: float = 0.03
    turn: int = 1
    history: Mapping[Side, Messages] = field(default_factory=dict)
    """What each side has heard and said in earlier turns."""
    overrides: Mapping[Side, Settings] = field(default_factory=dict)
    """Settings changed since llmduel started."""

    def messages_for(self, side: Side) -> Messages:
        return (*self.history.get(side, ()), *self.messages)

    @property
    def busts_cache(self) -> bool:
        return self.cache == "bust" or (self.cache is None and self.rounds != 1)


def new_marker() -> str:
    return f"[{secrets.token_hex(3)}] "
