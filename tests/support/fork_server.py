"""An interpreter that has imported llmduel once, and forks a copy of itself for each process that a test asks for.

Its arguments are the two ends of a socket. Each request there brings a command, and four descriptors: the three
standard streams, and a pipe on which it is told the new process's id and, later, its exit status.
"""

import contextlib
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys

from backends.system.http import load_httpx
from backends.system.ipc import Child
from tests.support import forked

_MAX_REQUEST_BYTES = 2**20
_IMPORTED = (forked.COMMAND, *forked.CHILDREN, "backends.tokens.sources", "tui.commands.run", "tui.reports.json_report")


def _serve(requests):
    """Returns only in a new process, with what that is to run."""
    status_pipes = {}
    endings, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready = select.select([sys.stdin, requests, endings], [], [])[0]
        if sys.stdin in ready:
            os._exit(0)
        if endings in ready:
            endings.recv(4096)
            _report_endings(status_pipes)
        if requests not in ready:
            continue
        request, descriptors, *_ = socket.recv_fds(requests, _MAX_REQUEST_BYTES, 4)
        *streams, status_pipe = descriptors
        if (pid := os.fork()) == 0:
            break
        status_pipes[pid] = status_pipe
        _tell(status_pipe, pid)
        for stream in streams:
            os.close(stream)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for descriptor in (*descriptors, *status_pipes.values(), requests.detach(), endings.detach(), wakeup.detach()):
        os.close(descriptor)
    return json.loads(request)


def _report_endings(status_pipes):
    for pid in list(status_pipes):
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            _tell(status_pipes[pid], os.waitstatus_to_exitcode(status))
            os.close(status_pipes.pop(pid))


def _tell(status_pipe, number):
    with contextlib.suppress(BrokenPipeError):
        os.write(status_pipe, forked.NUMBER.pack(number))


def _run(module, words, folder, environment):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = words
    return sys.modules[module].main()


if __name__ == "__main__":
    gc.disable()
    for name in _IMPORTED:
        importlib.import_module(name)
    load_httpx()
    gc.freeze()
    gc.enable()
    # A forked command has its own children forked too.
    forked.ForkServer.current = forked.ForkServer(socket.socket(fileno=int(sys.argv[2])))
    Child.start = staticmethod(forked.start_child)
    sys.exit(_run(**_serve(socket.socket(fileno=int(sys.argv[1])))))
