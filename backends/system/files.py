"""Where llmduel keeps its files, and how it writes one whole. Each folder can be moved with a variable."""

import contextlib
import errno
import os
import secrets
import stat
import sys
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """Server builds, models and vocabularies: all of it can be fetched again."""
    return _folder("LLMDUEL_CACHE_DIR", usual_cache_folder())


def usual_cache_folder() -> Path:
    return platformdirs.user_cache_path("llmduel", appauthor=False)


def data_folder() -> Path:
    return _folder("LLMDUEL_DATA_DIR", platformdirs.user_data_path("llmduel", appauthor=False))


def config_folder() -> Path:
    return _folder("LLMDUEL_CONFIG_DIR", platformdirs.user_config_path("llmduel", appauthor=False))


def log_file() -> Path:
    return data_folder() / "llmduel.log"


def _folder(variable: str, default: Path) -> Path:
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser().absolute() if chosen else default


def write_whole(path: Path, content: bytes) -> None:
    """Raises OSError. A link is followed, and a file that is there keeps its mode and owner."""
    real = Path(os.path.realpath(path))
    try:
        old = path.stat()
    except FileNotFoundError:
        _replace(real, content, None)
        return
    for descriptor in (1, 2):
        # Opening it anew would truncate what the shell has sent there.
        if os.path.samestat(old, os.fstat(descriptor)):
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(content)
            return
    if stat.S_ISREG(old.st_mode) and os.access(real, os.W_OK) and not path.is_relative_to("/dev/fd"):
        try:
            _replace(real, content, old)
            return
        except OSError as error:
            # A file that is mounted by itself, or whose folder is read-only, can be written but not replaced.
            if error.errno not in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS):
                raise
    path.write_bytes(content)


def _replace(path: Path, content: bytes, old: os.stat_result | None) -> None:
    draft = path.with_name(f".llmduel-{secrets.token_hex(6)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if old:
            if sys.platform != "win32":
                with contextlib.suppress(OSError):
                    os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
