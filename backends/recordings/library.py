"""The recordings that have been kept."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from backends.analysis.state import Duel
from backends.errors import UsageError
from backends.events import AnyEvent, DuelEnded, Failure, RunEnded
from backends.recordings.log import read_recording, recordings_folder

_OPENING_EVENTS = 2000
"""Enough to know a recording by, without reading a long one whole."""


@dataclass(frozen=True)
class Entry:
    path: Path
    opening: Duel
    fault: str = ""


def recordings() -> list[Path]:
    """The latest first."""
    return sorted(recordings_folder().glob("*.jsonl"), key=lambda path: (path.stat().st_mtime, path), reverse=True)


def entry(path: Path) -> Entry:
    duel = Duel()
    try:
        for event in islice(read_recording(path), _OPENING_EVENTS):
            duel.apply(event)
            if duel.runs and duel.runs[-1].started.round and len(duel.backends) == 2:
                break
    except (UsageError, KeyError) as error:
        return Entry(path, duel, str(error))
    return Entry(path, duel)


def find_recording(name: str | None) -> Path:
    """A path, or a name from the history; without one, the latest."""
    if name is None:
        if kept := recordings():
            return kept[0]
        raise UsageError("There is no recording yet.", "Every duel makes one, unless --no-save is given.")
    named = [path for path in recordings() if name in (path.name, path.stem)]
    if not named and not Path(name).is_file():
        raise UsageError(f"There is no recording {name}.", "`llmduel history` lists them.")
    return named[0] if named else Path(name)


def delete(paths: list[Path]) -> None:
    """All of them, or none."""
    kept = {path.resolve() for path in recordings()}
    if other := next((path for path in paths if path.resolve() not in kept), None):
        raise UsageError(f"{other} is not in the history.", "llmduel deletes only its own files.")
    for path in paths:
        path.unlink(missing_ok=True)


def load(path: Path) -> tuple[list[AnyEvent], Duel]:
    """Its events, and the state that they fold to. A recording that breaks off is given an ending."""
    events, duel = list(read_recording(path)), Duel()
    try:
        for event in events:
            duel.apply(event)
        whole = all(part.started for part in duel.parts) or not duel.started
    except KeyError:
        whole = False
    if not whole:
        raise UsageError(f"{path} lacks some of its lines.", "Use a copy that was not edited.")
    if not duel.started:
        raise UsageError(f"{path} holds no duel.", "It was cut off before its first run.")
    failure = Failure("The recording ends in the middle of this run.", "llmduel was killed, or the disk was full.")
    ending: list[AnyEvent] = [
        RunEnded(events[-1].t, run.started.run, "incomplete", failure=failure) for run in duel.runs if not run.ended
    ]
    for event in (ending := [*ending, DuelEnded(events[-1].t, cancelled=True)] if not duel.over else []):
        duel.apply(event)
    return events + ending, duel
