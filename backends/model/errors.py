"""Errors that a person can act on.

LlmduelError       carries a Failure: a cause and the next step
  UsageError       a flag, file or setting is wrong; exit status 2
  BackendError     a server failed or refused, or could not be installed; exit status 3
"""

import enum

from backends.model.requests import Record

CACHE_UNWRITABLE = "The cache cannot be written"
"""The summary of a failure that is the disk's, and so says nothing about a build."""


def sentence(text: str) -> str:
    """For a text that advice follows: a server's words often lack a full stop."""
    return text if not text or text.endswith((".", "!", "?", "…", ":")) else f"{text}."


class Failure(Record, frozen=True):
    summary: str
    """llmduel's own words. With a detail, they have no full stop."""
    advice: str = ""
    log: str = ""
    """The relevant lines of the server's log, where llmduel started it."""
    detail: str = ""
    """A server's or a library's own words. They may quote the prompt, so `--no-text` withholds them."""

    @property
    def message(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


class LlmduelError(Exception):
    def __init__(self, summary: str, advice: str = "", detail: str = "") -> None:
        self.failure = Failure(summary, advice, detail=detail)
        self.message, self.advice = self.failure.message, advice
        super().__init__(self.message)

    def __str__(self) -> str:
        return f"{sentence(self.message)} {self.advice}" if self.advice else self.message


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
