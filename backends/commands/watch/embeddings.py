"""What a watched app's embedding requests come to, and their findings."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from backends.engines.engine import Engine
from backends.model.observations import Embedding, EmbeddingState, Finding

_KEPT = 200
_ADDED_TOKENS = 2
"""BOS and EOS, which take up room beside an input's own tokens."""


@dataclass
class Embeddings:
    states: Counter[EmbeddingState] = field(default_factory=Counter)
    """How many requests had each."""
    inputs: int = 0
    cut_inputs: int = 0
    worst: dict[EmbeddingState, Embedding] = field(default_factory=dict)
    """For each state, the request with the longest input."""
    latest: deque[Embedding] = field(default_factory=lambda: deque(maxlen=_KEPT))
    first_flagged: dict[EmbeddingState, Embedding] = field(default_factory=dict)
    """For each way to go wrong, the first request that did."""

    def add(self, embedding: Embedding) -> None:
        self.states[embedding.state] += 1
        self.inputs += embedding.inputs
        self.cut_inputs += embedding.cut
        self.latest.append(embedding)
        if embedding.state in ("truncated", "rejected", "failed"):
            self.first_flagged.setdefault(embedding.state, embedding)
        worst = self.worst.setdefault(embedding.state, embedding)
        if (embedding.longest or 0) > (worst.longest or 0):
            self.worst[embedding.state] = embedding


def sent_tokens(embedding: Embedding) -> int | None:
    """llmduel's count of a request, with BOS and EOS where the server's has them. None where that disproves it."""
    sent, read = embedding.sent, embedding.read
    if not (sent and read and read > sent):
        return sent
    return read if read <= sent + _ADDED_TOKENS * embedding.inputs else None


def truncated(embeddings: Embeddings, engine: Engine) -> Iterator[Finding]:
    """Like `rejected`, it names no side, so that it stands beside the same finding on a chat."""
    if worst := embeddings.worst.get("truncated"):
        summary = (
            f"The server cut {embeddings.cut_inputs:,} of {embeddings.inputs:,} embedding inputs short, "
            "and did not say so."
        )
        detail = (
            f"{_longest(worst)}The model read only the first {worst.limit:,} tokens, so a search cannot find the rest."
        )
        advice = f"{_advice(worst, engine)} Then embed those texts again."
        yield Finding("truncated", None, "warning", summary, advice, detail)


def rejected(embeddings: Embeddings, engine: Engine) -> Iterator[Finding]:
    if worst := embeddings.worst.get("rejected"):
        states = embeddings.states
        summary = f"The server refused {states['rejected']:,} of {states.total():,} embedding requests as too long."
        limit = "batch size" if worst.by_batch else "context length"
        size = f"{worst.limit:,}" if worst.limit else "too small"
        detail = f"{_longest(worst)}The {limit} is {size}."
        yield Finding("rejected_too_long", None, "warning", summary, _advice(worst, engine), detail)


def _longest(embedding: Embedding) -> str:
    """A sentence and a space, or nothing where the inputs could not be counted."""
    model = f", for {embedding.model}," if embedding.model else ""
    return f"The longest input{model} had ~{embedding.longest:,} tokens. " if embedding.longest else ""


def _advice(embedding: Embedding, engine: Engine) -> str:
    split = "Have the app split its texts into shorter chunks"
    if embedding.limit:
        split = f"Have the app split its texts into chunks of at most {embedding.limit - _ADDED_TOKENS:,} tokens"
    trained, longest = embedding.trained, embedding.longest
    if not (trained and longest):
        return f"{split}."
    if longest + _ADDED_TOKENS > trained:
        return f"{split}. No setting helps, as the model was trained on {trained:,} at most."
    # The next power of two leaves room for longer texts to come.
    size = min(trained, 1 << (longest + _ADDED_TOKENS).bit_length())
    if engine.context_key:
        key = "num_batch" if embedding.by_batch else engine.context_key
        return f"{split}, or set {key} to {size}: in the app if it sends one, or else in the model's Modelfile."
    if embedding.by_batch:
        return f"{split}, or start the server with -b {size} -ub {size}."
    return f"{engine.context_advice.format(n=size)} Or {split[0].lower()}{split[1:]}."
