"""Scripted servers with a prompt cache of one slot, whose speeds follow from how much of a prompt they must read."""

import threading

from backends.model.requests import shared_start
from backends.prompts.workloads import NEEDLE_CODE
from backends.timing.reply import Reply
from tests.support.clock import paced, set_clock
from tests.support.scripted import WAIT_S

PREFILL_TPS = 500
_STORY = tuple(f" word{letter}" for letter in "abcdefghijklmnopqrst")


class Caching:
    """`decode_tps`, `recalls` and `keeps` are each given the prompt's length."""

    def __init__(self, serve, engine, decode_tps, recalls, keeps, counts_cached, story, **script):
        self.read = []
        """How many tokens each request had to read."""
        self.answered = threading.Semaphore(0)
        self._decode_tps, self._recalls, self._keeps = decode_tps, recalls, keeps
        self._counts_cached, self._story, self._held = counts_cached, story, ""
        pages = paced()["more_pages"]
        (self._pace,) = pages.values()
        self.script = serve(engine, more_pages=pages, first_after_s=0, gap_s=0, before_reply=self._read, **script)
        self.url = self.script.url

    def _read(self, exchange):
        text = exchange.body["prompt"] if exchange.raw else self.script.render(exchange)
        cached = min(len(text) - 1, shared_start(text, self._held)) if self._keeps(len(text)) else 0
        self._held = text
        self.read.append(len(text) - cached)
        self.script.cached = cached if self._counts_cached else None
        self._pace.update(first_after_s=0.002 + self.read[-1] / PREFILL_TPS, gap_s=1 / self._decode_tps(len(text)))
        self.script.chunks = self._story
        if "What is the secret code?" in text:
            self.script.chunks = ("It", " is ", NEEDLE_CODE if self._recalls(len(text)) else "secret")
        self.answered.release()


def caching_servers(serve, monkeypatch):
    """Sets the scripted clock, and gives the function that starts such a server."""
    set_clock(monkeypatch)
    servers, clocked_sent = {}, Reply.sent

    def sent(reply, t):
        # The pace is known only once the server has read the request.
        assert servers[reply.target.address.url].answered.acquire(timeout=WAIT_S)
        clocked_sent(reply, t)

    monkeypatch.setattr(Reply, "sent", sent)

    def start(
        engine="llama.cpp",
        decode_tps=lambda _: 100,
        recalls=lambda _: True,
        keeps=lambda _: True,
        counts_cached=True,
        story=_STORY,
        **script,
    ):
        script = {"context_length": 16384} | script
        server = Caching(serve, engine, decode_tps, recalls, keeps, counts_cached, story, **script)
        servers[server.url] = server
        return server

    return start
