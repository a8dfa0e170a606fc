"""Finds out what kind of server is at an address, and which servers run on this machine."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from backends.clients.address import Address
from backends.clients.llama_server import LlamaServer
from backends.clients.ollama_server import OllamaServer
from backends.clients.probe import QUICK_S, Probe, UnreachableError
from backends.clients.server import Server
from backends.clients.target import Target
from backends.clients.vllm_server import VllmServer
from backends.engines import ENGINES
from backends.errors import BackendError

USUAL_PORTS = tuple(port for engine in ENGINES.values() for port in engine.ports)
_KINDS = (LlamaServer, VllmServer, OllamaServer, Server)
_DISCOVERY_S = 1.5


class StillLoadingError(BackendError):
    pass


async def detect(target: Target, quick_s: float = QUICK_S) -> Server:
    first, *others = (replace(target, address=address) for address in target.address.candidates())
    try:
        return await _recognise(first, quick_s)
    except UnreachableError as error:
        for other in others:
            try:
                return await _recognise(other, quick_s)
            except UnreachableError:
                continue
        raise error from None


async def _recognise(target: Target, quick_s: float) -> Server:
    probe = Probe(target, quick_s)
    listing = await probe.get("/v1/models")
    if listing.status == 503 and b"loading" in listing.body.lower():
        raise StillLoadingError(f"{target.address.url} is still loading its model.", "Try again when it is ready.")
    if listing.status not in (200, 404, 405, 501):
        raise listing.error()
    for kind in _KINDS:
        if server := await kind.recognise(target, probe, listing):
            return server
    raise BackendError(
        f"{target.address.url} answers, but not as an LLM server: it lists no models.",
        "Check the address and port. If they are right, name the model: ADDRESS#MODEL.",
    )


async def discover(ports: Iterable[int]) -> list[Server]:
    """The servers that answer on these loopback ports."""

    async def look(port: int) -> Server | None:
        try:
            return await detect(Target(Address("127.0.0.1", port)), _DISCOVERY_S)
        except BackendError:
            return None

    return [server for server in await asyncio.gather(*map(look, ports)) if server]
