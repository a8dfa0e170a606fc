"""The `llmduel` command."""

import atexit
import contextlib
import os
import sys

from backends.errors import Problem, UsageError
from tui.cli.imports import lasting_imports
from tui.cli.parser import parse_arguments
from tui.cli.statuses import Status
from tui.cli.streams import guard


def main() -> int:
    if "_ARGCOMPLETE" in os.environ:
        from tui.cli.completion import complete

        complete()
    output, _ = guard("stdout"), guard("stderr")
    # Threads of py-rattler and of downloads call into Python after their work is done, and abort an interpreter that
    # is being torn down. So the process ends before that, in the first handler registered, which is the last to run.
    ended: list[Status] = []
    atexit.register(lambda: ended and os._exit(ended[0]))
    status = _run()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if output and output.fault:
        lost = f"Cannot write to standard output: {output.fault.strerror}. Send it to a place that has room."
        status = max(status, _complain(lost, Status.BACKEND_FAILED))
    ended.append(status)
    return status


def _run() -> Status:
    try:
        arguments = parse_arguments(sys.argv[1:])
        if arguments.command == "completion":
            from tui.cli.completion import script

            print(script(arguments.operands[0]))
            return Status.DONE
        with lasting_imports():
            from tui.cli.commands import dispatch

        return dispatch(arguments)
    except Problem as problem:
        return _complain(str(problem), Status.MISUSED if isinstance(problem, UsageError) else Status.BACKEND_FAILED)
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except OSError as error:
        return _complain(f"{error}. Check that the folder is writable and has room.", Status.BACKEND_FAILED)


def _complain(text: str, status: Status) -> Status:
    from tui.wording import harmless

    print(f"llmduel: {harmless(text)}", file=sys.stderr)
    return status
