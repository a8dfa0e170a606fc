"""Folds events into the state of a duel. The screen, the table and the JSON all read this one state."""

import copy
from collections import deque
from collections.abc import Iterable
from itertools import groupby, islice
from operator import attrgetter

from msgspec.structs import replace

from backends.analysis.devices.power import busy_at_rest
from backends.analysis.devices.readings import limits_of
from backends.analysis.prompts.cache_tracker import CacheTracker, Losses
from backends.analysis.run import Run
from backends.analysis.speed.drafts import drafts_repeated
from backends.analysis.watch import KEPT_RUNS, Watch
from backends.model import events
from backends.model.errors import Failure
from backends.model.observations import Backend, ContextReport, SweepPoint
from backends.model.reasons import Missing
from backends.model.requests import SIDES, Prompt, Side

_HISTORY = 120
_RECENT_RUNS = 12
_TIMELINE_STEPS = 600
_SATURATED_PERCENT, _SATURATED_READINGS = 75, 8


class Duel:
    """The latest duel. What is known of the backends and the machine carries over from one to the next."""

    def __init__(self, sides: Iterable[Side] = SIDES[:2], keep_all: bool = False) -> None:
        self._keep_all = keep_all
        self.sides = tuple(sides)
        self.backends: dict[Side, Backend] = {}
        self.failures: dict[Side, Failure] = {}
        self.loading: dict[Side, events.BackendLoading] = {}
        """The latest word on each wait, with the time at which that wait began."""
        self.readings: deque[events.SensorsRead] = deque(maxlen=_HISTORY)
        self.recent: deque[Run] = deque(maxlen=_RECENT_RUNS)
        """Of this duel and of those before it."""
        self.drafts: dict[Side, events.DraftCounted] = {}
        self.earlier_setups: dict[Side, events.SetupSeen] = {}
        """Those of the duel before, where this one has the same sides."""
        self.machine: dict[str, str] = {}
        self._private = False
        self.context_reports: dict[Side, ContextReport] = {}
        self._cache = CacheTracker()
        self.clear()

    def clear(self) -> None:
        self.started: events.DuelStarted | None = None
        self.ended: events.DuelEnded | None = None
        self.ran_to_end = False
        """Whether this part finished. It stays so when the job is stopped before the next part begins."""
        self.template_differences: dict[tuple[Side, int], events.TemplateDifference] = {}
        """In `quality`, by side and round."""
        self.runs: list[Run] = []
        """In the order that they started, without probes. A watch keeps only its latest, unless `keep_all`."""
        self.watch: Watch | None = None
        """Set in a watch: what all its requests come to."""
        self.cache_losses: Losses = {}
        self.timed: Duel | None = None
        """In `quality`: the duel of the same sides that came just before it, for their speed."""
        self.notices: list[Failure] = []
        self._earlier_points: list[Duel] = []
        self.not_installed: set[Side] = set()
        self.cold_starts: list[events.ColdStarted] = []
        self.timeline: list[events.SensorsRead] = []
        """The readings of this duel. A long one keeps ever fewer, but each at which trouble began or ended."""
        self.setups: dict[Side, events.SetupSeen] = {}
        self.oversized_workloads: dict[Side, events.WorkloadTooLong] = {}
        self.cooling: events.CoolingStarted | None = None
        self.waits: list[tuple[events.CoolingStarted, events.CoolingEnded]] = []
        self._prompts: dict[int, Prompt] = {}
        self._by_id: dict[int, Run] = {}
        self._watched: list[Run] = []

    def forget_backends(self) -> None:
        """For when other servers take their place."""
        self.backends, self.failures, self.drafts, self.earlier_setups = {}, {}, {}, {}
        self.recent.clear()

    @property
    def textless(self) -> bool:
        return self.started is not None and self.started.textless

    @property
    def quality(self) -> bool:
        return self.started is not None and self.started.quality

    @property
    def private(self) -> bool:
        """Whether a report must quote neither prompts nor replies."""
        return self._private or self.textless

    @private.setter
    def private(self, private: bool) -> None:
        self._private = private

    @property
    def candidates(self) -> tuple[Side, ...]:
        """The sides that are compared with A."""
        return self.sides[1:]

    @property
    def running(self) -> bool:
        return self.started is not None and self.ended is None

    @property
    def over(self) -> bool:
        return self.ended is not None and not self.ended.more

    @property
    def cpu_saturated(self) -> bool:
        """Whether a server on this machine has lately had to compete for the CPU."""
        return any(
            (reading.cpu.load_percent or 0) >= _SATURATED_PERCENT
            and not all(memory.elsewhere and not memory.relayed for memory in reading.memory.values())
            for reading in islice(reversed(self.readings), _SATURATED_READINGS)
        )

    @property
    def parts(self) -> list["Duel"]:
        """The duel at each point of a sweep; otherwise, only this one."""
        return [*self._earlier_points, self.snapshot()] if self._earlier_points else [self]

    @property
    def subject(self) -> "Duel":
        """What the sides' letters stand for, where each part reuses them: `explain`'s first part, `bisect`'s last."""
        if not (self.point and self.point.strategy in ("explain", "bisect")):
            return self
        part = self.parts[0 if self.point.strategy == "explain" else -1].snapshot()
        part.started = part.started and replace(part.started, point=None)
        return part

    @property
    def at_once(self) -> int:
        return self.started.at_once if self.started else 1

    @property
    def point(self) -> SweepPoint | None:
        return self.started.point if self.started else None

    @property
    def turn(self) -> int:
        return self.started.turn if self.started else 1

    @property
    def fitting_length(self) -> int | None:
        """For a workload that is too long: a length that fits on every side."""
        return min(filter(None, (oversized.fitting for oversized in self.oversized_workloads.values())), default=None)

    @property
    def fitting_reply(self) -> int | None:
        return min(
            filter(None, (oversized.fitting_reply for oversized in self.oversized_workloads.values())), default=None
        )

    def measured(self, side: Side | None = None) -> list[Run]:
        return [run for run in self.runs if run.started.purpose == "measured" and side in (None, run.side)]

    def judged(self, side: Side | None = None) -> list[Run]:
        """In `quality`: one run for each prompt and side, without A's repeats."""
        return [run for run in self.runs if run.started.purpose == "quality" and side in (None, run.side)]

    def answers(self, side: Side | None = None) -> list[Run]:
        """The runs of the user's prompts, timed or not."""
        return [run for run in self.runs if run.started.round and side in (None, run.side)]

    def latest(self, side: Side) -> Run | None:
        return next((run for run in reversed(self.runs) if run.side == side), None)

    def apply(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunSettled():
                if (run := self._by_id.get(event.run)) and self.watch and run.flags is None:
                    run.apply(event)
                    self.watch.settle(run)
                    self._forget_old_runs()
            case events.RequestsPassed() if self.watch:
                self.watch.note_passed(event)
            case events.RunEvent():
                if run := self._by_id.get(event.run):
                    run.apply(event)
                    if isinstance(event, events.PromptCounted) and not self.watch:
                        self._conclude(run)
                    if run.ended:
                        self._cache.update(run)
            case events.SensorsRead():
                self.readings.append(event)
                if self.running and self._adds_to_timeline(event):
                    self.timeline.append(event)
                for run in self._watched:
                    run.peaks.add(event, run.side, streaming=run.sent_t is not None and run.ended is None)
                    run.power.add(event, run.side)
                if self.watch and event.at_rest:
                    # Hours of idle readings are not those of the last request.
                    self._watched = [run for run in self._watched if run.flags is None]
            case events.RunStarted():
                self._start_run(event)
            case events.PromptAdded():
                self._prompts[event.prompt] = event.content
            case events.BackendSeen():
                self.backends[event.side] = event.backend
                self.failures.pop(event.side, None)
                self.loading.pop(event.side, None)
            case events.BackendLoading():
                self.failures.pop(event.side, None)
                before = self.loading.get(event.side, event)
                same = (before.starting, bool(before.download)) == (event.starting, bool(event.download))
                self.loading[event.side] = replace(event, t=before.t) if same else event
            case events.BackendFailed():
                self.failures[event.side] = event.failure
                self.not_installed |= set() if event.installed else {event.side}
                self.loading.pop(event.side, None)
            case events.SetupSeen():
                self.setups[event.side] = event
            case events.WorkloadTooLong():
                self.oversized_workloads[event.side] = event
            case events.CoolingStarted():
                self.cooling, self._watched = event, []
            case events.CoolingEnded() if self.cooling:
                self.waits.append((self.cooling, event))
                self.cooling = None
            case events.DraftCounted():
                self.drafts[event.side] = event
            case events.ContextProbed():
                self.context_reports[event.side] = event.survey
            case events.Noticed():
                if event.failure not in self.notices:
                    self.notices.append(event.failure)
            case events.DuelStarted():
                earlier = [*self._earlier_points, self.snapshot()] if event.point and event.point.index else []
                other_sides = (
                    event.noise or (self.started and self.started.noise) or (event.point and event.point.strategy)
                )
                self.earlier_setups = {} if other_sides else self.setups
                timed = self.snapshot() if self.measured() and not (other_sides or self.point) else self.timed
                self.clear()
                self.timed = timed if event.quality else None
                self.started, self.drafts, self._earlier_points = event, {}, earlier
                self.sides = tuple(sorted(event.settings))
                self._cache = self._cache if event.turn > 1 else CacheTracker()
                self.watch = Watch(event.watching) if event.watching else None
                # A build that does not start must not pass for the one before it.
                known = () if event.point and event.point.step else self.sides
                self.backends = {side: seen for side, seen in self.backends.items() if side in known}
                # A strategy gives the letters to other servers.
                kept = () if event.point and event.point.strategy else self.sides
                self.failures = {side: seen for side, seen in self.failures.items() if side in kept}
            case events.MachineSeen():
                self.machine = event.facts
            case events.ColdStarted() if not self.quality:
                self.cold_starts.append(event)
            case events.TemplateDiffered():
                self.template_differences[event.side, event.round] = event.difference
            case events.DuelEnded():
                self.ran_to_end |= not (event.cancelled or event.failure)
                self.ended, self.cooling, self._watched = event, None, []
                self.loading.clear()
                # A recording that was cut short leaves some unsettled.
                for run in [run for run in self.runs if self.watch and run.flags is None]:
                    self.apply(events.RunSettled(event.t, run.started.run))

    def add_texts(self, texts: list[events.TextArrived]) -> None:
        """The same as to apply each, at less cost."""
        by_run = attrgetter("run")
        for number, own in groupby(sorted(texts, key=by_run), by_run):
            if run := self._by_id.get(number):
                run.add_texts(list(own))

    def _conclude(self, run: Run) -> None:
        """Adds what needs the server's set-up, which is read after a run and before its prompt is counted."""
        run.setup = self.setups.get(run.side)
        if run.usage.accepted_draft_tokens and run.timed:
            known = {id(each): each for each in (*self.recent, *self.runs) if each is not run}
            run.drafts_repeated = drafts_repeated(run, sorted(known.values(), key=lambda each: each.started.t))

    def _withdraw_marked_runs(self, number: int) -> None:
        """A round that is sent again without the cache marker takes the place of its first try."""
        for run in self.measured():
            if run.started.round == number and run.started.marker:
                self.runs.remove(run)
                if run in self.recent:
                    self.recent.remove(run)

    def _forget_old_runs(self) -> None:
        """One that is still open stays, however old."""
        if self._keep_all:
            return
        for run in self.runs[:-KEPT_RUNS]:
            if run.flags is not None:
                del self._by_id[run.started.run]
        self.runs[:-KEPT_RUNS] = [run for run in self.runs[:-KEPT_RUNS] if run.flags is None]

    def _adds_to_timeline(self, reading: events.SensorsRead) -> bool:
        if not self.timeline:
            return True
        first, last = self.timeline[0], self.timeline[-1]
        return reading.t - last.t >= (last.t - first.t) / _TIMELINE_STEPS or _trouble(reading) != _trouble(last)

    def snapshot(self) -> "Duel":
        """Of the latest point alone. Later duels, and other backends, leave it as it is."""
        past = copy.copy(self)
        past.backends, past._earlier_points = dict(self.backends), []
        return past

    def _start_run(self, event: events.RunStarted) -> None:
        # A run that has ended is watched until the next one starts, so that the shortest has a reading.
        if self.watch or all(run.ended for run in self._watched):
            self._watched = [run for run in self._watched if not run.ended]
        if event.purpose == "probe":
            self._cache.note_probe(event.side, event.run)
        else:
            if event.purpose == "measured" and not event.marker and not self.watch:
                self._withdraw_marked_runs(event.round)
            settings = self.started.settings[event.side] if self.started else {}
            chosen, prompt = (
                self.started.chosen.get(event.side, ()) if self.started else (),
                self._prompts[event.prompt],
            )
            if prompt.options:
                settings = settings | {name: value for name, value in prompt.options.items() if name not in chosen}
            backend = self.backends.get(event.side)
            if self.watch and (request := event.request):
                del self._prompts[event.prompt]
                self.watch.requests += 1
                backend = backend and replace(backend, model=request.model or backend.model, api=request.api)
            run = Run(event, prompt, backend, settings)
            run.power.busy_before = busy_at_rest(self.timeline)
            for other in self._watched:
                if not other.ended:
                    other.power.alongside.add(run.side)
                    run.power.alongside.add(other.side)
            self._follow_cache(run)
            self.recent.append(run)
            self.runs.append(run)
            self._by_id[event.run] = run
            self._watched.append(run)

    def _follow_cache(self, run: Run) -> None:
        # The stars of a textless recording would make all prompts look alike.
        if self.textless:
            return
        earlier = self._cache.start(run, self.cache_losses if self.watch or self.turn > 1 else None)
        if self.watch and earlier and earlier.cache and earlier.cache.code:
            self.watch.flag_late(earlier, earlier.cache.code)


def _trouble(reading: events.SensorsRead) -> tuple[list[str], list[Missing | None]]:
    return limits_of(reading), [exporter.missing for exporter in reading.exporters]
