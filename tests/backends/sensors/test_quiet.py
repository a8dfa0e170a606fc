import itertools

from backends.sensors import quiet
from backends.sensors.quiet import Quiet
from tests.support.driving import play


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


def test_every_run_waits_but_the_first_to_servers_that_were_already_running(serve, monkeypatch):
    a, b, replies_before = serve(), serve(), []

    async def note(_):
        replies_before.append(len(a.runs) + len(b.runs))

    monkeypatch.setattr(Quiet, "wait", note)
    play(a, b, rounds=2, warmup=0)
    assert set(replies_before) - {4} == {1, 2, 3}
