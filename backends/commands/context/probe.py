"""`llmduel context` for one side: how long a prompt it reads, what it does past that, and what its model recalls."""

import asyncio
import secrets
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from backends.commands.context import ContextProbing
from backends.commands.context.search import ContextSearch, Scale
from backends.duel.comparison import Job
from backends.duel.plan import Plan, new_marker
from backends.duel.rounds import RoundScheduler
from backends.duel.runner import Runner
from backends.duel.server_session import ServerSession
from backends.engines.server import Server
from backends.model.errors import BackendError
from backends.model.events import ContextProbed, Emit, now
from backends.model.observations import ContextReport, Needle
from backends.model.reasons import NoLimitCause
from backends.model.requests import Message, Prompt, user_prompt
from backends.prompts.builtin import filler, needle_in, padding
from backends.protocols.ollama import GENERATE

_SHORT_WORDS, _LONG_WORDS = 8, 24
_PAST, _WITHIN = 1.5, 0.9
"""The lengths to try, as shares of the limit."""
_TURNS = 7
_CONTROL_SENTENCES = 4
_ANSWER_TOKENS = 48
_PLACES: dict[Literal["start", "middle", "end"], float] = {"start": 0, "middle": 0.5, "end": 1}
_BLIND_TOKENS = 4096
"""The document's length where neither counts nor a context length give one."""
_TOKENS_PER_SENTENCE = 12
_REFUSING_STATUSES = (400, 413, 422)


class _Response(Struct, frozen=True):
    read: int | None = None
    text: str = ""
    refused: bool = False
    refused_at: int | None = None


