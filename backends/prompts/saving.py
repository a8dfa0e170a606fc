"""Writes one request as a file that `--prompt-file` reads back whole."""

import contextlib
import os
from pathlib import Path

import msgspec

from backends.model.errors import UsageError
from backends.model.requests import Prompt
from backends.protocols.requests import write_request


def save_request(prompt: Prompt, model: str, path: Path) -> None:
    """Only its owner can read the file, as with a recording. One that exists is left alone."""
    text = msgspec.json.format(msgspec.json.encode(write_request(prompt, model))) + b"\n"
    is_ours = False
    try:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            is_ours = True
            file.write(text)
    except (OSError, ValueError) as error:
        if is_ours:
            # Half a request cannot be read back, and would keep its name from being used again.
            with contextlib.suppress(OSError):
                path.unlink()
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"Cannot write {path}: {cause}.", "Choose another name or folder.") from None
