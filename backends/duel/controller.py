"""Owns the timing process, the sensors and the sides, and sees each job through to its end."""

import asyncio
import json
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from msgspec import structs

from backends.analysis.duel import Duel
from backends.analysis.experiment import Experiment
from backends.duel.cpu_bandwidth import CpuBandwidth
from backends.duel.like import made_like
from backends.duel.plan import WARMUP_TOKENS, Plan, new_marker, warmup_prompt
from backends.duel.rounds import RoundScheduler, Scheduler
from backends.duel.runner import Request, Runner
from backends.duel.server_session import ServerSession
from backends.engines.target import Target
from backends.launch.launcher import Launcher
from backends.model.errors import BackendError, Failure, UsageError
from backends.model.events import (
    AnyEvent,
    BackendFailed,
    DuelEnded,
    DuelStarted,
    Emit,
    EmitTexts,
    MachineSeen,
    Noticed,
    RunStarted,
    SensorsRead,
    TextArrived,
    now,
)
from backends.model.requests import SIDES, Side, Timeouts
from backends.sensors.monitor import Monitor
from backends.sensors.quiet import Quiet
from backends.timing.client import TimingClient
from backends.tokens.worker import TokenWorker


class Workbench(NamedTuple):
    """What a job needs that makes its own runs."""

    session: ServerSession
    timeouts: Timeouts
    monitor: Monitor
    worker: TokenWorker
    emit: Emit
    emit_texts: EmitTexts


