"""Owns the timing process, the sensors and the two sides, and sees each job through to its end."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import datetime

from backends.analysis.state import Duel
from backends.clients.reply import Patience
from backends.clients.target import Target
from backends.duel.contender import Contender
from backends.duel.match import Match
from backends.duel.plan import Plan
from backends.duel.runner import Runner
from backends.duel.surveyor import Surveyor
from backends.duel.timer import Emit, Timer
from backends.errors import UsageError
from backends.events import AnyEvent, DuelEnded, DuelStarted, Failure, MachineSeen, Noticed, RunStarted, Side, now
from backends.sensors.monitor import Monitor
from backends.tokens.worker import TokenWorker


class Conductor:
    def __init__(self, targets: Mapping[Side, Target], patience: Patience, emit: Emit) -> None:
        self.skip_cooling = asyncio.Event()
        self._outlet = emit
        self._patience = patience
        self._duel = Duel()
        self._timer = Timer(self._emit, lambda: self._duel.short_of_cores)
        self._monitor = Monitor(self._emit)
        self._worker = TokenWorker()
        self._runner = Runner(self._emit, self._timer, patience)
        self._line_up(targets)

    def _line_up(self, targets: Mapping[Side, Target]) -> None:
        self._targets = targets
        self._contenders = [
            Contender(side, target, self._emit, self._monitor, self._worker) for side, target in targets.items()
        ]

    def models(self) -> dict[Side, list[str]]:
        """Those that each side's server lists."""
        return {contender.side: contender.models for contender in self._contenders}

    async def change_to(self, targets: Mapping[Side, Target]) -> None:
        """Between jobs. A server of llmduel's own that is no longer a side is stopped."""
        kept = [target.owned for target in targets.values()]
        for target in self._targets.values():
            if target.owned and target.owned not in kept:
                await asyncio.to_thread(target.owned.stop)
        await self._monitor.forget()
        self._line_up(targets)

    def _emit(self, event: AnyEvent) -> None:
        if isinstance(event, RunStarted | DuelEnded):
            self._monitor.resting_since = math.inf if isinstance(event, RunStarted) else event.t
        self._duel.apply(event)
        self._outlet(event)

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        await self._timer.start()
        beat = asyncio.create_task(self._monitor.beat())
        try:
            yield
        finally:
            beat.cancel()
            owned = (target.owned for target in self._targets.values() if target.owned)
            await asyncio.gather(*(asyncio.to_thread(server.stop) for server in owned))
            await self._timer.stop()
            await self._worker.stop()

    async def connect(self, start_own: bool = True) -> None:
        """Both sides get their say before a fault of either is raised."""
        own = [contender for contender in self._contenders if contender.target.owned]
        # One after the other: side by side, each would lengthen the other's cold start.
        for contender in own if start_own else ():
            await contender.connect(self._patience)
        connections = (contender.connect(self._patience) for contender in self._contenders if contender not in own)
        for outcome in await asyncio.gather(*connections, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def count_draft(self, plan: Plan) -> None:
        for contender in self._contenders:
            await contender.count_draft(plan.messages and plan.messages_for(contender.side))

    async def duels(self, plans: Sequence[Plan]) -> None:
        """One, or the points of a sweep."""
        for plan in plans:
            await self._duel_by(plan, more=plan is not plans[-1])
            if self._duel.over:
                return

    async def _duel_by(self, plan: Plan, more: bool) -> None:
        for contender in self._contenders:
            contender.target = self._target(contender.side, plan)
        self._emit(
            DuelStarted(
                now(),
                date=datetime.now().astimezone().isoformat(timespec="seconds"),
                mode=plan.mode,
                rounds=plan.rounds,
                warmup=plan.warmup,
                cache="bust" if plan.busts_cache else "allow",
                tolerance=plan.tolerance,
                settings={contender.side: contender.target.settings for contender in self._contenders},
                chosen={contender.side: tuple(contender.target.chosen) for contender in self._contenders},
                turn=plan.turn,
                noise=plan.noise,
                at_once=plan.at_once,
                point=plan.point,
                workload=plan.workload.name if plan.workload else None,
                answer=plan.workload.answer if plan.workload else None,
            )
        )

        async def play() -> None:
            for notice in plan.notices:
                self._emit(Noticed(now(), notice))
            self._runner.begin_duel()
            self._emit(MachineSeen(now(), await self._monitor.machine()))
            for contender in self._contenders:
                if contender.side == plan.restart and contender.target.owned:
                    await contender.release()
            await self.connect(start_own=not plan.one_at_a_time)
            match = Match(plan, self._contenders, self._runner, self._duel, self._emit, self._patience)
            await match.play(self.skip_cooling)

        await self._see_through(play(), more)

    def _target(self, side: Side, plan: Plan) -> Target:
        side = "a" if plan.noise else side
        given, workload = self._targets[side], plan.workload
        usual = {"max_tokens": workload.max_tokens} if workload and workload.max_tokens else {}
        return replace(given, chosen=usual | given.chosen | plan.overrides.get(side, {}))

    async def survey(self, ceiling: int) -> None:
        async def each_side() -> None:
            await self.connect()
            for contender in self._contenders:
                await Surveyor(contender, self._runner, self._emit, ceiling).survey()

        await self._see_through(each_side())

    async def _see_through(self, work: Awaitable[None], more: bool = False) -> None:
        """Always ends with DuelEnded, also when it is cancelled."""
        self._monitor.busy = True
        try:
            await work
        except asyncio.CancelledError:
            self._emit(DuelEnded(now(), cancelled=True))
        except UsageError as error:
            self._emit(DuelEnded(now(), failure=Failure(error.message, error.advice), misused=True))
        except Exception as error:
            failure = Failure(f"llmduel failed: {error!r}.", "This is a bug; please report it.")
            self._emit(DuelEnded(now(), failure=failure))
        else:
            self._emit(DuelEnded(now(), more=more))
        finally:
            self._monitor.busy = False
