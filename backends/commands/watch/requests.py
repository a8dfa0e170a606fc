"""A watch's events, folded. Each of the app's requests is a run of side A, and there is no end to them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import ClassVar

from msgspec import structs

from backends.analysis.duel import Duel
from backends.analysis.run import Run
from backends.commands.watch.totals import Hits, Watch
from backends.model import events
from backends.model.observations import Embedding
from backends.model.requests import Record
from backends.model.step import Step

KEPT_RUNS = 200
"""How many of the latest requests are held, unless all are to be."""

Listed = Run | Embedding
"""A request that has a row in a watch's list."""


def place_of(request: Listed) -> tuple[int, int]:
    """A key that orders requests as they arrived."""
    if isinstance(request, Embedding):
        return request.after_run, request.number
    return request.started.round, 0


def in_order(requests: Iterable[Listed]) -> list[Listed]:
    """The requests as they arrived, each once."""
    by_place = {place_of(request): request for request in requests}
    return [by_place[place] for place in sorted(by_place)]


class Requests(Duel):
    def __init__(self) -> None:
        super().__init__()
        self.watch = Watch("")
        """What all the requests come to, also those that are no longer held."""

    def begin(self, started: events.DuelStarted, before: Duel) -> None:
        super().begin(started, before)
        assert isinstance(started.step, Watching)
        self.watch = Watch(started.step.address)

    @property
    def runs_started(self) -> int:
        return self.watch.requests

    @property
    def runs_shown(self) -> int:
        return self.watch.statuses.total() + self.watch.embeddings.states.total()

    @property
    def arrived(self) -> int:
        """How many requests have had a row, embeddings included."""
        return self.watch.requests + self.watch.embeddings.states.total()

    def listed(self, latest: int | None = None) -> list[Listed]:
        """The requests that are held, or only so many of the latest, and the first with each flag, however old."""
        embeddings = self.watch.embeddings
        held = in_order([*self.runs, *embeddings.latest])
        flagged: list[Listed] = [*(hits.first for hits in self.watch.hits.values()), *embeddings.first_flagged.values()]
        return in_order([*flagged, *(held[-latest:] if latest else held)])

    def first_flagged(self, codes: Iterable[str]) -> Run | None:
        return next((self.watch.hits[code].first for code in codes if code in self.watch.hits), None)

    def change_runs(self, change: Callable[[Run], Run]) -> None:
        def changed(hits: Hits) -> Hits:
            return replace(hits, first=change(hits.first), latest=change(hits.latest))

        super().change_runs(change)
        self.watch = replace(self.watch, hits={code: changed(hits) for code, hits in self.watch.hits.items()})

    def apply(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunSettled():
                self._settle(event)
            case events.RequestsPassed():
                self.watch.note_passed(event)
            case events.Embedded():
                self.watch.embeddings.add(event.embedding)
            case events.SensorsRead(at_rest=True):
                super().apply(event)
                # Hours of idle readings are not those of the last request.
                self._sensed = [run for run in self._sensed if run.flags is None]
            case events.DuelEnded():
                super().apply(event)
                # A recording that was cut short leaves some unsettled.
                for run in [run for run in self.runs if run.flags is None]:
                    self._settle(events.RunSettled(event.t, run.started.run))
            case _:
                super().apply(event)

    def _add_reading(self, reading: events.SensorsRead) -> None:
        super()._add_reading(reading)
        for run in self._sensed:
            if run.flags is None:
                run.peaks.signs.add(reading, run.side, self.setups.get(run.side), ended=run.ended is not None)

    def _settle(self, event: events.RunSettled) -> None:
        run = self._by_id.get(event.run)
        if run is None or run.flags is not None:
            return
        run.apply(event)
        latest = self.backends.get(run.side)
        if latest and run.backend and latest.model == run.backend.model:
            run.watched_setup = self.setups.get(run.side)
        self.watch.settle(run)
        if not self.keeps_all:
            self._forget_old_runs()

    def _forget_old_runs(self) -> None:
        """Drops all but the latest runs. One that is still open stays, however old."""
        for run in self.runs[:-KEPT_RUNS]:
            if run.flags is not None:
                del self._by_id[run.started.run]
        self.runs[:-KEPT_RUNS] = [run for run in self.runs[:-KEPT_RUNS] if run.flags is None]

    def _new_run(self, event: events.RunStarted) -> Run:
        run = super()._new_run(event)
        if request := event.request:
            del self._prompts[event.prompt]
            self.watch.requests += 1
            if run.backend:
                run.backend = structs.replace(run.backend, model=request.model or run.backend.model, api=request.api)
        return run

    def _conclude(self, run: Run) -> None:
        """Adds nothing: the set-up that was read last may be that of another request's model."""

    def _follow_cache(self, run: Run) -> None:
        earlier = self._cache.start(run, self.cache_losses)
        if earlier and earlier.cache and earlier.cache.code:
            self.watch.flag_late(earlier, earlier.cache.code)


class Watching(Step, Record, frozen=True, tag="watch"):
    observed: ClassVar[bool] = True
    duel_type: ClassVar[type] = Requests

    address: str
    """The address that the app is to use."""
    openai_base: str = "/v1"
    """What follows the address in the base URL of an OpenAI client."""


def watch_of(duel: Duel) -> Watch | None:
    """The totals of a watch, or None until it has started."""
    return duel.watch if isinstance(duel, Requests) else None