class Controller:
    def __init__(self, targets: Mapping[Side, Target], timeouts: Timeouts, emit: Emit, emit_texts: EmitTexts) -> None:
        self.skip_cooling = asyncio.Event()
        self._publish, self._publish_texts = emit, emit_texts
        self._timeouts = timeouts
        self._experiment = Experiment(targets)
        self._timer = TimingClient(self._emit, self._emit_texts, lambda: self.duel.cpu_saturated)
        self._monitor = Monitor(self._emit_reading)
        self._worker = TokenWorker()
        bandwidth = CpuBandwidth(self._emit, lambda: self.duel)
        self._runner = Runner(self._emit, self._timer, timeouts, Quiet(self._monitor.cpu_seconds), bandwidth)
        self._targets = targets
        self._create_sessions(targets)

    def _create_sessions(self, targets: Mapping[Side, Target]) -> None:
        self._sessions = [
            ServerSession(side, target, self._emit, self._monitor, self._worker) for side, target in targets.items()
        ]

    @property
    def targets(self) -> Mapping[Side, Target]:
        return self._targets

    @property
    def workbench(self) -> Workbench:
        """What a job needs to make its own runs on side A."""
        return Workbench(self._sessions[0], self._timeouts, self._monitor, self._worker, self._emit, self._emit_texts)

    @property
    def duel(self) -> Duel:
        """The latest duel. Each event is applied to it before anyone else is told of that event."""
        return self._experiment.duel

    @property
    def earlier(self) -> Duel | None:
        """While the latest duel is untimed: the timed one of the same sides that came before it."""
        return self._experiment.earlier

    async def change_to(self, targets: Mapping[Side, Target]) -> None:
        """Changes the sides, between jobs. A server of llmduel's own that is no longer a side is stopped."""
        kept = [target.managed for target in targets.values()]
        for target in self._targets.values():
            if target.managed and target.managed not in kept:
                await asyncio.to_thread(target.managed.stop)
        await self._monitor.forget()
        self._targets = targets
        self._create_sessions(targets)

    def _emit(self, event: AnyEvent) -> None:
        if isinstance(event, RunStarted):
            self._monitor.resting_since = math.inf
        elif isinstance(event, DuelEnded):
            self._monitor.resting_since = event.t
        self._experiment.apply(event)
        self._publish(event)

    def _emit_reading(self, reading: SensorsRead) -> None:
        """Also tells the memory guard what a side holds on its GPU, and tells of a server that it stopped at rest."""
        self._emit(reading)
        for session in self._sessions:
            if isinstance(launcher := session.target.managed, Launcher) and session.side in reading.memory:
                launcher.note_reading(reading.memory[session.side])
            if (stopped := session.memory_failure) and self.duel.failures.get(session.side) != stopped:
                self._emit(BackendFailed(now(), session.side, stopped))

    def _emit_texts(self, texts: list[TextArrived]) -> None:
        self.duel.add_texts(texts)
        self._publish_texts(texts)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        await self._timer.start()
        tick = asyncio.create_task(self._monitor.tick())
        try:
            yield
        finally:
            tick.cancel()
            managed = (target.managed for target in self._targets.values() if target.managed)
            await asyncio.gather(*(asyncio.to_thread(server.stop) for server in managed))
            await self._timer.stop()
            await self._worker.stop()

    async def connect(self, start_own: bool = True, needs_a: bool = False, without: Sequence[Side] = ()) -> None:
        """Connects to every side, and raises a fault only once all have reported. `needs_a` stops at A's failure."""
        sessions = [session for session in self._sessions if session.side not in without]
        own = [session for session in sessions if session.target.managed]
        if start_own:
            # One after the other: side by side, each would lengthen the other's cold start.
            for session in own:
                await session.connect(self._timeouts)
                if needs_a and "a" in self.duel.failures:
                    return
        connections = (session.connect(self._timeouts) for session in sessions if session not in own)
        for outcome in await asyncio.gather(*connections, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def count_draft(self, plan: Plan) -> None:
        for session in self._sessions:
            session.use_options(plan.prompt.options)
            await session.count_draft(plan.prompt and plan.prompt_for(session.side))

    async def compare(self, plan: Plan, more: bool = False, scheduler: Scheduler = RoundScheduler) -> Duel:
        """Starts the sides, runs the plan's rounds, and gives the result. With `more`, another part is to follow."""
        if plan.sides and plan.sides != self._targets:
            try:
                await self._replace_sides(plan.sides, plan.takes_turns)
            except asyncio.CancelledError:
                self._emit(DuelEnded(now(), cancelled=True))
                return self.duel.snapshot()
        # However many sides there are, A against itself makes two.
        sides = SIDES[:2] if plan.noise else tuple(self._targets)
        targets = {side: self._target(side, plan) for side in sides}
        resized = len(targets) != len(self._sessions)
        if resized:
            self._create_sessions(targets)
        for session in self._sessions:
            session.target = targets[session.side]
            if isinstance(session.target.managed, Launcher):
                session.target.managed.forget_memory_stop()
        self._emit(_started(plan, self._sessions))
        return await self._run_to_end(self._play(plan, scheduler, resized), more, plan.forgives)

    def take_over(self, recorded: Sequence[AnyEvent]) -> None:
        """Emits the events of duels that an interrupted command finished, as if they had ended just now."""
        if not recorded:
            return
        shift_s = now() - recorded[-1].t
        for event in recorded:
            self._emit(structs.replace(event, t=event.t + shift_s))
        self._runner.number_after(max(event.run for event in recorded if isinstance(event, RunStarted)))

    async def _replace_sides(self, targets: Mapping[Side, Target], frees_memory: bool) -> None:
        staying = [target.address for target in targets.values()]
        for session in self._sessions:
            if frees_memory and session.target.address not in staying:
                await session.release()
        await self.change_to(targets)

    async def _play(self, plan: Plan, scheduler: Scheduler, resized: bool) -> None:
        """Everything between a duel's start and its end. `resized` says that the number of sides has changed."""
        if resized:
            await self._monitor.forget()
        for notice in (*plan.notices, *_on_options(plan, self._sessions)):
            self._emit(Noticed(now(), notice))
        self._runner.begin_duel()
        self._emit(MachineSeen(now(), await self._monitor.machine()))
        for session in self._sessions:
            if session.side in plan.restart and session.target.managed:
                await session.release()
        await self._take_on_settings(plan)
        await self.connect(start_own=not plan.takes_turns, needs_a=plan.needs_a, without=plan.sitting_out)
        if plan.needs_a and "a" in self.duel.failures:
            return
        rounds = scheduler(plan, self._sessions, self._runner, self.duel, self._emit, self._timeouts)
        await rounds.play(self.skip_cooling)

    async def _take_on_settings(self, plan: Plan) -> None:
        """Carries out --like. The side to be copied is warmed up first, as most settings show only after an answer."""
        sessions = {session.side: session for session in self._sessions}
        for side, target in self._targets.items():
            if not (target.like in sessions and target.like and target.managed) or target.like in plan.sitting_out:
                continue
            await sessions[side].release()
            if target.like not in self.duel.setups:
                source = sessions[target.like]
                await source.connect(self._timeouts)
                if source.server and source.server.remote_host:
                    raise UsageError(
                        f"{target.like.upper()}'s model runs on {source.server.remote_host}, which shows no settings.",
                        "Leave out --like, or name a model that runs here.",
                    )
                request = Request(
                    warmup_prompt(source.target.raw), "warmup", 0, new_marker(), {"max_tokens": WARMUP_TOKENS}
                )
                await self._runner.run([(source, request)])
                if plan.takes_turns:
                    await source.release()
            # Its build is asked how it spells each setting. A failed download is reported when it is to start.
            with suppress(BackendError):
                await sessions[side].install()
            varied, notice = await asyncio.to_thread(made_like, self.duel, side, target, target.like)
            # If the side to be copied gave no answer, the command's next duel tries again.
            if target.like in self.duel.setups:
                self._targets = {**self._targets, side: varied}
                sessions[side].target = self._target(side, plan)
            self._emit(Noticed(now(), notice))

    async def see_through(self, job: Awaitable[object]) -> None:
        """Ends a job that broke between its parts, or that needed a part's result to know that it was the last."""
        try:
            await job
        except Exception as error:
            self._end_on(error)
        if not self.duel.over:
            self._emit(DuelEnded(now()))

    def _target(self, side: Side, plan: Plan) -> Target:
        side = "a" if plan.noise else side
        given, workload = self._targets[side], plan.workload
        usual = {"max_tokens": plan.max_tokens} if plan.max_tokens else {}
        chosen = usual | given.chosen | plan.overrides.get(side, {})
        return replace(given, chosen=chosen, options=plan.shared_options, saved_api=workload.api if workload else None)

    async def _run_to_end(self, work: Awaitable[None], more: bool, forgives: bool) -> Duel:
        """Does a duel's work and returns its result. DuelEnded is always emitted, also after a cancel."""
        self._monitor.busy = True
        try:
            await work
        except asyncio.CancelledError:
            self._emit(DuelEnded(now(), cancelled=True))
        except Exception as error:
            if isinstance(error, UsageError) and more and forgives:
                # A side that could not be reached has been given the blame already.
                if error.failure not in self.duel.failures.values():
                    self._emit(BackendFailed(now(), self.duel.sides[-1], error.failure))
                self._emit(DuelEnded(now(), more=True))
            else:
                self._end_on(error)
        else:
            self._emit(DuelEnded(now(), more=more))
        finally:
            self._monitor.busy = False
        return self.duel.snapshot()

    def _end_on(self, error: Exception) -> None:
        if isinstance(error, UsageError) or (isinstance(error, BackendError) and self.duel.step.observed):
            self._emit(DuelEnded(now(), failure=error.failure, usage_error=isinstance(error, UsageError)))
            return
        logging.getLogger(__name__).error("The comparison failed", exc_info=error)
        advice = "This is a bug; please report it, with the log that `llmduel doctor` names."
        self._emit(DuelEnded(now(), failure=Failure("llmduel failed", advice, detail=f"{error!r}.")))


def _started(plan: Plan, sessions: list[ServerSession]) -> DuelStarted:
    servers = [session.target.managed for session in sessions]
    return DuelStarted(
        now(),
        date=datetime.now().astimezone().isoformat(timespec="seconds"),
        mode=plan.mode,
        rounds=plan.rounds,
        warmup=plan.warmup,
        cache="bust" if plan.busts_cache else "allow",
        tolerance=plan.tolerance,
        settings={session.side: session.target.settings for session in sessions},
        chosen={session.side: tuple(session.target.chosen) for session in sessions},
        labels={session.side: session.target.label for session in sessions if session.target.label},
        turn=plan.turn,
        resumed=plan.resumed,
        handovers=dict(plan.handovers),
        noise=plan.noise,
        untimed=plan.untimed,
        at_once=plan.at_once,
        step=plan.step,
        on=tuple(figure.on for figure in plan.on),
        like={each.side: like for each in sessions if (like := each.target.like or each.target.made_like)},
        own_servers={each.side: servers.index(each.target.managed) for each in sessions if each.target.managed},
        restarts=plan.restarts,
        shared_by=plan.shared_by,
        time_limit_s=plan.time_limit_s,
        prompts=max(1, len(plan.prompts)),
        workload=plan.workload.name if plan.workload else None,
        answer=plan.workload.answer if plan.workload else None,
    )


def _on_options(plan: Plan, sessions: list[ServerSession]) -> Iterator[Failure]:
    """A notice of which of a saved request's options are used, and which give way to the user's."""
    shared, used, overridden = plan.shared_options, [], []
    for name in dict.fromkeys(name for prompt in plan.prompts for name in prompt.options):
        sides = [each.side.upper() for each in sessions if not each.target.follows_file(name)]
        if len(sides) < len(sessions):
            used.append(
                f"{name}={json.dumps(shared[name], ensure_ascii=False)}" if name in shared else f"{name} by prompt"
            )
        if sides:
            overridden.append(name if len(sides) == len(sessions) else f"{name} on {', '.join(sides)}")
    advice = f"Your settings override its {', '.join(overridden)}." if overridden else "--set overrides them."
    if used:
        yield Failure("The file's own options are used", advice, detail=f"{', '.join(used)}.")
    elif overridden:
        yield Failure("None of the file's own options is used.", advice)
