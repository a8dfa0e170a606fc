"""Finds a container's first process among this machine's own. On Linux only: elsewhere it is inside a VM."""

import re
import shutil
import subprocess
from collections.abc import Collection
from pathlib import Path

from backends.system.procfs import names_in, read, read_whole

PROC = Path("/proc")
_ID = re.compile(rb"(?:docker|libpod|containerd|crio)[-/]([0-9a-f]{64})")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*")
_TIMEOUT_S = 2
_unresponsive: set[str] = set()
"""An engine that hangs must not hold up every run."""


def container_of(pid: int | str) -> str | None:
    ids = _ID.findall(read(PROC / str(pid) / "cgroup"))
    return ids[-1].decode() if ids else None


def with_address(ips: Collection[str]) -> int | None:
    """Any user may read the routes of a process's network, and those name its own addresses."""
    own = [re.compile(rf"-- {re.escape(ip)}\n\s*/32 host LOCAL") for ip in ips]
    tables = {pid: read_whole(PROC / str(pid) / "net/fib_trie") for pid in _first_processes().values()}
    found = [pid for pid, table in tables.items() if any(address.search(table) for address in own)]
    return found[0] if len(found) == 1 else None


def named(name: str) -> int | None:
    """By the start of its id, or by its name, which only its engine knows."""
    if not _NAME.fullmatch(name) or not (firsts := _first_processes()):
        return None
    if len(found := [pid for full, pid in firsts.items() if len(name) >= 12 and full.startswith(name)]) == 1:
        return found[0]
    # By id and not by the process id that it gives: the engine may be on another machine.
    return next((firsts[full] for engine in ("docker", "podman") if (full := _ask(engine, name)) in firsts), None)


def _ask(engine: str, name: str) -> str:
    if engine in _unresponsive or not (program := shutil.which(engine)):
        return ""
    try:
        command = [program, "container", "inspect", "--format", "{{.Id}}", name]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired):
        _unresponsive.add(engine)
        return ""
    return done.stdout.decode(errors="replace").strip()


def _first_processes() -> dict[str, int]:
    """The oldest of each container, by the container's id."""
    members = []
    for pid in filter(str.isdecimal, names_in(PROC) or ()):
        container = container_of(pid)
        if not container:
            continue
        fields = read(PROC / pid / "stat").rpartition(b")")[2].split()
        if fields:
            members.append((int(fields[19]), int(pid), container))
    return {container: pid for _, pid, container in sorted(members, reverse=True)}
