"""Gets a prompt's templated text and its length, by the best means that a server allows."""

import contextlib
import re

from msgspec import Struct

from backends.engines.engine import older_than
from backends.engines.server import Render, Server
from backends.model.errors import Failure, LlmduelError
from backends.model.reasons import CountMethod, Doubt, DoubtCause
from backends.model.requests import Prompt
from backends.tokens.parts import part_texts
from backends.tokens.worker import TokenWorker

_FIRST_OLLAMA_ALL_ON_LLAMA_CPP = (0, 30, 0)
_IDEOGRAPHS = r"[\u3040-\u30ff\u3400-\u9fff]"
_REPEATS = re.compile(r"(.)\1{2,}")
_HAS_WORD = re.compile(r"[^\W_]")
_LONGEST_MEAN_TOKEN = 16
_LONGEST_MEAN_IDEOGRAPH_TOKEN = 3
_MARGIN = 0.8
_SLACK_TOKENS = 16
_ADDED_TOKENS = 2
"""BOS and EOS."""


class Tokenized(Struct, frozen=True):
    text: str
    render: Render | None
    tokens: int | None = None
    method: CountMethod = CountMethod.LENGTH
    templated: bool = False
    kept_tokens: int | None = None
    """Without the messages that the server drops, where it drops any."""
    obstacle: Doubt | None = None
    """Why there are no tokens, or why they cannot be exact."""
    guessed: bool = False
    """The tokenizer's rule for splitting text is a guess."""

    @property
    def kept_text(self) -> str:
        return (self.render and self.render.kept_text) or self.text


class PromptTokenizer:
    def __init__(self, server: Server, worker: TokenWorker) -> None:
        self.server = server
        self._worker = worker
        self._unusable: LlmduelError | None = None

    async def tokenize(self, prompt: Prompt, ask_server: bool = True) -> Tokenized:
        server, render, text = self.server, None, "\n".join(part_texts(prompt))
        try:
            if ask_server and (render := await server.render(prompt)):
                text = render.text
            if ask_server and not server.target.tokenizer and (tokens := await server.count(prompt, render)):
                flaw = Doubt(DoubtCause.FAILED, failure=Failure(server.count_flaw)) if server.count_flaw else None
                return Tokenized(text, render, tokens, CountMethod.SERVER, True, obstacle=flaw)
            if not (tokens := await self.count(text)):
                raise LlmduelError("The tokenizer gave no tokens for this prompt")
            kept = await self.count(render.kept_text) if render and render.kept_text else None
            guessed = await self._worker.guessed(await self._open_tokenizer())
        except LlmduelError as problem:
            cause = DoubtCause.BAD_VOCABULARY if problem is self._unusable else DoubtCause.FAILED
            return Tokenized(text, render, obstacle=Doubt(cause, failure=problem.failure))
        method = CountMethod.TOKENIZER if server.target.tokenizer else CountMethod.VOCABULARY
        return Tokenized(text, render, tokens, method, render is not None, kept, guessed=guessed)

    async def count(self, text: str) -> int:
        return await self._worker.count(await self._open_tokenizer(), text)

    async def count_each(self, texts: list[str]) -> list[int] | None:
        """Without BOS and EOS. None where there is only the count of a whole prompt."""
        with contextlib.suppress(LlmduelError):
            if not self.server.target.tokenizer and (counts := await self.server.count_each(texts)):
                return counts
            key = await self._open_tokenizer()
            added = await self._worker.count(key, "")
            return [max(0, await self._worker.count(key, text) - added) for text in texts]
        return None

    async def whole_render(self, prompt: Prompt) -> str | None:
        with contextlib.suppress(LlmduelError):
            return await self.server.whole_render(prompt)
        return None

    async def offset(self, text: str, tokens: int) -> int:
        return await self._worker.offset(await self._open_tokenizer(), text, tokens)

    async def _open_tokenizer(self) -> str:
        if source := self.server.target.tokenizer:
            await self._worker.open_source(source)
            return source
        if not (key := self.server.vocabulary_key):
            raise LlmduelError("This server has no tokenizer to count with; give one with --tokenizer")
        if self._unusable:
            raise self._unusable.with_traceback(None)
        own_engine = older_than(self.server.version, _FIRST_OLLAMA_ALL_ON_LLAMA_CPP)
        if own_engine:
            key += " on its own engine"
        if not await self._worker.open_cached(key):
            shown = await self.server.vocabulary()
            try:
                await self._worker.open_ollama(key, shown, own_engine)
            except LlmduelError as problem:
                self._unusable = problem
                raise
        return key


class Bounds(Struct, frozen=True):
    low: int
    guess: int
    high: int


def bounds(text: str) -> Bounds:
    """No common tokenizer joins words across a space, and none makes more than one token of a byte."""
    spaced, ideographs = re.subn(_IDEOGRAPHS, " ", _REPEATS.sub(r"\1", text))
    words = sum(max(1, len(word) // _LONGEST_MEAN_TOKEN) for word in spaced.split() if _HAS_WORD.search(word))
    low = max(0, int(_MARGIN * (words + ideographs / _LONGEST_MEAN_IDEOGRAPH_TOKEN)) - _SLACK_TOKENS)
    # Some gateways do not tokenize at all, and report a quarter of the characters.
    low = min(low, int(_MARGIN * len(text) / 4))
    size = len(text.encode())
    return Bounds(low, max(low, size // 4, 1), size + _ADDED_TOKENS)
