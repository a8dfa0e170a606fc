"""The `llmduel` command run inside the test's own process, which saves the start of an interpreter."""

import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest.mock import patch

from tests.support.driving import run_json
from tui.cli import main


def _stream(text=""):
    return io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)


def llmduel_here(*arguments, stdin=""):
    """The exit status and both outputs, as `driving.llmduel` gives them."""
    words = ["llmduel", *(str(getattr(argument, "url", argument)) for argument in arguments)]
    stdout, stderr = _stream(), _stream()
    with patch.multiple(sys, argv=words, stdin=_stream(stdin)), redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            status = main._run()
        except SystemExit as ending:
            status = ending.code
    done = CompletedProcess(words, status, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())
    assert "This is a bug" not in done.stderr, done.stderr
    return done


def run_json_here(*arguments, **keys):
    return run_json(*arguments, command=llmduel_here, **keys)
