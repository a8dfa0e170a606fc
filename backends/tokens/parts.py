"""The parts of a prompt, which are its messages and then its tools: their text, and their places in a render."""

import json
import re
from collections.abc import Iterator

from msgspec.structs import replace

from backends.model.requests import Message, Messages, Prompt, Tool

Place = tuple[int, int]

_PHRASE = re.compile(r"\b[A-Za-z0-9][A-Za-z0-9 ]{5,60}")
_WORD = re.compile(r"(?<!\\)\w+")
_CLOSING = re.compile(r"[\"'\]}).; ]*")
_THINKING = re.compile(r"\A.*</think>", re.DOTALL)
_SAMPLED_CHARS = 2000
_LONGEST_GAP = 80
"""Between two words of a call or a schema, however a template spells it."""


def content(message: Message) -> str:
    """Many templates trim each message, and leave out earlier reasoning."""
    return (_THINKING.sub("", message.content) if message.role == "assistant" else message.content).strip()


def certain_text(prompt: Prompt) -> str:
    """What any chat template passes on. Some have no place for tools, calls or results."""
    return "\n".join(content(message) for message in prompt.messages if message.role != "tool")


def part_texts(prompt: Prompt) -> list[str]:
    """As most templates spell them."""
    messages = (content(m) + "".join(f"{call.name} {call.arguments}" for call in m.tool_calls) for m in prompt.messages)
    return [*messages, *map(_definition, prompt.tools)]


def _definition(tool: Tool) -> str:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters or {}}
    return json.dumps({"type": "function", "function": function}, ensure_ascii=False)


def uses_tools(prompt: Prompt) -> bool:
    return bool(prompt.tools) or any(message.tool_calls or message.role == "tool" for message in prompt.messages)


def omitted_messages(messages: Messages, render: str) -> tuple[int, ...]:
    """Those of which a render holds no trace. A template may escape or trim a text, so plain phrases are looked for.

    Earlier replies are not judged: templates leave out their reasoning on purpose.
    """
    omitted = []
    for index, message in enumerate(messages):
        phrases = _phrases(message.content)
        if message.role != "assistant" and phrases and not any(phrase in render for phrase in phrases):
            omitted.append(index)
    return tuple(omitted)


def shows_tools(tools: tuple[Tool, ...], render: str, render_without: str) -> bool:
    """Whether offering the tools puts a name or a description into the render. Calls and results name tools too."""
    with_them, without = _letters(render), _letters(render_without)
    traces = (_letters(trace) for tool in tools for trace in (tool.name, *_phrases(tool.description)[:1]))
    return any(with_them.count(trace) > without.count(trace) for trace in traces)


def _letters(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).lower()


def _phrases(text: str) -> list[str]:
    return [phrase.strip() for phrase in _PHRASE.findall(text[:_SAMPLED_CHARS])]


def places(prompt: Prompt, render: str, absent: tuple[int, ...] = ()) -> list[Place | None]:
    """None for a part that is not found. `absent` are the messages that the render is known to lack."""
    found: list[Place | None] = [None] * len(prompt.messages)
    limit, skipped = len(render), set(absent)
    # From the end, because a template may move a system message but not the last one.
    for index, message in reversed(list(enumerate(prompt.messages))):
        if index in skipped:
            continue
        if place := _message_place(message, render, limit):
            limit = place[0]
        elif message.role == "system":
            place = _message_place(message, render, len(render))
        found[index] = place
    if not prompt.tools:
        return found
    outside = with_parts_replaced(render, [(place, "\0" * (place[1] - place[0])) for place in found if place])
    return [*found, *_tool_places(prompt.tools, outside)]


def with_parts_replaced(render: str, replacements: list[tuple[Place, str]]) -> str:
    pieces, done = [], 0
    for (start, end), text in sorted(replacements):
        if start >= done:
            pieces += [render[done:start], text]
            done = end
    return "".join(pieces) + render[done:]


def _message_place(message: Message, render: str, limit: int) -> Place | None:
    if message.tool_calls:
        start = limit
        for call in reversed(message.tool_calls):
            if (start := render.rfind(call.name, 0, start)) < 0:
                return None
        end = _end_of_words(" ".join(f"{c.name} {c.arguments}" for c in message.tool_calls), render, start, limit)
        said = _message_place(replace(message, tool_calls=()), render, start)
        return said[0] if said and start - said[1] <= _LONGEST_GAP else start, end
    text = content(message)
    escaped = (json.dumps(text, ensure_ascii=False)[1:-1], json.dumps(text)[1:-1])
    rejoined = (between.join(message.texts).strip() for between in ("", "\n\n"))
    for spelling in dict.fromkeys((message.content.strip(), text, *rejoined, *escaped)):
        if (start := render.rfind(spelling, 0, limit)) >= 0:
            return start, start + len(spelling)
    return None


def _tool_places(tools: tuple[Tool, ...], render: str) -> Iterator[Place | None]:
    """Each runs up to the next, so that it has the punctuation which a template puts around one tool."""
    starts: list[int | None] = []
    cursor = 0
    for tool in tools:
        phrase = next(iter(_phrases(tool.description)), "")
        # A phrase can recur in the tool before, and a name can be a common word, so each is looked for by the other.
        pair = re.compile(rf"{re.escape(tool.name)}\W.{{0,{_LONGEST_GAP}}}?(?={re.escape(phrase)})", re.DOTALL)
        both = pair.search(render, cursor)
        described = render.find(phrase, both.end() if both else cursor) if phrase else -1
        near = max(cursor, described - len(tool.name) - _LONGEST_GAP)
        named = re.compile(rf"(?<!\w){re.escape(tool.name)}(?!\w)").search(render, near)
        anchors = [place for place in (named.start() if named else -1, described) if place >= 0]
        starts.append(min(anchors, default=None))
        cursor = max(cursor, min(anchors, default=0) + len(tool.name), described + len(phrase))
    for tool, start, following in zip(tools, starts, [*starts[1:], None], strict=True):
        if start is None:
            yield None
            continue
        limit = len(render) if (message := render.find("\0", start)) < 0 else message
        words = f"{tool.name} {tool.description} {json.dumps(tool.parameters or {}, ensure_ascii=False)}"
        yield start, min(following, limit) if following else _end_of_words(words, render, start, limit)


def _end_of_words(text: str, render: str, start: int, limit: int) -> int:
    """Where a respelled copy of the text ends. Words that were left out or moved are passed over."""
    end = start
    for word in _WORD.findall(text):
        if (place := render.find(word, end, min(limit, end + _LONGEST_GAP + len(word)))) >= 0:
            end = place + len(word)
    closing = _CLOSING.match(render, end, limit)
    return closing.end() if closing else end
