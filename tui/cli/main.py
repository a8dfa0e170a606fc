"""The `llmduel` command."""

import atexit
import contextlib
import os
import sys

from backends.model.errors import ExitStatus, LlmduelError, UsageError
from tui.cli.imports import imports_without_gc
from tui.cli.parser import parse_arguments
from tui.cli.streams import guard


def main() -> int:
    if "_ARGCOMPLETE" in os.environ:
        from tui.cli.completion import complete

        complete()
    output, _ = guard("stdout"), guard("stderr")
    # Threads of py-rattler and of downloads call into Python after their work is done, and abort an interpreter that
    # is being torn down. So the process ends before that, in the first handler registered, which is the last to run.
    ended: list[ExitStatus] = []
    atexit.register(lambda: ended and os._exit(ended[0]))
    status = _run()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if output and output.fault:
        lost = f"Cannot write to standard output: {output.fault.strerror}. Send it to a place that has room."
        status = max(status, _report_error(lost, ExitStatus.BACKEND_FAILED))
    ended.append(status)
    return status


def _run() -> ExitStatus:
    try:
        arguments = parse_arguments(sys.argv[1:])
        if arguments.command == "completion":
            from tui.cli.completion import script

            print(script(arguments.operands[0]))
            return ExitStatus.DONE
        with imports_without_gc():
            from tui.cli.commands import dispatch

        return dispatch(arguments)
    except LlmduelError as problem:
        return _report_error(
            str(problem), ExitStatus.USAGE_ERROR if isinstance(problem, UsageError) else ExitStatus.BACKEND_FAILED
        )
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except OSError as error:
        return _report_error(f"{error}. Check that the folder is writable and has room.", ExitStatus.BACKEND_FAILED)


def _report_error(text: str, status: ExitStatus) -> ExitStatus:
    from tui.wording import escape_controls

    print(f"llmduel: {escape_controls(text)}", file=sys.stderr)
    return status
