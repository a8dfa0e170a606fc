"""How many of a prompt's tokens each part takes. It costs three requests at most, however many parts there are."""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from backends.model.observations import PartCount
from backends.model.requests import Prompt
from backends.tokens.parts import omitted_messages, part_texts, places, shows_tools
from backends.tokens.prompt_tokenizer import PromptTokenizer, Tokenized

USUAL_TOKENS_PER_MESSAGE = 5
_USUAL_BYTES_PER_TOKEN = 4


class Breakdown(Struct, frozen=True):
    tokens: int
    """Of the whole."""
    parts: tuple[PartCount, ...]
    omitted: tuple[int, ...]
    tools_omitted: bool
    omitted_tokens: int
    """What the template would add, if it had a place for everything."""


async def break_down(
    tokenizer: PromptTokenizer, prompt: Prompt, tokenized: Tokenized, tokens: int, read: int | None
) -> Breakdown:
    """`tokens` is the count of the whole."""
    render, texts = tokenized.render, part_texts(prompt)
    omitted = omitted_messages(prompt.messages, render.text) if render else ()
    tools_omitted = await _tools_omitted(tokenizer, prompt, tokenized, read)
    left_out = {*omitted, *(range(len(prompt.messages), len(texts)) if tools_omitted else ())}
    placed = set()
    if render:
        for index, place in enumerate(await asyncio.to_thread(places, prompt, render.text, omitted)):
            if place and index not in left_out:
                texts[index] = render.text[place[0] : place[1]]
                placed.add(index)
    counts = await tokenizer.count_each(texts) if tokenized.tokens else None
    sizes = counts or [-(-len(text.encode()) // _USUAL_BYTES_PER_TOKEN) for text in texts]
    sure = placed if counts and not tokenized.guessed else set()
    # The estimates are fitted into what the whole leaves for them.
    unsure = [index for index in range(len(texts)) if index not in sure and index not in left_out]
    framing = min(USUAL_TOKENS_PER_MESSAGE * len(prompt.messages), tokens // 2) if tokenized.templated else 0
    room = max(0, tokens - framing - sum(sizes[index] for index in sure))
    if (wanted := sum(sizes[index] for index in unsure)) > room or (wanted and not counts and not render):
        for index in unsure:
            sizes[index] = sizes[index] * room // wanted
    parts = (
        PartCount(size, estimated=index not in sure, unseen=bool(render) and index not in placed)
        for index, size in enumerate(sizes)
    )
    return Breakdown(tokens, tuple(parts), omitted, tools_omitted, sum(sizes[index] for index in left_out))


async def _tools_omitted(tokenizer: PromptTokenizer, prompt: Prompt, tokenized: Tokenized, read: int | None) -> bool:
    """Told from the same prompt without its tools, which holds however a template spells them."""
    if not prompt.tools or prompt.tool_choice == "none" or not tokenizer.server.sends_tools(prompt):
        return False
    # A count route may pass over tools that the model is given, so the server's own count must agree.
    if not (tokenized.render or (tokenized.templated and tokenized.tokens == read)):
        return False
    without = replace(prompt, tools=(), tool_choice="")
    if not tokenized.render:
        return (await tokenizer.tokenize(without)).tokens == tokenized.tokens
    bare = await tokenizer.whole_render(without)
    return bare is not None and not await asyncio.to_thread(shows_tools, prompt.tools, tokenized.text, bare)
