"""Installs a build from its release archives. Its folder appears whole, or not at all."""

import contextlib
import shutil
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import IO

import msgspec

from backends.launch import github
from backends.launch.cache import ARCHIVE_MARK, UNFINISHED, own_entries
from backends.launch.downloads import OnBytes, download_errors, file_lock
from backends.launch.github import Asset
from backends.model.errors import BackendError


def is_installed(prefix: Path) -> bool:
    return (prefix / ARCHIVE_MARK).exists()


def origin(prefix: Path) -> dict[str, str]:
    try:
        return msgspec.json.decode((prefix / ARCHIVE_MARK).read_bytes(), type=dict[str, str])
    except (OSError, msgspec.DecodeError):
        return {}


def program(prefix: Path, name: str) -> Path:
    """Releases keep it at the top, in bin, in build/bin or in a folder that is named for the build."""
    if sys.platform == "win32":
        name += ".exe"
    found = (path for depth in range(3) for path in sorted(prefix.glob("*/" * depth + name)) if path.is_file())
    return next(found, prefix / name)


def install(assets: Sequence[Asset], name: str, prefix: Path, facts: Mapping[str, str], on_bytes: OnBytes) -> None:
    """`name` is that of the program, which the first archive holds."""
    clear_unfinished()
    draft, done = prefix.with_name(prefix.name + UNFINISHED), 0
    with download_errors(f"install {assets[0].name}"), file_lock(prefix):
        if is_installed(prefix):
            return
        try:
            draft.mkdir()
            for asset in assets:
                # It has no name, so that it goes however llmduel ends.
                with tempfile.TemporaryFile(dir=prefix.parent) as file:
                    github.fetch(asset, file, lambda arrived, done=done: on_bytes(done + arrived))  # type: ignore[misc]
                    _unpack(asset.name, file, draft)
                done += asset.size
            if not (found := program(draft, name)).is_file():
                raise BackendError(f"{assets[0].name} holds no {name}.", "Nothing was installed. Name another release.")
            found.chmod(0o755)
            # On Linux the CUDA runtime has a folder of its own, where the program would not look.
            for library in list(draft.glob("cudart-*/*")):
                library.replace(found.with_name(library.name))
            (draft / ARCHIVE_MARK).unlink(missing_ok=True)
            (draft / ARCHIVE_MARK).write_bytes(msgspec.json.encode(facts))
            shutil.rmtree(prefix, ignore_errors=True)
            draft.rename(prefix)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def clear_unfinished() -> None:
    """What a process was unpacking when it was killed. One that is still at work holds its lock."""
    from filelock import FileLock

    for draft in own_entries("builds"):
        if draft.suffix != UNFINISHED:
            continue
        with contextlib.suppress(OSError), FileLock(draft.with_suffix(".lock"), blocking=False):
            shutil.rmtree(draft)


def _unpack(name: str, file: IO[bytes], folder: Path) -> None:
    import zipfile

    if sys.version_info >= (3, 14):
        import tarfile
    else:
        from backports.zstd import tarfile

    file.seek(0)
    try:
        if name.endswith(".zip"):
            _unzip(file, folder)
        else:
            with tarfile.open(fileobj=file, mode="r|*") as archive:
                archive.extractall(folder, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        advice = "Nothing was installed. Name another release."
        raise BackendError(f"{name} is damaged, or unsafe to unpack", advice, f"{error}.") from None


def _unzip(file: IO[bytes], folder: Path) -> None:
    """zipfile itself keeps neither modes nor links, and would quietly rename a path that leads outside."""
    import zipfile

    links: dict[Path, str] = {}
    with zipfile.ZipFile(file) as archive:
        for entry in archive.infolist():
            mode = entry.external_attr >> 16
            target = archive.read(entry).decode() if stat.S_ISLNK(mode) else ""
            # Windows' rules take in those of the other systems.
            if any(path.anchor or ".." in path.parts for path in map(PureWindowsPath, (entry.filename, target))):
                raise zipfile.BadZipFile(f"{entry.filename!r} leads outside the build's folder")
            path = Path(archive.extract(entry, folder))
            if target:
                links[path] = target
            elif mode & stat.S_IXUSR:
                path.chmod(0o755)
    # Last, so that nothing is written through one.
    for path, target in links.items():
        path.unlink()
        path.symlink_to(target)
