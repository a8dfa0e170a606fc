"""An app's embedding requests: whether the server read each input to its end.

Ollama cuts an input at the context length without a word, and gives one count for all the inputs of a request. So
llmduel counts each input, and holds the server's count against what cutting would leave.
"""

import asyncio
import logging
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec.structs import replace

from backends.engines.engine import older_than
from backends.engines.server import Server
from backends.model.errors import LlmduelError
from backends.model.events import Embedded, Emit, now
from backends.model.observations import Embedding
from backends.protocols.error_parsing import parse_error
from backends.protocols.json_fields import at, count_at
from backends.proxy.loading import Use, Uses
from backends.proxy.pending import finish_tasks
from backends.proxy.servers import Servers
from backends.tokens.prompt_tokenizer import bounds

ROUTE_ENDINGS = ("/embed", "/embedding", "/embeddings")
_MOST_PENDING = 64
_KEPT_BYTES = 4096
"""Of each end of a response. The count stands before the vectors or after them."""
_COUNT = re.compile(rb'"(?:prompt_eval_count|prompt_tokens)"\s*:\s*(\d{1,10})')
_OVER_THE_BATCH = re.compile(rb"too large to process(?:.{0,60}batch size: (\d{1,10}))?")
"""llama-server's refusal of an input that fits the context length and not the physical batch."""
_FIRST_OLLAMA_THAT_CUTS_AT_BATCH, _OLLAMA_BATCH = (0, 30, 0), 2048
_ADDED_TOKENS = 2
"""BOS and EOS. Some models add none, and older releases of Ollama leave them out of their count."""
_NEAR, _FAR = 0.03, 0.15
"""How far llmduel's count of an input may be off: where the server's count bears it out, and where it does not."""
_log = logging.getLogger(__name__)


class Size(NamedTuple):
    """An input's tokens, without BOS and EOS."""

    low: int
    high: int
    counted: int | None = None


def inputs_of(document: Any) -> list[str]:
    """The request's texts. Empty where it has none, or sends tokens or images."""
    given = at(document, "input") or at(document, "prompt") or at(document, "content")
    texts = given if isinstance(given, list) else [given]
    return texts if all(isinstance(text, str) for text in texts) and any(texts) else []


def judge(embedding: Embedding, sizes: list[Size], limits: list[int]) -> Embedding:
    """The verdict on a request that was answered. `limits` are the lengths at which the server may cut, least first."""
    read, counts = embedding.read, [size.counted for size in sizes if size.counted is not None]
    if counts:
        embedding = replace(embedding, sent=sum(counts), longest=max(counts))
    if not limits:
        return replace(embedding, state="intact") if read and counts and read >= sum(counts) else embedding
    embedding = replace(embedding, limit=limits[0])
    if read and read < (1 - _FAR) * limits[0]:
        return replace(embedding, state="intact")
    for limit in limits:
        room, judged = limit - _ADDED_TOKENS, sizes
        if read and counts and _agrees(read, [min(count, room) for count in counts]):
            judged = [Size(round(count * (1 - _NEAR)), round(count * (1 + _NEAR))) for count in counts]
        # A server may not cut at a lesser limit at all, so there its count must show the loss.
        lost = bool(read and counts) and judged is not sizes and not _agrees(read or 0, counts)
        cut = sum(size.low > limit for size in judged)
        if cut and (lost or limit == limits[-1]):
            return replace(embedding, state="truncated", cut=cut, limit=limit)
        if all(size.high <= room for size in judged) and (limit == limits[0] or judged is not sizes):
            return replace(embedding, state="intact", limit=limit)
    return embedding


def _agrees(read: int, counts: list[int]) -> bool:
    slack = _NEAR * sum(counts)
    return sum(counts) - slack <= read <= sum(counts) + _ADDED_TOKENS * len(counts) + slack


