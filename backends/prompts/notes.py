"""Tells how a file was read, and what of it is not sent. A note quotes keys, in its detail, and never a value."""

import enum
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct, field

from backends.model.errors import Failure
from backends.prompts.fields import quoted


class Omission(enum.Enum):
    """Each value is a name for one, a name for several, and the reason."""

    ANSWER = "final answer", "final answers", "a conversation is sent up to its last user turn or tool result"
    TURN = "follow-up turn", "follow-up turns", "only a question's first turn can be the same for every side"
    BRANCH = "message on another branch", "messages on other branches", "one branch of each conversation is read"
    STEP = "step of reasoning or tool use", "steps of reasoning or tool use", "only the visible text is read"
    ATTACHMENT = "attachment", "attachments", "llmduel opens no other file"
    EMPTY = "record with no prompt", "records with no prompt", "the user says nothing there"


class Notes(Struct):
    formats: dict[str, None] = {}
    """Empty for texts and requests, which are sent as they stand."""
    joined: dict[str, None] = {}
    """The names of the fields that questions were made from."""
    found_under: dict[str, None] = {}
    """The paths of the nested records that were read."""
    unsent: dict[str, None] = {}
    """The paths of the fields whose text was left out."""
    unknown_keys: dict[str, None] = {}
    """Keys with text beside a request's messages. In a data set they are labels, which no server reads."""
    omitted: Counter[Omission] = field(default_factory=Counter)
    unusable_expects: int = 0
    chats: int = 0
    """How many records were requests or conversations."""

    def leave_out(self, paths: Iterable[str]) -> None:
        self.unsent.update(dict.fromkeys(paths))

    def about(self, name: str, prompts: int) -> list[Failure]:
        notes = []
        formats = list(self.formats)
        if list(self.joined) not in ([], ["prompt"], ["text"]):
            formats.append(f"records with a prompt in {quoted(list(self.joined))}")
        if formats:
            count = "1 prompt" if prompts == 1 else f"{prompts:,} prompts"
            notes.append(Failure(f"{name} was read as {' and '.join(formats)}: {count}."))
        if self.found_under:
            paths = quoted(list(self.found_under))
            notes.append(Failure(f"The prompts of {name} were found under other keys", detail=f"{paths}."))
        for omission in Omission:
            if number := self.omitted[omission]:
                one, several, reason = omission.value
                what = f"1 {one} in {name} is" if number == 1 else f"{number:,} {several} in {name} are"
                notes.append(Failure(f"{what} not sent: {reason}."))
        if self.unsent:
            notes.append(Failure(f"{name} has fields whose text is not sent", detail=f"{quoted(list(self.unsent))}."))
        if self.unknown_keys:
            seen = f"llmduel does not know these keys in {name}, so their text is not put in the prompt"
            notes.append(Failure(seen, detail=f"{quoted(list(self.unknown_keys))}."))
        if self.unusable_expects:
            seen = f'"expect" is neither a text nor a number in {self.unusable_expects:,} of the records in {name}.'
            notes.append(Failure(seen, "Those replies are not checked. Give the one text that each must contain."))
        return notes
