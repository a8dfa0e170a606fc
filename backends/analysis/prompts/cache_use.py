"""What became of the prompt cache in one request. `Run.cache` holds it, and `cache_tracker.py` works it out."""

from msgspec import Struct

from backends.model.reasons import Worded


class ChangeKind(Worded):
    CLOCK = "clock", "a clock in {place}"
    TOOL_ORDER = "tool_order", "reordering the tools"
    TOOLS = "tools", "changing the tools"
    DROPPED = "dropped", "dropping earlier messages"
    REASONING = "reasoning", "removing the reasoning from {place}"
    TEXT = "text", "a change in {place}"


class MissCause(Worded):
    SWITCHED_OFF = "switched_off", "the request had cache_prompt: false"
    RELOADED = "reloaded", "the model was loaded again"
    TRUNCATED = "truncated", "the server truncated the prompt, which moves all the text that stays"
    OTHER_REQUEST = "other_request", "another request came in between, and probably took the slot"
    PROBE = "probe", "llmduel's own request to count tokens came in between, and probably took the slot"
    REASONING = "template", "the chat template probably drops earlier reasoning at each user turn"
    UNKNOWN = "unknown", "nothing that llmduel saw explains it"


class Change(Struct, frozen=True):
    """The first place where a request differs from the one that it continues."""

    kind: ChangeKind
    message: int | None
    """The index of the changed message in the later request. None where the tools changed."""
    char: int
    """The offset in the message's content, which its calls follow; or in the tools, as one line of JSON each."""
    in_system: bool
    lead: str
    """A little of the text that both have before the change."""
    before: str
    after: str
    """What differs, shortened."""
    tail: str
    """A little of the text that both have after it."""

    @property
    def place(self) -> str:
        if self.message is None:
            return "the tools"
        return "the system prompt" if self.in_system else f"message {self.message + 1}"

    @property
    def words(self) -> str:
        return self.kind.words.format(place=self.place)


class CacheUse(Struct, frozen=True):
    continues: int | None = None
    """The round of the request that it continues, which in a watch is that request's number."""
    reusable: int | None = 0
    """How many of its tokens the server had read or written for that request, on both sides of any change."""
    change: Change | None = None
    miss: MissCause | None = None
    """Why the server read the prompt again, where its start was the same."""
    lost_tokens: int | None = None
    """How many of the reusable tokens were read again. None where that is not known."""
    lost_ms: float | None = None
    """The time that the lost tokens added to the prefill."""
    most_ms: float | None = None
    """The lost tokens' share of the prefill time, which is the most that they can have added."""
    inferred: bool = False
    """The server reported no cached tokens, so the loss comes from the texts and the prefill time."""

    @property
    def code(self) -> str | None:
        """The code of the finding that this raises. A change that cost nothing raises none."""
        if self.change:
            return None if self.lost_tokens == 0 else "prefix_changed"
        return "cache_missed" if self.miss else None
