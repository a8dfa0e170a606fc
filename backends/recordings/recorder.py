"""Gives each duel, or each sweep, a recording of its own. A disk that fails costs the recording, never the duel."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from backends.events import AnyEvent, DuelEnded, DuelStarted, Failure, Noticed, RunStarted, now
from backends.recordings.log import Recording


class Recorder:
    def __init__(self, notify: Callable[[Noticed], None]) -> None:
        self.path: Path | None = None
        """The latest duel's recording, unless it could not be written."""
        self._notify = notify
        self._held: list[AnyEvent] | None = None
        self._recording: Recording | None = None

    def record(self, event: AnyEvent) -> None:
        try:
            self._record(event)
        except OSError as error:
            if self._recording:
                with contextlib.suppress(OSError):
                    self._recording.close()
            self.path = self._held = self._recording = None
            advice = "Free some space, set LLMDUEL_DATA_DIR to another folder, or use --no-save."
            self._notify(Noticed(now(), Failure(f"This duel is not being recorded: {error}.", advice)))

    def _record(self, event: AnyEvent) -> None:
        # Events are held until the first run, so that a duel that never began leaves no file.
        if isinstance(event, DuelStarted) and not (event.point and event.point.index):
            self._held, self.path = [], None
        if self._held is not None and isinstance(event, RunStarted):
            held, self._held = self._held, None
            self._recording = Recording()
            self.path = self._recording.path
            for earlier in held:
                self._recording.append(earlier)
        if self._recording:
            self._recording.append(event)
        elif self._held is not None:
            self._held.append(event)
        if isinstance(event, DuelEnded) and not event.more:
            recording, self._held, self._recording = self._recording, None, None
            if recording:
                recording.close()
