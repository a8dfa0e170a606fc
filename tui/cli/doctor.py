"""`llmduel doctor`: what it found, what it cannot read, and how to fix that."""

import asyncio
import os
from pathlib import Path

from rich.table import Table
from rich.text import Text

from backends.config.loading import Config
from backends.config.outputs import refuse_overwriting
from backends.config.sides import named_sides
from backends.duel.doctor import check_server
from backends.engines.detect import USUAL_PORTS, discover
from backends.engines.target import Target
from backends.model.errors import ExitStatus, UsageError
from backends.sensors.capture import capture_sensors
from backends.sensors.doctor import Check, Subject, check_machine
from backends.system.files import log_file, write_whole
from tui.cli.doctor_json import doctor_json
from tui.cli.results import check_json_file, result_console, write_json
from tui.cli.sides import ready_targets
from tui.reports.json_object import encoded
from tui.wording import escape_controls


def doctor(config: Config) -> ExitStatus:
    check_json_file(config)
    if config.capture:
        _save_capture(config.capture, config)
    names, ports = named_sides(config), USUAL_PORTS if config.ports is None else config.ports
    servers: dict[str, Target]
    if names:
        servers = {f"{side.upper()}  {each.address.url}": each for side, each in ready_targets(config, names).items()}
    else:
        servers = {server.target.address.url: server.target for server in asyncio.run(discover(ports))}
    console, found = result_console(config), {}

    def tell(title: str, checks: list[Check]) -> None:
        found[title] = checks
        console.print(Text(escape_controls(title), "bold"), _table(checks, console.encoding), "")

    tell("This machine", check_machine())
    for title, target in servers.items():
        tell(title, asyncio.run(check_server(target, config.wait_timeout)))
    if not servers:
        advice = "Start one, give its address as in `llmduel doctor HOST:PORT`, or try `llmduel demo`."
        tell(
            "Servers",
            [Check(Subject.SEARCH, f"no server answers on ports {', '.join(map(str, ports))}", False, advice)],
        )
    console.print(Text(escape_controls(f"The log is in {log_file()}"), "dim"), soft_wrap=True)
    if config.capture:
        console.print(Text(escape_controls(f"The sensors' raw readings are in {config.capture}")), soft_wrap=True)
    report = encoded(doctor_json(found))
    unusable = any(check.subject is Subject.SERVER and not check.ok for checks in found.values() for check in checks)
    return max(write_json(config, report), ExitStatus.BACKEND_FAILED if names and unusable else ExitStatus.DONE)


def _save_capture(name: str, config: Config) -> None:
    advice = "Give --capture a file of its own, in a folder that exists and is writable."
    if name == "-" or (config.json and os.path.realpath(name) == os.path.realpath(config.json)):
        raise UsageError(f"Cannot write the capture to {name}.", advice)
    refuse_overwriting("--capture", name, config)
    try:
        write_whole(Path(name), capture_sensors())
    except OSError as error:
        raise UsageError(f"Cannot write {name}: {error.strerror}.", advice) from error


def _marks(encoding: str) -> tuple[str, str]:
    """For a good row and a bad one. An encoding without ticks would print both as a question mark."""
    try:
        "✓✗".encode(encoding)
    except UnicodeEncodeError:
        return "ok", "!!"
    return "✓", "✗"


def _table(checks: list[Check], encoding: str) -> Table:
    good, bad = _marks(encoding)
    table = Table.grid(padding=(0, 1))
    table.add_column(no_wrap=True)
    table.add_column(min_width=10, max_width=24, overflow="fold")
    table.add_column(overflow="fold")
    for check in checks:
        mark = Text(f"  {good}", "green") if check.ok else Text(f"  {bad}", "bold yellow")
        advice = "\n" + escape_controls(check.advice) if check.advice else ""
        table.add_row(
            mark, Text(escape_controls(check.title)), Text.assemble(escape_controls(check.found), (advice, "dim"))
        )
    return table
