"""Counts prompts for one server, and keeps track of how well that server agrees with the counts."""

import asyncio
import secrets
import unicodedata
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from backends.engines.server import Server
from backends.engines.target import Target
from backends.model.observations import MOST_TEMPLATE_CHARS, PromptCount
from backends.model.reasons import CountMethod, Doubt, DoubtCause
from backends.model.requests import Message, Prompt, marked
from backends.prompts.builtin import TEST_TEXT, UNMARKED_TEST_TEXT
from backends.tokens.breakdown import USUAL_TOKENS_PER_MESSAGE, Breakdown, break_down
from backends.tokens.cut_location import locate_cut, with_losses
from backends.tokens.parts import certain_text, places, uses_tools, with_parts_replaced
from backends.tokens.prompt_tokenizer import PromptTokenizer, Tokenized, bounds
from backends.tokens.worker import TokenWorker

_NEAR = 0.05
# A tokenizer that came near on the test may still split other ASCII text its own way, but not by more than this.
_MARGIN = 0.15
_SLACK_TOKENS = 16
_MOST_IMAGE_TOKENS = 16_384
_MOST_PLACEHOLDER_TOKENS = 48
"""Of the text that stands for an image in a render."""
_MOST_TOOL_INSTRUCTION_TOKENS = 2000
_REMEMBERED_PROMPTS = 256

SendProbe = Callable[[Prompt], Awaitable[int | None]]
"""Sends a prompt for one token of reply, and gives the server's count of it."""


class _Agreement(Struct, frozen=True):
    near: bool = False
    doubt: Doubt | None = None
    """None when the counts were equal."""
    added: int = 0
    """What the template adds to a count that was made without it."""


class _Shape(NamedTuple):
    """The prompts for which one test speaks."""

    roles: tuple[str, ...]
    """What a template adds depends on them. Empty where the count includes the template."""
    has_marks: bool
    """A tokenizer that splits combining marks its own way can still be exact on text that has none."""


_UNTESTED = _Agreement(doubt=Doubt(DoubtCause.UNTESTED))


