"""What a timed request and a probe have in common as they connect."""

HAPPY_EYEBALLS_S = 0.05
"""How long one of a name's addresses is tried alone. On Windows, localhost's first can take two seconds to fail."""


def cause_of(error: OSError, limit_s: float) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer in {limit_s:g} s"
    refused = isinstance(error, ConnectionRefusedError) or "Connect call failed" in str(error)
    return "nothing is listening" if refused else str(error) or "the connection was reset"
