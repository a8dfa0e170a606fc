import os
import sys
from types import SimpleNamespace

import psutil
import pytest

from backends.config.values import memory_limit
from backends.launch import memory_guard
from backends.launch.launcher import Launcher
from backends.launch.memory_guard import GuardedServer, MemoryGuard, MemoryStop
from backends.launch.memory_left import Left, MemoryLeft
from backends.launch.memory_stop import stop_failure
from backends.launch.spec import LaunchSpec
from backends.model.errors import BackendError
from backends.model.readings import held_bytes

MB, GB = 2**20, 2**30


@pytest.fixture
def machine(monkeypatch):
    """Stand-in readings of a machine with 16 GiB and no swap."""
    readings = SimpleNamespace(total=16 * GB, available=12 * GB, swap=SimpleNamespace(used=0, free=0))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: readings)
    monkeypatch.setattr(psutil, "swap_memory", lambda: readings.swap)
    monkeypatch.setattr(sys, "platform", "linux")
    return readings


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))


def test_the_machine_is_short_at_its_reserve(machine, tmp_path):
    memory = MemoryLeft(tmp_path)
    machine.available = 700 * MB
    assert memory.read().spare_bytes > 0
    machine.available = 600 * MB
    assert memory.read().spare_bytes < 0
    write(tmp_path, {"proc/spl/kstat/zfs/arcstats": f"c_min   4   {GB}\nsize   4   {8 * GB}\n"})
    assert memory.read().available_bytes == 7 * GB + 600 * MB


def test_idle_programs_may_go_to_swap_but_the_machine_may_not_thrash(machine, tmp_path):
    memory = MemoryLeft(tmp_path)
    machine.available, machine.swap = 200 * MB, SimpleNamespace(used=9 * GB, free=50 * GB)
    spares = []
    for used in (9, 12, 13):
        machine.swap.used = used * GB
        spares.append(memory.read().spare_bytes > 0)
    assert spares == [True, True, False]


