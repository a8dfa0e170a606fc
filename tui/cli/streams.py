"""Standard output and error that can fail without costing a duel, its JSON or its exit status."""

import io
import os
import sys
from typing import Any


class SafeOutput(io.FileIO):
    """Drops what cannot be written."""

    fault: OSError | None = None
    """A reader that has gone away, as `head` does, is none."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.fault = None if isinstance(error, BrokenPipeError) else error
            return len(data)


def guard(name: str) -> SafeOutput | None:
    """`name` is stdout or stderr. A terminal stays as it is."""
    stream = getattr(sys, name)
    if stream is None:
        setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        return None
    if stream.isatty():
        stream.reconfigure(errors="replace")
        return None
    outlet = SafeOutput(stream.fileno(), "w", closefd=False)
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(outlet), stream.encoding, "replace", line_buffering=True))
    return outlet
