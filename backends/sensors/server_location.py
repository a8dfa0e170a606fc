"""From a side's address to the process that serves it, or to the reason why there is none to be seen."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal

import psutil
from msgspec import Struct

from backends.engines.server import Server
from backends.engines.target import Address
from backends.model.reasons import Missing, MissingCause
from backends.sensors import containers, ports
from backends.sensors.process_usage import argument, command_of, descendants, name_of, process_of

Place = Literal["here", "elsewhere", "relayed"]
_TUNNELS = re.compile(
    r"ssh|sshd(-session)?|autossh|plink|putty|kubectl|cloudflared|tailscaled|frp[cs]|tsh|session-manager-plugin"
    r"|(code|cursor)( helper.*|-insiders)?"
)
_PROXIES = re.compile(r"socat|n?cat|nginx|caddy|haproxy|traefik|envoy|stunnel4?|systemd(-socket-proxyd?)?|litellm")
# These lead into a container or a virtual machine on this one, whose GPUs and cores are the same.
_CONTAINER_FORWARDERS = re.compile(
    r"docker-proxy|dockerd|com\.docker\..*|vpnkit.*|rootless(kit|port)|slirp4netns|pasta.*|conmon|gvproxy|orbstack.*"
)
_WSL = ("wslrelay", "wslhost")


@dataclass(frozen=True)
class ServerLocation:
    """What is known of a server, by which to find its processes."""

    address: Address
    program: str | None = None
    weights: str | None = None
    """Set for a server with one worker per model: that worker's --alias or --model, or the name of its blob."""
    on_cpu: bool = False
    """The server says that none of the model is on a GPU."""
    may_be_proxy: bool = False
    """llmduel did not start it, and it does not say that its model is unloaded: so a model must be somewhere."""
    process: str | None = None
    exporters: tuple[str, ...] = ()
    model: str = ""
    model_bytes: int | None = None
    remote_host: str | None = None
    """Where the server forwards this model's requests."""
    split_folder: str | None = None
    """How the name of the folder begins that holds the worker's --model, if the weights are in several files."""


def location_of(server: Server) -> ServerLocation:
    target = server.target
    return ServerLocation(
        target.address,
        server.engine.program,
        server.weights,
        on_cpu=server.cpu_share == 1,
        may_be_proxy=target.managed is None and server.loaded is not False,
        process=target.process,
        exporters=tuple(dict.fromkeys(target.exporters)),
        model=server.model,
        model_bytes=server.model_bytes,
        remote_host=server.remote_host,
        split_folder=server.split_folder,
    )


class FoundServer(Struct, frozen=True):
    process: psutil.Process | None = None
    missing: Missing | None = None
    place: Place = "here"
    """Behind a relay the model may be anywhere, this machine included."""


def find_server(where: ServerLocation, ips: Collection[str]) -> FoundServer:
    """Reads the whole process table, so it belongs between runs."""
    if where.remote_host:
        return FoundServer(None, Missing(MissingCause.RUNS_ELSEWHERE, where.remote_host), "elsewhere")
    if ports.is_own(ips):
        found = _by_port(where, ips)
    elif bridged := ports.on_a_bridge(ips):
        # A bridge can also join a real network, so the address must be a container's own.
        pid = containers.with_address(bridged)
        found = _inside(pid, where) if pid else _not_found(MissingCause.REMOTE, "elsewhere")
    else:
        found = _not_found(MissingCause.REMOTE, "elsewhere")
    if where.process is None or found.place == "elsewhere":
        return found
    named = _by_name(where, where.process)
    return named if named.process else FoundServer(None, named.missing, found.place)


def _not_found(cause: MissingCause, place: Place = "here", forwarder: str = "") -> FoundServer:
    return FoundServer(None, Missing(cause, forwarder), place)


def runs(process: psutil.Process, program: str | None) -> bool:
    """As a program of its own, or as an interpreter's script or module."""
    if not program:
        return False
    command = command_of(process)
    words = command[:1]
    if words and re.match("python|node", _stem(words[0])):
        words += command[2:3] if command[1:2] == ["-m"] else command[1:2]
    names = {name_of(process), *map(_stem, words)}
    # llama.cpp's installer provides all its tools as one program.
    if "llama" in names and {"serve", "server"}.intersection(command[1:3]):
        names.add("llama-server")
    return _stem(program) in names


