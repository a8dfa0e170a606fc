import time
from collections.abc import Iterator
from contextlib import contextmanager

from backends.events import now

_SHARE = 0.005


class Allowance:
    """Holds work whose cost grows with a duel to a small share of a core, by doing it less often."""

    def __init__(self) -> None:
        self._next_t = 0.0

    @property
    def open(self) -> bool:
        return now() >= self._next_t

    @contextmanager
    def spending(self) -> Iterator[None]:
        start_s = time.thread_time()
        yield
        self._next_t = now() + (time.thread_time() - start_s) / _SHARE
