"""Chooses the recordings for `llmduel compare`, where it is given fewer than two."""

import contextlib
from datetime import datetime
from functools import cache
from itertools import combinations
from pathlib import Path

from backends.analysis.experiment import Experiment
from backends.commands import command_of
from backends.commands.compare import matches
from backends.history import library
from backends.history.damage import refusing_damage
from backends.history.reader import is_being_written
from backends.model.errors import UsageError

_MOST_SEARCHED = 30
_HOW = "Run the same command again, or name two recordings from `llmduel history`."


def latest_pair() -> tuple[Path, Path]:
    """The latest recording that can be compared with an earlier one, after the latest such one."""
    paths, opened = _candidates(), cache(_opened)
    for new, old in combinations(paths, 2):
        if _fit(opened(old), opened(new)):
            return old, new
    if len(paths) < 2:
        have = "only one" if paths else "none"
        advice = "Run the same `llmduel run` or `llmduel sweep` twice, or name two files."
        raise UsageError(f"compare needs two recordings of a duel or a sweep, and the history has {have}.", advice)
    raise UsageError(f"No two of the latest {len(paths)} duels and sweeps timed the same prompt in the same way.", _HOW)


def pair_with(named: Path) -> tuple[Path, Path]:
    """The named recording and the latest other that it can be compared with, the earlier of the two first."""
    _, experiment = library.load(named)
    if refusal := command_of(experiment).not_comparable:
        raise UsageError(f"{named.stem} {refusal.summary}", refusal.advice)
    for path in _candidates():
        other = None if path.samefile(named) else _opened(path)
        if other and _fit(experiment.first_turn(), other):
            return (named, path) if _began(named, experiment) < _began(path, other) else (path, named)
    raise UsageError(f"No other recent recording timed the same prompt in the same way as {named.stem}.", _HOW)


def _candidates() -> list[Path]:
    """The latest first. Only their openings are read, as a watch can be very long."""
    found = []
    for path in library.recordings():
        entry = library.entry(path)
        if not (entry.fault or is_being_written(path) or command_of(entry.opening).not_comparable):
            found.append(path)
        if len(found) == _MOST_SEARCHED:
            break
    return found


def _opened(path: Path) -> Experiment | None:
    with contextlib.suppress(UsageError, OSError):
        return library.load(path)[1].first_turn()
    return None


def _fit(old: Experiment | None, new: Experiment | None) -> bool:
    """Whether some side finished one and the same prompt in both."""
    if not (old and new):
        return False
    with contextlib.suppress(UsageError), refusing_damage():
        for match in matches(old, new, tolerance=0):
            finished = [run.prompt for run in match.old.runs if run.ok]
            if any(run.ok and run.prompt in finished for run in match.new.runs):
                return True
    return False


def _began(path: Path, experiment: Experiment) -> tuple[float, float]:
    """A copy has a new file's time, so that only tells apart two that began in one second."""
    started, written = experiment.parts[0].started, path.stat().st_mtime
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(started.date if started else "").timestamp(), written
    return written, written
