"""Works out which characters of a prompt were truncated, from the server's truncation rule."""

import re
from collections.abc import Iterator

from backends.model.errors import LlmduelError
from backends.model.requests import Messages, TextSpan
from backends.tokens.prompt_tokenizer import PromptTokenizer, Tokenized

_PHRASE = re.compile(r"\b[A-Za-z0-9][A-Za-z0-9 ]{5,60}")
_SAMPLED_CHARS = 2000


async def locate_cut(
    prompt_tokenizer: PromptTokenizer,
    messages: Messages,
    tokenized: Tokenized,
    tokens: int,
    read: int,
    context: int | None,
) -> tuple[TextSpan, ...]:
    """`tokens` is the prompt's length after any messages were dropped. Empty where no known rule gives `read`."""
    server, text = prompt_tokenizer.server, tokenized.kept_text
    if not server.engine.truncation_rule(context, read, server.head_tokens):
        return ()
    try:
        head = server.head_tokens + await prompt_tokenizer.count("")
        # Counted from the end, which also holds where the text lacks the template's opening.
        lost_until = await prompt_tokenizer.count(text) - (read - head)
        start = await prompt_tokenizer.offset(text, head) if tokenized.render else 0
        end = await prompt_tokenizer.offset(text, lost_until)
    except LlmduelError:
        start, end = 0, len(text) * (tokens - read) // tokens
    return tuple(spans(messages, tokenized.render.dropped if tokenized.render else (), text, start, end))


def omitted_messages(messages: Messages, render: str) -> tuple[int, ...]:
    """Those of which a render holds no trace. A template may escape or trim a text, so plain phrases are looked for.

    Earlier replies are not judged: templates leave out their reasoning on purpose.
    """
    omitted = []
    for index, message in enumerate(messages):
        phrases = [phrase.strip() for phrase in _PHRASE.findall(message.content[:_SAMPLED_CHARS])]
        if message.role != "assistant" and phrases and not any(phrase in render for phrase in phrases):
            omitted.append(index)
    return tuple(omitted)


def spans(messages: Messages, dropped: tuple[int, ...], text: str, start: int, end: int) -> Iterator[TextSpan]:
    """The parts of the messages that lie between two positions of their rendered text.

    The text is searched from its end, because a template may move a system message but not the last one.
    """
    limit, found = len(text), []
    for index, message in reversed(list(enumerate(messages))):
        if index in dropped or not (core := message.content.strip()):
            continue
        place = text.rfind(core, 0, limit)
        if place < 0 and (place := text.find(core)) < 0:
            continue
        limit, indent = place, message.content.index(core)
        first, last = max(start, place) - place, min(end, place + len(core)) - place
        if first < last:
            found.append(TextSpan(index, indent + first, indent + last))
    return reversed(found)
