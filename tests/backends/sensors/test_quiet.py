import itertools

from backends.sensors import quiet
from backends.sensors.quiet import Quiet


def readings(seconds):
    """A process that has used these CPU seconds at each look, and the list of the looks so far."""
    seconds, looks = iter(seconds), []

    async def read():
        looks.append(next(seconds))
        return {1: looks[-1]}

    return read, looks


async def test_the_wait_lasts_until_the_threads_stop_spinning():
    read, looks = readings([0, 0.1, 0.2, 0.2, 9])
    await Quiet(read).wait()
    assert looks == [0, 0.1, 0.2, 0.2]


async def test_a_server_that_never_rests_is_waited_for_only_twice(monkeypatch):
    monkeypatch.setattr(quiet, "_LONGEST_WAIT_S", 0)
    read, looks = readings(itertools.count())
    waiting = Quiet(read)
    for _ in range(5):
        await waiting.wait()
    assert len(looks) == 4
