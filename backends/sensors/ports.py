"""Whether an address is this machine's, and who listens on it."""

import contextlib
import ipaddress
import socket
from collections.abc import Collection

import psutil

from backends.engines.target import Address
from backends.system.procfs import read_whole

_WILDCARDS = ("0.0.0.0", "::")
_BRIDGES = ("docker", "br-", "podman", "cni-podman")
_LISTENING = "0A"


def resolve(address: Address) -> set[str]:
    if address.host == "localhost":
        return {"127.0.0.1", "::1"}
    try:
        return {str(ipaddress.ip_address(address.host.partition("%")[0]))}
    except ValueError:
        pass
    try:
        return {str(entry[4][0]).partition("%")[0] for entry in socket.getaddrinfo(address.host, None)}
    except (OSError, UnicodeError):
        return set()


def is_own(ips: Collection[str]) -> bool:
    if any(ipaddress.ip_address(ip).is_loopback for ip in ips):
        return True
    return any(ip in ips for _, ip, _ in _interfaces())


def on_a_bridge(ips: Collection[str]) -> list[str]:
    """Those in a network that this machine keeps for containers."""
    networks = [
        ipaddress.ip_network(f"{ip}/{mask}", strict=False)
        for name, ip, mask in _interfaces()
        if name.startswith(_BRIDGES) and mask and ":" not in ip
    ]
    return [ip for ip in ips if any(ipaddress.ip_address(ip) in network for network in networks)]


def _interfaces() -> list[tuple[str, str, str | None]]:
    try:
        return [
            (name, entry.address.partition("%")[0], entry.netmask)
            for name, entries in psutil.net_if_addrs().items()
            for entry in entries
            if entry.family in (socket.AF_INET, socket.AF_INET6)
        ]
    except OSError:
        return []


def port_owner(ips: Collection[str], port: int) -> int | None:
    try:
        sockets = [(entry.pid, entry.laddr, entry.status) for entry in psutil.net_connections("tcp")]
    except (psutil.AccessDenied, OSError):
        # macOS lists all sockets only for root, but anyone may list those of their own processes.
        sockets = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                sockets += [(process.pid, entry.laddr, entry.status) for entry in process.net_connections("tcp")]
    owners = [
        (local.ip in _WILDCARDS, pid)
        for pid, local, status in sockets
        if pid and status == psutil.CONN_LISTEN and local and local.port == port and local.ip in (*ips, *_WILDCARDS)
    ]
    # A socket bound to the very address is served before one bound to all.
    return min(owners)[1] if owners else None


def port_users(port: int) -> set[int]:
    """Linux hides which process owns another user's socket, but not which user."""
    rows = (line.split() for table in ("tcp", "tcp6") for line in read_whole(f"/proc/net/{table}").splitlines()[1:])
    return {int(row[7]) for row in rows if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING}
