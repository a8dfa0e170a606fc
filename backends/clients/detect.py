"""Finds out what kind of server is at an address, and which servers run on this machine."""

import asyncio
import contextlib
from collections.abc import Iterable
from dataclasses import replace

from backends.clients.address import Address
from backends.clients.fields import at
from backends.clients.llama_server import LlamaServer
from backends.clients.ollama_server import OllamaServer
from backends.clients.pages import Pages
from backends.clients.probe import QUICK_S, Probe, UnreachableError
from backends.clients.server import Server
from backends.clients.target import Target
from backends.engines import ENGINES, LLAMA_CPP, OLLAMA, OPENAI, USUAL_ADDRESSES, Engine
from backends.errors import BackendError
from backends.routes import LISTING

USUAL_PORTS = tuple(dict.fromkeys(port for ports in USUAL_ADDRESSES.values() for port in ports))
_KINDS: dict[str, type[Server]] = {OLLAMA.name: OllamaServer, LLAMA_CPP.name: LlamaServer}
_DISCOVERY_S = 1.5


class StillLoadingError(BackendError):
    pass


class StrangerError(BackendError):
    """Something else has the port."""


async def detect(target: Target, quick_s: float = QUICK_S) -> Server:
    errors: list[BackendError] = []
    addresses = target.address.candidates()
    for address in addresses:
        try:
            return await _recognise(replace(target, address=address), quick_s, last_hope=address is addresses[-1])
        except (UnreachableError, StrangerError) as error:
            errors.append(error)
    raise errors[0]


async def _recognise(target: Target, quick_s: float, last_hope: bool) -> Server:
    probe = Probe(target, quick_s)
    pages = Pages(probe)
    listing = await pages.get(LISTING)
    if listing.status == 503 and b"loading" in listing.body.lower():
        raise StillLoadingError(f"{target.address.url} is still loading its model.", "Try again when it is ready.")
    # A server that llmduel can use need not be able to list its models.
    if listing.status not in (200, 404, 405, 501) and not (listing.status == 500 and target.model):
        raise listing.error()
    engine = await _engine(pages)
    if engine is OPENAI and at(listing.json, "data") is None and not (target.model and last_hope):
        raise StrangerError(
            f"{target.address.url} answers, but not as an LLM server: it lists no models.",
            "Check the address and port. If they are right, name the model: ADDRESS#MODEL.",
        )
    server = _KINDS.get(engine.name, Server)(engine, target, probe, listing)
    await server.introduce(pages)
    return server


async def _engine(pages: Pages) -> Engine:
    # A server that hangs up on one route that it does not know would do so on the others too.
    with contextlib.suppress(BackendError):
        for engine in ENGINES.values():
            for marks in engine.fingerprints:
                if await pages.show(marks):
                    return engine
    return OPENAI


async def discover(ports: Iterable[int]) -> list[Server]:
    """The servers that answer on these loopback ports."""

    async def look(port: int) -> Server | None:
        try:
            return await detect(Target(Address("127.0.0.1", port)), _DISCOVERY_S)
        except BackendError:
            return None

    return [server for server in await asyncio.gather(*map(look, ports)) if server]
