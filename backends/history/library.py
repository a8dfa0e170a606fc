"""The recordings that have been kept."""

import contextlib
import os
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from msgspec import Struct

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.history.damage import refusing_damage
from backends.history.reader import is_being_written, read_recording
from backends.model.errors import Failure, UsageError
from backends.model.events import AnyEvent, DuelEnded, Noticed, RunEnded
from backends.model.step import Step
from backends.recordings.format import recordings_folder

_OPENING_EVENTS = 2000
"""Enough to know a recording by, without reading a long one whole."""
_RECALLED_RECORDINGS = 100
_LONGEST_RECALLED_CHARS = 4000
"""A longer prompt most likely came from a file."""


class Entry(Struct, frozen=True):
    path: Path
    opening: Experiment
    fault: str = ""


def recordings() -> list[Path]:
    """The latest first."""
    found = []
    for path in recordings_folder().glob("*.jsonl"):
        # Another llmduel may be deleting it.
        with contextlib.suppress(OSError):
            if path.is_file():
                found.append((path.stat().st_mtime, path))
    return [path for _, path in sorted(found, reverse=True)]


def entry(path: Path) -> Entry:
    experiment = Experiment()
    try:
        with refusing_damage(path):
            for event in islice(read_recording(path), _OPENING_EVENTS):
                experiment.apply(event)
                duel = experiment.duel
                if duel.runs and duel.runs[-1].started.round and len(duel.backends) == len(duel.sides):
                    break
    except (UsageError, OSError) as error:
        return Entry(path, experiment, str(error))
    return Entry(path, experiment)


def latest_beginning_with(is_wanted: Callable[[Step], bool]) -> tuple[list[AnyEvent], Experiment] | None:
    """The latest recording whose first step is the one wanted, and which is no longer being written."""
    for path in recordings()[:_RECALLED_RECORDINGS]:
        if is_wanted(entry(path).opening.parts[0].step) and not is_being_written(path):
            with contextlib.suppress(UsageError):
                return load(path)
    return None


def earlier_prompts() -> Iterator[str]:
    """The latest first. Only the recordings hold them, so deleting one forgets its prompt."""
    for path in recordings()[:_RECALLED_RECORDINGS]:
        for duel in reversed(_turns(path)):
            if duel.started and not (duel.started.workload or duel.step.observed) and (runs := duel.measured()):
                last = runs[0].prompt.messages[-1]
                if last.role == "user" and len(last.content) <= _LONGEST_RECALLED_CHARS:
                    yield last.content


def _turns(path: Path) -> list[Duel]:
    """A conversation's duels, or the opening of any other recording."""
    opening = entry(path).opening.duel
    if opening.is_turn:
        with contextlib.suppress(UsageError, OSError):
            _, whole = load(path)
            return [*whole.earlier_turns, whole.duel]
    return [opening]


def find_recording(name: str | None) -> Path:
    """Without a name, the latest whose duel is over."""
    if name is not None:
        return find_recordings([name])[0]
    if not (kept := recordings()):
        raise UsageError("There is no recording yet.", "Every duel makes one, unless --no-save is given.")
    ended = [path for path in kept if not is_being_written(path)]
    if ended:
        return next((path for path in ended if _holds_a_duel(path)), ended[0])
    raise UsageError("No duel has ended yet, and one is still running.", f"Wait for it, or name it: {kept[0].stem}.")


def _holds_a_duel(path: Path) -> bool:
    """A crash or a full disk can leave a file that ends before its first whole event."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.readline().endswith(b"\n") and file.readline().endswith(b"\n")
    return True


def find_recordings(names: list[str]) -> list[Path]:
    """Each is a path, or a name from the history."""
    kept = {name: path for path in (recordings() if names else ()) for name in (path.stem, path.name)}
    for name in names:
        if name not in kept and not os.path.isfile(name):
            raise UsageError(f"There is no recording named {name}.", "`llmduel history` lists them.")
    return list(dict.fromkeys(kept.get(name, Path(name)) for name in names))


def delete(paths: list[Path]) -> None:
    """All of them, or none."""
    kept = {path.resolve() for path in recordings()}
    if other := next((path for path in paths if path.resolve() not in kept), None):
        raise UsageError(f"{other} is not in the history.", "--delete takes only names that `llmduel history` lists.")
    for path in paths:
        path.unlink(missing_ok=True)


def load(path: Path) -> tuple[list[AnyEvent], Experiment]:
    """Its events, and the state that they fold to. A recording that breaks off is given an ending."""
    events, experiment = _folded(path)
    started = experiment.duel.started
    if started and started.timed_in:
        # That recording may have been deleted, or not copied along.
        with contextlib.suppress(UsageError, OSError, ValueError):
            timed = _folded(path.with_name(started.timed_in))[1].duel
            if timed.measured() and experiment.duel.has_sides_of(timed) and timed.sides == experiment.duel.sides:
                experiment.earlier = timed
    return events, experiment


def _folded(path: Path) -> tuple[list[AnyEvent], Experiment]:
    running = is_being_written(path)
    events = list(read_recording(path))
    experiment = Experiment(keep_all=True)
    with refusing_damage(path):
        for event in events:
            experiment.apply(event)
    duel = experiment.duel
    if not duel.started:
        raise UsageError(f"{path} holds no duel: it ends before its first run.", "`llmduel history` lists the others.")
    if duel.over:
        return events, experiment
    ending = _ending(duel, events[-1].t, running)
    with refusing_damage(path):
        for event in ending:
            experiment.apply(event)
    return events + ending, experiment


def _ending(duel: Duel, t: float, running: bool) -> list[AnyEvent]:
    """The events that close a duel whose recording breaks off at this time."""
    unfinished = [run.started.run for run in duel.runs if not run.ended]
    ending: list[AnyEvent]
    if running:
        notice = Failure("This duel is still running, so these are its figures so far.", "Ask again when it has ended.")
        ending = [*(RunEnded(t, run, "cancelled") for run in unfinished), Noticed(t, notice)]
    else:
        failure = Failure("The recording ends in the middle of this run.", "llmduel was killed, or the disk was full.")
        ending = [RunEnded(t, run, "incomplete", failure=failure) for run in unfinished]
        ending.append(Noticed(t, _broken_off(duel)))
    return [*ending, DuelEnded(t, cancelled=True)]


def _broken_off(duel: Duel) -> Failure:
    if duel.step.observed:
        seen = f"The recording breaks off at request {duel.runs_started:,}, so the app may have sent more."
    else:
        seen = "The recording breaks off before the duel's end, so these are its figures up to there."
    return Failure(seen, "llmduel was killed, or the disk was full.")
