"""Which files in the cache folder llmduel made. The folder may hold the user's own too, and those are never touched."""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from backends.system.files import cache_folder, usual_cache_folder

CONDA_MARK = "llmduel-complete"
ARCHIVE_MARK = "llmduel-origin.json"
UNFINISHED = ".unfinished"
_RELEASE = r"(ollama|llama\.cpp)-\d[\w.+-]*"
_SHA256 = "[0-9a-f]{64}"
_SHORT_HASH = "[0-9a-f]{8}"
_PACKAGE = r"[\w.-]+-[\w.+!]+-[\w.+]+"
_PACKAGE_LOCK_BYTES = (0, 8, 40)
"""py-rattler's lock holds nothing, a revision, or that and the package's digest."""
_SMALLEST_LISTED_BYTES = 2**19


def lock_of(entry: Path) -> Path:
    """It stays after the download, as a sign that llmduel made the entry."""
    return entry.with_name(f"{entry.name}.lock")


def _was_locked(entry: Path) -> bool:
    # An earlier release may have left no lock. In the folder that is named for llmduel, the entry's name is enough.
    return lock_of(entry).is_file() or cache_folder() == usual_cache_folder()


def _is_empty_file(entry: Path) -> bool:
    return entry.is_file() and entry.stat().st_size == 0


def _is_build(entry: Path) -> bool:
    if (entry / CONDA_MARK).exists() or (entry / ARCHIVE_MARK).exists():
        return True
    return entry.is_dir() and _was_locked(entry.with_name(entry.name.removesuffix(UNFINISHED)))


def _is_beside_its_repository(entry: Path) -> bool:
    return entry.with_name(entry.name.partition("-")[0] + ".git").is_dir()


def _is_digest(entry: Path) -> bool:
    return entry.is_file() and entry.stat().st_size <= len(entry.name)


def _is_model(entry: Path) -> bool:
    return _was_locked(entry.with_suffix(".gguf"))


def _is_package_lock(entry: Path) -> bool:
    return entry.is_file() and entry.stat().st_size in _PACKAGE_LOCK_BYTES


def _is_package(entry: Path) -> bool:
    return entry.is_dir() and _is_package_lock(lock_of(entry))


def _is_package_draft(entry: Path) -> bool:
    """py-rattler unpacks into a folder named by a dot, the package and six random characters."""
    return _is_package_lock(lock_of(entry.with_name(entry.name[1:-6])))


def _is_release_note(entry: Path) -> bool:
    return entry.read_bytes().startswith(b'{"release":')


def _is_bandwidth(entry: Path) -> bool:
    return entry.read_bytes().startswith(b'{"gbps":')


def _is_repodata(entry: Path) -> bool:
    return entry.with_name(entry.name.partition(".")[0] + ".lock").is_file()


class _Kind(NamedTuple):
    folder: str
    name: str
    """A pattern for the entry's whole name."""
    proof: Callable[[Path], bool]


_KINDS = (
    _Kind("builds", _RELEASE, _is_build),
    _Kind("builds", rf"{_RELEASE}\.lock", _is_empty_file),
    _Kind("commits", rf"{_SHORT_HASH}\.git", Path.is_dir),
    _Kind("commits", rf"{_SHORT_HASH}-{_SHORT_HASH}", _is_beside_its_repository),
    _Kind("commits", rf"{_SHORT_HASH}\.git\.lock", _is_empty_file),
    _Kind("models", r".+--.+\.(gguf|download)", _is_model),
    _Kind("models", r".+--.+\.gguf\.lock", _is_empty_file),
    _Kind("packages", _PACKAGE, _is_package),
    _Kind("packages", rf"\.{_PACKAGE}\w{{6}}", _is_package_draft),
    _Kind("packages", rf"({_PACKAGE}|\.cache)\.lock", _is_package_lock),
    _Kind("repodata", rf"{_SHORT_HASH}(\.info)?\.json", _is_repodata),
    _Kind("repodata", rf"{_SHORT_HASH}\.lock", _is_empty_file),
    _Kind("repodata", rf"{_SHORT_HASH}\.shards-cache-v\d+|shards-v\d+", Path.exists),
    _Kind("releases", rf"{_RELEASE}\.json", _is_release_note),
    _Kind("vocabularies", _SHA256, Path.is_file),
    _Kind("vocabularies/hub", r"models--.+|\.locks|CACHEDIR\.TAG", Path.exists),
    _Kind("digests", _SHA256, _is_digest),
    _Kind("bandwidth", rf"{_SHORT_HASH}\.json", _is_bandwidth),
)
_ITEMISED = ("builds", "commits", "models")


def is_own(entry: Path) -> bool:
    """Whether llmduel made this entry of the cache. It makes no links there."""
    for kind in _KINDS:
        if entry.parent == cache_folder() / kind.folder and re.fullmatch(kind.name, entry.name):
            with contextlib.suppress(OSError):
                if not entry.is_symlink() and kind.proof(entry):
                    return True
    return False


def own_entries(folder: str) -> list[Path]:
    return [entry for entry in sorted((cache_folder() / folder).glob("*")) if is_own(entry)]


def _all_own_entries() -> Iterator[Path]:
    for folder in dict.fromkeys(kind.folder for kind in _KINDS):
        yield from own_entries(folder)


def cache_contents() -> dict[str, int]:
    """Bytes by entry, less the tiny ones. A file that is linked into several counts for the first."""
    seen: set[tuple[int, int]] = set()
    sizes: dict[str, int] = {}
    for entry in _all_own_entries():
        path = entry.relative_to(cache_folder())
        name = path.as_posix() if path.parts[0] in _ITEMISED else path.parts[0]
        sizes[name] = sizes.get(name, 0) + _size(entry, seen)
    return {name: size for name, size in sizes.items() if size >= _SMALLEST_LISTED_BYTES}


def clear_cache() -> None:
    # The locks go last: if this is interrupted, they still show whose the rest is.
    entries = sorted(_all_own_entries(), key=lambda entry: entry.suffix == ".lock")
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    folders = {folder for entry in entries for folder in entry.relative_to(cache_folder()).parents[:-1]}
    for folder in sorted(folders, reverse=True):
        # This fails for one that still holds something.
        with contextlib.suppress(OSError):
            (cache_folder() / folder).rmdir()


def _size(entry: Path, seen: set[tuple[int, int]]) -> int:
    total = 0
    for path in (entry, *(Path(folder, name) for folder, _, names in os.walk(entry) for name in names)):
        with contextlib.suppress(OSError):
            status = path.lstat()
            if not path.is_dir() and (identity := (status.st_dev, status.st_ino)) not in seen:
                seen.add(identity)
                total += status.st_size
    return total