def _stem(path: str) -> str:
    # This kind of path splits at both kinds of slash.
    return re.sub(r"\.(exe|py)$", "", PureWindowsPath(path).name.lower())


def _by_port(where: ServerLocation, ips: Collection[str]) -> FoundServer:
    pid = ports.port_owner(ips, where.address.port)
    owner = process_of(pid) if pid else _guess_owner(where)
    if owner is None or owner.pid == os.getpid():
        return _not_found(MissingCause.HIDDEN)
    name = name_of(owner)
    if _TUNNELS.fullmatch(name):
        return _not_found(MissingCause.FORWARDED, "elsewhere", name)
    if _PROXIES.fullmatch(name):
        return _not_found(MissingCause.FORWARDED, "relayed", name)
    if _CONTAINER_FORWARDERS.fullmatch(name):
        ip = argument(command_of(owner), "-container-ip")
        return _inside(containers.with_address([ip]) if ip else None, where)
    return _not_found(MissingCause.IN_WSL) if name in _WSL else FoundServer(owner)


def _inside(pid: int | None, where: ServerLocation) -> FoundServer:
    """A container, or a service, often starts with a shell or an init in front of the server."""
    if not pid or not (first := process_of(pid)):
        return _not_found(MissingCause.IN_A_CONTAINER)
    return FoundServer(next((each for each in (first, *descendants(first)) if runs(each, where.program)), first))


def _guess_owner(where: ServerLocation) -> psutil.Process | None:
    """Another user's sockets show no owner. A guess is taken only when it is the only one."""
    port, users = str(where.address.port), ports.port_users(where.address.port)
    forwarders, servers = [], []
    for process in psutil.process_iter():
        name, command = name_of(process), command_of(process)
        if name == "docker-proxy":
            if argument(command, "-host-port") == port:
                forwarders.append(process)
        elif _TUNNELS.fullmatch(name) or _PROXIES.fullmatch(name):
            # The port that it listens on comes before the one that it forwards to.
            listens = re.search(rf"(?i)(-L ?|listen:| )(\S*[.\]]\d*:|localhost:)?{port}[:,]", " ".join(command))
            if listens and _could_own(process, users):
                forwarders.append(process)
        elif runs(process, where.program) and _could_own(process, users):
            is_server = where.weights is None or "serve" in command
            if is_server and argument(command, "--port") in ("", port):
                servers.append(process)
    # Docker runs one proxy for IPv4 and another for IPv6.
    return forwarders[0] if forwarders else _only(servers)


def _could_own(process: psutil.Process, users: Collection[int]) -> bool:
    """A process whose sockets can be listed would have shown as the port's owner, if it were."""
    try:
        if users and (uids := getattr(process, "uids", None)) and uids().effective not in users:
            return False
        process.net_connections("tcp")
    except psutil.AccessDenied:
        return True
    except psutil.Error:
        pass
    return False


def _by_name(where: ServerLocation, name: str) -> FoundServer:
    if name.isdecimal() and int(name) != os.getpid() and process_of(int(name)):
        return _inside(int(name), where)
    if pid := containers.named(name):
        return _inside(pid, where)
    matches = _eldest(each for each in psutil.process_iter() if each.pid != os.getpid() and runs(each, name))
    port = re.compile(rf"(^|[=:]){where.address.port}$")
    chosen = (
        _only(matches)
        or _only([each for each in matches if any(map(port.search, command_of(each)))])
        or _only([each for each in matches if "serve" in command_of(each)])
    )
    cause = MissingCause.SEVERAL_MATCH if matches else MissingCause.NO_MATCH
    return FoundServer(chosen) if chosen else _not_found(cause)


def _eldest(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Workers often carry their parent's name."""
    processes = list(processes)
    younger = {each.pid for process in processes for each in descendants(process)}
    return [process for process in processes if process.pid not in younger]


def _only(processes: list[psutil.Process]) -> psutil.Process | None:
    return processes[0] if len(processes) == 1 else None
