"""What `llmduel doctor --json` writes."""

from backends.sensors.doctor import Check
from tui.reports.json_object import JsonObject
from tui.reports.json_report import FORMAT


class CheckJson(JsonObject):
    """A check"""

    of: str
    """`This machine`, a server's address after its side's letter if it has one, or `Servers` if none was found."""
    subject: str
    """What was checked, such as `server`, `tokenizer` or `GPU 0`."""
    found: str
    """What was found, as text for people."""
    ok: bool
    """False where llmduel cannot read it, or where it would spoil a duel."""
    advice: str
    """What to do, as text for people. It may be empty."""


class DoctorJson(JsonObject):
    """The result of `llmduel doctor`"""

    format: int
    """As in the result."""
    checks: list[CheckJson]
    """In the order in which they are printed."""


def doctor_json(found: dict[str, list[Check]]) -> DoctorJson:
    """`found` has the checks of the machine and of each server, by heading."""
    checks = [
        CheckJson(title, f"{check.subject} {check.name}".rstrip(), check.found, check.ok, check.advice)
        for title, checks in found.items()
        for check in checks
    ]
    return DoctorJson(FORMAT, checks)
