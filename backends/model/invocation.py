"""The command that repeats an experiment, as it is recorded."""

from typing import Literal

from backends.model.requests import Record


class Invocation(Record, frozen=True):
    words: tuple[str, ...] = ()
    """They hold no key. A word that begins with two dashes is a flag, to which such a value is joined with `=`."""
    variables: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    """The few options that would mean more as flags than they did."""
    backends: tuple[str, ...] = ()
    """The sides' names that only llmduel.toml can define, as they have a command or variables of their own."""
    lacks_keys: bool = False
    reads_input: bool = False
    gap: Literal["conversation", "request"] | None = None
    """Why there is no such command: the duel continued a chat, or sent one request of a watched app."""
