"""Ends the checks that are still running when a watch ends."""

import asyncio
from collections.abc import Collection
from typing import Any


async def finish_tasks(tasks: Collection[asyncio.Task[Any]], timeout_s: float) -> None:
    """Waits for the tasks, and cancels those that take longer. Each must take itself out of `tasks` as it ends."""
    if tasks:
        await asyncio.wait(tasks, timeout=timeout_s)
    for task in tasks:
        task.cancel()
    while tasks:
        await asyncio.wait(tasks)
