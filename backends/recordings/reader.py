"""A duel on disk: a header line with the format's version, then one JSON line for each event."""

import codecs
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec.structs import replace

from backends.model import events
from backends.model.errors import UsageError
from backends.model.events import AnyEvent
from backends.model.observations import PromptCount
from backends.model.requests import Prompt
from backends.recordings.migration import from_format_1
from backends.recordings.sharing import PromptShared, Unpacker
from backends.system.files import data_folder

FORMAT = 4
_HEADER_BYTES = 10_000
_LARGEST = 2**64
_LATEST_S = 1e11
_DEEPEST = 100
_SERVERS_TO_JUDGE = {"settings", "options", "parameters", "response_format", "extra", "changes"}
_SERVERS_TO_JUDGE |= {"value", "grid", "sides", "extras", "setup"}

if sys.platform != "win32":
    import fcntl


def recordings_folder() -> Path:
    return data_folder() / "recordings"


class Header(msgspec.Struct):
    format: int
    llmduel: str = ""


class ImageStored(msgspec.Struct, tag_field="event", tag="image_stored"):
    """A line that is no event. The prompts that follow have its name in place of the image's data."""

    name: str
    data: str


def with_image_data(event: events.PromptAdded, change: Callable[[str], str]) -> events.PromptAdded:
    messages = (
        replace(message, images=tuple(replace(each, data=each.data and change(each.data)) for each in message.images))
        for message in event.content.messages
    )
    return replace(event, content=event.content.with_messages(messages))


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


def _header(file: BinaryIO) -> Header:
    return msgspec.json.decode(file.readline(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8), type=Header)


def read_recording(path: Path) -> Iterator[AnyEvent]:
    """A last line that a crash tore is left out."""
    checker, shared = Checker(), Unpacker()
    images: dict[str, str] = {}
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    with file:
        try:
            header = _header(file)
        except (ValueError, RecursionError):
            raise UsageError(f"{path} is not an llmduel recording.", "Check the path.") from None
        if header.format > FORMAT:
            raise UsageError(
                f"{path} has format {header.format}, and this llmduel reads up to {FORMAT}.", "Upgrade llmduel."
            )
        decode = (
            from_format_1 if header.format < 2 else msgspec.json.Decoder(AnyEvent | ImageStored | PromptShared).decode
        )
        for number, line in enumerate(file, 2):
            try:
                if isinstance(event := decode(line), ImageStored):
                    images[event.name] = event.data
                    continue
                _check_numbers(event.added if isinstance(event, PromptShared) else event)
                if isinstance(event, PromptShared):
                    event = shared.unpack(replace(event, added=with_image_data(event.added, images.__getitem__)))
                elif isinstance(event, events.PromptAdded):
                    event = with_image_data(event, images.__getitem__)
                checker.check(event)
            except LookupError:
                raise UsageError(f"{path} lacks some of its lines.", "Use a copy that was not edited.") from None
            except (ValueError, RecursionError) as error:
                if line.endswith(b"\n") and line.strip():
                    raise UsageError(f"Line {number} of {path} is damaged: {error}.", "Fix or delete it.") from None
            else:
                yield event


class Checker:
    """Sees the events of one recording, in order."""

    def __init__(self) -> None:
        self._started: events.DuelStarted | None = None
        self._prompts: dict[int, Prompt] = {}
        self._runs: dict[int, Prompt] = {}
        self._sent_t: dict[int, float] = {}
        self._answered: set[int] = set()

    def check(self, event: events.AnyEvent) -> None:
        """Raises ValueError for a wrong value, and LookupError where an earlier line is missing."""
        match event:
            case events.DuelStarted():
                if any(
                    type(event.settings.get(side, {}).get("max_tokens")) is not int for side in ("a", *event.settings)
                ):
                    raise ValueError("each side's settings need a whole number for max_tokens")
                if event.at_once < 1 or not 0 <= event.tolerance < 1:
                    raise ValueError("at_once or tolerance is out of range")
                if event.point and event.point.index and not (self._started and self._started.point):
                    raise LookupError
                self._started = event
                self._prompts.clear()
            case events.PromptAdded():
                _check_prompt(event.content, textless=bool(self._started and self._started.textless))
                self._prompts[event.prompt] = event.content
            case events.RunStarted() if event.purpose != "probe":
                if not self._started:
                    raise LookupError
                if event.side not in self._started.settings:
                    raise ValueError(f"this duel has no side {event.side}")
                if bool(event.request) != bool(self._started.watching):
                    raise ValueError("a run names an app's request in a watch, and only there")
                self._runs[event.run] = (
                    self._prompts.pop(event.prompt) if event.request else self._prompts[event.prompt]
                )
            case events.RunSettled():
                self._runs.pop(event.run, None)
                self._sent_t.pop(event.run, None)
                self._answered.discard(event.run)
            case events.RequestSent():
                if event.run in self._answered:
                    raise ValueError("the request comes after its reply")
                self._sent_t[event.run] = event.t
            case events.TextArrived() | events.RunEnded(status="ok"):
                if event.t <= self._sent_t.get(event.run, -_LATEST_S):
                    raise ValueError("the reply is older than its request")
                if isinstance(event, events.RunEnded) and min(_numbers(event.usage), default=0) < 0:
                    raise ValueError("a count or a duration is negative")
                self._answered.add(event.run)
            case events.PromptCounted(count=count) if prompt := self._runs.get(event.run):
                _check_count(count, prompt)


def _check_numbers(event: events.AnyEvent) -> None:
    if abs(event.t) > _LATEST_S or any(abs(number) > _LARGEST for number in _numbers(event)):
        raise ValueError("a number is out of range")


def _check_prompt(prompt: Prompt, textless: bool) -> None:
    if not prompt.messages:
        raise ValueError("the prompt has no message")
    if not textless and not all(image.data or image.url for image in prompt.images):
        raise ValueError("an image has neither data nor an address")


def _check_count(count: PromptCount, prompt: Prompt) -> None:
    places = (*count.dropped, *count.omitted, *(span.message for span in count.cut))
    if not all(0 <= place < len(prompt.messages) for place in places):
        raise ValueError("it names a message that the prompt does not have")
    if len(count.parts) not in (0, len(prompt.messages) + len(prompt.tools)):
        raise ValueError("it needs one count for each message and tool of the prompt")
    if not all(0 <= place < len(count.parts) for place in (*count.partly_cut, *count.wholly_cut)):
        raise ValueError("it names a message or a tool that was not counted")
    if any(part.tokens < 0 for part in count.parts):
        raise ValueError("a count is negative")


def _numbers(value: object, depth: int = 0) -> Iterator[float]:
    """Those that llmduel computes with."""
    if depth > _DEEPEST:
        raise ValueError("a value is nested too deeply")
    if isinstance(value, int | float):
        yield value
    elif isinstance(value, msgspec.Struct):
        for name in value.__struct_fields__:
            if not isinstance(field := getattr(value, name), str | None):
                inner = _numbers(field, depth + 1)
                yield from (0 for _ in inner) if name in _SERVERS_TO_JUDGE else inner
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _numbers(item, depth + 1)
