"""The measuring half, in a thread of its own, so that a screen can hold up neither a round nor the recording."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Mapping
from typing import Self

from backends.clients.reply import Patience
from backends.clients.target import Target
from backends.duel.conductor import Conductor
from backends.duel.plan import Plan
from backends.errors import UsageError
from backends.events import AnyEvent, Side
from backends.recordings.recorder import Recorder


class Session:
    """A context manager. Its methods return at once, and what comes of them arrives through `take`."""

    def __init__(self, targets: Mapping[Side, Target], patience: Patience, save: bool) -> None:
        self.targets = targets
        self._events: queue.SimpleQueue[AnyEvent] = queue.SimpleQueue()
        self.recorder = Recorder(self._events.put) if save else None
        self._conductor = Conductor(targets, patience, self._emit)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._job: asyncio.Task[None] | None = None
        self._thread = threading.Thread(target=self._serve, name="session", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Cancels a duel that is running. Its last events can still be taken."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def connect(self) -> None:
        self._replace_job(self._conductor.connect)

    def start(self, plan: Plan) -> None:
        """Takes the place of a duel that is still running."""
        self._replace_job(lambda: self._conductor.duel(plan))

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel_job)

    def take(self) -> list[AnyEvent]:
        """All events since the last call."""
        return [self._events.get() for _ in range(self._events.qsize())]

    def _emit(self, event: AnyEvent) -> None:
        self._events.put(event)
        if self.recorder:
            self.recorder.record(event)

    def _cancel_job(self) -> None:
        if self._job and not self._job.cancelling():
            # Through the loop, so that a job that was only just made gets to start, and so to end properly.
            self._loop.call_soon(self._job.cancel)

    def _replace_job(self, work: Callable[[], Awaitable[None]]) -> None:
        async def follow(previous: asyncio.Task[None] | None) -> None:
            if previous and not previous.done():
                await asyncio.wait([previous])
            # Each side has said what is wrong with it, in an event.
            with contextlib.suppress(UsageError):
                await work()

        def replace() -> None:
            self._cancel_job()
            self._job = self._loop.create_task(follow(self._job))

        self._loop.call_soon_threadsafe(replace)

    def _serve(self) -> None:
        async def until_closed() -> None:
            async with self._conductor.open():
                await self._closing.wait()
                self._cancel_job()
                if self._job:
                    await asyncio.wait([self._job])

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())
