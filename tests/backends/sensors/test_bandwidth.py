import asyncio
import itertools

import pytest

from backends.duel.cpu_bandwidth import CpuBandwidth
from backends.launch.cache import clear_cache
from backends.sensors import bandwidth, bandwidth_process
from tests.support import shapes


@pytest.fixture
def measurements(monkeypatch):
    """The results that measurements are to give. Each takes one."""
    results = []

    async def measure(cores, free_bytes):
        return results.pop(0)

    monkeypatch.setattr(bandwidth, "measure_gbps", measure)
    return results


def found(duels=1, **keys):
    """What each duel of one command is told."""
    parts = []
    finder = CpuBandwidth(lambda event: parts[-1].apply(event), lambda: parts[-1])
    for _ in range(duels):
        parts.append(shapes.decoded(shapes.smol(), 50, **keys))
        asyncio.run(finder.find_if_needed(lambda: asyncio.sleep(0)))
    return [part.cpu_measured.gbps if part.cpu_measured else "nothing" for part in parts]


def test_it_is_measured_once_and_kept_until_the_cache_is_cleared(measurements):
    measurements += [43.0, 50.0]
    assert found(2) + found() == [43, 43, 43]
    clear_cache()
    assert found() == [50]


def test_a_busy_machine_keeps_nothing_and_is_tried_again_by_the_next_command(measurements):
    measurements += [None, 43.0]
    assert found(2) + found() == [None, None, 43]


def test_a_side_on_a_gpu_needs_no_measurement(measurements):
    assert found(memory=shapes.held(1), gpus=[shapes.gpu()]) == ["nothing"]


def test_a_machine_that_is_short_of_memory_is_not_measured(monkeypatch):
    monkeypatch.delattr(bandwidth, "Child")
    assert asyncio.run(bandwidth.measure_gbps(2, free_bytes=2**29)) is None


@pytest.mark.parametrize(("busy_from", "gives_one"), [(99, True), (1, False), (3, False)])
def test_other_work_before_or_during_it_voids_the_measurement(monkeypatch, busy_from, gives_one):
    looks = itertools.count()
    monkeypatch.setattr(bandwidth_process, "_others_s", lambda: 1e6 if next(looks) >= busy_from else 0)
    monkeypatch.setattr(bandwidth_process, "_LEAST_OWN_TIME", 0)
    monkeypatch.setattr(bandwidth_process, "_LONGEST_FILL_S", 60)
    gbps = bandwidth_process.measure_gbps(2, 2**24)
    assert (gbps is not None and 0 < gbps < 10_000) == gives_one
