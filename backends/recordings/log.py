"""A duel on disk: a header line with the format's version, then one JSON line for each event."""

import codecs
import contextlib
import os
import secrets
import sys
from collections.abc import Iterator
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import msgspec

from backends.errors import UsageError
from backends.events import AnyEvent, TextArrived
from backends.folders import data_folder
from backends.recordings.checks import Checker

if sys.platform != "win32":
    import fcntl

FORMAT = 1
_HEADER_BYTES = 10_000


def recordings_folder() -> Path:
    return data_folder() / "recordings"


class _Header(msgspec.Struct):
    format: int
    llmduel: str = ""


class Recording:
    """Only ever appends. Raises OSError when the disk does."""

    def __init__(self) -> None:
        folder = recordings_folder()
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.path = folder / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}.jsonl"
        # Prompts and replies are nobody else's business.
        self._file = open(self.path, "xb", opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
        if sys.platform != "win32":
            # The lock goes with the process, however that ends.
            with contextlib.suppress(OSError):
                fcntl.flock(self._file, fcntl.LOCK_EX)
        self._write(_Header(FORMAT, version("llmduel")))

    def append(self, event: AnyEvent) -> None:
        self._write(event)
        # Text waits for the next other event, and sensors are read twice a second.
        if not isinstance(event, TextArrived):
            self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _write(self, line: object) -> None:
        self._file.write(msgspec.json.encode(line) + b"\n")


def is_being_written(path: Path) -> bool:
    """Never on Windows, nor on a file system that has no locks."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError), path.open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
    return False


def read_recording(path: Path) -> Iterator[AnyEvent]:
    """A last line that a crash tore is left out."""
    decoder, checker = msgspec.json.Decoder(AnyEvent), Checker()
    try:
        file = path.open("rb")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from None
    with file:
        try:
            header = msgspec.json.decode(file.readline(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8), type=_Header)
        except (ValueError, RecursionError):
            raise UsageError(f"{path} is not an llmduel recording.", "Check the path.") from None
        if header.format > FORMAT:
            raise UsageError(
                f"{path} has format {header.format}, and this llmduel reads up to {FORMAT}.",
                "Upgrade llmduel.",
            )
        for number, line in enumerate(file, 2):
            try:
                checker.check(event := decoder.decode(line))
            except LookupError:
                raise UsageError(f"{path} lacks some of its lines.", "Use a copy that was not edited.") from None
            except (ValueError, RecursionError) as error:
                if line.endswith(b"\n") and line.strip():
                    raise UsageError(f"Line {number} of {path} is damaged: {error}.", "Fix or delete it.") from None
            else:
                yield event
