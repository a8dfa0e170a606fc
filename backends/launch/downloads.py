"""What builds and models have in common: a size known beforehand, progress, one writer, and their errors."""

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from backends.launch.cache import is_own, lock_of
from backends.model.errors import CACHE_UNWRITABLE, BackendError, LlmduelError
from backends.system.files import cache_folder

OnBytes = Callable[[int], None]
"""Told how many bytes have arrived so far."""
_NO_ROOM = (os.strerror(errno.ENOSPC), "Disk quota exceeded", "not enough space on the disk")


class Download(Struct, frozen=True):
    title: str
    source: str
    size_bytes: int
    fetch: Callable[[OnBytes], None]


def no_room_in(text: str) -> str | None:
    """The system's words for a full disk, if a program's output has them."""
    return next((words for words in _NO_ROOM if words.lower() in text.lower()), None)


def cache_error(cause: str) -> BackendError:
    advice = f"Make {cache_folder()} a writable folder with room, or set LLMDUEL_CACHE_DIR to one."
    return BackendError(CACHE_UNWRITABLE, advice, f"{cause}.")


@contextmanager
def writing_to_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cache_error(error.strerror or str(error)) from error


@contextmanager
def file_lock(target: Path) -> Iterator[None]:
    """Makes a second llmduel wait while this one writes `target`, which must be new or llmduel's own."""
    from filelock import FileLock

    if os.path.lexists(target) and not is_own(target):
        raise BackendError(
            f"{target} is in the way, and llmduel did not make it.",
            "Move it, or set LLMDUEL_CACHE_DIR to another folder.",
        )
    lock = FileLock(lock_of(target))
    with writing_to_cache():
        target.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
        # On some systems the library deletes it.
        with contextlib.suppress(OSError):
            lock_of(target).touch()


@contextmanager
def download_errors(action: str, writes: bool = True) -> Iterator[None]:
    # The download libraries share no error base, and do not export the classes that their native parts raise.
    try:
        yield
    except LlmduelError:
        raise
    except Exception as error:
        if writes and (no_room := no_room_in(str(error))):
            raise cache_error(no_room) from error
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        also = f"that {cache_folder()} is writable and has room" if writes else "any proxy"
        advice = f"Check the network, and {also}; then try again."
        raise BackendError(f"Could not {action}", advice, f"{cause}.") from error
