"""Whether an address is this machine's, and who listens on it."""

import contextlib
import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Collection, Iterator
from typing import NamedTuple

import psutil

from backends.engines.target import Address
from backends.sensors.process_usage import HAS_PROC
from backends.system.procfs import names_in, read_whole

_WILDCARDS = ("0.0.0.0", "::")
_BRIDGES = ("docker", "br-", "podman", "cni-podman")
_LISTENING = 10
_LOCAL, _STATE, _USER, _INODE = 1, 3, 7, 9
"""Columns of /proc/net/tcp."""
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_ALL = 4, 20, 0x301
_HEADER = struct.Struct("=IHH8x")
"""Of nlmsghdr: the length, kind and flags."""
_QUERY = struct.Struct("=BB2xI48x")
"""Of inet_diag_req_v2: the family, protocol and states."""
_ANSWER = struct.Struct("=4x2s2x16s40xII")
"""Of inet_diag_msg: the local port and address, the user and the inode."""
_MAX_DATAGRAM_BYTES = 2**16
_ANSWER_S = 1


class _ListeningSocket(NamedTuple):
    ip: str
    user: int
    inode: int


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
    listeners = _listeners_in_proc(port) if HAS_PROC else _listeners(port)
    owners = [(ip in _WILDCARDS, pid) for ip, pid in listeners if pid and ip in (*ips, *_WILDCARDS)]
    # A socket bound to the very address is served before one bound to all.
    return min(owners)[1] if owners else None


def port_users(port: int) -> set[int]:
    """Linux hides which process owns another user's socket, but not which user."""
    return {each.user for each in _listening_sockets(port)}


def _listeners(port: int) -> list[tuple[str, int | None]]:
    """The address of each socket that listens on the port, and its process."""
    try:
        sockets = [(entry.pid, entry.laddr, entry.status) for entry in psutil.net_connections("tcp")]
    except (psutil.AccessDenied, OSError):
        # macOS lists all sockets only for root, but anyone may list those of their own processes.
        sockets = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                sockets += [(process.pid, entry.laddr, entry.status) for entry in process.net_connections("tcp")]
    return [(at.ip, pid) for pid, at, status in sockets if status == psutil.CONN_LISTEN and at and at.port == port]


def _listeners_in_proc(port: int) -> list[tuple[str, int | None]]:
    """The same. psutil would first decode every socket and list every open file, while the first request waits."""
    return [(each.ip, _holder(each.inode)) for each in _listening_sockets(port)]


def _listening_sockets(port: int) -> list[_ListeningSocket]:
    try:
        return [each for family in (socket.AF_INET, socket.AF_INET6) for each in _ask_kernel(family, port)]
    except OSError:
        return _read_tables(port)


def _ask_kernel(family: int, port: int) -> Iterator[_ListeningSocket]:
    """Linux's sock_diag searches only the listening sockets. Raises OSError where that is absent or forbidden."""
    if sys.platform != "linux":
        raise OSError("Only Linux has sock_diag.")
    query = _QUERY.pack(family, socket.IPPROTO_TCP, 1 << _LISTENING)
    header = _HEADER.pack(_HEADER.size + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST_ALL)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(_ANSWER_S)
        kernel.send(header + query)
        for answer in _answers(kernel):
            its_port, address, user, inode = _ANSWER.unpack_from(answer)
            if int.from_bytes(its_port, "big") == port:
                ip = socket.inet_ntop(family, address[:4] if family == socket.AF_INET else address)
                yield _ListeningSocket(ip, user, inode)


def _answers(kernel: socket.socket) -> Iterator[bytes]:
    """The body of each message that describes a socket. The last message holds an error number, or zero."""
    while True:
        messages = kernel.recv(_MAX_DATAGRAM_BYTES)
        while messages:
            length, kind, _ = _HEADER.unpack_from(messages)
            body, messages = messages[_HEADER.size : length], messages[length:]
            if kind == _SOCK_DIAG_BY_FAMILY:
                yield body
            elif any(body[:4]):
                raise OSError("The kernel does not list TCP sockets.")
            else:
                return


def _read_tables(port: int) -> list[_ListeningSocket]:
    """For each table the kernel walks all its buckets for connections, which takes milliseconds even with none."""
    ending, tables = f":{port:04X}", read_whole("/proc/net/tcp") + read_whole("/proc/net/tcp6")
    rows = (line.split() for line in tables.splitlines() if ending in line)
    return [
        _ListeningSocket(_ip_of(row[_LOCAL]), int(row[_USER]), int(row[_INODE]))
        for row in rows
        if row[_LOCAL].endswith(ending) and int(row[_STATE], 16) == _LISTENING
    ]


def _ip_of(local: str) -> str:
    """The table has it in words of 32 bits, in this machine's byte order."""
    digits = local.partition(":")[0]
    packed = b"".join(int(digits[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(digits), 8))
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def _holder(inode: int) -> int | None:
    """Of several that share the socket, the one with the highest id: systemd keeps those that it hands on."""
    for pid in reversed(psutil.pids()):
        for number in names_in(f"/proc/{pid}/fd") or ():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{number}") == f"socket:[{inode}]":
                    return pid
    return None
