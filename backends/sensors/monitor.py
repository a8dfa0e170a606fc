"""Reads every sensor on one beat, in a thread of its own."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from msgspec.structs import replace

from backends.model.events import SensorsRead, now
from backends.model.requests import Side
from backends.sensors.process_usage import ProcessUsage
from backends.sensors.processes import LaunchInfo
from backends.sensors.sampler import Sampler, describe_machine
from backends.sensors.server_location import ServerLocation

_BUSY_TICK_S = 0.5
_IDLE_TICK_S = 1.0
_UTILISATION_LAG_S = 1.5
"""A driver gives a GPU's utilisation over as much as the last second."""
_T = TypeVar("_T")


class Monitor:
    def __init__(self, emit: Callable[[SensorsRead], None]) -> None:
        self.busy = False
        self.resting_since = -math.inf
        """When the servers last had work from llmduel. Infinite while they have."""
        self._emit = emit
        self._thread = ThreadPoolExecutor(1, "sensors")
        self._sampler: Sampler | None = None
        self._latest: SensorsRead | None = None

    async def tick(self) -> None:
        try:
            while True:
                await self.sample()
                await asyncio.sleep(_BUSY_TICK_S if self.busy else _IDLE_TICK_S)
        finally:
            self._thread.submit(self._close)
            self._thread.shutdown(wait=False)

    async def watch(self, side: Side, where: ServerLocation) -> frozenset[int] | None:
        """Looks for this side's processes anew, takes a reading, and gives the ids of its model's workers."""
        processes = await self._ask(lambda sampler: sampler.look(side, where))
        await self.sample()
        return processes.model_workers

    async def forget(self) -> None:
        """Stops watching the sides, for when other servers take their place."""
        await self._ask(Sampler.forget)
        await self.sample()

    async def launch(self, side: Side) -> LaunchInfo | None:
        """None for a server that is not on this machine."""
        return await self._ask(lambda sampler: None if sampler.sides[side].elsewhere else sampler.sides[side].launch())

    async def cpu_seconds(self) -> dict[int, float]:
        """The CPU time of each process of the servers on this machine, by its id."""

        def read(sampler: Sampler) -> dict[int, float]:
            local = [processes for processes in sampler.sides.values() if not processes.elsewhere]
            return ProcessUsage().cpu_seconds(member for processes in local for member in processes.members)

        return await self._ask(read)

    def has_gpus(self, side: Side) -> bool:
        """Whether the machine that this side runs on is known to have a GPU."""
        return self._latest is not None and self._latest.has_gpus(side)

    async def machine(self) -> dict[str, str]:
        return await self._ask(lambda sampler: describe_machine(sampler.gpus))

    async def sample(self) -> None:
        reading = await self._ask(lambda sampler: sampler.read(self.busy))
        self._latest = replace(reading, at_rest=now() - self.resting_since > _UTILISATION_LAG_S)
        self._emit(self._latest)

    def _close(self) -> None:
        if self._sampler:
            self._sampler.close()

    async def _ask(self, question: Callable[[Sampler], _T]) -> _T:
        def answer() -> _T:
            # Opened in the sensors' thread: a driver can take seconds to wake.
            self._sampler = self._sampler or Sampler()
            return question(self._sampler)

        return await asyncio.get_running_loop().run_in_executor(self._thread, answer)
