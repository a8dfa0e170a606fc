"""What `--no-text` lets stand of a server's own words."""

from backends.model.errors import Failure

STOP_REASONS = (None, "stop", "length", "tool_calls", "content_filter", "abort", "error", "load", "unload")
"""Any other may be the stop text that matched, or another piece of the prompt or the reply."""
ROLES = ("system", "user", "assistant", "tool")
"""Any other may be a speaker's name."""


def without_details(failure: Failure) -> Failure:
    """The detail and the log go whole: a search for the prompt would miss an escaped copy."""
    return Failure(f"{failure.summary} (details left out)." if failure.detail else failure.summary, failure.advice)
