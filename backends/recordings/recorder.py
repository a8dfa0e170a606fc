"""Gives each duel, sweep or conversation one recording. A disk that fails costs the recording, never the duel."""

import contextlib
import hashlib
import os
import secrets
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from backends.model import VERSION
from backends.model.errors import Failure
from backends.model.events import (
    AnyEvent,
    DuelEnded,
    DuelStarted,
    Embedded,
    Noticed,
    PromptAdded,
    RequestsPassed,
    RunStarted,
    TextArrived,
    now,
)
from backends.recordings.format import FORMAT, Header, ImageStored, recordings_folder, with_image_data
from backends.recordings.idle import IdleReadings
from backends.recordings.sharing import LongTexts, Packer

if sys.platform != "win32":
    import fcntl

_ENCODER = msgspec.json.Encoder()


def _locked(path: Path, mode: Literal["xb", "r+b"]) -> BinaryIO:
    # Prompts and replies are nobody else's business.
    file = open(path, mode, opener=lambda path, flags: os.open(path, flags, 0o600))  # noqa: SIM115
    if sys.platform != "win32":
        # The lock goes with the process, however that ends.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
    return file


class Recording:
    """Only ever appends. Raises OSError when the disk does."""

    def __init__(self, watching: bool = False) -> None:
        folder = recordings_folder()
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.path = folder / f"{datetime.now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}.jsonl"
        self._file = _locked(self.path, "xb")
        self._images: dict[bytes, str] = {}
        self._packer = Packer() if watching else None
        self._long_texts = LongTexts()
        self._readings = IdleReadings() if watching else None
        self._has_run = False
        self.idle = watching
        """A watch that no request has passed through."""
        self.texts: list[TextArrived] = []
        """These wait for the next other event, and sensors are read twice a second."""

    def begin(self, earlier: list[AnyEvent]) -> None:
        """Writes a duel's events so far, after the header if the file is new."""
        if not self._file.tell():
            self._write(Header(FORMAT, VERSION))
        for event in earlier:
            self.append(event)

    def reopen(self) -> bool:
        """For a conversation's next turn. False if the file has been deleted since."""
        try:
            self._file = _locked(self.path, "r+b")
        except FileNotFoundError:
            return False
        self._file.seek(0, os.SEEK_END)
        return True

    def append(self, event: AnyEvent) -> None:
        for each in self._readings.to_record(event) if self._readings else [event]:
            self._append(each)

    def _append(self, event: AnyEvent) -> None:
        if isinstance(event, TextArrived):
            self.texts.append(event)
            return
        self._write_texts()
        self.idle &= not isinstance(event, RunStarted | RequestsPassed | Embedded)
        if isinstance(event, PromptAdded):
            event = with_image_data(event, self._stored)
            self._write(self._packer.pack(event) if self._packer else self._long_texts.shortened(event))
        else:
            self._write(event)
        self._file.flush()
        self._has_run |= isinstance(event, RunStarted)

    def close(self) -> None:
        with self._file:
            self._write_texts()

    def abandon(self) -> bool:
        """After a failed write. The file stays only if a run has reached it, and this tells whether one has."""
        with contextlib.suppress(OSError):
            self.close()
        if not self._has_run:
            with contextlib.suppress(OSError):
                self.path.unlink()
        return self._has_run

    def _write_texts(self) -> None:
        texts, self.texts = self.texts, []
        if texts:
            self._file.write(_ENCODER.encode_lines(texts))

    def _stored(self, data: str) -> str:
        """The image's name. It is written once, however many prompts hold it."""
        if (digest := hashlib.sha256(data.encode()).digest()) not in self._images:
            self._images[digest] = f"image {len(self._images) + 1}"
            self._write(ImageStored(self._images[digest], data))
        return self._images[digest]

    def _write(self, line: object) -> None:
        self._file.write(_ENCODER.encode(line) + b"\n")


class Recorder:
    def __init__(self, notify: Callable[[Noticed], None]) -> None:
        self.path: Path | None = None
        """The latest duel's recording, unless it could not be written."""
        self._notify = notify
        self._held: list[AnyEvent] | None = None
        self._recording: Recording | None = None
        self._goes_on = False
        """The next duel belongs to the same command, and so to the same recording."""
        self._started: DuelStarted | None = None
        self._conversation: Recording | None = None
        """The recording of the latest conversation. It is closed between turns, and so can be read as a whole."""

    def record_texts(self, texts: list[TextArrived]) -> None:
        """Their runs have started, so the recording is open unless there is to be none."""
        if self._recording:
            self._recording.texts += texts

    def record(self, event: AnyEvent) -> None:
        if isinstance(event, DuelEnded):
            self._goes_on = event.more
        try:
            self._record(event)
        except OSError as error:
            kept = self._recording is not None and self._recording.abandon()
            if self._conversation is self._recording:
                # Its last line may be torn, so nothing more can follow it.
                self._conversation = None
            self.path = self._held = self._recording = None
            summary = "The rest of this duel is not being recorded" if kept else "This duel is not being recorded"
            advice = "Free some space, set LLMDUEL_DATA_DIR to another folder, or use --no-save."
            self._notify(Noticed(now(), Failure(summary, advice, detail=f"{error}.")))

    def _record(self, event: AnyEvent) -> None:
        # Events are held until the first run, so that a duel that never began leaves no file.
        if isinstance(event, DuelStarted) and not self._goes_on:
            self._held, self.path, self._started = [], None, event
        # An app may send nothing for days.
        watching = isinstance(event, DuelStarted) and event.step is not None and event.step.observed
        if self._held is not None and (watching or isinstance(event, RunStarted)):
            held, self._held = self._held, None
            self._open(held, watching)
        sends_prompt = isinstance(event, RunStarted) and event.purpose == "measured"
        if sends_prompt and self._started and self._started.is_turn:
            self._conversation = self._recording
        if self._recording:
            self._recording.append(event)
        elif self._held is not None:
            self._held.append(event)
        if isinstance(event, DuelEnded) and not event.more:
            recording, self._held, self._recording = self._recording, None, None
            if recording:
                recording.close()
                if recording.idle:
                    recording.path.unlink(missing_ok=True)
                    self.path = None

    def _open(self, held: list[AnyEvent], watching: bool) -> None:
        """Opens the conversation's recording for a follow-up, or else a new one, and writes the events so far."""
        follows_up = self._started is not None and self._started.turn > 1
        if follows_up and self._conversation and self._conversation.reopen():
            self._recording = self._conversation
        else:
            self._recording = Recording(watching)
        self.path = self._recording.path
        self._recording.begin(held)
