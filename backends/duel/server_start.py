"""The flags and variables that a side's server was started with."""

from backends.engines.server import Server, Start
from backends.launch.launcher import spec_of
from backends.model.requests import Side
from backends.sensors.monitor import Monitor


async def read_start(side: Side, server: Server, monitor: Monitor) -> Start:
    """The monitor must have looked for this side already."""
    if spec := spec_of(server.target):
        command = [spec.program_name, *spec.command[1:], *spec.arguments]
        return Start(command, {**spec.environment, **spec.variables}, spec.context, spec.slots)
    launch = await monitor.launch(side)
    # Any other listener may only stand in front of the server, and its variables would prove nothing.
    if launch and launch.is_engine:
        return Start(launch.command, launch.environment)
    return Start()
