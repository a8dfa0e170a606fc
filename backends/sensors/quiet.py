"""Waits for the servers' processes to fall quiet. Their threads spin for a while after a reply, and slow the next."""

import asyncio
from collections.abc import Awaitable, Callable

from backends.model.events import now

_WINDOW_S = 0.05
_QUIET_S = 0.016
"""One tick of the coarsest clock that counts CPU time."""
_LONGEST_WAIT_S = 1.5
_MOST_MISSES = 2


class Quiet:
    """A server that never rests, as one that polls or has other clients, is no longer waited for after two tries."""

    def __init__(self, cpu_seconds: Callable[[], Awaitable[dict[int, float]]]) -> None:
        self._cpu_seconds = cpu_seconds
        self._misses = 0

    def reset(self) -> None:
        self._misses = 0

    async def wait(self) -> None:
        if self._misses >= _MOST_MISSES:
            return
        deadline, before = now() + _LONGEST_WAIT_S, await self._cpu_seconds()
        while before:
            await asyncio.sleep(_WINDOW_S)
            after = await self._cpu_seconds()
            if sum(used - before.get(pid, used) for pid, used in after.items()) <= _QUIET_S:
                self._misses = 0
                return
            if now() > deadline:
                self._misses += 1
                return
            before = after
