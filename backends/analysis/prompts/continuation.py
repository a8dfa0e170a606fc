"""Which earlier request a request continues, and where the app changed its text.

Equal starts prove little, as chats share a system prompt. A request that differs early on continues another only if
it holds that one's end: its last message, or its reply. A request that continues none may still open with another's
instructions, changed, as when each command to an assistant is a chat of its own.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice

import msgspec
from msgspec import Struct

from backends.analysis.prompts.cache_use import Change, ChangeKind
from backends.model.requests import Message, Prompt, ToolCall, shared_start

_TEMPLATE_CHARS = 20
"""A template's tokens around one message weigh about as much as this much text."""
_TELLING_CHARS = 48
"""Chats can share less by chance, as in "continue" and "Done."."""
_UNIQUE_REPLY_CHARS = 256
"""Chats can share a shorter reply, such as a greeting or a refusal."""
_SAME_INSTRUCTIONS_CHARS = 80
_NEARLY_SAME, _SAME_INSTRUCTIONS_SHARE = 0.8, 0.6
_MOST_PLACES, _MOST_VERSIONS = 8, 8
_LEAST_REPEATED_CHARS = 256
_SENTENCES = re.compile(r"\n|(?<=[.!?]) ")
_AROUND_CHARS, _QUOTED_CHARS = 60, 200
_CLOCK = re.compile(r"(?:\d{4}-\d\d-\d\d[T ])?\d\d?:[0-5]\d(?::[0-5]\d(?:\.\d+)?)?")
_CLOCK_CHARS = 32
_TOOLS = "\0tools"
"""The role of the block that holds the tools."""


class Block(Struct, frozen=True):
    """A message, or all the tools."""

    role: str
    text: str
    reasoning: str = ""

    @property
    def size(self) -> int:
        return len(self.text) + len(self.reasoning) + _TEMPLATE_CHARS


def reply_key(text: str, calls: Iterable[ToolCall]) -> int:
    """A hash of a reply that survives what apps do to it: trimming it, dropping its reasoning, respacing JSON."""
    return hash((text.rpartition("</think>")[2].strip(), *(call.name for call in calls)))


def _block(message: Message) -> Block:
    calls = (f"\n{call.name} {call.arguments}" for call in message.tool_calls)
    images = (f"\n[image of {len(image.data):,} characters {image.data[-16:]}{image.url}]" for image in message.images)
    return Block(message.role, "".join((message.content, *calls, *images)), message.reasoning)


class Outline:
    """A prompt as blocks. Block 0 is the tools, even if there are none, so message n is block n + 1."""

    def __init__(self, prompt: Prompt) -> None:
        self._messages = prompt.messages
        tools = (msgspec.json.encode((tool.name, tool.description, tool.parameters)).decode() for tool in prompt.tools)
        self.blocks = (Block(_TOOLS, "\n".join(tools)), *map(_block, prompt.messages))
        self.keys = tuple(map(hash, self.blocks))
        self.size = self.size_to(len(self.blocks))
        roles = [block.role for block in self.blocks]
        self.opening = next((n for n, role in enumerate(roles) if role not in (_TOOLS, "system")), len(roles))
        """How many blocks are tools and system prompt."""
        self.last_answer = max((n for n, role in enumerate(roles) if role == "assistant"), default=0)

    def __len__(self) -> int:
        return len(self.blocks)

    def size_to(self, end: int) -> int:
        return sum(block.size for block in self.blocks[:end])

    @cached_property
    def places(self) -> dict[int, list[int]]:
        return _places(enumerate(self.keys))

    @cached_property
    def answers(self) -> dict[int, list[int]]:
        messages = ((n, each) for n, each in enumerate(self._messages, 1) if each.role == "assistant")
        return _places((n, reply_key(each.content, each.tool_calls)) for n, each in messages)


