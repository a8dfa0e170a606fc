"""What passes between llmduel and its timing process."""

import enum

import msgspec

BATCH_S, SLOW_BATCH_S = 0.24, 0.5


class Job(msgspec.Struct, frozen=True):
    id: int
    host: str
    port: int
    tls: bool
    request: bytes


class Send(msgspec.Struct, frozen=True, tag=True):
    """These requests leave together, once all their connections are open."""

    jobs: list[Job]


class Close(msgspec.Struct, frozen=True, tag=True):
    id: int


class Batch(msgspec.Struct, frozen=True, tag=True):
    """How long stamps may wait to be passed on together. It has no bearing on their times."""

    seconds: float


class Flush(msgspec.Struct, frozen=True, tag=True):
    """Asks for the stamps that are waiting. A FLUSHED one follows them."""


Command = Send | Close | Batch | Flush


class Kind(enum.IntEnum):
    SENT = 0
    RECEIVED = 1
    """With no data, once a second: time limits are judged by stamps, so a late reader never trips one."""
    CLOSED = 2
    UNREACHABLE = 3
    """The data is the cause."""
    LATE = 4
    FLUSHED = 5


class Stamp(msgspec.Struct, frozen=True, array_like=True, gc=False):
    id: int
    kind: Kind
    t: float
    data: bytes = b""
    late_ms: float = 0
