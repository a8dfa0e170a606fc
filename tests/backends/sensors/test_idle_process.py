"""Which process a busy machine is put down to."""

import os
from itertools import count
from types import SimpleNamespace

import psutil

from backends.sensors import cpu_load


def test_the_system_idle_process_is_never_blamed(monkeypatch):
    """Windows lists it under the id 0, and on a machine that is half busy it gains the most time of all."""
    clock, looks, other = count(1), count(1), os.getppid()

    def cpu_seconds(_):
        look = next(looks)
        return {0: 8.0 * look, other: 1.0 * look}

    monkeypatch.setattr(cpu_load, "now", lambda: next(clock))
    monkeypatch.setattr(cpu_load, "ProcessUsage", lambda: SimpleNamespace(cpu_seconds=cpu_seconds))
    load = cpu_load.BackgroundLoad(SimpleNamespace(cpu_seconds=lambda _: {}))
    assert [load.percent([], worked_s) for worked_s in (0, 1e6)] == [None, 100]
    load.look([])
    load.look([])
    assert load.busiest == psutil.Process(other).name()
