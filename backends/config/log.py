"""Where the log goes: always to a file, and with --verbose to standard error. Keys are masked on the way."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Callable
from logging.handlers import RotatingFileHandler

from backends.config.loading import Config
from backends.engines.api_keys import without_keys
from backends.system.files import log_file

MAX_BYTES = 2**20
# Not the root logger: httpx and other libraries log addresses and headers.
_LOGGERS = [logging.getLogger(package) for package in ("backends", "tui")]


class _Formatter(logging.Formatter):
    def __init__(self, escape_controls: Callable[[str], str]) -> None:
        super().__init__("%(asctime)s [%(process)d] %(levelname)s %(name)s: %(message)s")
        self._escape_controls = escape_controls

    def format(self, record: logging.LogRecord) -> str:
        line = without_keys(super().format(record))
        return self._escape_controls(line.encode(errors="replace").decode())


class _File(RotatingFileHandler):
    def _open(self) -> io.TextIOWrapper:
        os.makedirs(os.path.dirname(self.baseFilename), exist_ok=True)
        return open(self.baseFilename, "a", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600))

    def handleError(self, record: logging.LogRecord) -> None:
        """A log that cannot be written is no reason to fail, or to print."""


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress display swaps it to print above itself.
        with contextlib.suppress(Exception):
            print(self.format(record), file=sys.stderr)


_standard_error = _StandardError()


def start_log(config: Config, escape_controls: Callable[[str], str]) -> None:
    file = _File(log_file(), maxBytes=MAX_BYTES, backupCount=1, delay=True)
    file.formatter = _standard_error.formatter = _Formatter(escape_controls)
    for logger in _LOGGERS:
        logger.setLevel(logging.DEBUG)
        logger.handlers = [file, _standard_error] if config.verbose else [file]
    logging.getLogger(__name__).info("started: llmduel %s", config.command)


def keep_log_off_terminal() -> None:
    for logger in _LOGGERS:
        logger.removeHandler(_standard_error)
