import signal
import socket
import struct
import subprocess
import sys

import msgspec
import pytest

from backends.system.ipc import pack, payloads, python_command
from backends.timing.messages import Close, Flush, Job, Kind, Send, Stamp
from backends.timing.process import rest_s


class Timer:
    """The real process, with one request sent to a socket of the test's own."""

    def __init__(self, process):
        self.process = process
        batches = map(msgspec.msgpack.Decoder(list[Stamp]).decode, payloads(process.stdout))
        self.stamps = (stamp for batch in batches for stamp in batch)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.tell(Send([Job(7, "127.0.0.1", listener.getsockname()[1], False, b"?")]))
            self.server, _ = listener.accept()
        assert self.server.recv(1) == b"?"

    def tell(self, command):
        self.process.stdin.write(pack(command))
        self.process.stdin.flush()

    def until(self, done):
        stamps = []
        while not (stamps and done(stamps[-1])):
            stamps.append(next(self.stamps))
        return stamps


@pytest.fixture
def timer():
    pipe = subprocess.PIPE
    with subprocess.Popen(python_command("backends.timing.process"), stdin=pipe, stdout=pipe) as process:
        try:
            with (timer := Timer(process)).server:
                yield timer
        finally:
            process.kill()


@pytest.mark.parametrize("reset", [False, True])
def test_each_read_has_its_own_stamp_and_any_end_is_seen(timer, reset):
    times = []
    for data in (b"one", b"two"):
        timer.server.sendall(data)
        times.append(timer.until(lambda stamp, data=data: stamp.data == data)[-1].t)
    if reset:
        timer.server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    timer.server.close()
    assert times[0] < times[1] < timer.until(lambda stamp: stamp.kind is Kind.CLOSED)[-1].t


def test_a_close_hangs_up_on_the_server(timer):
    timer.tell(Close(7))
    timer.server.settimeout(30)
    assert timer.server.recv(1) == b""


def test_a_flood_waits_for_the_parent_and_loses_nothing(timer):
    sent = 0
    timer.server.settimeout(0.3)
    with pytest.raises(TimeoutError):
        while sent < 2**28:
            sent += timer.server.send(bytes(2**16))
    timer.server.close()
    stamps = timer.until(lambda stamp: stamp.kind is Kind.CLOSED)
    assert sum(len(stamp.data) for stamp in stamps) == sent


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
def test_a_hold_up_is_reported_with_the_read_that_it_delayed(timer):
    timer.until(lambda stamp: stamp.kind is Kind.SENT)
    timer.process.send_signal(signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired):
        timer.process.wait(0.2)
    timer.server.sendall(b"late")
    timer.process.send_signal(signal.SIGCONT)
    timer.tell(Flush())
    stamps = timer.until(lambda stamp: stamp.data)
    assert max(stamp.late_ms for stamp in stamps) > 100


@pytest.mark.parametrize(
    ("flows", "expected_s"),
    [
        ([(95, 100)], 0.001),
        ([(0, 100)], 0.002),
        ([(0, 100), (98, 100)], 0.0004),
        ([(99.5, 100)], 0),
        ([(0, 100), (-float("inf"), -float("inf"))], 0),
        ([(0, 100), (0, 99.9)], 0),
    ],
    ids=["share", "longest", "youngest", "too young", "one has yet to begin", "one has paused"],
)
def test_reading_rests_only_while_every_reply_has_long_been_flowing(flows, expected_s):
    assert rest_s(100, flows) == pytest.approx(expected_s)
