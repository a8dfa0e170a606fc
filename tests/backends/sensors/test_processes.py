import os
import socket
import subprocess
import sys

import psutil
import pytest

from backends.clients.address import Address
from backends.sensors.listeners import REMOTE
from backends.sensors.processes import ServingProcesses
from backends.sensors.usage import Usage
from backends.sensors.whereabouts import Whereabouts

MIB = 2**20
WORKER = "import sys; held = b'x' * int(sys.argv[-1]); print(flush=True); sys.stdin.read()"
LISTENER = f"""
import socket, subprocess, sys
listener = socket.create_server(("127.0.0.1", 0))
workers = [
    subprocess.Popen([sys.executable, "-c", {WORKER!r}, "--model", model, str(size)], stdout=subprocess.PIPE)
    for model, size in (("/blobs/mine", {100 * MIB}), ("/blobs/other", {300 * MIB}))
]
for worker in workers:
    worker.stdout.readline()
print(listener.getsockname()[1], *(worker.pid for worker in workers), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def family():
    """A listener with one worker for each of two models: its address, and the three process ids."""
    command = [sys.executable, "-c", LISTENER, "serve"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
        port, mine, other = map(int, listener.stdout.readline().split())
        yield Address("localhost", port), listener.pid, mine, other


def looked_at(address, **keys):
    found = ServingProcesses(Whereabouts(address, **keys))
    found.look()
    return found


def test_another_models_worker_is_not_this_sides(family):
    address, listener, mine, _ = family
    sizes = looked_at(address, weights="mine").memory(Usage(), running=False)
    assert sizes.keys() == {listener, mine}
    assert 100 * MIB < sum(size.rss for size in sizes.values()) < 200 * MIB


def test_all_children_count_where_workers_are_not_by_model(family):
    address, *pids = family
    assert looked_at(address).memory(Usage(), running=False).keys() == set(pids)


def deny(*_):
    raise psutil.AccessDenied


def test_a_system_that_hides_the_socket_table_is_asked_process_by_process(family, monkeypatch):
    monkeypatch.setattr(psutil, "net_connections", deny)
    assert family[1] in looked_at(family[0]).memory(Usage(), running=False)


def test_another_users_server_is_found_by_its_program(family, monkeypatch):
    address, listener, mine, other = family
    monkeypatch.setattr(psutil, "net_connections", lambda kind: [])
    monkeypatch.setattr(psutil, "process_iter", lambda: map(psutil.Process, (listener, mine, other)))
    monkeypatch.setattr(psutil.Process, "net_connections", deny)
    program = os.path.basename(sys.executable)
    assert looked_at(address, program=program, weights="mine").memory(Usage(), running=False).keys() == {listener, mine}
    assert looked_at(address, program="ollama").missing == "process hidden"


def test_a_tunnel_is_not_the_server(family, monkeypatch):
    monkeypatch.setattr(psutil.Process, "name", lambda self: "ssh")
    found = looked_at(family[0])
    assert (found.memory(Usage(), running=True), found.missing, found.elsewhere) == ({}, "via ssh", True)


def test_a_remote_server_gets_none_of_this_machines_memory(family):
    found = looked_at(Address("203.0.113.9", family[0].port))
    assert (found.memory(Usage(), running=True), found.missing) == ({}, REMOTE)


def test_llmduels_own_memory_is_never_shown():
    with socket.create_server(("127.0.0.1", 0)) as own:
        assert looked_at(Address(*own.getsockname())).memory(Usage(), running=True) == {}
