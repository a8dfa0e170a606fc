"""Readies the process: quick imports, and output that can fail without costing a duel, its JSON or its status."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class SafeOutput(io.FileIO):
    """Drops what cannot be written."""

    fault: OSError | None = None
    """Why the last failed write failed. A broken pipe, as when `head` has read enough, is no fault and leaves None."""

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
    output = SafeOutput(stream.fileno(), "w", closefd=False)
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(output), stream.encoding, "replace", line_buffering=True))
    return output


@contextmanager
def signals_calling(end: Callable[[], object]) -> Iterator[None]:
    """For ctrl+c, and the other signals that end a command."""
    from backends.system.ipc import ENDING_SIGNALS

    handlers = {
        number: signal.signal(number, lambda *_: end())
        for number in ENDING_SIGNALS
        if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT  # nohup keeps its meaning
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def signals_interrupting() -> Iterator[None]:
    """SIGTERM and SIGHUP act as ctrl+c does, so that a command tidies up and writes its JSON at any stage."""
    from backends.system.ipc import ENDING_SIGNALS

    numbers = [number for number in ENDING_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        # `timeout` sends its signal twice, and the second must not break off the tidying.
        if not interrupted:
            interrupted = True
            raise KeyboardInterrupt

    for number in numbers:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def imports_without_gc() -> Iterator[None]:
    """What is imported stays for good, so the collector need search it neither now nor in the middle of a run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