@dataclass
class EmbeddingRequest:
    asked: Embedding
    texts: list[str]
    use: Use
    status: int = 0
    head: bytes = b""
    tail: bytes = b""

    def feed(self, data: bytes) -> None:
        self.head += data[: _KEPT_BYTES - len(self.head)]
        self.tail = (self.tail + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    def outcome(self) -> Embedding:
        """What the response alone tells."""
        if self.status == 200:
            found = _COUNT.search(self.tail) or _COUNT.search(self.head)
            return replace(self.asked, read=(int(found[1]) or None) if found else None)
        if over := _OVER_THE_BATCH.search(self.head):
            return replace(self.asked, state="rejected", limit=int(over[1]) if over[1] else None, by_batch=True)
        if refusal := parse_error(self.head, self.status or None).refusal:
            return replace(self.asked, state="rejected", limit=refusal.context, longest=refusal.prompt_tokens)
        return replace(self.asked, state="failed", http_status=self.status or None)


class EmbeddingChecker:
    """Checks one request at a time, after its end. It sends the server no input, and so never loads a model."""

    def __init__(self, servers: Servers, uses: Uses, emit: Emit) -> None:
        self._servers, self._uses, self._emit = servers, uses, emit
        self._tasks: dict[asyncio.Task[Embedding], Embedding] = {}
        self._turn = asyncio.Lock()

    def check(self, request: EmbeddingRequest, hung_up: bool) -> None:
        given_up = hung_up and not request.status
        outcome = request.asked if given_up else request.outcome()
        if given_up or outcome.state == "failed" or len(self._tasks) >= _MOST_PENDING:
            self._emit(Embedded(now(), outcome))
            return
        self._tasks[task := asyncio.create_task(self._checked(request, outcome))] = outcome
        task.add_done_callback(self._tell)

    async def finish(self, timeout_s: float) -> None:
        await finish_tasks(self._tasks, timeout_s)

    def _tell(self, task: asyncio.Task[Embedding]) -> None:
        outcome = self._tasks.pop(task)
        if not task.cancelled():
            if (error := task.exception()) is None:
                outcome = task.result()
            elif not isinstance(error, LlmduelError):
                _log.error("An embedding request could not be checked", exc_info=error)
        self._emit(Embedded(now(), outcome))

    async def _checked(self, request: EmbeddingRequest, outcome: Embedding) -> Embedding:
        async with self._turn:
            server = await self._servers.open(outcome.model)
            if server.remote_host:
                return outcome
            limits = await self._limits(server, request.use)
            sizes = await self._sizes(server, request.texts)
        outcome = replace(outcome, trained=server.trained_context)
        if outcome.state == "rejected":
            longest = outcome.longest or max(size.counted or 0 for size in sizes) or None
            limit = outcome.limit or (limits[-1] if limits and not outcome.by_batch else None)
            sent = sum(size.counted or 0 for size in sizes) or None
            return replace(outcome, sent=sent, longest=longest, limit=limit)
        judged = judge(outcome, sizes, limits)
        return replace(judged, by_batch=judged.state == "truncated" and judged.limit != limits[-1])

    async def _limits(self, server: Server, use: Use) -> list[int]:
        """The context length that the request had, after the batch size where the server may cut at that."""
        await server.refresh()
        # A later request may have loaded the model with another context length.
        is_known = not server.renders_by_scheduler or self._uses.stands(use) or not use.served
        if not (server.context and is_known and server.engine.truncates_only_at_limit):
            return []
        context = min(server.context, server.trained_context or server.context)
        if not server.renders_by_scheduler or older_than(server.version, _FIRST_OLLAMA_THAT_CUTS_AT_BATCH):
            return [context]
        stored = str(server.stored_settings.get("num_batch", ""))
        batch = count_at(use.options, "num_batch") or (int(stored) if stored.isdecimal() else _OLLAMA_BATCH)
        return [batch, context] if 0 < batch < context else [context]

    async def _sizes(self, server: Server, texts: list[str]) -> list[Size]:
        counts = await self._servers.counter(server).prompt_tokenizer.count_each(texts)
        if counts is None:
            blind = await asyncio.to_thread(lambda: [bounds(text) for text in texts])
            return [Size(each.low, each.high) for each in blind]
        return [_counted(text, count) for text, count in zip(texts, counts, strict=True)]


def _counted(text: str, count: int) -> Size:
    # Outside ASCII, tokenizers that differ at all can differ by a token a byte.
    spread = round(count * _FAR) + len(text.encode(errors="replace")) - len(text.encode("ascii", "ignore"))
    return Size(max(0, count - spread), count + spread, count)
