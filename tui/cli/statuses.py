import enum
import signal

ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Status(enum.IntEnum):
    """Exit statuses. Where several apply, the highest stands."""

    DONE = 0
    CONDITION_HELD = 1
    MISUSED = 2
    BACKEND_FAILED = 3
    INTERRUPTED = 130
