"""What all of the relay's connections share: the way to the server, and whom it serves."""

import asyncio
import contextlib
import errno
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Protocol

from backends.engines.target import Address
from backends.model.errors import Failure
from backends.proxy.copies import Outbox
from backends.proxy.messages import Ending
from backends.proxy.refusals import TOO_MANY, Refusal
from backends.system.http import explain_connect_error

_CONNECT_TIMEOUT_S, _HAPPY_EYEBALLS_S = 10, 0.05
Ends = tuple[tuple[str, int], ...]
"""A connection's own address, and then its peer's."""


class OpenConnection(Protocol):
    def hang_up(self, how: Ending) -> None: ...


@dataclass
class Route:
    server: Address
    tls: ssl.SSLContext | None
    names: frozenset[str]
    all_routes: bool
    outbox: Outbox
    apps: set[OpenConnection] = field(default_factory=set)
    outgoing: set[Ends] = field(default_factory=set)
    """Both ends of each connection to the server. A request that comes in on one of them has gone round in a loop."""
    answered_at: str | None = None
    """The loopback address that took the last connection. To look up localhost each time would add to TTFT."""

    async def connect(self, protocol: Callable[[], asyncio.Protocol], wanted: Callable[[], bool]) -> Refusal | None:
        """Gives the answer for the app if the server cannot be reached."""
        while True:
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                    await self._open(protocol)
            except OSError as error:
                # A server that has taken other connections is up, and its queue of new ones is full.
                if not (isinstance(error, TimeoutError) and self.outgoing and wanted()):
                    return self._refusal(error)
            else:
                return None

    async def _open(self, protocol: Callable[[], asyncio.Protocol]) -> None:
        server, loop = self.server, asyncio.get_running_loop()
        if self.answered_at:
            with contextlib.suppress(OSError):
                await loop.create_connection(protocol, self.answered_at, server.port)
                return
        transport, _ = await loop.create_connection(
            protocol, server.host, server.port, ssl=self.tls, happy_eyeballs_delay=_HAPPY_EYEBALLS_S
        )
        if server.loopback and not self.tls and (peer := transport.get_extra_info("peername")):
            self.answered_at = peer[0]

    def _refusal(self, error: OSError) -> Refusal:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            return TOO_MANY
        cause, advice = explain_connect_error(error, _CONNECT_TIMEOUT_S)
        failure = Failure(f"Cannot connect to {self.server.url}", advice, detail=f"{cause}.")
        return Refusal(HTTPStatus.BAD_GATEWAY, failure)


def ends_of(transport: asyncio.BaseTransport) -> Ends:
    """One end does not tell a connection: the system gives the same local port to several, if their far ends differ."""
    ends = (transport.get_extra_info(name) or ("", 0) for name in ("sockname", "peername"))
    return tuple((host.removeprefix("::ffff:"), port) for host, port, *_ in ends)


def is_from_this_machine(ends: Ends) -> bool:
    own, peer = ends
    return Address(*peer).loopback or (bool(peer[0]) and peer[0] == own[0])
