"""The one operation behind every command and the screen: start these sides, run a job on them, and give the result.

It works in a thread of its own, so that a screen can hold up neither a round nor the recording.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Self, TypeVar, cast

from msgspec.structs import replace

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.duel.controller import Controller
from backends.duel.plan import Plan
from backends.engines.api_keys import KEYS
from backends.engines.target import Target
from backends.model.errors import UsageError
from backends.model.events import AnyEvent, DuelEnded, DuelStarted, TextArrived
from backends.model.invocation import Invocation
from backends.model.requests import Side, Timeouts
from backends.recordings.keyless import Keyless, without_keys_in
from backends.recordings.recorder import Recorder

_Event = TypeVar("_Event", bound=AnyEvent)
Job = Callable[[Controller], Awaitable[object]]
"""What a command does. It calls `Controller.compare` for each duel, which it may choose from the results so far."""
Rewrite = Callable[[AnyEvent, Duel], AnyEvent]
"""Takes an event and the duel that already has it, and returns what to record in its place."""


def duel_job(plan: Plan) -> Job:
    return lambda controller: controller.compare(plan)


class Comparison:
    """A context manager. Its methods return at once, and what comes of them arrives through `take`."""

    def __init__(
        self, targets: Mapping[Side, Target], timeouts: Timeouts, save: bool, record_as: Rewrite | None = None
    ) -> None:
        KEYS.add(target.api_key for target in targets.values())
        self.targets = targets
        self.experiment = Experiment(targets)
        """The result, as far as its events have been taken. It holds no key."""
        self.as_sent = Duel(targets)
        """The latest duel whose end has been taken, with its keys: to continue a conversation, and never to show."""
        self.invocation: Invocation | None = None
        """The command that repeats the next job. It is recorded with each of that job's duels."""
        self._last_timed = ""
        self._keyless = Keyless()
        self._events: queue.SimpleQueue[AnyEvent | list[TextArrived] | Duel] = queue.SimpleQueue()
        self.recorder = Recorder(self._events.put) if save else None
        self._record_as = record_as
        self._controller = Controller(targets, timeouts, self._emit, self._emit_texts)
        self._loop = asyncio.new_event_loop()
        self._closing = asyncio.Event()
        self._jobs: dict[asyncio.Task[None], bool] = {}
        """The jobs that have not ended, each with whether it outlasts a cancel."""
        self._turn = asyncio.Lock()
        self._draft: Plan | None = None
        self._thread = threading.Thread(target=self._serve, name="comparison", daemon=True)

    @property
    def duel(self) -> Duel:
        return self.experiment.duel

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Cancels a duel that is running, and brings `duel` to its end."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()
        list(self.take())

    def connect(self, start_own: bool = True) -> None:
        self._queue(lambda: self._controller.connect(start_own))

    def start(self, job: Job) -> None:
        """Starts a job, in the place of whatever is still running."""
        self.cancel()
        self._queue(lambda: self._controller.see_through(job(self._controller)))

    def change_to(self, targets: Mapping[Side, Target]) -> None:
        """Ends whatever is still running. No later cancel takes the change back."""
        KEYS.add(target.api_key for target in targets.values())
        self.targets = targets
        self.cancel()
        self._queue(lambda: self._controller.change_to(targets), lasting=True)

    def count_draft(self, plan: Plan) -> None:
        """Waits for a running duel, as a count is a probe. Only the latest draft is counted."""
        self._draft = plan

        async def count_if_latest() -> None:
            if self._draft is plan:
                await self._controller.count_draft(plan)

        self._queue(count_if_latest)

    def log_of(self, side: Side) -> str:
        """The log of the server that the side has now. `--like` and a job put others in the place of `targets`."""
        target = self._controller.targets.get(side)
        return target.log() if target else ""

    def skip_cooling(self) -> None:
        self._loop.call_soon_threadsafe(self._controller.skip_cooling.set)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel_jobs)

    def take(self) -> Iterator[AnyEvent]:
        """All events since the last call. Each is applied before it is yielded, and text is applied in batches."""
        for _ in range(self._events.qsize()):
            taken = self._events.get()
            if isinstance(taken, list):
                self.duel.add_texts(taken)
                yield from taken
            elif isinstance(taken, Duel):
                self.as_sent = taken
            else:
                self.experiment.apply(taken)
                yield taken

    def _emit(self, event: AnyEvent) -> None:
        if isinstance(event, DuelStarted):
            event = replace(event, invocation=self.invocation, timed_in=self._timed_recording(event))
        if isinstance(event, DuelEnded):
            self._events.put(self._controller.duel.snapshot())
            if not self._controller.duel.untimed:
                path = self.recorder.path if self.recorder and not event.more else None
                self._last_timed = path.name if path else ""
        for shown in self._keyless.events(event):
            self._events.put(shown)
            if self.recorder:
                self.recorder.record(self._as_recorded(shown))

    def _timed_recording(self, started: DuelStarted) -> str:
        """For an untimed duel: the recording of the duel that has its sides' speeds, unless that is its own."""
        if not (started.untimed and self._controller.earlier):
            return ""
        return self._last_timed

    def _as_recorded(self, event: _Event) -> _Event:
        if self._record_as is None:
            return event
        rewritten = cast(_Event, self._record_as(event, self._controller.duel))
        # Findings that it brings along come from the controller's state, which has the keys.
        return without_keys_in(rewritten) if isinstance(rewritten, DuelEnded) else rewritten

    def _emit_texts(self, texts: list[TextArrived]) -> None:
        texts = self._keyless.texts(texts)
        self._events.put(texts)
        if self.recorder:
            self.recorder.record_texts(list(map(self._as_recorded, texts)) if self._record_as else texts)

    def _cancel_jobs(self) -> None:
        for job, lasting in self._jobs.items():
            if not lasting and not job.cancelling():
                # Through the loop, so that a job that was only just made gets to start, and so to end properly.
                self._loop.call_soon(job.cancel)

    def _queue(self, work: Callable[[], Awaitable[object]], lasting: bool = False) -> None:
        async def in_turn() -> None:
            # Each side has said what is wrong with it, in an event.
            with contextlib.suppress(UsageError):
                async with self._turn:
                    await work()

        def add() -> None:
            job = self._loop.create_task(in_turn())
            self._jobs[job] = lasting
            job.add_done_callback(self._jobs.pop)

        self._loop.call_soon_threadsafe(add)

    def _serve(self) -> None:
        async def until_closed() -> None:
            async with self._controller.open():
                await self._closing.wait()
                self._cancel_jobs()
                if self._jobs:
                    await asyncio.wait(self._jobs)

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())
