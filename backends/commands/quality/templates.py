"""Whether two renders of one prompt differ in a way that matters, or only as two engines' templates often do."""

import re
from collections.abc import Sequence

from backends.model.events import TemplateDifference
from backends.model.requests import Prompt

_HARMLESS = re.compile(
    r"<s>|<bos>|<BOS_TOKEN>|<[|｜](?:begin.of.text|begin.of.sentence|startoftext)[|｜]>|\[gMASK\]<sop>"
    r"|<[^<>\s]*think[^<>\s]*>|\[/?THINK\]|<\|channel>thought|<channel\|>|/(?:no_?)?think\b|\s"
)
"""A start token, which some engines add after the render; a switch for reasoning; and white space."""
_SYSTEM_BLOCK = re.compile(r"<<SYS>>.*?<</SYS>>|\[SYSTEM_PROMPT\].*?\[/SYSTEM_PROMPT\]")
_TAG = re.compile(r"<[^<>]{1,60}>|\[[^\[\]]{1,60}\]")
_OPENER_CHARS = 5
"""In a template with no tags, a turn opens with a word such as `USER:`."""


def template_difference(prompt: Prompt, render_of_a: str, render: str) -> TemplateDifference | None:
    """How a render differs from A's. None if only in what precedes the first turn, such as a default system text."""
    of_a, own = _bare(render_of_a), _bare(render)
    given = [_bare(text) for each in prompt.messages if each.role in ("system", "user") for text in each.texts]
    if any(text in of_a and text not in own for text in given):
        return "loses_text"
    if any(text in own and text not in of_a for text in given):
        return "a_loses_text"
    # Each engine spells tools and images in its own way.
    if prompt.tools or prompt.images or any(each.tool_calls for each in prompt.messages):
        return None
    frame_of_a, frame = _frame(prompt, of_a), _frame(prompt, own)
    if frame_of_a[1:] != frame[1:] or not _open_alike(frame_of_a[0], frame[0]):
        return "turns"
    return None


def _bare(text: str) -> str:
    return _HARMLESS.sub("", text)


def _frame(prompt: Prompt, render: str) -> Sequence[str]:
    """What a template puts before, between and after the user's messages. System text may stand in any turn."""
    rest = _SYSTEM_BLOCK.sub("", render)
    frame: list[str] = []
    for message in reversed(prompt.messages):
        if message.role == "user" and (text := _bare(message.content)) and text in rest:
            rest, _, after = rest.rpartition(text)
            frame.insert(0, after)
    frame.insert(0, rest)
    for message in prompt.messages:
        if message.role == "system":
            frame = [part.replace(_bare(message.content), "") for part in frame]
    return frame


def _open_alike(head_of_a: str, head: str) -> bool:
    """Whether the first turn opens with the same tag and role. A default system text may follow them."""
    shorter, longer = sorted((_opener(head_of_a), _opener(head)), key=len)
    return longer.startswith(shorter) if shorter else not longer


def _opener(head: str) -> str:
    tags = list(_TAG.finditer(head))
    return head[tags[-1].start() :] if tags else head[-_OPENER_CHARS:]
