"""One duel, folded from its events: a fixed set of sides, and their runs."""

import copy
from collections import deque
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from operator import attrgetter
from typing import Self

from msgspec.structs import replace

from backends.analysis.devices.power import busy_at_rest
from backends.analysis.devices.readings import limits_of
from backends.analysis.prompts.cache_tracker import CacheTracker, Losses
from backends.analysis.run import Run
from backends.analysis.speed.drafts import drafts_repeated
from backends.analysis.speed.loads import Loads
from backends.model import events
from backends.model.errors import Failure
from backends.model.observations import Backend, ContextReport
from backends.model.reasons import Missing
from backends.model.requests import SIDES, Prompt, Side
from backends.model.step import PLAIN, Step

_HISTORY = 120
_RECENT_RUNS = 12
_TIMELINE_STEPS = 600
_SATURATED_PERCENT, _SATURATED_READINGS = 75, 8


class Duel:
    """Until a duel has started, it holds only what is known of the servers and the machine."""

    def __init__(self, sides: Iterable[Side] = SIDES[:2]) -> None:
        self.sides = tuple(sides)
        self.started: events.DuelStarted | None = None
        self.ended: events.DuelEnded | None = None
        self.ran_to_end = False
        """Whether the duel finished. A stop of the command before its next duel begins does not change that."""
        self.runs: list[Run] = []
        """The runs in the order that they started, without probes."""
        self.keeps_all = False
        """Whether the duel keeps every run, even where there is no end to them."""
        self.backends: dict[Side, Backend] = {}
        self.failures: dict[Side, Failure] = {}
        self.not_installed: set[Side] = set()
        self.loading: dict[Side, events.BackendLoading] = {}
        """The latest word on each wait, with the time at which that wait began."""
        self.setups: dict[Side, events.SetupSeen] = {}
        self.earlier_setups: dict[Side, events.SetupSeen] = {}
        """The set-ups of the duel before, where this one has the same sides."""
        self.siblings: list[Duel] = []
        """Other duels of these sides, of which its labels must be true as well."""
        self.machine: dict[str, str] = {}
        self.cpu_measured: events.CpuMeasured | None = None
        self.readings: deque[events.SensorsRead] = deque(maxlen=_HISTORY)
        self.recent: deque[Run] = deque(maxlen=_RECENT_RUNS)
        """The latest runs. Like `readings`, they reach back into earlier duels."""
        self.timeline: list[events.SensorsRead] = []
        """The readings of this duel. A long one keeps ever fewer, but each at which trouble began or ended."""
        self.drafts: dict[Side, events.DraftCounted] = {}
        self.notices: list[Failure] = []
        self.starts = 1
        """Which start of llmduel's own servers this is."""
        self.out_of_reach = False
        """Whether the rounds ended early, as no verdict was likely to come."""
        self._loads = Loads()
        self.cache_losses: Losses = {}
        self.context_reports: dict[Side, ContextReport] = {}
        self.template_differences: dict[tuple[Side, int], events.TemplateDifference] = {}
        """How a side's render of a prompt differs from A's, by side and round."""
        self.oversized_workloads: dict[Side, events.WorkloadTooLong] = {}
        self.cooling: events.CoolingStarted | None = None
        self.waits: list[tuple[events.CoolingStarted, events.CoolingEnded]] = []
        self._private = False
        self._cache = CacheTracker()
        self._prompts: dict[int, Prompt] = {}
        self._by_id: dict[int, Run] = {}
        self._sensed: list[Run] = []
        """The runs that the sensors' readings are put down to."""

    def follow(self, before: "Duel") -> None:
        """Takes over what is known of the servers and the machine."""
        self.backends, self.failures, self.loading = dict(before.backends), dict(before.failures), dict(before.loading)
        self.machine, self.readings, self.recent = before.machine, before.readings, before.recent
        self.drafts, self.earlier_setups = before.drafts, before.earlier_setups
        self.keeps_all, self._private, self._cache = before.keeps_all, before._private, before._cache

    def begin(self, started: events.DuelStarted, before: "Duel") -> None:
        self.follow(before)
        self.started, self.sides, self.drafts = started, tuple(sorted(started.settings)), {}
        self.earlier_setups = before.setups if self.has_sides_of(before) else {}
        if started.turn == 1 or started.resumed:
            self._cache = CacheTracker()
        if started.resumed:
            self.forget_backends()
        # A server that does not start must not pass for the one that had its letter before.
        kept = () if self.step.new_servers else self.sides
        self.backends = {side: seen for side, seen in self.backends.items() if side in kept}
        self.failures = {side: seen for side, seen in self.failures.items() if side in kept}

    def has_sides_of(self, before: "Duel") -> bool:
        against_itself = any(duel.started and duel.started.noise for duel in (self, before))
        return not (against_itself or self.step.new_servers)

    def forget_backends(self) -> None:
        """Forgets what is known of the servers, for when other servers take their place."""
        self.backends, self.failures, self.drafts, self.earlier_setups = {}, {}, {}, {}
        self.recent.clear()

    @property
    def step(self) -> Step:
        return (self.started and self.started.step) or PLAIN

    @property
    def textless(self) -> bool:
        return self.started is not None and self.started.textless

    @property
    def untimed(self) -> bool:
        return self.started is not None and self.started.untimed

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

    def has_own_server(self, side: Side) -> bool:
        """Whether this side and A are two servers, of which llmduel starts at least one."""
        own = self.started.own_servers if self.started else {}
        return own.get("a") != own.get(side)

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

    def reading_of(self, side: Side) -> events.SensorsRead | None:
        """The latest reading that has this side. Those that follow a change of servers have none."""
        latest = (*islice(reversed(self.readings), 1), *self.timeline[-1:])
        return next((reading for reading in latest if side in reading.memory), latest[0] if latest else None)

    def has_gpus(self, side: Side) -> bool:
        reading = self.reading_of(side)
        return reading is not None and reading.has_gpus(side)

    @property
    def at_once(self) -> int:
        return self.started.at_once if self.started else 1

    @property
    def runs_started(self) -> int:
        """How many runs have started, including any that `runs` no longer holds."""
        return len(self.runs)

    @property
    def runs_shown(self) -> int:
        """How many runs a report covers. A report is out of date once this number changes."""
        return len(self.runs)

    @property
    def turn(self) -> int:
        return self.started.turn if self.started else 1

    @property
    def is_turn(self) -> bool:
        """Whether it counts as a turn of a conversation, which takes a prompt that was sent."""
        return self.started is not None and self.started.is_turn and bool(self.measured())

    @property
    def fitting_length(self) -> int | None:
        """For a workload that is too long: a length that fits on every side."""
        lengths = [oversized.fitting for oversized in self.oversized_workloads.values() if oversized.fitting]
        return min(lengths, default=None)

    @property
    def fitting_reply(self) -> int | None:
        """For a workload that is too long: a limit on the reply that fits on every side, if one is needed."""
        limits = [each.fitting_reply for each in self.oversized_workloads.values() if each.fitting_reply]
        return min(limits, default=None)

    def measured(self, side: Side | None = None) -> list[Run]:
        return [run for run in self.runs if run.started.purpose == "measured" and side in (None, run.side)]

    def judged(self, side: Side | None = None) -> list[Run]:
        """In an untimed duel: one run for each prompt and side, without A's repeats."""
        return [run for run in self.runs if run.started.purpose == "quality" and side in (None, run.side)]

    def answers(self, side: Side | None = None) -> list[Run]:
        """The runs of the user's prompts, timed or not."""
        return [run for run in self.runs if run.started.round and side in (None, run.side)]

    def latest(self, side: Side) -> Run | None:
        return next((run for run in reversed(self.runs) if run.side == side), None)

    def first_flagged(self, codes: Iterable[str]) -> Run | None:
        """The first run that has a finding with one of these codes, tried in order. Only a watch flags single runs."""
        return None

    def apply(self, event: events.AnyEvent) -> None:
        # The most frequent events come first.
        match event:
            case events.RunEvent():
                if run := self._by_id.get(event.run):
                    run.apply(event)
                    if isinstance(event, events.PromptCounted):
                        self._conclude(run)
                    if run.ended:
                        self._cache.update(run)
            case events.SensorsRead():
                self._add_reading(event)
            case events.RunStarted():
                self._start_run(event)
            case events.PromptAdded():
                self._prompts[event.prompt] = event.content
            case _:
                self._apply_server_state(event)
                self._apply_side_result(event)
                self._apply_duel_event(event)

    def _add_reading(self, reading: events.SensorsRead) -> None:
        self.readings.append(reading)
        if self.running and self._adds_to_timeline(reading):
            self.timeline.append(reading)
        for run in self._sensed:
            run.peaks.add(reading, run.side, streaming=run.sent_t is not None and run.ended is None)
            run.power.add(reading, run.side)

    def _apply_server_state(self, event: events.AnyEvent) -> None:
        """Notes that a side's server is up, is loading or has failed. Other events are passed over."""
        match event:
            case events.BackendSeen():
                self.backends[event.side] = event.backend
                self.failures.pop(event.side, None)
                self.loading.pop(event.side, None)
            case events.BackendLoading():
                self.failures.pop(event.side, None)
                before = self.loading.get(event.side, event)
                same_wait = before.starting == event.starting and bool(before.download) == bool(event.download)
                self.loading[event.side] = replace(event, t=before.t) if same_wait else event
            case events.BackendFailed():
                self.failures[event.side] = event.failure
                if not event.installed:
                    self.not_installed.add(event.side)
                self.loading.pop(event.side, None)

    def _apply_side_result(self, event: events.AnyEvent) -> None:
        """Keeps what was found out about one side outside its runs. Other events are passed over."""
        match event:
            case events.SetupSeen():
                self.setups[event.side] = event
            case events.WorkloadTooLong():
                self.oversized_workloads[event.side] = event
            case events.DraftCounted():
                self.drafts[event.side] = event
            case events.ContextProbed():
                self.context_reports[event.side] = event.survey
            case events.ColdStarted() if not self.untimed:
                self._loads.add(event)
            case events.TemplateDiffered():
                self.template_differences[event.side, event.round] = event.difference

    def _apply_duel_event(self, event: events.AnyEvent) -> None:
        """Notes a wait, a notice, the machine or the duel's end. Other events are passed over."""
        match event:
            case events.CoolingStarted():
                self.cooling = event
                self._sensed = []
            case events.CoolingEnded() if self.cooling:
                self.waits.append((self.cooling, event))
                self.cooling = None
            case events.Noticed() if event.failure not in self.notices:
                self.notices.append(event.failure)
            case events.Restarted():
                self.starts += 1
                self._sensed = []
            case events.VerdictOutOfReach():
                self.out_of_reach = True
            case events.MachineSeen():
                self.machine = event.facts
            case events.CpuMeasured():
                self.cpu_measured = event
            case events.DuelEnded():
                if not (event.cancelled or event.failure):
                    self.ran_to_end = True
                self.ended = event
                self.cooling = None
                self._sensed = []
                self.loading.clear()

    def add_texts(self, texts: list[events.TextArrived]) -> None:
        """Adds many chunks at once, which costs less than to `apply` each."""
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

    def _adds_to_timeline(self, reading: events.SensorsRead) -> bool:
        if not self.timeline:
            return True
        first, last = self.timeline[0], self.timeline[-1]
        return reading.t - last.t >= (last.t - first.t) / _TIMELINE_STEPS or _trouble(reading) != _trouble(last)

    def snapshot(self) -> Self:
        """A copy of the duel that later news of its servers does not change."""
        past = copy.copy(self)
        past.backends = dict(self.backends)
        return past

    def change_runs(self, change: Callable[[Run], Run]) -> None:
        """Replaces each run of a snapshot. The duel that the snapshot was taken of keeps its own runs."""
        self.runs = [change(run) for run in self.runs]

    def _start_run(self, event: events.RunStarted) -> None:
        # A run that has ended gets readings until the next one starts, so that the shortest has one.
        if self.step.observed or all(run.ended for run in self._sensed):
            self._sensed = [run for run in self._sensed if not run.ended]
        if event.purpose == "probe":
            self._cache.note_probe(event.side, event.run)
            self._loads.note_run(event.side, None)
            return
        run = self._new_run(event)
        self._loads.note_run(event.side, run if event.purpose == "measured" else None)
        run.power.busy_before = busy_at_rest(self.timeline)
        for other in self._sensed:
            if not other.ended:
                other.power.alongside.add(run.side)
                run.power.alongside.add(other.side)
        # The stars of a textless recording would make all prompts look alike.
        if not self.textless:
            self._follow_cache(run)
        self.recent.append(run)
        self.runs.append(run)
        self._by_id[event.run] = run
        self._sensed.append(run)

    def _new_run(self, event: events.RunStarted) -> Run:
        if event.purpose == "measured" and not event.marker and not self.step.observed:
            self._withdraw_marked_runs(event.round)
        prompt = self._prompts[event.prompt]
        settings = self.started.settings[event.side] if self.started else {}
        chosen = self.started.chosen.get(event.side, ()) if self.started else ()
        if prompt.options:
            settings = settings | {name: value for name, value in prompt.options.items() if name not in chosen}
        return Run(event, prompt, self.backends.get(event.side), settings, start=self.starts)

    def _follow_cache(self, run: Run) -> None:
        self._cache.start(run, self.cache_losses if self.turn > 1 else None)


def _trouble(reading: events.SensorsRead) -> tuple[list[str], list[Missing | None]]:
    return limits_of(reading), [exporter.missing for exporter in reading.exporters]