def _places(keys: Iterable[tuple[int, int]]) -> dict[int, list[int]]:
    places: dict[int, list[int]] = {}
    for place, key in keys:
        places.setdefault(key, []).append(place)
    return places


class Match(Struct, frozen=True):
    old: Outline
    new: Outline
    same: int
    """How many blocks both start with."""
    reach: int
    """How many of the new blocks stand for the old ones, changed or not."""
    echoed: bool
    """The next block is the reply to the old request."""
    changed: bool = False
    doubtful: bool = False
    """The new request's instructions are quite different, as those of a side request that quotes the chat would be."""
    kept: int = 0
    """How many of the old messages the new request has."""
    only_opening: bool = False
    """The new request is another chat, which opens with the same instructions but for the change."""

    @property
    def whole(self) -> bool:
        return self.same == len(self.old)

    @property
    def goes_on(self) -> bool:
        """Whether the new request adds an answer to the old one."""
        return not self.only_opening and (self.whole or self.changed) and self.new.last_answer >= self.reach

    @property
    def known_size(self) -> int:
        """The size of the text up to `reach` that the old request had too."""
        later = sum(self._known(self.new.blocks[place], place) for place in range(self.same, self.reach))
        return self.new.size_to(self.same) + later

    def _known(self, block: Block, place: int) -> int:
        if self.new.keys[place] in self.old.places:
            return block.size
        # The opening lines up from the front, and the chat from its end.
        old = place if place < self.new.opening else place + len(self.old) - self.reach
        if not 0 <= old < len(self.old) or self.old.blocks[old].role != block.role:
            return 0
        return _TEMPLATE_CHARS + _common(self.old.blocks[old].text, block.text)

    @property
    def unchanged_size(self) -> int:
        """The size of the start that a cache can reuse."""
        size = self.new.size_to(self.same)
        if self.changed:
            size += shared_start(self.old.blocks[self.same].text, self.new.blocks[self.same].text)
        if 0 < self.same < self.new.opening:
            # Templates put the tools before the system prompt or after it.
            size -= self.new.blocks[0].size
        return size


def same_start(old: Outline, new: Outline) -> int:
    return shared_start(old.keys, new.keys)


def best_match(new: Outline, earlier: Sequence[tuple[Outline, int | None]]) -> Match | None:
    """The request that the new one continues, if any. `earlier` has the latest first, each with its reply's key."""
    best: Match | None = None
    for old, reply in earlier:
        same = same_start(old, new)
        answers = [] if reply is None else new.answers.get(reply, [])
        whole = same == len(old)
        if whole and new.last_answer <= same:
            return Match(old, new, same, reach=same, echoed=same in answers)
        found = [best] if best else []
        if not whole:
            least_reach = best.reach - 1 if best else 0
            stock_reply = bool(answers) and any(
                its_reply == reply and other.keys[-1] != old.keys[-1] for other, its_reply in earlier
            )
            found += _changed(old, new, same, answers, least_reach, stock_reply)
        # One message in common is a greeting, or a first question that two chats share.
        if whole or (same == len(new) and same > new.opening) or same >= new.opening + 2:
            found.append(Match(old, new, same, reach=same, echoed=whole and same in answers))
        best = max(found, key=_rank, default=None)
    return best


def changed_opening(new: Outline, earlier: Iterable[Outline]) -> Match | None:
    """For a request that continues none: the one whose instructions it has, changed. `earlier` has the latest first."""
    versions: dict[tuple[int, ...], Outline] = {}
    for old in earlier:
        if old.opening == new.opening:
            versions.setdefault(old.keys[: old.opening], old)
    if new.keys[: new.opening] in versions:
        return None
    alike = [old for old in islice(versions.values(), _MOST_VERSIONS) if _opens_alike(old, new)]
    if not alike:
        return None
    # The server reuses as much as any of them lets it.
    match = max((_opening_match(old, new) for old in alike), key=lambda each: each.unchanged_size)
    if match.known_size - match.unchanged_size < _LEAST_REPEATED_CHARS:
        return None
    # Two versions may be two assistants, each of which keeps its own.
    if len(alike) > 1 or first_change(match).kind in (ChangeKind.CLOCK, ChangeKind.TOOL_ORDER):
        return match
    return None