class ContextProbe:
    def __init__(self, session: ServerSession, runner: Runner, emit: Emit, ceiling: int) -> None:
        self._session = session
        self._runner = runner
        self._emit = emit
        self._ceiling = ceiling
        self._found = ContextReport()
        self._seed = secrets.randbits(32)
        self._counts_only_uncached = False
        self._cut_confirmed = False

    async def run(self) -> None:
        if (server := self._session.server) is None:
            self._note(failure=self._session.failure)
            return
        try:
            await self._find_limit(server)
        except BackendError as error:
            self._note(failure=error.failure)

    async def _find_limit(self, server: Server) -> None:
        scale = await self._find_scale(server)
        if scale is None:
            self._note(remark=NoLimitCause.NO_COUNTS)
            await self._ask_for_codes(min(self._ceiling, int((server.context or _BLIND_TOKENS) * _PAST)))
            return
        search = ContextSearch(scale, server.context, self._ceiling)
        while (words := search.next_words()) is not None:
            tokens = search.scale.tokens(words)
            answer = await self._ask_padded(words, f"{tokens:,} tokens")
            if answer.read and not search.scale.tracks(words, answer.read) and not self._cache_ruled_out(server):
                answer = await self._ask_afresh(words, answer)
            if answer.read is None and not answer.refused:
                raise BackendError("The server stopped reporting its prompt count.", "Run it again.")
            search.tell(words, answer.read, answer.refused_at)
            self._note(longest_read=search.longest_tokens)
        if (limit := search.limit) is None:
            self._note(remark=NoLimitCause.NOT_REACHED, longest_read=search.longest_tokens)
            await self._ask_for_codes(int(search.longest_tokens * _WITHIN))
            return
        self._note(limit=limit)
        await self._go_past(server, search.scale, int(limit * _PAST))
        await self._ask_for_codes(int(limit * (_WITHIN if self._found.long_message == "refuses" else _PAST)))

    async def _find_scale(self, server: Server) -> Scale | None:
        first = await self._ask_padded(_SHORT_WORDS, "a short prompt", may_refuse=False)
        await self._session.publish_state(server)
        if first.read is None:
            return None
        # All prompts share their opening, so that a cache makes the search quick, unless it spoils the counts.
        again = await self._ask_padded(_SHORT_WORDS, "the same again", may_refuse=False)
        if again.read != first.read:
            self._counts_only_uncached = True
            first = await self._ask_padded(_SHORT_WORDS, "a new short prompt", may_refuse=False)
        longer = await self._ask_padded(_LONG_WORDS, "a longer one", may_refuse=False)
        if first.read is None or longer.read is None or longer.read <= first.read:
            return None
        self._note(longest_read=longer.read)
        return Scale((_SHORT_WORDS, first.read), (_LONG_WORDS, longer.read))

    def _cache_ruled_out(self, server: Server) -> bool:
        return server.engine.truncates_only_at_limit or self._counts_only_uncached or self._cut_confirmed

    async def _ask_afresh(self, words: int, low: _Response) -> _Response:
        """Asks again with new text: a cache that works in blocks can lower the count of a long prompt alone."""
        self._seed += 1
        answer = await self._ask_padded(words, "the same length, with new text")
        self._cut_confirmed = answer.read == low.read
        self._counts_only_uncached = not self._cut_confirmed
        return answer

    async def _go_past(self, server: Server, scale: Scale, tokens: int) -> None:
        words = scale.words(tokens)
        single = await self._ask_padded(words, f"one message of {tokens:,} tokens")
        if single.read is not None and scale.tracks(words, single.read):
            self._note(limit=None, remark=NoLimitCause.UNSTEADY)
            return
        self._note(long_message="refuses" if single.refused else "cuts", kept=single.read)
        if server.api is GENERATE:
            return
        turns = [
            Message("assistant" if n % 2 else "user", padding(words // _TURNS, self._seed + 1000 + n))
            for n in range(_TURNS)
        ]
        chat = await self._ask(Prompt(tuple(turns)), f"{_TURNS} messages of {tokens:,} tokens in all")
        if chat.refused:
            self._note(long_conversation="refuses")
        elif chat.read and chat.read < words // _TURNS * _TURNS * scale.per_word:
            self._note(long_conversation="cuts" if chat.read == single.read else "drops")

    async def _ask_for_codes(self, tokens: int) -> None:
        controls = {place: await self._ask_for_code(place, _CONTROL_SENTENCES) for place in _PLACES}
        # A second short document gives the tokens in a sentence, for this model.
        _, short = controls["end"]
        per_sentence = float(_TOKENS_PER_SENTENCE)
        longer = await self._ask(user_prompt(self._document(3 * _CONTROL_SENTENCES, 1, "10000")), "a short document")
        if short and longer.read and longer.read > short:
            per_sentence = (longer.read - short) / (2 * _CONTROL_SENTENCES)
        sentences = _CONTROL_SENTENCES + max(0, int((tokens - _ANSWER_TOKENS - (short or 0)) / per_sentence))
        length = round((short or 0) + (sentences - _CONTROL_SENTENCES) * per_sentence)
        for place, (passed, _) in controls.items():
            # A model that misses the code in a short document can tell nothing about a long one.
            found, read = await self._ask_for_code(place, sentences) if passed else (None, None)
            needle = Needle(place, bool(passed), found, length, read, self._kept(_PLACES[place], length, read))
            self._note(needles=(*self._found.needles, needle))

    async def _ask_for_code(
        self, place: Literal["start", "middle", "end"], sentences: int
    ) -> tuple[bool | None, int | None]:
        """Whether the model gave back a code at this place (None for a refusal), and the server's prompt count."""
        code = str(10_000 + secrets.randbelow(90_000))
        document = self._document(sentences, _PLACES[place], code)
        what = f"a code at the {place} of {sentences:,} sentences"
        answer = await self._ask(user_prompt(document), what, max_tokens=_ANSWER_TOKENS)
        found = None if answer.refused else code in answer.text.replace(",", "")
        return found, answer.read

    def _document(self, sentences: int, place: float, code: str) -> str:
        marker = new_marker() if self._counts_only_uncached else ""
        return marker + needle_in(filler(sentences), place, code)

    def _kept(self, place: float, length: int, read: int | None) -> bool | None:
        """Whether the server read the code at this share of a document's length. None where that cannot be told."""
        found, server = self._found, self._session.server
        if read is None or found.longest_read is None:
            return None
        if length <= found.longest_read:
            # An engine that is not known may count a prompt first, and truncate it afterwards.
            return True if found.limit or (server and server.engine.truncates_only_at_limit) else None
        if server and server.engine.truncation_rule(found.limit, read):
            return place > 1 - read / length
        return None

    async def _ask_padded(self, words: int, what: str, may_refuse: bool = True) -> _Response:
        if self._counts_only_uncached:
            self._seed += 1
        return await self._ask(user_prompt(padding(words, self._seed)), what, may_refuse=may_refuse)

    async def _ask(self, prompt: Prompt, what: str, max_tokens: int = 1, may_refuse: bool = True) -> _Response:
        self._note(doing=what)
        ended, text = await self._runner.probe(self._session, prompt, max_tokens)
        # A KV cache that other clients have filled says nothing of the limit.
        too_long = not ended.refusal.cache_full if ended.refusal else ended.http_status in _REFUSING_STATUSES
        refused = may_refuse and too_long
        if ended.failure and ended.status != "empty" and not refused:
            raise BackendError(f"On {what}: {ended.failure.summary}", ended.failure.advice, ended.failure.detail)
        if refused:
            read, result = None, "refused"
        else:
            read = ended.usage.prompt_tokens
            result = f"read {read:,}" if read else "no count"
        self._note(done=f"{what}: {result}", requests=self._found.requests + 1)
        return _Response(read, text, refused, ended.refusal.context if ended.refusal else None)

    def _note(self, doing: str = "", done: str = "", **found: Any) -> None:
        self._found = replace(self._found, **found)
        self._emit(ContextProbed(now(), self._session.side, self._found, doing, done))


def context_job(ceiling: int) -> Job:
    class Scheduler(RoundScheduler):
        async def play(self, skip_cooling: asyncio.Event) -> None:
            for session in self._sessions:
                await ContextProbe(session, self._runner, self._emit, ceiling).run()

    plan = Plan(rounds=0, step=ContextProbing())
    return lambda controller: controller.compare(plan, scheduler=Scheduler)
