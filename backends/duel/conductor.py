"""The order of a duel: warm-ups, then rounds, with the side that leads swapping each time."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime

from backends.analysis.state import Duel
from backends.clients.reply import Patience
from backends.clients.target import Target
from backends.duel.contender import Contender
from backends.duel.plan import WARMUP, WARMUP_TOKENS, Plan, new_marker
from backends.duel.runner import Order, Runner
from backends.duel.stopping import enough
from backends.duel.surveyor import Surveyor
from backends.duel.timer import Emit, Timer
from backends.errors import UsageError
from backends.events import AnyEvent, Cache, DuelEnded, DuelStarted, Failure, Side, now
from backends.sensors.monitor import Monitor
from backends.tokens.worker import TokenWorker


class Conductor:
    def __init__(self, targets: Mapping[Side, Target], patience: Patience, emit: Emit) -> None:
        self._outlet = emit
        self._patience = patience
        self._duel = Duel()
        self._timer = Timer(self._emit)
        self._monitor = Monitor(self._emit)
        self._worker = TokenWorker()
        self._runner = Runner(self._emit, self._timer, patience)
        self._contenders = [
            Contender(side, target, self._emit, self._monitor, self._worker) for side, target in targets.items()
        ]

    def _emit(self, event: AnyEvent) -> None:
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
            await self._timer.stop()
            await self._worker.stop()

    async def connect(self) -> None:
        """Both sides get their say before a fault of either is raised."""
        connections = (contender.connect(self._patience) for contender in self._contenders)
        for outcome in await asyncio.gather(*connections, return_exceptions=True):
            if outcome is not None:
                raise outcome

    async def count_draft(self, plan: Plan) -> None:
        for contender in self._contenders:
            await contender.count_draft(plan.messages and plan.messages_for(contender.side))

    async def duel(self, plan: Plan) -> None:
        for contender in self._contenders:
            contender.override(plan.overrides.get(contender.side, {}))
        date = datetime.now().astimezone().isoformat(timespec="seconds")
        settings = {contender.side: contender.target.settings for contender in self._contenders}
        cache: Cache = "bust" if plan.busts_cache else "allow"
        self._emit(
            DuelStarted(now(), date, plan.mode, plan.rounds, plan.warmup, cache, plan.tolerance, settings, plan.turn)
        )
        await self._see_through(self._play(plan))

    async def survey(self, ceiling: int) -> None:
        async def each_side() -> None:
            await self.connect()
            for contender in self._contenders:
                await Surveyor(contender, self._runner, self._emit, ceiling).survey()

        await self._see_through(each_side())

    async def _see_through(self, work: Awaitable[None]) -> None:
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
            self._emit(DuelEnded(now()))
        finally:
            self._monitor.busy = False

    async def _play(self, plan: Plan) -> None:
        self._runner.begin_duel()
        await self.connect()
        for contender in self._contenders:
            if contender.server:
                # A prompt that a route cannot carry is refused before anything is sent.
                contender.server.body(plan.messages_for(contender.side))
        for _ in range(plan.warmup):
            order = Order(WARMUP, "warmup", marker=new_marker(), overrides={"max_tokens": WARMUP_TOKENS})
            await self._round([(contender, order) for contender in self._contenders], together=False)
        start_t = now()
        for number in itertools.count(1):
            marker = new_marker() if plan.busts_cache else ""
            lineup = self._contenders if number % 2 else self._contenders[::-1]
            orders = [(each, Order(plan.messages_for(each.side), "measured", number, marker)) for each in lineup]
            await self._round(orders, together=plan.mode == "parallel")
            if number == plan.rounds or (plan.rounds is None and enough(self._duel, number, now() - start_t)):
                return

    async def _round(self, orders: list[tuple[Contender, Order]], together: bool) -> None:
        for group in [orders] if together else [[order] for order in orders]:
            for contender, _ in group:
                # After a failed run: the server may have been restarted since.
                if contender.server is None and self._duel.latest(contender.side):
                    await contender.connect(self._patience)
            await self._runner.run(group)
