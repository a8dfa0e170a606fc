"""Tells cheaply whether the server at an address may have been restarted as another build, or with another model."""

from backends.engines.engine import LISTING
from backends.engines.info_routes import InfoRoutes
from backends.engines.server import Server
from backends.protocols.json_fields import list_at, text_at


async def identity(server: Server, pages: InfoRoutes) -> tuple[str, ...]:
    """The server's version, and the side's model and its digest. Other models may come and go."""
    found = await pages.texts(server.engine.version)
    names = {server.model.lower(), f"{server.model.lower()}:latest"}
    listed = sorted(text_at(entry, "id") for entry in list_at((await pages.get(LISTING)).json, "data"))
    if server.has_one_model:
        found += listed
    else:
        found += (name for name in listed if name.lower() in names)
    if digests := server.engine.digests:
        entries = list_at((await pages.get(digests.route)).json, *digests.path[:-2])
        found += (text_at(entry, digests.path[-1]) for entry in entries if text_at(entry, "name").lower() in names)
    return tuple(found)
