"""Works out which parts of a prompt were lost, from the server's render and its truncation rule."""

from msgspec.structs import replace

from backends.model.errors import LlmduelError
from backends.model.observations import PromptCount
from backends.model.requests import Prompt, TextSpan
from backends.tokens.parts import Place, part_texts, places
from backends.tokens.prompt_tokenizer import PromptTokenizer, Tokenized


async def locate_cut(
    prompt_tokenizer: PromptTokenizer, tokenized: Tokenized, tokens: int, read: int, context: int | None
) -> Place | None:
    """`tokens` is the prompt's length after any messages were dropped. None where no known rule gives `read`."""
    server, text = prompt_tokenizer.server, tokenized.kept_text
    if not server.engine.truncation_rule(context, read, server.head_tokens):
        return None
    try:
        head = server.head_tokens + await prompt_tokenizer.count("")
        # Counted from the end, which also holds where the text lacks the template's opening.
        lost_until = await prompt_tokenizer.count(text) - (read - head)
        start = await prompt_tokenizer.offset(text, head) if tokenized.render else 0
        return start, await prompt_tokenizer.offset(text, lost_until)
    except LlmduelError:
        return 0, len(text) * (tokens - read) // tokens


def with_losses(count: PromptCount, prompt: Prompt, text: str, cut: Place | None) -> PromptCount:
    """`text` is what was left after any messages were dropped, and `cut` is the truncated range of it."""
    found = places(prompt, text, (*count.dropped, *count.omitted))
    tools = range(len(prompt.messages), len(found))
    # Some templates put the tools into one message, and they go when it does.
    if count.dropped and not any(found[index] for index in tools):
        count = replace(count, tools_dropped=any(not count.parts[index].unseen for index in tools))
    spans = []
    partly: list[int] = []
    wholly: list[int] = []
    for index, (place, own_text) in enumerate(zip(found, part_texts(prompt), strict=True)):
        if not (cut and place and own_text):
            continue
        first, last = max(cut[0], place[0]), min(cut[1], place[1])
        if first >= last:
            continue
        if (first, last) == place:
            wholly.append(index)
        else:
            partly.append(index)
        if index in tools:
            continue
        content = prompt.messages[index].content
        indent = len(content) - len(content.lstrip())
        # A text that the template has escaped, or followed with calls, is longer in the render.
        if core := content.strip():
            begins = text.startswith(core, place[0])
            start, end = first - place[0], min(last - place[0], len(core))
            if (first, last) == place or (begins and start < end):
                spans.append(TextSpan(index, indent + start, indent + (end if begins else len(core))))
    return replace(count, cut=tuple(spans), partly_cut=tuple(partly), wholly_cut=tuple(wholly))
