import asyncio
import concurrent.futures
import contextlib
import gzip
import json

import msgspec

from backends.analysis.speed import metrics
from backends.analysis.speed.figures import DECODE, PREFILL, TOTAL, TTFT
from backends.commands import findings
from backends.engines.detect import detect
from backends.model.requests import Timeouts
from backends.system.ipc import Child
from backends.timing.messages import Job, Kind, Send, Stamp
from tests.support import frames
from tests.support.driving import play, target
from tests.support.made_up import MadeUp
from tests.support.scripted import Handler

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
ROUTE = "/v1/chat/completions"
WORD = frames.sse(frames.piece(ROUTE, " the"))
LOADING = (503, {"error": {"message": "Loading model"}})


def endlessly(data, opening=b""):
    def wire(handler):
        handler.wfile.write(HEAD + opening)
        while True:
            handler.wfile.write(data)

    return wire


def codes(duel):
    return {(finding.code, finding.side) for finding in findings(duel)}


def test_an_endless_reply_is_stopped_and_keeps_its_text_and_ttft(serve):
    duel = play(serve("openai", wire=endlessly(WORD)), serve(), warmup=1)
    warmup, run = (run for run in duel.runs if run.side == "a")
    assert (warmup.runaway, run.runaway, run.ok, run.text[:8]) == (True, True, True, " the the")
    assert (metrics.ttft_ms(run) > 0, metrics.total_ms(run)) == (True, None)
    assert ("runaway_reply", "a") in codes(duel)


def test_a_flood_without_text_meets_the_timeouts(serve):
    a = serve("openai", wire=endlessly(b":%s\n\n" % (b"x" * 60_000), opening=WORD))
    b = serve("openai", wire=endlessly(frames.sse({"pad": "x" * 60_000})))
    stalled, silent = play(a, b, timeouts=Timeouts(wait_s=0.3, stall_s=0.3)).runs
    assert "--stall-timeout" in stalled.failure.advice
    assert "--wait-timeout" in silent.failure.advice


def test_output_that_came_before_the_first_text_leaves_no_ttft_and_says_why(serve):
    musing = frames.sse({"choices": [{"delta": {"musing": "hm"}}]})
    reply = HEAD + musing + WORD + frames.sse(*frames.ending(ROUTE, 9, 2))
    duel = play(serve("openai", wire=lambda handler: handler.wfile.write(reply)), serve())
    assert [figure.of(duel.runs[0]) is None for figure in (DECODE, TTFT, PREFILL, TOTAL)] == [True, True, True, False]
    assert ("unseen_output", "a") in codes(duel)
    hidden = MadeUp()
    assert metrics.ttft_ms(hidden.run(output_tokens=103, reasoning_tokens=100)) is None
    assert ("unseen_output", "a") in codes(hidden)
    assert metrics.ttft_ms(MadeUp().run(times=range(1, 21), output_tokens=20, reasoning_tokens=15)) == 1000


def test_a_request_is_sent_again_while_the_server_says_that_it_is_loading(serve):
    a = serve("openai")
    a.before_reply = lambda _: setattr(a, "failure", LOADING if len(a.exchanges) == 1 else None)
    assert (play(a, serve()).runs[0].text, len(a.runs)) == ("One two three four", 2)
    never_ready = play(serve("openai", failure=LOADING), serve(), timeouts=Timeouts(wait_s=0.2)).runs[0]
    assert never_ready.failure.message == "HTTP 503: Loading model"


async def test_a_compressed_listing_is_read(serve, monkeypatch):
    packed = gzip.compress(json.dumps({"data": [{"id": "packed"}]}).encode())
    monkeypatch.setattr(Handler, "do_GET", lambda self: self.answer(200, packed, **{"Content-Encoding": "gzip"}))
    assert (await detect(target(serve()))).models == ["packed"]


async def test_the_timing_process_stops_reading_what_its_parent_does_not_take(serve):
    sent = concurrent.futures.Future()

    def flood(handler):
        handler.connection.settimeout(1)
        megabytes = 0
        with contextlib.suppress(TimeoutError):
            while megabytes < 200:
                handler.wfile.write(b":" * 2**20)
                megabytes += 1
        sent.set_result(megabytes)

    server, body = serve("openai", wire=flood), b'{"prompt": "Hi"}'
    request = b"POST /v1/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
    child = await Child.start("backends.timing.process")
    try:
        child.send(Send([Job(0, "127.0.0.1", server.port, False, request)]))
        assert await asyncio.wait_for(asyncio.wrap_future(sent), 60) < 100
        kinds = []
        while Kind.CLOSED not in kinds:
            kinds += (stamp.kind for stamp in msgspec.msgpack.decode(await child.receive(), type=list[Stamp]))
        assert Kind.LATE in kinds, "what waited meanwhile is stamped late, and says so"
    finally:
        await child.stop()
