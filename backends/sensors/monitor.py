"""Reads every sensor on one beat, in a thread of its own, and ties memory and cards to the sides."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import psutil
from msgspec.structs import replace

from backends.events import MemoryReading, SensorsRead, Side, now
from backends.sensors.bystanders import Bystanders
from backends.sensors.cpu import Cpu
from backends.sensors.machine import describe_machine
from backends.sensors.nvml import NO_GPU, Card, Nvml
from backends.sensors.processes import Launch, ServingProcesses, Whereabouts

_BUSY_BEAT_S = 0.5
_IDLE_BEAT_S = 1.0


class Monitor:
    def __init__(self, emit: Callable[[SensorsRead], None]) -> None:
        self.busy = False
        self.has_cards = False
        self._emit = emit
        self._thread = ThreadPoolExecutor(1, "sensors")
        self._sides: dict[Side, ServingProcesses] = {}

    async def beat(self) -> None:
        try:
            while True:
                await self.sample()
                await asyncio.sleep(_BUSY_BEAT_S if self.busy else _IDLE_BEAT_S)
        finally:
            self._thread.shutdown(wait=False, cancel_futures=True)

    async def watch(self, side: Side, where: Whereabouts) -> frozenset[int] | None:
        """Looks for this side's processes anew, takes a reading, and gives the ids of its model's workers."""
        if side not in self._sides or self._sides[side].where != where:
            self._sides = {**self._sides, side: ServingProcesses(where)}
        await asyncio.get_running_loop().run_in_executor(self._thread, self._look, side)
        await self.sample()
        return self._sides[side].model_workers

    async def launch(self, side: Side) -> Launch | None:
        """None for a server that is not on this machine."""
        if (processes := self._sides[side]).elsewhere:
            return None
        return await asyncio.get_running_loop().run_in_executor(self._thread, processes.launch)

    async def machine(self) -> dict[str, str]:
        return await asyncio.get_running_loop().run_in_executor(self._thread, lambda: describe_machine(self._nvml))

    async def sample(self) -> None:
        self._emit(await asyncio.get_running_loop().run_in_executor(self._thread, self._read))

    # These are opened in the sensors' thread: a driver can take seconds to wake.
    @cached_property
    def _nvml(self) -> Nvml:
        return Nvml()

    @cached_property
    def _cpu(self) -> Cpu:
        return Cpu()

    @cached_property
    def _bystanders(self) -> Bystanders:
        return Bystanders()

    def _look(self, side: Side) -> None:
        self._sides[side].look()
        self._bystanders.look(self._servers() or ())

    def _servers(self) -> list[psutil.Process] | None:
        local = [processes.members for processes in self._sides.values() if not processes.elsewhere]
        return [process for members in local for process in members] if local and all(local) else None

    def _read(self) -> SensorsRead:
        cards = self._nvml.read()
        self.has_cards = bool(cards)
        memory = {
            side: replace(self._memory(processes, cards), rss_file_bytes=processes.file_backed_bytes())
            for side, processes in self._sides.items()
        }
        others = self._bystanders.percent(self._servers() if self.busy else None)
        cpu = replace(self._cpu.read(), bystanders_percent=others, busiest=self._bystanders.busiest)
        gpus = tuple(card.reading for card in cards)
        return SensorsRead(now(), cpu, memory, gpus, "" if cards else self._nvml.missing)

    def _memory(self, processes: ServingProcesses, cards: list[Card]) -> MemoryReading:
        sizes = processes.resident_bytes(self.busy)
        rss, rss_missing = (sum(sizes.values()), "") if sizes else (None, processes.missing)
        if processes.elsewhere:
            return MemoryReading(rss, rss_missing, None, processes.missing, elsewhere=True)
        held = [(card.reading.index, used) for card in cards for pid, used in card.users.items() if pid in sizes]
        if not held:
            # In a container the driver lists the host's process ids, so an unlisted server may still be
            # on a card. The heat of those that it could be on is taken to be this side's.
            suspects = [card for card in cards if not all(map(psutil.pid_exists, card.users))] or cards
            gpus = () if processes.where.on_cpu else tuple(card.reading.index for card in suspects)
            reason = "not listed" if cards else NO_GPU if self._nvml.missing == NO_GPU else "driver error"
            return MemoryReading(rss, rss_missing, None, reason, gpus)
        gpus = tuple(sorted({index for index, _ in held}))
        known = [used for _, used in held if used is not None]
        if len(known) < len(held):
            return MemoryReading(rss, rss_missing, None, "not reported", gpus)
        return MemoryReading(rss, rss_missing, sum(known), "", gpus)
