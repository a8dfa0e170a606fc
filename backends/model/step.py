"""What shared code may know of a command: the step that says why one of its duels was run."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from backends.model.requests import Side

ChangeValue = Callable[[str, Any], Any]
"""From a setting's name and value, the value to show."""


class Step:
    """By itself, the step of a plain duel.

    A command's own is also a `Record`, whose tag is the command's name. It is recorded with the duel's start.
    """

    __slots__ = ()

    has_parts: ClassVar[bool] = False
    """The command runs several duels, which belong together."""
    observed: ClassVar[bool] = False
    """Its runs are an app's requests, which llmduel did not send."""
    duel_type: ClassVar[type | None] = None
    """A subclass of `Duel`, where its events are folded in another way."""

    @property
    def command_name(self) -> str:
        config = getattr(self, "__struct_config__", None)
        return str(config.tag) if config else ""

    @property
    def name(self) -> str:
        """Tells this duel from the command's others, as in "At threads=4: …". Empty if it has no others."""
        return ""

    @property
    def new_servers(self) -> bool:
        """Whether each of the command's duels may give the sides' letters to other servers."""
        return False

    @property
    def awaits_verdict(self) -> bool:
        """Whether its automatic rounds end on a verdict, and not on some other answer."""
        return True

    @property
    def setting(self) -> str | None:
        """What the command varies."""
        return None

    @property
    def varied(self) -> list[str]:
        """The same as a list, since `setting` may name several, with commas between them."""
        return self.setting.split(",") if self.setting else []

    def value_of(self, side: Side) -> Any:
        """That setting's value on one side of this duel."""
        return None

    def value_text(self, side: Side) -> Any:
        """The same, for one cell of a spreadsheet."""
        return self.value_of(side)

    def with_values(self, change: ChangeValue) -> Self:
        """With each value of a setting changed, as one may hold a key."""
        return self

    def without_text(self, change: ChangeValue) -> Self:
        """For `--no-text`."""
        return self.with_values(change)


PLAIN = Step()
