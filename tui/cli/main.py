"""The `llmduel` command. All else is imported when it is needed, so that --help is quick."""

import argparse
import atexit
import contextlib
import importlib
import os
import sys

from tui.cli.parser import COMMANDS, parse_arguments, refuse_mistyped_command
from tui.cli.startup import guard, imports_without_gc, signals_interrupting


def main() -> int:
    if "_ARGCOMPLETE" in os.environ:
        from tui.cli.completion import complete

        complete()
    output, _ = guard("stdout"), guard("stderr")
    # Threads of py-rattler and of downloads call into Python after their work is done, and abort an interpreter that
    # is being torn down. So the process ends before that, in the first handler registered, which is the last to run.
    ended: list[int] = []
    atexit.register(lambda: ended and os._exit(ended[0]))
    status = _run()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if output and output.fault:
        from backends.model.errors import BackendError

        lost = f"Cannot write to standard output: {output.fault.strerror}."
        status = max(status, _report(BackendError(lost, "Send it to a place that has room.")))
    ended.append(status)
    return status


def _run() -> int:
    try:
        arguments = parse_arguments(sys.argv[1:])
        if arguments.command == "completion":
            # Every new shell runs this, so it loads no config and keeps no log.
            from tui.cli.completion import print_script

            return print_script(*arguments.operands)
        return dispatch(arguments)
    except (Exception, KeyboardInterrupt) as error:
        return _report(error)


def dispatch(arguments: argparse.Namespace) -> int:
    """Only the command's own module is imported, so that `run` never loads the screen."""
    command = COMMANDS[arguments.command]
    with imports_without_gc():
        from backends.config.loading import load_config
        from backends.config.log import start_log
        from tui.wording import escape_controls

        module = importlib.import_module(f"tui.{command.module}")
    config = load_config(arguments, use_files=command.takes_sides)
    if not arguments.command and config.operands and config.operands[0] not in config.backends:
        refuse_mistyped_command(config.operands[0])
    start_log(config, escape_controls)
    with signals_interrupting():
        status: int = getattr(module, arguments.command or "live")(config)
    return status


def _report(error: BaseException) -> int:
    import logging

    from backends.engines.api_keys import KEYS, without_keys
    from backends.engines.key_search import keys_in_words
    from backends.model.errors import ExitStatus, LlmduelError, UsageError
    from backends.system.files import log_file
    from tui.wording import escape_controls

    if isinstance(error, KeyboardInterrupt):
        return ExitStatus.INTERRUPTED
    if isinstance(error, LlmduelError):
        text = str(error)
    elif isinstance(error, OSError):
        text = f"{error}. Check that the folder is writable and has room."
    else:
        text = f"llmduel failed: {error!r}. This is a bug; please report it, with the log in {log_file()}."
        logging.getLogger(__name__).error("llmduel failed", exc_info=error)
    # A mistyped command line is quoted before any of it has been read as an option.
    KEYS.add_likely(keys_in_words(sys.argv, {}))
    print(f"llmduel: {escape_controls(without_keys(text))}", file=sys.stderr)
    return ExitStatus.USAGE_ERROR if isinstance(error, UsageError) else ExitStatus.BACKEND_FAILED
