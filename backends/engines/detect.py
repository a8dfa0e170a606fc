"""Finds out what kind of server is at an address, and which servers run on this machine."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from dataclasses import replace

from backends.engines.engine import LISTING, Engine
from backends.engines.info_routes import InfoRoutes, StillLoadingError, says_loading
from backends.engines.probe import QUICK_S, HttpProbe, UnreachableError
from backends.engines.server import Server
from backends.engines.settings import RequestBuilder
from backends.engines.table import ENGINES, OPENAI, SERVER_CLASSES, START_SETTINGS, USUAL_ADDRESSES
from backends.engines.target import Address, Target
from backends.model.errors import BackendError
from backends.protocols.json_fields import at
from backends.system.http import LOG_HOLD

USUAL_PORTS = tuple(dict.fromkeys(port for ports in USUAL_ADDRESSES.values() for port in ports))
_DISCOVERY_S = 1.5
_NO_OBJECTION = (200, 404, 405, 501)
_log = logging.getLogger(__name__)
_log.addFilter(LOG_HOLD)


class NotAnLlmServerError(BackendError):
    """Something else has the port."""


async def detect(target: Target, quick_s: float = QUICK_S) -> Server:
    errors: list[BackendError] = []
    addresses = target.address.candidates()
    for address in addresses:
        try:
            return await _recognise(replace(target, address=address), quick_s, is_last=address is addresses[-1])
        except (UnreachableError, NotAnLlmServerError) as error:
            errors.append(error)
    raise errors[0]


async def _recognise(target: Target, quick_s: float, is_last: bool) -> Server:
    target, pages = await _find_base(target, quick_s)
    listing = await pages.get(LISTING)
    if says_loading(listing.status, listing.body):
        raise StillLoadingError(target.address.url)
    # A server that llmduel can use need not be able to list its models.
    if listing.status not in _NO_OBJECTION and not (listing.status == 500 and target.model):
        raise listing.error()
    engine = await _identify(pages, url := target.shown(target.address.url))
    if engine is OPENAI and at(listing.json, "data") is None and not (target.model and is_last):
        raise NotAnLlmServerError(
            f"{target.address.url} answers, but not as an LLM server: it lists no models.",
            "Check the address and port. If they are right, name the model: ADDRESS#MODEL.",
        )
    _log.info("%s is taken for %s", url, engine.title)
    server = SERVER_CLASSES.get(engine.name, Server)(RequestBuilder(engine, target, START_SETTINGS), pages, listing)
    await server.read_server_info(pages)
    return server


async def _find_base(target: Target, quick_s: float) -> tuple[Target, InfoRoutes]:
    """Settles on the first base that lists models, or else on the likeliest."""
    first = InfoRoutes(HttpProbe(target, quick_s))
    listing = await first.get(LISTING)
    if listing.status in _NO_OBJECTION and not _is_listing(listing.json):
        with contextlib.suppress(BackendError):
            for base in target.address.bases[1:]:
                moved = replace(target, address=replace(target.address, bases=(base,)))
                pages = InfoRoutes(HttpProbe(moved, quick_s))
                if _is_listing((await pages.get(LISTING)).json):
                    return moved, pages
    return target, first


def _is_listing(page: object) -> bool:
    return isinstance(page, dict) and "data" in page


async def _identify(pages: InfoRoutes, url: str) -> Engine:
    # A server that hangs up on one route that it does not know would do so on the others too.
    with contextlib.suppress(BackendError):
        for engine in ENGINES.values():
            for fingerprint in engine.fingerprints:
                for signature in fingerprint:
                    found = await pages.has(signature)
                    _log.info("%s %s a signature of %s: %s", url, "has" if found else "lacks", engine.title, signature)
                    if not found:
                        break
                else:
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
