"""The one error for a recording that is not as llmduel wrote it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backends.model.errors import LlmduelError, UsageError
from backends.system.files import log_file


def damaged(path: Path, where: str) -> UsageError:
    return UsageError(f"{path} is damaged: {where}.", "Use a copy that was not edited, or delete it.")


@contextmanager
def refusing_damage(*paths: Path) -> Iterator[None]:
    """Wraps code that folds or reports recordings, and so fails where a line is gone or a value is impossible."""
    try:
        yield
    except (LlmduelError, OSError):
        raise
    except Exception as error:
        names = " or ".join(map(str, paths))
        logging.getLogger(__name__).error("Cannot use %s", names, exc_info=error)
        raise UsageError(
            f"{names} is damaged: a line is missing, or holds an impossible value.",
            f"If you edited it, use the original. If not, please report this, with the log in {log_file()}.",
        ) from None
