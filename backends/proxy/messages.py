"""What passes between llmduel and its relay process.

Each request gives `Began`, then `Responded` and its `Piece`s if the server answered, and always `Ended`. Stamps are on
the clock of all events. Bodies are copies, with chunking and compression undone.
"""

import enum

import msgspec

from backends.model.errors import Failure

MAX_BODY_BYTES = 32 * 2**20
"""Of a copy. A larger body passes all the same."""


class _Message(msgspec.Struct, frozen=True, tag=True, array_like=True, gc=False):
    pass


class Access(msgspec.Struct, frozen=True):
    """Where the relay listens, and whom it serves."""

    host: str = "localhost"
    """localhost is both 127.0.0.1 and ::1."""
    port: int = 0
    """0 is any free one."""
    names: tuple[str, ...] = ()
    """What a request's Host may be, besides this machine's names."""
    all_routes: bool = False
    """Other machines may use every route, as this one may."""


class Listen(_Message, frozen=True):
    """The first command. The answer is `Listening` or `CannotListen`."""

    access: Access
    server_scheme: str
    server_host: str
    server_port: int
    server_path: str


class Stop(_Message, frozen=True):
    """Ends the open requests, and passes on the last copies."""


class Listening(_Message, frozen=True):
    host: str
    port: int


class CannotListen(_Message, frozen=True):
    failure: Failure


class Began(_Message, frozen=True):
    id: int
    t: float
    """When the request's last byte left for the server, which is where TTFT starts."""
    method: str
    path: str
    """As the app wrote it: without the server's base path, and without the query, which may hold a key."""
    body: bytes | None
    """None if it is too large to copy, could not be unpacked, or was not sent to its end."""
    keys: tuple[str, ...] = ()
    """The app's keys, so that they can be taken out of whatever repeats them. They are used for nothing else."""


class Responded(_Message, frozen=True):
    id: int
    t: float
    status: int
    content_type: str
    """In lower case."""


class Piece(_Message, frozen=True):
    id: int
    t: float
    data: bytes


class Late(_Message, frozen=True):
    """Stamps of this request may be late by this much: the relay was held up, or the app was slow to read."""

    id: int
    t: float
    late_ms: float


class Ending(enum.Enum):
    COMPLETE = enum.auto()
    APP_HUNG_UP = enum.auto()
    APP_CLOSED_FIRST = enum.auto()
    """The server ended its response after the app had closed its sending half, which it may take for a hang-up."""
    SERVER_DOWN = enum.auto()
    """The app was given a 502."""
    SERVER_BROKE_OFF = enum.auto()
    REFUSED = enum.auto()
    """By llmduel, as for a foreign Host. It never reached the server, and its body is not copied."""
    UPGRADED = enum.auto()
    """To a WebSocket or the like, which passes unread."""
    UNREADABLE = enum.auto()
    """The response passes on, but is too large to copy or has a compression that llmduel cannot undo."""
    DROPPED = enum.auto()
    """The response passes on, but the main process is too far behind for the rest of its copies."""
    STOPPED = enum.auto()
    """Watching ended first."""


class Ended(_Message, frozen=True):
    id: int
    t: float
    how: Ending
    failure: Failure | None = None
    """For SERVER_DOWN, REFUSED and UNREADABLE."""


class Dropped(_Message, frozen=True):
    """This many requests, from `since_t` to `t`, passed with no copy at all, as the main process was too far behind."""

    t: float
    since_t: float
    requests: int


Message = Began | Responded | Piece | Late | Ended | Dropped