def _opens_alike(old: Outline, new: Outline) -> bool:
    pairs = zip(old.blocks[: old.opening], new.blocks, strict=False)
    common = sum(_common(before.text, after.text) + _TEMPLATE_CHARS for before, after in pairs)
    longest = max(old.size_to(old.opening), new.size_to(new.opening))
    return common >= _SAME_INSTRUCTIONS_SHARE * longest and not _recast(old, new)


def _opening_match(old: Outline, new: Outline) -> Match:
    """A match of the instructions alone, and of any examples that follow them in both requests."""
    reach = new.opening + shared_start(old.keys[old.opening :], new.keys[new.opening :])
    return Match(old, new, same_start(old, new), reach, echoed=False, changed=True, only_opening=True)


def _rank(match: Match) -> tuple[int, ...]:
    return match.reach + match.echoed, not match.changed, not match.doubtful, match.kept, match.whole


def _changed(
    old: Outline, new: Outline, same: int, answers: list[int], least_reach: int, stock_reply: bool
) -> Iterator[Match]:
    """A match for each place where the old request could end in the new one.

    A stock reply is one that another question got too, so it does not tell which was edited.
    """
    last_message_places = new.places.get(old.keys[-1], [])[-_MOST_PLACES:]
    ends = {place + 1 for place in last_message_places} | set(answers[-_MOST_PLACES:])
    for reach in sorted(end for end in ends if end > max(same, new.opening) and end >= least_reach):
        echoed, chat = reach in answers, range(new.opening, reach)
        kept = {new.keys[n]: new.blocks[n] for n in chat if new.keys[n] in old.places}
        count = sum(new.keys[n] in kept for n in chat)
        if new.keys[reach - 1] not in kept:
            edited = not stock_reply and _edited_question(old, new, same, reach)
            if not (edited or _same_question(old.blocks[-1], new.blocks[reach - 1])):
                continue
            kept[new.keys[reach - 1]] = new.blocks[reach - 1]
            count += 1
        doubtful = same < max(old.opening, new.opening) and _recast(old, new)
        if new.last_answer < reach:
            # With no answer added, it is the old request over again, or only made from the same pattern.
            pairs = zip(old.blocks[1:], new.blocks[1:], strict=False)
            if doubtful or not len(old) == len(new) == reach or not all(_nearly_same(*pair) for pair in pairs):
                continue
        elif old.keys[old.opening :] != new.keys[new.opening : reach]:
            replies = [new.blocks[reach]] if echoed else []
            signs = [*kept.values(), *replies]
            chars = sum(len(block.text) for block in signs) + _left_by_edit(old, new, same, reach)
            under_half_kept = 2 * (count + len(replies)) < len(chat) + len(replies)
            if len(signs) < 2 or chars < _TELLING_CHARS or under_half_kept:
                continue
        yield Match(old, new, same, reach, echoed, changed=True, doubtful=doubtful, kept=count)


def _same_question(old: Block, new: Block) -> bool:
    """Whether one message holds the other. Apps wrap a question in retrieved text, and send it bare in later turns."""
    shorter, longer = sorted((old.text.strip(), new.text.strip()), key=len)
    return old.role == new.role and bool(shorter) and shorter in longer


def _edited_question(old: Outline, new: Outline, same: int, reach: int) -> bool:
    """Whether only the old request's last message differs, and its reply, which follows, is too long to be chance.

    A branch has a reply of its own there. After a first question, the reply alone ties the two requests together.
    """
    only_the_last = same + 1 == reach == len(old) and old.blocks[same].role == new.blocks[same].role
    least_chars = _TELLING_CHARS if same > new.opening else _UNIQUE_REPLY_CHARS
    return only_the_last and len(new.blocks[reach].text) >= least_chars


