"""Counts prompts for one server, and keeps track of whether that server agrees with the counts."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from backends.clients.server import Render, Server
from backends.errors import Problem
from backends.events import Message, Messages, PromptCount
from backends.texts import TEST_TEXT
from backends.tokens.bounds import bounds, certain_text
from backends.tokens.worker import TokenWorker

# A tokenizer that passed the test may still split some other text its own way, but not by more than this.
_EXACT_MARGIN = 0.85
_EXACT_SLACK = 16

SendProbe = Callable[[Messages], Awaitable[int | None]]
"""Sends a prompt for one token of reply, and gives the server's count of it."""


@dataclass(frozen=True)
class Tally:
    tokens: int | None
    method: str
    templated: bool = False
    render: Render | None = None
    obstacle: str = ""
    """Why there are no tokens."""


class Counter:
    def __init__(self, server: Server, worker: TokenWorker) -> None:
        self.server = server
        self._worker = worker
        self._unusable = ""
        self._template_tokens: dict[tuple[str, ...], int | None] = {}
        """What the server adds to a tally, by `_shape`; None where that proved not to be constant."""
        self._most_read: dict[int, int] = {}

    @staticmethod
    def identity(server: Server) -> tuple[str | None, ...]:
        """Agreement holds only while all of this stays the same."""
        return (server.engine.name, server.version, server.model, server.vocabulary_key, server.api.name)

    async def tally(self, messages: Messages) -> Tally:
        server, render = self.server, None
        try:
            render = await server.render(messages)
            if not server.target.tokenizer and (tokens := await server.count(messages, render)):
                return Tally(tokens, "the server's tokenize route", True, render)
            key = await self._open_tokenizer()
            tokens = await self._worker.count(key, render.text if render else certain_text(messages))
        except Problem as problem:
            return Tally(None, "the text's length", render=render, obstacle=problem.message.rstrip("."))
        method = "--tokenizer" if server.target.tokenizer else "the model's vocabulary"
        return Tally(tokens, method, render is not None, render)

    async def count(self, messages: Messages, read: int | None, send_probe: SendProbe | None) -> PromptCount:
        """`read` is the server's count of this prompt. A probe is sent only where it could settle a doubt."""
        tally = await self.tally(messages)
        shape = self._shape(messages, tally)
        agrees = tally.templated and tally.tokens == read
        if tally.tokens and read and send_probe and not agrees and shape not in self._template_tokens:
            await self._test(messages, tally, send_probe)
        elif agrees and messages[-1].content.endswith(TEST_TEXT):
            self._template_tokens[shape] = 0

        limits = await asyncio.to_thread(bounds, tally.render.text if tally.render else certain_text(messages))
        added = 0 if agrees else self._template_tokens.get(shape)
        tokens = tally.tokens + (added or 0) if tally.tokens else limits.guess
        exact = tally.tokens is not None and added is not None
        read_before = self._most_read.get(hash(messages))
        if read:
            self._most_read[hash(messages)] = max(read, read_before or 0)
        return PromptCount(
            tokens=tokens,
            low=max(0, int(tokens * _EXACT_MARGIN) - _EXACT_SLACK) if exact else min(limits.low, tokens),
            high=max(limits.high, tokens),
            method=tally.method,
            exact=exact,
            doubt="" if exact else tally.obstacle or self._doubt(shape),
            dropped=tally.render.dropped if tally.render else (),
            read_before=read_before,
        )

    def _doubt(self, shape: tuple[str, ...]) -> str:
        if shape in self._template_tokens:
            return "The count differed from the server's on a test prompt"
        return "The count has not been checked against the server"

    @staticmethod
    def _shape(messages: Messages, tally: Tally) -> tuple[str, ...]:
        """What a template adds depends on the roles, unless the tally includes the template."""
        return () if tally.templated else tuple(message.role for message in messages)

    async def _test(self, messages: Messages, tally: Tally, send_probe: SendProbe) -> None:
        shape = self._shape(messages, tally)
        # Without the template, its share is learned from one prompt and must hold on another.
        gaps = set()
        for text in (TEST_TEXT,) if tally.templated else ("Say yes.", TEST_TEXT):
            *earlier, last = shape or ("user",)
            probe = (
                *(Message(role, "Yes.") for role in earlier),
                Message(last, f"{secrets.token_hex(2)} {text}"),
            )
            read, counted = await send_probe(probe), (await self.tally(probe)).tokens
            if read is None or counted is None:
                return
            gaps.add(read - counted)
        agreed = gaps == {0} if tally.templated else len(gaps) == 1 and min(gaps) >= 0
        self._template_tokens[shape] = gaps.pop() if agreed else None

    async def _open_tokenizer(self) -> str:
        if source := self.server.target.tokenizer:
            await self._worker.open_source(source)
            return source
        if not (key := self.server.vocabulary_key):
            raise Problem("This server has no tokenizer to count with; give one with --tokenizer")
        if self._unusable:
            raise Problem(self._unusable)
        if not await self._worker.open_cached(key):
            shown = await self.server.vocabulary()
            try:
                await self._worker.open_ollama(key, shown)
            except Problem as problem:
                self._unusable = problem.message
                raise
        return key
