"""Errors that a person can act on.

Problem            a cause and the next step
  UsageError       a flag, file or setting is wrong; exit status 2
  BackendError     a server failed or refused, or could not be installed; exit status 3
"""

import enum


class LlmduelError(Exception):
    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.advice = advice

    def __str__(self) -> str:
        return f"{self.message} {self.advice}".strip()


class UsageError(LlmduelError):
    pass


class BackendError(LlmduelError):
    pass


class ExitStatus(enum.IntEnum):
    """Exit statuses. Where several apply, the highest stands."""

    DONE = 0
    CONDITION_HELD = 1
    USAGE_ERROR = 2
    BACKEND_FAILED = 3
    INTERRUPTED = 130
