"""Reads a recording of any format into events."""

import codecs
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from backends.history.damage import damaged
from backends.history.migration import from_format_1, step_from, with_step, without_retired_causes
from backends.model import events
from backends.model.errors import UsageError
from backends.model.events import AnyEvent
from backends.recordings.format import FORMAT, Header, ImageStored, with_image_data
from backends.recordings.sharing import LongTexts, PromptContinued, PromptShared, Unpacker

_FIRST_WITH_STEPS = 4
_HEADER_BYTES = 10_000
_DUEL_STARTED = b'{"event":"duel_started"'
_Line = AnyEvent | ImageStored | PromptShared | PromptContinued

if sys.platform != "win32":
    import fcntl


class _Turn(msgspec.Struct):
    turn: int = 1


def is_being_written(path: Path) -> bool:
    """Never on Windows, nor on a file system that has no locks."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def is_recording(path: Path) -> bool:
    """By its first line. A pipe is not looked at, since it can be read only once."""
    with contextlib.suppress(OSError, ValueError, RecursionError):
        if path.is_file():
            with path.open("rb") as file:
                return bool(_header(file).llmduel)
    return False


def turns_in(path: Path) -> set[int]:
    """The numbers of the turns that a recording holds. Only the lines that start a duel are decoded, to be quick."""
    turns = set()
    with contextlib.suppress(OSError), path.open("rb") as file:
        for number, line in enumerate(file, 1):
            # A last line that a crash tore has no end.
            if line.startswith(_DUEL_STARTED) and line.endswith(b"\n"):
                try:
                    turns.add(msgspec.json.decode(line, type=_Turn).turn)
                except (ValueError, RecursionError) as error:
                    raise damaged(path, f"line {number} cannot be read ({error})") from None
    return turns


def _header(file: BinaryIO) -> Header:
    return msgspec.json.decode(file.readline(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8), type=Header)


def read_recording(path: Path) -> Iterator[AnyEvent]:
    """A recording's events. A last line that a crash tore is left out."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    with file:
        lines = _Lines(_format_of(file, path))
        for number, line in enumerate(file, 2):
            try:
                event = lines.event_of(line)
            except LookupError:
                raise damaged(path, f"line {number} refers to a line that is missing") from None
            except (ValueError, RecursionError) as error:
                if line.endswith(b"\n") and line.strip():
                    raise damaged(path, f"line {number} cannot be read ({error})") from None
                continue
            if event is not None:
                yield event


def _format_of(file: BinaryIO, path: Path) -> int:
    try:
        found = _header(file).format
    except (ValueError, RecursionError):
        raise UsageError(f"{path} is not an llmduel recording.", "Check the path.") from None
    if found > FORMAT:
        raise UsageError(f"{path} has format {found}, and this llmduel reads up to {FORMAT}.", "Upgrade llmduel.")
    return found


class _Lines:
    """Turns the lines of one recording into events, and puts back the images and messages that are stored once."""

    def __init__(self, format: int) -> None:
        self._decode: Callable[[bytes], _Line]
        if format < 2:
            self._decode = from_format_1
        else:
            self._decode = msgspec.json.Decoder(_Line, dec_hook=step_from).decode
        self._has_steps = format >= _FIRST_WITH_STEPS
        self._started: events.DuelStarted | None = None
        self._images: dict[str, str] = {}
        self._shared = Unpacker()
        self._long_texts = LongTexts()

    def event_of(self, line: bytes) -> AnyEvent | None:
        """None for a line that only stores an image."""
        decoded = self._decode(line if self._has_steps else without_retired_causes(line))
        if isinstance(decoded, events.DuelStarted) and not self._has_steps:
            self._started = with_step(decoded, line, self._started)
            return self._started
        if isinstance(decoded, ImageStored):
            self._images[decoded.name] = decoded.data
            return None
        if isinstance(decoded, PromptShared):
            added = with_image_data(decoded.added, self._images.__getitem__)
            return self._shared.unpack(replace(decoded, added=added))
        if isinstance(decoded, PromptContinued):
            decoded = self._long_texts.restored(decoded)
        if isinstance(decoded, events.PromptAdded):
            self._long_texts.note(decoded)
            return with_image_data(decoded, self._images.__getitem__)
        return decoded
