"""A clock that the test sets: a scripted reply is timed as its script says, however busy the machine is.

The requests, servers and timing process are all real. Only the stamps are replaced, as they enter the test's process,
so a command must be run there, with `llmduel_here`.
"""

import json
import random
import re
from dataclasses import dataclass
from urllib.request import urlopen

_ROUTE = "/pace"
_AFTER_EACH_CHUNK = re.compile(rb"(?<=\n\r\n)")
_WOBBLE = 0.005
"""Replies differ by this share, in a seeded way, since an interval needs some spread."""


def paced(gap_s=0.005, first_after_s=0.01):
    """The fields of a scripted server that keeps this pace, and tells the clock of it."""
    pace = {"gap_s": gap_s, "first_after_s": first_after_s}
    return pace | {"more_pages": {_ROUTE: pace}}


@dataclass
class _Schedule:
    next_t: float
    gap_s: float


def set_clock(monkeypatch):
    """From now on every server of the test must be `paced`."""
    # Only now, since the scripted programs import this module, and must start quickly.
    from backends.timing.client import TimingClient
    from backends.timing.messages import Kind
    from backends.timing.reply import Reply

    real_sent, real_received, real_deliver = Reply.sent, Reply.received, TimingClient._deliver
    schedules = {}

    def sent(reply, t):
        with urlopen(reply.target.address.url + _ROUTE) as page:
            pace = json.load(page)
        slowness = 1 + random.Random(reply.run).uniform(-_WOBBLE, _WOBBLE)
        schedules[reply] = _Schedule(t + pace["first_after_s"] * slowness, pace["gap_s"] * slowness)
        real_sent(reply, t)

    def received(reply, _, data):
        schedule, texts = schedules[reply], []
        # On a busy machine one read holds several chunks.
        for chunk in _AFTER_EACH_CHUNK.split(data):
            if chunk and not reply.ended:
                arrived = real_received(reply, schedule.next_t, chunk)
                schedule.next_t += schedule.gap_s * len(arrived)
                texts += arrived
        return texts

    def deliver(client, stamps):
        real_deliver(client, [stamp for stamp in stamps if stamp.kind is not Kind.LATE])

    monkeypatch.setattr(Reply, "sent", sent)
    monkeypatch.setattr(Reply, "received", received)
    monkeypatch.setattr(TimingClient, "_deliver", deliver)
