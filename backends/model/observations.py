"""What llmduel learns of a server, a prompt or a reply. These are part of a recording's format."""

from dataclasses import dataclass
from typing import Any, Literal

from backends.model.errors import Failure
from backends.model.reasons import CountMethod, Doubt, NoLimitCause
from backends.model.requests import Record, Settings, Side, TextSpan
from backends.model.setup import ContextSetup

MOST_TEMPLATE_CHARS = 2000
Overflow = Literal["cuts", "drops", "refuses"]


def value_text(value: object) -> str:
    return ("off", "on")[value] if isinstance(value, bool) else str(value)


def settings_text(settings: Settings) -> str:
    return " ".join(f"{name}={value_text(value)}" for name, value in settings.items())


class Refusal(Record, frozen=True):
    """A prompt refused as too long, with the counts that the server gave."""

    prompt_tokens: int | None = None
    context: int | None = None
    cache_full: bool = False
    """The prompt fits by itself, but the KV cache that the server's slots share ran out."""


class Unread(Record, frozen=True):
    """Output that came in a field which llmduel does not read, such as a tool call."""

    field: str
    first: bool
    """It came before any text."""


class Backend(Record, frozen=True):
    engine: str
    url: str
    model: str
    api: str
    version: str | None = None
    context: int | None = None
    """The context length really loaded: never the one asked for, nor the model's trained maximum."""
    trained_context: int | None = None
    ignored: tuple[str, ...] = ()
    """Settings that this server refused, or is known to pass over on this route."""
    local: bool = False
    origin: dict[str, str] | None = None
    """For a server that llmduel started: its package, build and variant, or its program."""
    unconfirmed: tuple[str, ...] = ()
    """Settings that the user gave, and that this server may have dropped without a word."""
    asked_context: int | None = None
    asked_slots: int | None = None
    label: str | None = None
    asked_model: str | None = None
    """Set where the server answers with another."""
    one_model: bool = False
    """It answers to any model's name."""
    raw: bool = False
    """It is sent text with no chat template."""
    context_setup: ContextSetup = ContextSetup()
    runner: str | None = None
    """Which of Ollama's runners has the model, where the server says."""
    remote_host: str | None = None
    """Set where the server forwards this model's requests to another host."""


class AppRequest(Record, frozen=True):
    """What a watched app asked for. Its options are those of its prompt."""

    date: str
    """When it arrived, in ISO 8601 with the offset of local time."""
    model: str
    """As the app named it; empty where it named none."""
    api: str
    route: str
    streamed: bool = True


EmbeddingState = Literal["intact", "truncated", "rejected", "failed", "unknown"]


class Embedding(Record, frozen=True):
    """A watched app's embedding request, without its texts."""

    date: str
    model: str
    inputs: int
    state: EmbeddingState = "unknown"
    cut: int = 0
    """How many of the inputs were surely truncated."""
    sent: int | None = None
    longest: int | None = None
    """llmduel's count of all the inputs and of the longest, without BOS and EOS."""
    read: int | None = None
    """The server's count of all the inputs."""
    limit: int | None = None
    """The most tokens that the server reads of one input."""
    by_batch: bool = False
    """The limit is the batch size, and not the context length."""
    trained: int | None = None
    http_status: int | None = None
    """Of a request that failed."""
    number: int = 0
    after_run: int = 0
    """Its place among the embedding requests, and how many of the app's runs came before it."""


class OptionChange(Record, frozen=True):
    """None is an option that the request did not give, or that its route cannot carry."""

    name: str
    before: Any = None
    after: Any = None


class FromText(Record, frozen=True):
    """What a run's text showed, in a recording that leaves the text out."""

    flags: tuple[str, ...]
    most_text_tokens: float


class CallPiece(Record, frozen=True):
    """A tool call in a reply, or the next piece of one. Names and arguments of one `index` are joined."""

    index: int
    name: str = ""
    arguments: str = ""
    id: str = ""


