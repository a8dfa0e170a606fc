"""Gets a prompt's templated text and its length, by the best means that a server allows."""

from dataclasses import dataclass

from backends.clients.server import Render, Server
from backends.engines import older_than
from backends.errors import Problem
from backends.events import Messages
from backends.tokens.bounds import certain_text
from backends.tokens.worker import TokenWorker

_FIRST_OLLAMA_ALL_ON_LLAMA_CPP = (0, 30, 0)


@dataclass(frozen=True)
class Tally:
    text: str
    render: Render | None
    tokens: int | None = None
    method: str = "the text's length"
    templated: bool = False
    kept_tokens: int | None = None
    """Without the messages that the server drops, where it drops any."""
    obstacle: str = ""
    """Why there are no tokens, or why they cannot be exact."""
    guessed: bool = False
    """The tokenizer's rule for splitting text is a guess."""

    @property
    def kept_text(self) -> str:
        return (self.render and self.render.kept_text) or self.text


class Tallier:
    def __init__(self, server: Server, worker: TokenWorker) -> None:
        self.server = server
        self._worker = worker
        self._unusable = ""

    async def tally(self, messages: Messages, ask_server: bool = True) -> Tally:
        server, render, text = self.server, None, certain_text(messages)
        try:
            if ask_server and (render := await server.render(messages)):
                text = render.text
            if ask_server and not server.target.tokenizer and (tokens := await server.count(messages, render)):
                return Tally(text, render, tokens, "the server's tokenize route", True, obstacle=server.count_flaw)
            if not (tokens := await self.count(text)):
                raise Problem("The tokenizer made nothing of this prompt")
            kept = await self.count(render.kept_text) if render and render.kept_text else None
            guessed = await self._worker.guessed(await self._open_tokenizer())
        except Problem as problem:
            return Tally(text, render, obstacle=problem.message.rstrip("."))
        method = "--tokenizer" if server.target.tokenizer else "the model's vocabulary"
        return Tally(text, render, tokens, method, render is not None, kept, guessed=guessed)

    async def count(self, text: str) -> int:
        return await self._worker.count(await self._open_tokenizer(), text)

    async def offset(self, text: str, tokens: int) -> int:
        return await self._worker.offset(await self._open_tokenizer(), text, tokens)

    async def _open_tokenizer(self) -> str:
        if source := self.server.target.tokenizer:
            await self._worker.open_source(source)
            return source
        if not (key := self.server.vocabulary_key):
            raise Problem("This server has no tokenizer to count with; give one with --tokenizer")
        if self._unusable:
            raise Problem(self._unusable)
        own_engine = older_than(self.server.version, _FIRST_OLLAMA_ALL_ON_LLAMA_CPP)
        key += " on its own engine" * own_engine
        if not await self._worker.open_cached(key):
            shown = await self.server.vocabulary()
            try:
                await self._worker.open_ollama(key, shown, own_engine)
            except Problem as problem:
                self._unusable = f"{problem.message.rstrip('.')}; give a tokenizer with --tokenizer"
                raise Problem(self._unusable) from None
        return key
