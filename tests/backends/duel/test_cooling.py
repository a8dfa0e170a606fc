"""On a clock that each reading moves on by five seconds."""

import asyncio

import pytest

from backends.duel import cooling
from backends.duel.cooling import Cooling
from backends.duel.plan import Plan
from backends.model.events import SensorsRead
from backends.model.readings import CpuReading, GpuReading, MemoryReading
from backends.prompts.workloads import find_workload
from tests.support.made_up import MadeUp


@pytest.fixture
def wait(monkeypatch):
    monkeypatch.setattr(cooling, "_POLL_S", 0)

    async def through(temps, skip_at=None, gpu=True, **plan):
        """The first temperature is that after the warm-up. Gives each wait's outcome and length, and the wakings."""
        duel, skip, clock, temps, wakings = MadeUp(), asyncio.Event(), [0], list(temps), []
        monkeypatch.setattr(cooling, "now", lambda: clock[0])

        def read():
            temp = temps.pop(0) if len(temps) > 1 else temps[0]
            memory = {"a": MemoryReading(gpus=(0,) if gpu else ())}
            duel.apply(SensorsRead(clock[0], CpuReading(temp_c=temp), memory, (GpuReading(0, "card", temp),) * gpu))

        async def wait_for(skipping, timeout):
            skipping.close()
            clock[0] += 5
            read()
            if clock[0] != skip_at:
                raise TimeoutError

        async def keep_awake():
            wakings.append(clock[0])

        monkeypatch.setattr(cooling.asyncio, "wait_for", wait_for)
        read()
        waiter = Cooling(Plan(**{"rounds": 3} | plan), duel, duel.apply, skip)
        read()
        for _ in range(2):
            await waiter.wait("a", keep_awake)
        return [(ended.outcome, ended.t - started.t) for started, ended in duel.waits], wakings

    return through


async def test_by_default_it_waits_until_within_three_degrees_and_keeps_the_model_awake(wait):
    assert await wait([50, 70, 60, 54, 53]) == ([("reached", 15)], [5, 10])


async def test_the_default_wait_ends_after_a_minute_and_is_not_tried_again(wait):
    assert (await wait([50, *range(90, 60, -1)]))[0] == [("gave_up", 65)]


async def test_an_asked_temperature_is_waited_for_longer_until_the_card_stops_cooling(wait):
    assert (await wait([90, *range(90, 70, -1)], cool_to=40))[0] == [("gave_up", 130)]


async def test_a_skipped_wait_skips_only_itself(wait):
    assert (await wait([50, 70, 60, 50], skip_at=5))[0] == [("skipped", 5), ("reached", 5)]


@pytest.mark.parametrize(
    "keys",
    [
        {"cool_to": "off"},
        {"rounds": 1},
        {"mode": "parallel"},
        {"workload": find_workload("soak", None)},
        {"gpu": False},
    ],
)
async def test_no_wait_by_default(wait, keys):
    assert await wait([50, 90], **keys) == ([], [])


async def test_an_asked_temperature_applies_to_a_cpu_and_says_when_there_is_none(wait):
    assert (await wait([70, 70, 45], gpu=False, cool_to=50))[0] == [("reached", 5)]
    assert (await wait([None], gpu=False, cool_to=50))[0] == [("no_sensor", 0)]