class Position(Record, frozen=True, array_like=True):
    """One token of a reply, and the likeliest in its place. A token is bytes, as it may be part of a character."""

    token: bytes
    top: tuple[bytes, ...]
    logprobs: tuple[float, ...]
    """Those of `top`, likeliest first."""


class Usage(Record, frozen=True):
    """The server's own account of a request."""

    prompt_tokens: int | None = None
    """The whole prompt, cached part included."""
    cached_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    load_ms: float | None = None
    prefill_ms: float | None = None
    decode_ms: float | None = None
    draft_tokens: int | None = None
    """Proposed by speculative decoding, whether or not they were kept."""
    accepted_draft_tokens: int | None = None


class PartCount(Record, frozen=True):
    """The tokens of one message or one tool."""

    tokens: int
    estimated: bool = False
    unseen: bool = False
    """There is a render, and it was not found there."""


class PromptCount(Record, frozen=True):
    """The length of a templated prompt, found apart from the reply."""

    tokens: int
    low: int
    high: int
    """No fault of counting could put the text's true length outside `low` to `high`."""
    method: CountMethod
    exact: bool = False
    doubt: Doubt | None = None
    dropped: tuple[int, ...] = ()
    """Positions of the messages that the server left out of its render."""
    kept_tokens: int | None = None
    """The length without the dropped messages, where there are any."""
    cut: tuple[TextSpan, ...] = ()
    """Where the server's own rule would have truncated it, if that explains the shortfall. No server reports this."""
    template: str | None = None
    """The render, with each message's text left out."""
    omitted: tuple[int, ...] = ()
    """Positions of the messages for which the template has no place."""
    tools_omitted: bool = False
    """The template has no place for the tools."""
    tools_dropped: bool = False
    """The template put them into a message that was dropped."""
    parts: tuple[PartCount, ...] = ()
    """Each message, and then each tool."""
    partly_cut: tuple[int, ...] = ()
    wholly_cut: tuple[int, ...] = ()
    """Positions in `parts`, inferred as `cut` is."""
    ignored_history: str = ""
    """The key by which a watched request refers to earlier turns, where the server read none of them."""
    marker_tokens: int = 0
    """What llmduel's cache marker added. They are among `tokens`, and in none of `parts`."""


class Needle(Record, frozen=True):
    """Whether the model gave back a code planted at one place in a document."""

    place: Literal["start", "middle", "end"]
    control: bool
    """In a short document, which fits any context length."""
    found: bool | None = None
    """In the long one. None where it was not asked for, or the document was refused."""
    document_tokens: int | None = None
    read: int | None = None
    kept: bool | None = None
    """Whether this place reached the model, by the count and the server's truncation rule."""


class ContextReport(Record, frozen=True):
    """What `llmduel context` has found out about one server so far."""

    requests: int = 0
    longest_read: int | None = None
    limit: int | None = None
    kept: int | None = None
    long_message: Overflow | None = None
    long_conversation: Overflow | None = None
    needles: tuple[Needle, ...] = ()
    remark: NoLimitCause | None = None
    failure: Failure | None = None

    @property
    def remark_text(self) -> str:
        return self.remark.words.format(tokens=self.longest_read or 0) if self.remark else ""


@dataclass(frozen=True)
class Finding:
    """What was seen and why it matters, then what to try."""

    code: str
    side: Side | None
    severity: Literal["note", "warning"]
    summary: str
    """One sentence, for where there is room for no more."""
    advice: str
    detail: str = ""
    place: str = ""
    """The duel in which it was seen, where a command runs several."""
    aside: bool = False
    """It holds, but was asked for or has no bearing on the result. Only the JSON and `--fail-on` have it."""

    @property
    def line(self) -> str:
        return f"At {self.place}: {self.summary}" if self.place else self.summary

    @property
    def message(self) -> str:
        return f"{self.line} {self.detail}".rstrip()
