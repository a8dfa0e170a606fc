"""The wait before a run for a GPU to cool."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Literal

from backends.analysis.devices.readings import temperature_c
from backends.analysis.duel import Duel
from backends.duel.plan import Plan
from backends.model.events import CoolingEnded, CoolingStarted, Emit, now
from backends.model.requests import Side

_MARGIN_C = 3
_USUAL_LIMIT_S = 60
_ASKED_LIMIT_S = 600
_PLATEAU_S = 30
"""A GPU that has not lost a degree in this long is as cool as it will get."""
_POLL_S = 0.25
_KEEP_AWAKE_S = 2


class Cooling:
    """The waits of one duel, from the end of its warm-up. Once one has given up, there are no more."""

    def __init__(self, plan: Plan, duel: Duel, emit: Emit, skip: asyncio.Event) -> None:
        self._duel = duel
        self._emit = emit
        self._skip = skip
        self._asked = isinstance(plan.cool_to, int | float)
        self._targets: dict[Side, float] = {}
        for side in duel.started.settings if duel.started else ():
            if isinstance(plan.cool_to, int | float):
                self._targets[side] = plan.cool_to
            elif plan.cools_by_default and (resting := self._temperature(side)) is not None:
                self._targets[side] = resting + _MARGIN_C

    def go_on_in(self, duel: Duel) -> None:
        """For a later duel that is to begin as cool as the first did."""
        self._duel = duel

    async def wait(self, side: Side, keep_awake: Callable[[], Awaitable[None]]) -> None:
        target = self._targets.get(side)
        if target is None:
            return
        temp = self._temperature(side)
        if temp is not None and temp <= target:
            return
        self._emit(CoolingStarted(now(), side, target, self._asked))
        outcome = await self._until_cool(side, target, keep_awake)
        self._emit(CoolingEnded(now(), outcome, self._temperature(side)))
        if outcome == "gave_up":
            self._targets.clear()
        elif outcome == "no_sensor":
            del self._targets[side]

    async def _until_cool(
        self, side: Side, target: float, keep_awake: Callable[[], Awaitable[None]]
    ) -> Literal["reached", "skipped", "gave_up", "no_sensor"]:
        self._skip.clear()
        start_t = fell_t = woke_t = now()
        limit_s = _ASKED_LIMIT_S if self._asked else _USUAL_LIMIT_S
        lowest = float("inf")
        while (temp := self._temperature(side)) is not None:
            if temp <= target:
                return "reached"
            if temp < lowest:
                lowest, fell_t = temp, now()
            if now() - start_t > limit_s or now() - fell_t > _PLATEAU_S:
                return "gave_up"
            if now() - woke_t > _KEEP_AWAKE_S:
                await keep_awake()
                woke_t = now()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._skip.wait(), _POLL_S)
                return "skipped"
        return "no_sensor"

    def _temperature(self, side: Side) -> int | None:
        """The side's latest temperature. A CPU's jumps by the second, so it counts only if a figure was asked for."""
        if not self._duel.readings:
            return None
        return temperature_c(self._duel.readings[-1], side, or_cpu=self._asked)
