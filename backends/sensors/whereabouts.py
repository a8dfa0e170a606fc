"""All that is known of where a side's server runs, before any sensor has looked."""

from dataclasses import dataclass

from backends.clients.address import Address
from backends.clients.server import Server


@dataclass(frozen=True)
class Whereabouts:
    address: Address
    program: str | None = None
    weights: str | None = None
    """Set for a server with one worker per model: that worker's --model argument, or the name of its blob."""
    on_cpu: bool = False
    """The server says that none of the model is on a GPU."""
    may_be_proxy: bool = False
    """llmduel did not start it, and it does not say that its model is unloaded: so a model must be somewhere."""
    process: str | None = None
    exporters: tuple[str, ...] = ()


def whereabouts_of(server: Server) -> Whereabouts:
    target = server.target
    return Whereabouts(
        target.address,
        server.engine.program,
        server.weights,
        on_cpu=server.cpu_share == 1,
        may_be_proxy=target.owned is None and server.loaded is not False,
        process=target.process,
        exporters=tuple(dict.fromkeys(target.exporters)),
    )
