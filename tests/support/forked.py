"""llmduel's processes, forked by `fork_server.py`. To import llmduel takes most tests longer than all else they do.

Each is a real process, with its own streams, folder, variables and exit status, but it is no child of the test's.
Where there is no fork server, or a variable has changed that an interpreter reads at its start, they start as usual.
"""

import asyncio
import contextlib
import json
import os
import select
import signal
import socket
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from backends.system.ipc import Child

COMMAND = "tui.cli.main"
CHILDREN = ("backends.timing.process", "backends.tokens.worker", "backends.proxy.process")
NUMBER = struct.Struct("i")
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")
_start_as_usual = Child.start


def _start_variables():
    return {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_START)}


class ForkServer:
    current = None

    def __init__(self, requests):
        requests.set_inheritable(False)
        self.requests, self.variables = requests, _start_variables()


@contextlib.contextmanager
def fork_server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    ends = (theirs.fileno(), ours.fileno())
    command = [sys.executable, "-P", "-m", "tests.support.fork_server", *map(str, ends)]
    # The server ends when its input does. Its streams are pipes, as those of the processes that it forks will be.
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with ours, theirs, subprocess.Popen(command, pass_fds=ends, **pipes):
        theirs.close()
        yield ForkServer(ours)


def can_fork():
    return ForkServer.current is not None and ForkServer.current.variables == _start_variables()


class Forked:
    """What the tests use of a `Popen`. Its streams are pipes, and `stderr` may be STDOUT or DEVNULL instead."""

    def __init__(self, module, words, stderr=subprocess.PIPE, text=False):
        self.args, self.returncode = words, None
        (its_input, stdin), (stdout, its_output), (self._statuses, its_status) = os.pipe(), os.pipe(), os.pipe()
        mode = "t" if text else "b"
        self.stdin, self.stdout, self.stderr = os.fdopen(stdin, "w" + mode), os.fdopen(stdout, "r" + mode), None
        if stderr == subprocess.PIPE:
            errors, its_errors = os.pipe()
            self.stderr = os.fdopen(errors, "r" + mode)
        elif stderr == subprocess.STDOUT:
            its_errors = os.dup(its_output)
        else:
            its_errors = os.open(os.devnull, os.O_WRONLY)
        request = {"module": module, "words": words, "folder": os.getcwd(), "environment": dict(os.environ)}
        descriptors = [its_input, its_output, its_errors, its_status]
        socket.send_fds(ForkServer.current.requests, [json.dumps(request, default=os.fspath).encode()], descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        self.pid = self._read_number()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for stream in filter(None, (self.stdin, self.stdout, self.stderr)):
            stream.close()
        self.wait()

    def _read_number(self):
        return NUMBER.unpack(os.read(self._statuses, NUMBER.size))[0]

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._statuses], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._read_number()
            os.close(self._statuses)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def start_command(words):
    """A context manager, whose `stdout` gives the text of both outputs."""
    if can_fork():
        return Forked(COMMAND, words, subprocess.STDOUT, text=True)
    return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_command(words, stdin, limit_s):
    """As `subprocess.run` would, with text in and out."""

    def feed():
        with contextlib.suppress(BrokenPipeError), process.stdin:
            process.stdin.write(stdin)

    with Forked(COMMAND, words, text=True) as process, ThreadPoolExecutor(3) as pool:
        stdout, stderr, _ = pool.submit(process.stdout.read), pool.submit(process.stderr.read), pool.submit(feed)
        try:
            process.wait(limit_s)
        finally:
            process.kill()
    return subprocess.CompletedProcess(words, process.returncode, stdout.result(), stderr.result())


class _AsyncForked:
    """What `Child` uses of an asyncio process."""

    def __init__(self, process, stdin, stdout):
        self._process, self.stdin, self.stdout = process, stdin, stdout
        self.pid, self.kill = process.pid, process.kill

    @property
    def returncode(self):
        return self._process.poll()

    async def wait(self):
        while self.returncode is None:
            await asyncio.sleep(0.002)
        return self.returncode


async def start_child(module):
    """In place of `Child.start`."""
    if module not in CHILDREN or not can_fork():
        return await _start_as_usual(module)
    process = Forked(module, [module], subprocess.DEVNULL)
    loop, stdout = asyncio.get_running_loop(), asyncio.StreamReader()
    stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdout), process.stdout)
    return Child(_AsyncForked(process, stdin, stdout))
