"""What llmduel's cache holds."""

import contextlib
import os
import shutil
from pathlib import Path

from backends.folders import cache_folder

# Named one by one: the folder may have been pointed at one that holds other things too.
_ITEMISED = ("builds", "models")
_PARTS = (*_ITEMISED, "packages", "repodata", "vocabularies", "digests")


def cache_contents() -> dict[str, int]:
    """Bytes by entry, less the tiny ones. A file that is linked into several counts for the first."""
    seen: set[tuple[int, int]] = set()
    entries = [
        entry
        for part in _PARTS
        for entry in (sorted((cache_folder() / part).glob("*")) if part in _ITEMISED else [cache_folder() / part])
    ]
    sizes = {entry.relative_to(cache_folder()).as_posix(): _size(entry, seen) for entry in entries}
    return {name: size for name, size in sizes.items() if size >= 2**19}


def clear_cache() -> None:
    for part in _PARTS:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(cache_folder() / part)


def _size(entry: Path, seen: set[tuple[int, int]]) -> int:
    total = 0
    for path in (entry, *(Path(folder, name) for folder, _, names in os.walk(entry) for name in names)):
        with contextlib.suppress(OSError):
            status = path.lstat()
            if not path.is_dir() and (identity := (status.st_dev, status.st_ino)) not in seen:
                seen.add(identity)
                total += status.st_size
    return total
