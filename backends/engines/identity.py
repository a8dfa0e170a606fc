"""Tells cheaply whether the server at an address may have been restarted as another build, or with another model."""

from backends.engines.engine import LISTING
from backends.engines.info_routes import InfoRoutes
from backends.engines.server import Server
from backends.protocols.json_fields import list_at, text_at


async def identity(server: Server) -> tuple[str, ...]:
    """The server's version, and the names and digests of its models."""
    pages = InfoRoutes(server.probe)
    found = await pages.texts(server.engine.version)
    found += sorted(text_at(entry, "id") for entry in list_at((await pages.get(LISTING)).json, "data"))
    found += sorted(await pages.texts(server.engine.digests))
    return tuple(found)
