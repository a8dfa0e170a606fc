import enum


class Status(enum.IntEnum):
    """Exit statuses. Where several apply, the highest stands."""

    DONE = 0
    CONDITION_HELD = 1
    MISUSED = 2
    BACKEND_FAILED = 3
    INTERRUPTED = 130