def _left_by_edit(old: Outline, new: Outline, same: int, reach: int) -> int:
    """How many characters a slight edit of an early message left as they were. A short chat has little else to show."""
    if reach != len(old) or not new.opening <= same < reach - 1:
        return 0
    before, after = old.blocks[same], new.blocks[same]
    return _common(before.text, after.text) if _nearly_same(before, after) else 0


def _nearly_same(old: Block, new: Block) -> bool:
    longest = max(len(old.text), len(new.text))
    return old == new or (old.role == new.role and _common(old.text, new.text) >= _NEARLY_SAME * longest)


def _recast(old: Outline, new: Outline) -> bool:
    """Whether the system prompts have little in common, or only one of the requests offers tools."""
    before, after = _instructions(old), _instructions(new)
    enough = min(_SAME_INSTRUCTIONS_CHARS, max(len(before), len(after)) / 2)
    return _common(before, after) < enough or bool(old.blocks[0].text) != bool(new.blocks[0].text)


def _instructions(outline: Outline) -> str:
    return "\n".join(block.text for block in outline.blocks[1 : outline.opening])


def _shared_ends(before: str, after: str) -> tuple[int, int]:
    """How many characters the two texts share at their start, and how many more at their end."""
    start = shared_start(before, after)
    return start, shared_start(before[start:][::-1], after[start:][::-1])


def _common(before: str, after: str) -> int:
    """How many characters both have: at their ends, and in whole lines and sentences between."""
    start, end = _shared_ends(before, after)
    known = set(_SENTENCES.split(before))
    between = _SENTENCES.split(after[start : len(after) - end])
    return start + end + sum(len(sentence) + 1 for sentence in between if sentence and sentence in known)


def first_change(match: Match) -> Change:
    place = match.same
    old, new = match.old.blocks[place], match.new.blocks[place]
    before, after = (old.reasoning, new.reasoning) if old.text == new.text else (old.text, new.text)
    char, shared_end = _shared_ends(before, after)
    kind = _kind(match, char)
    start, end = (0, 0) if kind is ChangeKind.DROPPED else (char, shared_end)
    return Change(
        kind,
        message=place - 1 if place else None,
        char=0 if old.text == new.text or old.role != new.role else char,
        in_system=place == 1 and new.role == "system",
        lead=_shortened(after[:start][::-1], _AROUND_CHARS)[::-1],
        before=_shortened(before[start : len(before) - end], _QUOTED_CHARS),
        after=_shortened(after[start : len(after) - end], _QUOTED_CHARS),
        tail=_shortened(after[len(after) - end :], _AROUND_CHARS),
    )


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def _kind(match: Match, char: int) -> ChangeKind:
    place = match.same
    old, new = match.old.blocks[place], match.new.blocks[place]
    if not place:
        reordered = sorted(old.text.split("\n")) == sorted(new.text.split("\n"))
        return ChangeKind.TOOL_ORDER if reordered else ChangeKind.TOOLS
    old_places = match.old.places.get(match.new.keys[place], [])
    moved_forward = any(old_place > place for old_place in old_places)
    if match.reach < len(match.old) and moved_forward:
        return ChangeKind.DROPPED
    _, tag, answer = old.text.rpartition("</think>")
    if (tag or (old.reasoning and not new.reasoning)) and answer.strip() == new.text.strip():
        return ChangeKind.REASONING
    return ChangeKind.CLOCK if _in_clock(old.text, char) and _in_clock(new.text, char) else ChangeKind.TEXT


def _in_clock(text: str, char: int) -> bool:
    clocks = _CLOCK.finditer(text, max(0, char - _CLOCK_CHARS), char + _CLOCK_CHARS)
    return any(clock.start() <= char < clock.end() for clock in clocks)
