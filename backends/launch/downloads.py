"""What the builds and the model have in common: a size known beforehand, progress, and one writer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from backends.errors import BackendError, Problem
from backends.folders import cache_folder

OnBytes = Callable[[int], None]
"""Told how many bytes have arrived so far."""


@dataclass(frozen=True)
class Download:
    title: str
    source: str
    size_bytes: int
    fetch: Callable[[OnBytes], None]


@contextmanager
def sole_writer(target: Path) -> Iterator[None]:
    """Makes a second llmduel wait while this one writes `target`."""
    from filelock import FileLock

    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{target}.lock"):
        yield


@contextmanager
def explained(action: str) -> Iterator[None]:
    # The download libraries share no error base, and do not export the classes that their native parts raise.
    try:
        yield
    except Problem:
        raise
    except Exception as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise BackendError(
            f"Could not {action}: {cause}.",
            f"Check the network, and that {cache_folder()} is writable and has room; then try again.",
        ) from error
