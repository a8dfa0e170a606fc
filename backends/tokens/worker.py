"""Tokenizes in a process of its own: building a vocabulary holds the GIL for long enough to freeze a screen."""

import asyncio
import sys

import msgspec

from backends.model.errors import Failure
from backends.system.ipc import Child, pack, payloads, private_output
from backends.tokens.tokenizer import Tokenizer, TokenizerError


class _Request(msgspec.Struct, tag=True):
    key: str


class _OpenCached(_Request):
    pass


class _OpenOllama(_Request):
    shown: bytes
    own_engine: bool


class _OpenSource(_Request):
    pass


class _Guessed(_Request):
    pass


class _Count(_Request):
    text: str


class _Offset(_Request):
    text: str
    tokens: int


class _Response(msgspec.Struct):
    number: int = 0
    failure: Failure | None = None


class TokenWorker:
    """The parent's end. A tokenizer is opened under a key, which two sides with one vocabulary share."""

    def __init__(self) -> None:
        self._child: Child | None = None
        self._turn = asyncio.Lock()

    async def open_cached(self, key: str) -> bool:
        return bool(await self._ask(_OpenCached(key)))

    async def open_ollama(self, key: str, shown: bytes, own_engine: bool) -> None:
        await self._ask(_OpenOllama(key, shown, own_engine))

    async def open_source(self, source: str) -> None:
        await self._ask(_OpenSource(source))

    async def guessed(self, key: str) -> bool:
        return bool(await self._ask(_Guessed(key)))

    async def count(self, key: str, text: str) -> int:
        return await self._ask(_Count(key, text))

    async def offset(self, key: str, text: str, tokens: int) -> int:
        return await self._ask(_Offset(key, text, tokens))

    async def idle(self) -> None:
        """Waits for work that was given up on, which would otherwise take a core from a run."""
        async with self._turn:
            pass

    async def stop(self) -> None:
        if self._child:
            await self._child.stop()

    async def _ask(self, request: _Request) -> int:
        # Shielded, because an answer left in the pipe by a cancelled question would be taken for the next one's.
        answer = await asyncio.shield(self._exchange(request))
        if failure := answer.failure:
            raise TokenizerError(failure.summary, failure.advice, failure.detail)
        return answer.number

    async def _exchange(self, request: _Request) -> _Response:
        async with self._turn:
            self._child = self._child or await Child.start("backends.tokens.worker")
            self._child.send(request)
            if (payload := await self._child.receive()) is None:
                self._child = None
                advice = "Try again, or try another --tokenizer."
                return _Response(failure=Failure("The tokenizing process ended.", advice))
            return msgspec.msgpack.decode(payload, type=_Response)


def _serve(request: _Request, tokenizers: dict[str, Tokenizer]) -> int:
    from backends.tokens import sources

    if isinstance(request, _Guessed):
        return tokenizers[request.key].guessed
    if isinstance(request, _Count):
        return tokenizers[request.key].count(request.text)
    if isinstance(request, _Offset):
        return tokenizers[request.key].offset(request.text, request.tokens)
    if request.key not in tokenizers:
        if isinstance(request, _OpenOllama):
            tokenizers[request.key] = sources.from_ollama(request.shown, request.key, request.own_engine)
        elif isinstance(request, _OpenSource):
            tokenizers[request.key] = sources.from_source(request.key)
        elif cached := sources.from_cache(request.key):
            tokenizers[request.key] = cached
    return request.key in tokenizers


def main() -> None:
    answers = private_output()
    decoder = msgspec.msgpack.Decoder(_OpenCached | _OpenOllama | _OpenSource | _Guessed | _Count | _Offset)
    tokenizers: dict[str, Tokenizer] = {}
    for payload in payloads(sys.stdin.buffer):
        try:
            answer = _Response(int(_serve(decoder.decode(payload), tokenizers)))
        except TokenizerError as error:
            answer = _Response(failure=error.failure)
        answers.write(pack(answer))
        answers.flush()


if __name__ == "__main__":
    main()
