"""Follows a session from a plain terminal or a log: a progress line, and ctrl+c as a cancel."""

import signal
import time
from collections.abc import Iterator
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from backends.duel.comparison import Comparison
from backends.model.errors import UsageError
from backends.model.events import AnyEvent
from backends.system.ipc import ENDING_SIGNALS

_TICK_S = 0.25


class ProgressDisplay:
    def __init__(self, comparison: Comparison, steps: int | None) -> None:
        self.interrupted = False
        self._comparison = comparison
        self._duel = comparison.duel
        self._console = Console(stderr=True, highlight=False)
        self._progress = Progress(
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            disable=not self._console.is_terminal,
        )
        self._task = self._progress.add_task("connecting", total=steps)

    def __enter__(self) -> Self:
        self._handlers = {
            number: signal.signal(number, self._interrupt)
            for number in ENDING_SIGNALS
            if signal.getsignal(number) is not signal.SIG_IGN or number == signal.SIGINT  # nohup keeps its meaning
        }
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        self._comparison.cancel()

    def batches(self) -> Iterator[list[AnyEvent]]:
        """Each batch of events, once the duel has taken it in."""
        while not self._duel.over:
            time.sleep(_TICK_S)
            yield list(self._comparison.take())
        if (ended := self._duel.ended) and ended.usage_error and ended.failure:
            raise UsageError(ended.failure.message, ended.failure.advice)

    def say(self, line: str) -> None:
        self._console.print(Text(line), soft_wrap=True)

    def show(self, doing: str, completed: int = 0) -> None:
        waiting = "waiting for a model to load" if self._duel.loading else ""
        self._progress.update(self._task, completed=completed, description=doing or waiting, refresh=True)
