"""The relay process. It forwards an app's traffic, stamps it, and copies it to llmduel. It understands no API.

Its pipes are served by threads of their own, so a parent that is slow or stuck cannot hold up the traffic.
"""

import asyncio
import contextlib
import errno
import gc
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Iterator

import msgspec

from backends.engines.target import Address
from backends.model.errors import UsageError
from backends.proxy.copies import Outbox
from backends.proxy.forwarding import AppConnection
from backends.proxy.messages import CannotListen, Ending, Listen, Listening
from backends.proxy.refusals import LOOP, own_names
from backends.proxy.route import Route
from backends.system.ipc import pack, payloads

if sys.platform != "win32":
    import resource

_BACKLOG = 4096
_MACOS_OPEN_FILES = 10_240


def bind(host: str, port: int, server: Address) -> list[socket.socket]:
    """One socket for each of the host's addresses, all on one port."""
    own = Address(host, port)
    if port == server.port and (own.place[0] == server.place[0] or (server.loopback and host in ("0.0.0.0", "::"))):
        raise UsageError(f"Cannot listen on {own.authority}, which is the server's own address.", LOOP.failure.advice)
    sockets: list[socket.socket] = []
    try:
        for address in _addresses(host):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            try:
                sockets.append(socket.create_server((address, port), family=family, backlog=_BACKLOG))
            except OSError as error:
                # A machine may lack IPv6. But if another program has the port there, some apps would reach that.
                if not sockets or (error.errno == errno.EADDRINUSE and own.port):
                    raise
            port = sockets[0].getsockname()[1]
    except (OSError, UnicodeError, OverflowError) as error:
        code = getattr(error, "errno", None)
        cause = os.strerror(code) if code and code > 0 else "No address has that name"
        what = "another port" if code in (errno.EADDRINUSE, errno.EACCES) else "an address of this machine"
        raise UsageError(f"Cannot listen on {own.authority}", f"Give --listen {what}.", f"{cause}.") from None
    return sockets


def _addresses(host: str) -> list[str]:
    if host == "localhost":
        return ["127.0.0.1", "::1"]
    found = {str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)}
    return sorted(found, key=lambda address: (":" in address, address))


async def relay(listen: Listen, stopped: asyncio.Event) -> None:
    server = Address(listen.server_host, listen.server_port, listen.server_scheme, listen.server_path)
    try:
        sockets = bind(listen.access.host, listen.access.port, server)
    except UsageError as error:
        _answer(CannotListen(error.failure))
        return
    tls = ssl.create_default_context() if server.scheme == "https" else None
    route = Route(server, tls, own_names(listen.access), listen.access.all_routes, Outbox(sys.stdout.buffer))
    gc.freeze()
    _answer(Listening(*sockets[0].getsockname()[:2]))
    loop = asyncio.get_running_loop()
    listeners = [
        await loop.create_server(lambda: AppConnection(route), sock=each, backlog=_BACKLOG) for each in sockets
    ]
    await stopped.wait()
    for listener in listeners:
        listener.close()
    for app in [*route.apps]:
        app.hang_up(Ending.STOPPED)
    route.outbox.close()


def _answer(answer: Listening | CannotListen) -> None:
    sys.stdout.buffer.write(pack(answer))
    sys.stdout.buffer.flush()


def _follow(commands: Iterator[bytes], stop: Callable[[], object]) -> None:
    """The pipe closes however llmduel ends."""
    for _ in commands:
        stop()
    os._exit(0)


def _raise_open_file_limit() -> None:
    """Each open request takes two descriptors, and the usual soft limit is 1,024, or 256 on macOS."""
    if sys.platform != "win32":
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        # macOS calls its hard limit infinite, and may refuse that as the soft one.
        for limit in (max(soft, _MACOS_OPEN_FILES), hard):
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))


def main() -> None:
    _raise_open_file_limit()
    commands = payloads(sys.stdin.buffer)
    listen = msgspec.msgpack.decode(next(commands), type=Listen)
    loop, stopped = asyncio.new_event_loop(), asyncio.Event()
    follower = threading.Thread(target=_follow, args=(commands, lambda: loop.call_soon_threadsafe(stopped.set)))
    follower.start()
    try:
        loop.run_until_complete(relay(listen, stopped))
    finally:
        # That is the parent's cue to end this process. To exit first would race with that, and asyncio would warn.
        os.close(sys.stdout.fileno())
        follower.join()


if __name__ == "__main__":
    main()
