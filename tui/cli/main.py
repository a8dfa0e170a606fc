"""The `llmduel` command."""

import io
import os
import sys

from backends.errors import Problem, UsageError
from tui.cli.imports import lasting_imports
from tui.cli.parser import parse_arguments
from tui.cli.statuses import Status


def main() -> int:
    if "_ARGCOMPLETE" in os.environ:
        from tui.cli.completion import complete

        complete()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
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
    except (KeyboardInterrupt, BrokenPipeError):
        return Status.INTERRUPTED
    except OSError as error:
        return _complain(f"{error}. Check that the folder is writable and has room.", Status.BACKEND_FAILED)


def _complain(text: str, status: Status) -> Status:
    from tui.wording import harmless

    print(f"llmduel: {harmless(text)}", file=sys.stderr)
    return status
