import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from backends.engines.target import Address
from backends.sensors.model_holding import least_bytes_by_name
from backends.sensors.processes import ServingProcesses
from backends.sensors.sampler import Sampler
from backends.sensors.server_location import ServerLocation

MIB = 2**20
LISTENER = """
import mmap, socket, sys
ballast = b"x" * 80 * 2**20
if sys.argv[1:]:
    file = open(sys.argv[1], "rb")
    weights = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
sys.stdin.read()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def listen():
    """Starts a listener of about 90 MiB, which may map a file and never reads it."""
    with ExitStack() as stack:

        def start(*file, **keys):
            command = [sys.executable, "-c", LISTENER, *file]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            return ServerLocation(Address("127.0.0.1", int(process.stdout.readline())), may_be_proxy=True, **keys)

        yield start


def place_of(where, on_a_gpu=False):
    processes = ServingProcesses(where)
    processes.look(lambda pids: on_a_gpu)
    return processes.found.place


def test_a_listener_smaller_than_the_model_holds_it_only_on_a_gpu(listen):
    where = listen(model_bytes=500 * MIB)
    assert (place_of(where), place_of(where, on_a_gpu=True)) == ("relayed", "here")
    assert place_of(replace(where, model_bytes=60 * MIB)) == "here"


@on_linux
def test_weights_that_are_mapped_and_not_yet_read_are_held(listen, tmp_path):
    with (tmp_path / "blob").open("wb") as file:
        file.truncate(500 * MIB)
    assert place_of(listen(tmp_path / "blob", model_bytes=500 * MIB)) == "here"


@on_linux
def test_with_no_size_the_models_name_gives_the_least_that_it_takes(listen):
    where = listen(model="Qwen/Qwen3-32B")
    assert (place_of(where), place_of(replace(where, model="gpt"))) == ("relayed", "here")


@pytest.mark.parametrize(
    ("name", "billions"), [("llama3.1:8b", 8), ("Qwen3-30B-A3B", 30), ("qwen2.5-0.5b-4bit", 0.5), ("4bit-ab12b", 0)]
)
def test_parameters_are_read_from_a_name(name, billions):
    assert (least_bytes_by_name(name) or 0) == billions * 1e9 / 8


def test_a_forwarder_stays_one_when_the_model_is_unloaded(listen):
    where, sampler = listen(model_bytes=500 * MIB), Sampler()
    unloaded = replace(where, may_be_proxy=False)
    assert [sampler.look("a", each).elsewhere for each in (unloaded, where, unloaded)] == [False, True, True]
    sampler.close()