class PromptCounter:
    def __init__(self, server: Server, worker: TokenWorker, watching: bool = False) -> None:
        """In a watch no test prompt can be sent, so the app's own prompts are the test."""
        self._watching = watching
        self.prompt_tokenizer = PromptTokenizer(server, worker)
        self._agreements: dict[_Shape, _Agreement] = {}
        self._breakdowns: dict[Prompt, Breakdown] = {}
        self._opening_tokens = USUAL_TOKENS_PER_MESSAGE - 2
        """What the template adds, beyond its share for each message."""

    def serves(self, server: Server) -> bool:
        """Agreement holds only while all of this stays the same."""
        old, new = (
            (each.engine.name, each.version, each.model, each.vocabulary_key, each.api.name)
            for each in (self.prompt_tokenizer.server, server)
        )
        return old == new

    async def estimate(self, prompt: Prompt) -> PromptCount:
        """For a draft. Where the server cannot be asked for its template, the template's share is a guess."""
        tokenized = await self.prompt_tokenizer.tokenize(
            prompt, ask_server=self.prompt_tokenizer.server.renders_quietly
        )
        guess = 0 if tokenized.templated else self._opening_tokens + USUAL_TOKENS_PER_MESSAGE * len(prompt.messages)
        own_tokenizer = not self.prompt_tokenizer.server.target.tokenizer
        agreement = self._agreements.get(_shape(prompt, tokenized), _Agreement(own_tokenizer, _UNTESTED.doubt, guess))
        count = await _bounded(prompt, tokenized, agreement)
        # The server's own count of its own render leaves no room for doubt about a draft's fitting.
        return replace(count, low=count.tokens) if tokenized.templated and own_tokenizer else count

    async def count(
        self, given: Prompt, read: int | None, context: int | None, send_probe: SendProbe | None, marker: str = ""
    ) -> PromptCount:
        """`read` is the server's count of this prompt. A probe is sent only where it could settle a doubt."""
        prompt, tokenizer = marked(given, marker), self.prompt_tokenizer
        tokenized = await tokenizer.tokenize(prompt)
        agreement = await self._agreement(prompt, tokenized, read, context, send_probe)
        count = await _bounded(prompt, tokenized, agreement, read)
        kept = count.tokens
        if tokenized.render and tokenized.render.dropped:
            kept = tokenized.kept_tokens or bounds(tokenized.kept_text).guess
            count = replace(count, dropped=tokenized.render.dropped, kept_tokens=kept)
        sound = tokenized.method is CountMethod.VOCABULARY and not tokenized.guessed
        if self._watching and sound and not count.exact and read and context:
            # A sound count that is over the context length, and just the count that truncation leaves, are no chance.
            if kept > context and tokenizer.server.engine.truncation_rule(context, read, tokenizer.server.head_tokens):
                count = replace(count, low=max(count.low, context + 1))
        elif tokenized.templated and not (self._watching or tokenizer.server.renders_quietly or uses_tools(prompt)):
            bare = (await tokenizer.tokenize(prompt, ask_server=False)).tokens or count.tokens
            self._opening_tokens = count.tokens - bare - USUAL_TOKENS_PER_MESSAGE * len(prompt.messages)
        found = self._breakdowns.get(given)
        if found is None:
            found = await self._break_down(given, marker, tokenized, count.tokens, read)
            self._remember(given, found, counted=bool(tokenized.tokens))
        count = replace(count, parts=found.parts, omitted=found.omitted, tools_omitted=found.tools_omitted)
        if marker:
            count = replace(count, marker_tokens=max(0, count.tokens - found.tokens))
        if found.omitted or found.tools_omitted:
            tokens, high = count.tokens + found.omitted_tokens, count.high + 4 * found.omitted_tokens
            count = replace(count, kept_tokens=kept, tokens=tokens, high=high, exact=False)
        # Images and tools that no render shows would shift the place by an unknown amount.
        placeable = not prompt.images and (tokenized.render or not uses_tools(prompt))
        cut = None
        if placeable and read and read < kept:
            cut = await locate_cut(tokenizer, tokenized, kept, read, context)
        if cut or count.dropped:
            count = await asyncio.to_thread(with_losses, count, prompt, tokenized.kept_text, cut)
        template = await asyncio.to_thread(_template, prompt, tokenized, count, tokenizer.server.target)
        return replace(count, template=template)

    def _remember(self, given: Prompt, breakdown: Breakdown, counted: bool) -> None:
        if len(self._breakdowns) >= _REMEMBERED_PROMPTS:
            self._breakdowns.clear()
        # A count that failed may work in the next round.
        if counted and not self._watching:
            self._breakdowns[given] = breakdown

    async def _break_down(
        self, given: Prompt, marker: str, sent: Tokenized, tokens: int, read: int | None
    ) -> Breakdown:
        """Breaks down the prompt as the user gave it. `sent`, `tokens` and `read` are of it with the marker."""
        tokenized = await self.prompt_tokenizer.tokenize(given) if marker else sent
        if sent.tokens and tokenized.tokens:
            added = sent.tokens - tokenized.tokens
        else:
            added = bounds(marker).guess if marker else 0
        return await break_down(self.prompt_tokenizer, given, tokenized, tokens - added, read and read - added)

    async def _agreement(
        self,
        prompt: Prompt,
        tokenized: Tokenized,
        read: int | None,
        context: int | None,
        send_probe: SendProbe | None,
    ) -> _Agreement:
        shape, counted = _shape(prompt, tokenized), tokenized.kept_tokens or tokenized.tokens
        if counted and tokenized.obstacle:
            return _Agreement(near=True)
        if prompt.images or (uses_tools(prompt) and not tokenized.templated):
            # No test speaks for such a prompt, and its count says nothing of the tokenizer.
            own_count = tokenized.templated and not self.prompt_tokenizer.server.target.tokenizer
            return self._agreements.get(shape, _Agreement(own_count, _UNTESTED.doubt))
        if tokenized.templated and counted == read:
            self._note_equal_counts(prompt, shape)
            return _Agreement(near=True)
        # A watch has the model's own vocabulary and the server's own render to go by, and nothing else.
        trusted = self._watching and tokenized.templated and not self.prompt_tokenizer.server.target.tokenizer
        framing = (
            USUAL_TOKENS_PER_MESSAGE * (len(prompt.messages) + 1) if self._watching and not tokenized.templated else 0
        )
        untested = _Agreement(trusted, _UNTESTED.doubt, framing)
        if not (counted and read) or (tokenized.guessed and tokenized.templated):
            return self._agreements.get(shape, untested)
        if send_probe and shape not in self._agreements and (tested := await self._test(shape, context, send_probe)):
            self._agreements[shape] = tested
        known = self._agreements.get(shape, untested)
        expected = counted + known.added
        fits = expected < read or context is None or expected < context
        if not known.doubt and fits and 0 < abs(expected - read) <= expected * _MARGIN:
            # From here on, one token too many could be the count's fault, and not truncation.
            known = _Agreement(True, Doubt(DoubtCause.MISCOUNTED, expected, read), known.added)
            self._agreements |= dict.fromkeys((shape, _Shape(shape.roles, has_marks=True)), known)
        return known

    def _note_equal_counts(self, prompt: Prompt, shape: _Shape) -> None:
        """Notes the shapes for which this prompt speaks, if it is the test prompt or one of a watched app's."""
        is_test = TEST_TEXT in prompt.messages[-1].content
        if not (is_test or self._watching):
            return
        self._agreements.setdefault(_Shape(shape.roles, has_marks=False), _Agreement(near=True))
        if is_test or shape.has_marks:
            self._agreements.setdefault(_Shape(shape.roles, has_marks=True), _Agreement(near=True))

    async def _test(self, shape: _Shape, context: int | None, send_probe: SendProbe) -> _Agreement | None:
        added, text = 0, TEST_TEXT if shape.has_marks else UNMARKED_TEST_TEXT
        if shape.roles:
            # Without the template, its share is learned from one prompt and must hold on another.
            if not (first := await self._try(shape.roles, "Say yes.", context, send_probe)):
                return None
            added = max(0, first[1] - first[0])
        if not (counts := await self._try(shape.roles or ("user",), text, context and context - added, send_probe)):
            return None
        counted, read = counts[0] + added, counts[1]
        if read == counted:
            return _Agreement(near=True, added=added)
        # Another model's tokenizer can come near on one text by chance, and be far out on the next.
        near = abs(read - counted) <= read * _NEAR and not self.prompt_tokenizer.server.target.tokenizer
        return _Agreement(near, Doubt(DoubtCause.TEST_DIFFERED, counted, read), added)

    async def _try(
        self, roles: tuple[str, ...], text: str, room: int | None, send_probe: SendProbe
    ) -> tuple[int, int] | None:
        """The count of a prompt that fits, and the server's count of it."""
        while text:
            last = Message(roles[-1], f"{secrets.token_hex(2)} {text}")
            probe = Prompt((*(Message(role, "Yes.") for role in roles[:-1]), last))
            if (counted := (await self.prompt_tokenizer.tokenize(probe)).tokens) is None:
                break
            if room is None or counted * (1 + _MARGIN) < room:
                read = await send_probe(probe)
                return None if read is None else (counted, read)
            text = text[: len(text) // 2].rstrip()
        return None


def _template(prompt: Prompt, tokenized: Tokenized, count: PromptCount, target: Target) -> str | None:
    if tokenized.render is None:
        return None
    names = [*(message.role for message in prompt.messages), *("definition" for _ in prompt.tools)]
    found = zip(places(prompt, tokenized.text, count.omitted), names, strict=True)
    text = with_parts_replaced(tokenized.text, [(at, f"{{{name}}}") for at, name in found if at and at[0] < at[1]])
    return target.shown(text)[:MOST_TEMPLATE_CHARS]


def _shape(prompt: Prompt, tokenized: Tokenized) -> _Shape:
    has_marks = not tokenized.text.isascii() and any(
        unicodedata.category(char)[0] == "M" for char in set(tokenized.text)
    )
    return _Shape(() if tokenized.templated else tuple(message.role for message in prompt.messages), has_marks)


async def _bounded(prompt: Prompt, tokenized: Tokenized, agreement: _Agreement, read: int | None = None) -> PromptCount:
    if tokenized.guessed and (tokenized.kept_tokens or tokenized.tokens or 0) + agreement.added != read:
        # A wrong rule can pass any one test, and be far out on the next text.
        agreement = _Agreement(doubt=Doubt(DoubtCause.GUESSED), added=agreement.added)
    blind = await asyncio.to_thread(bounds, tokenized.text)
    tokens = (tokenized.tokens or blind.guess) + agreement.added
    low, high = min(blind.low, tokens), max(blind.high + agreement.added, tokens)
    if tokenized.tokens and agreement.near:
        spread = int(tokens * _MARGIN) + _SLACK_TOKENS
        if agreement.doubt:
            # Outside ASCII, rules that differ at all can differ by half, and only a token a byte is certain.
            spread += len(tokenized.text.encode()) - len(tokenized.text.encode("ascii", "ignore"))
        low, high = max(0, tokens - spread), tokens + spread
    doubt = tokenized.obstacle or agreement.doubt
    if uses_tools(prompt) and not (tokenized.templated or tokenized.render):
        # A template may leave them all out, or indent them and add instructions.
        low = min(low, (await asyncio.to_thread(bounds, certain_text(prompt))).low)
        high, doubt = 2 * blind.high + _MOST_TOOL_INSTRUCTION_TOKENS, Doubt(DoubtCause.TOOLS_UNSEEN)
    if images := len(prompt.images):
        low, high = max(0, low - images * _MOST_PLACEHOLDER_TOKENS), high + images * _MOST_IMAGE_TOKENS
        doubt = Doubt(DoubtCause.IMAGES)
    return PromptCount(tokens, low, high, tokenized.method, exact=not doubt, doubt=doubt)
