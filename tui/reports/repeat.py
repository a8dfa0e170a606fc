"""The command that repeats a result, and what to know before running it."""

import shlex

from msgspec import Struct

from backends.analysis.experiment import Experiment
from backends.model.invocation import Invocation
from backends.recordings.textless import LEFT_OUT
from tui.reports.view import view_of
from tui.wording import escape_controls, listed, one_line

_GAPS = {
    None: "The release of llmduel that made this recording did not keep its command.",
    "conversation": "No command repeats this, as it continued a conversation on the screen.",
    "request": "No command repeats this, as its prompt was one request of a watched app.",
}
_EARLIER_AND_PRIVATE = (
    "This recording is from an earlier release, and has no command that can be shown without its texts."
)


class Repeat(Struct, frozen=True):
    line: str
    """For a POSIX shell. Empty where there is none, and then the note says why."""
    note: str


def repeat_of(experiment: Experiment) -> Repeat:
    started = experiment.parts[0].started
    if not started:
        return Repeat("", "")
    if not (invocation := started.invocation):
        earlier = view_of(experiment).earlier_command(experiment)
        note = _EARLIER_AND_PRIVATE if experiment.private else _GAPS[None]
        return Repeat(earlier, "" if earlier else note)
    if invocation.gap:
        return Repeat("", _GAPS[invocation.gap])
    variables = [f"{name}={shlex.quote(value)}" for name, value in invocation.variables.items()]
    return Repeat(" ".join([*variables, shlex.join(invocation.words)]), _note(invocation))


def _note(invocation: Invocation) -> str:
    needs = []
    if invocation.backends:
        tables = listed(f"[backends.{one_line(name)}]" for name in invocation.backends)
        needs.append(f"{tables} in llmduel.toml")
    if invocation.lacks_keys:
        needs.append("a key that is not recorded")
    if invocation.reads_input:
        needs.append("the same text on standard input")
    if any(LEFT_OUT in word for word in invocation.words):
        needs.append("the texts that are left out here")
    return escape_controls(f"It needs {listed(needs)}.") if needs else ""
