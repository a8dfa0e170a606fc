"""Files of /sys and /proc, as a capture holds them."""

from collections.abc import Iterable
from pathlib import Path

from backends.system.procfs import read

_BINARY = ("gpu_metrics",)


def raw_files(folder: Path, patterns: Iterable[str]) -> dict[str, str]:
    """The text of each file that matches, by its name under `folder`. A binary table is given in hexadecimal."""
    files = {}
    for pattern in patterns:
        for path in sorted(folder.glob(pattern)):
            content = read(path)
            text = content.hex() if path.name in _BINARY else content.decode(errors="replace")
            files[path.relative_to(folder).as_posix()] = text
    return files
