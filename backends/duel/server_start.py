"""The flags and variables that a side's server was started with, and its defaults for the rest."""

import asyncio
import os
import shutil

from backends.engines.server import Server, Start
from backends.engines.start_settings import Defaults
from backends.launch import confinement
from backends.launch.build_help import help_of
from backends.launch.launcher import spec_of
from backends.model.requests import Side
from backends.sensors.cpu import default_threads
from backends.sensors.monitor import Monitor
from backends.sensors.processes import LaunchInfo


async def read_start(side: Side, server: Server, monitor: Monitor) -> Start:
    """The command and the variables of a side's server. The monitor must have looked for this side already."""
    if spec := spec_of(server.target):
        command = [spec.program_name, *spec.command[1:], *spec.arguments]
        return Start(command, {**spec.environment, **spec.variables}, spec.context, spec.slots)
    launch = await monitor.launch(side)
    # Any other listener may only stand in front of the server, and its variables would prove nothing.
    if launch and launch.is_engine:
        return Start(launch.command, launch.environment)
    return Start()


async def read_defaults(server: Server) -> Defaults:
    """A server's defaults. Only a build that llmduel started is asked: to run another could disturb the duel."""
    spec = spec_of(server.target)
    help = await asyncio.to_thread(help_of, spec) if spec else None
    documented = server.engine.has_known_defaults(server.describe().version)
    config_files = confinement.config_files(spec) if spec else [confinement.SHARED_CONFIG]
    overridden = not documented and any(confinement.config_keys(path) for path in config_files)
    return Defaults(help, documented, overridden, default_threads())


def files_of(server: Server, launch: LaunchInfo) -> tuple[str, str] | None:
    """The program and the model of a running server, for a command that starts a copy. None in a container."""
    if not (launch.is_engine and server.weights_file) or launch.root:
        return None
    program = launch.command[0]
    paths = launch.path(program) if os.sep in program else shutil.which(program), launch.path(server.weights_file)
    if not all(paths):
        return None
    program, weights = (str(path).replace(os.path.expanduser("~/"), "~/") for path in paths)
    return program, weights