V2 = ("0::/box", "box", "memory.max", "memory.current", "", "memory.swap.max", 0)
V1 = ("4:memory:/box", "memory/box", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
V1 += ("memory.memsw.limit_in_bytes", 4 * GB)


@pytest.mark.parametrize("version", [V1, V2])
@pytest.mark.parametrize(("mapped", "is_short"), [(3 * GB, False), (50 * MB, True)])
def test_a_control_group_that_is_full_of_a_mapped_model_is_not_short(machine, tmp_path, version, mapped, is_short):
    line, folder, limit, usage, prefix, swap_limit, no_swap = version
    machine.swap.free = 8 * GB
    stat = f"{prefix}inactive_file {MB}\n{prefix}active_file {mapped}\n"
    files = {limit: 4 * GB, usage: 4 * GB, "memory.stat": stat, swap_limit: no_swap}
    write(tmp_path / "sys/fs/cgroup" / folder, files)
    write(tmp_path, {f"proc/{os.getpid()}/cgroup": line})
    left = MemoryLeft(tmp_path).read()
    assert (left.in_group, left.spare_bytes < 0) == (True, is_short)


class StandIn(GuardedServer):
    def __init__(self, model_gb, limit=None):
        super().__init__(lambda: None, limit, model_gb * GB)
        self.size = 0

    def measure(self):
        self.note_size(self.size)


def stopped_after(monkeypatch, servers, *moments):
    """Each moment, ten seconds after the last, is what the machine has available and each server's size, in GiB."""
    guard = MemoryGuard()
    for step, (available, *sizes) in enumerate(moments):
        monkeypatch.setattr(memory_guard, "now", lambda step=step: 10.0 * step)
        for server, size in zip(servers, sizes, strict=True):
            server.size = round(size * GB)
        guard.look(servers, Left(16 * GB, round(available * GB)))
    return [server.stop is not None for server in servers]


def test_of_two_servers_the_one_that_is_filling_the_memory_is_stopped(monkeypatch):
    servers = [StandIn(9), StandIn(1)]
    assert stopped_after(monkeypatch, servers, (5, 10, 0), (0.3, 10, 4.7)) == [False, True]
    assert (servers[1].stop.held_bytes, servers[1].stop.others_bytes) == (round(4.7 * GB), 10 * GB)


def test_a_small_server_is_not_stopped_for_one_with_a_huge_cache(monkeypatch):
    assert stopped_after(monkeypatch, [StandIn(1), StandIn(1)], (1, 14, 0), (0.3, 14, 0.7)) == [True, False]


def test_a_shortage_that_was_there_before_stops_nothing(monkeypatch):
    assert stopped_after(monkeypatch, [StandIn(5)], (0.5, 0), (0.5, 5)) == [False]


def test_a_limit_holds_only_its_own_server(monkeypatch):
    assert stopped_after(monkeypatch, [StandIn(1), StandIn(1, 2 * GB)], (8, 5, 2.1)) == [False, True]


def test_the_guard_looks_more_often_as_the_memory_runs_low():
    pauses = [MemoryGuard().look([StandIn(1)], Left(16 * GB, available * GB)) for available in (12, 2, 1)]
    assert pauses == sorted(pauses, reverse=True)
    assert (pauses[0], pauses[-1] < 0.05) == (0.5, True)


def test_a_file_that_was_copied_to_a_gpu_is_counted_once():
    assert (held_bytes(6, 5, None, None), held_bytes(6, 5, 7, None)) == (6, 8)


WORKER = "import time; ballast = b'x' * 150_000_000; time.sleep(600)"
FILLS = [sys.executable, "-c", f"import subprocess, sys; subprocess.run([sys.executable, '-c', {WORKER!r}])", "{port}"]


def test_a_start_is_stopped_when_a_worker_passes_the_limit():
    launcher = Launcher(LaunchSpec(command=FILLS, memory_limit=100 * MB))
    with pytest.raises(BackendError):
        launcher.start(60)
    failure = stop_failure(launcher.memory_stop, launcher.spec, "b")
    assert failure.summary.endswith("past its memory limit of 100 MiB.")


@pytest.mark.parametrize(
    ("keys", "num_ctx", "how"),
    [
        ({}, None, ", as in --context b:2048,"),
        ({"context": None, "slots": 4}, None, ", as in --context b:4096 --slots b:1,"),
        ({}, 65536, ", as in --set b:num_ctx=4096,"),
        ({"arguments": ("-c", "65536")}, None, " or a smaller model,"),
    ],
)
def test_the_advice_names_only_a_flag_that_would_shorten_the_context(keys, num_ctx, how):
    spec = LaunchSpec(command=["llama-server"], memory_limit=GB, **keys)
    advice = stop_failure(MemoryStop(2 * GB), spec, "b", num_ctx).advice
    assert advice == f"Give it a shorter context{how} or raise --memory-limit."


def test_a_start_is_stopped_by_default_when_the_machine_runs_short(monkeypatch):
    readings = iter([8 * GB] * 2)
    monkeypatch.setattr(MemoryLeft, "read", lambda _: Left(16 * GB, next(readings, 300 * MB)))
    launcher = Launcher(LaunchSpec(command=FILLS))
    with pytest.raises(BackendError):
        launcher.start(60)
    assert (
        "as the machine had only 300 MiB of memory left."
        in stop_failure(launcher.memory_stop, launcher.spec, "a").summary
    )


def test_the_advice_names_the_other_sides_where_they_hold_much():
    stop = MemoryStop(4 * GB, Left(16 * GB, 300 * MB), others_bytes=10 * GB)
    advice = stop_failure(stop, LaunchSpec(command=["server"], context=None), "b").advice
    assert advice.startswith("The other sides held 10.0 GiB: give --one-at-a-time. Or give it a shorter context")


def test_a_limit_needs_its_unit():
    assert [memory_limit(text) for text in ("8GB", "1.5g", "500 MiB", "OFF")] == [8 * GB, 1.5 * GB, 500 * MB, "off"]
    for text in ("8", "0GB", "-1G", "GB", "8 cows"):
        with pytest.raises(ValueError, match="such as 8GB"):
            memory_limit(text)
