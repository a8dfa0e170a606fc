"""Whatever llmduel records, it can read: odd requests, odd replies, and a file that ends anywhere."""

import copy
import errno
import json
import random

import httpx
import pytest
from msgspec.structs import replace

from backends.commands.quality.job import quality_job
from backends.commands.watch.job import watch_job
from backends.commands.watch.textless import textless
from backends.config.options import FORMATS
from backends.duel.comparison import Comparison, duel_job
from backends.duel.plan import Plan
from backends.history import library
from backends.model.requests import Timeouts, user_prompt
from backends.protocols.requests import write_request
from backends.proxy.messages import Access
from backends.recordings.recorder import Recording
from tests.support import frames
from tests.support.agent import AGENT
from tests.support.driving import follow, open_comparison, play_in, target
from tests.support.folded import Folded, loaded
from tests.support.made_up_quality import reply
from tests.support.scripted import Handler
from tui.reports.export import export

ROUTES = {
    "openai": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "responses": "/v1/responses",
    "chat": "/api/chat",
}
ODD_VALUES = [
    *(0, -1, 0.5, 2**63, 10**30, -(10**30), 1e308, 5e-324, float("nan"), float("inf"), float("-inf")),
    *("", " ", "\0\x1b[31m", "\ud83d", "data:,", "x" * 5000, None, True, [], {}, [None], {"type": "image_url"}),
    json.loads("[" * 150 + "]" * 150),
    json.loads('{"a":' * 400 + "1" + "}" * 400),
]
REQUESTS = 40


def places(value):
    for name in value if isinstance(value, dict) else range(len(value)):
        yield value, name
        if isinstance(value[name], dict | list):
            yield from places(value[name])


def made_odd(document, pick):
    document = copy.deepcopy(document)
    found = list(places(document))
    for holder, name in pick.sample(found, min(len(found), pick.randrange(3))):
        holder[name] = pick.choice(ODD_VALUES)
    return document


def odd_request(pick):
    api = pick.choice(list(ROUTES))
    prompt = pick.choice([AGENT, user_prompt("Hello")])
    prompt = replace(prompt, options=prompt.options | {"max_tokens": 9, "seed": 1}, api=api)
    return ROUTES[api], made_odd(write_request(prompt, "m") | {"metadata": {"a": 1}}, pick)


def odd_replies(pick):
    def write(handler):
        route, sent = handler.path, []
        for position in reply("Hello", tokens=3):
            sent.append(frames.piece(route, position.token.decode(), False))
            if route == ROUTES["openai"]:
                frames.add_logprobs(route, sent[-1], position)
        sent += frames.call(route, 0, "tool", ["{}"], True)
        lines = []
        for frame in (*frames.opening(route, 30, 5), *sent, *frames.ending(route, 30, 4, "stop", 5)):
            is_changed = isinstance(frame, dict) and pick.random() < 0.4
            data = json.dumps(made_odd(frame, pick) if is_changed else frame) if isinstance(frame, dict) else frame
            lines.append(f"{data}\n" if route.startswith("/api/") else f"data: {data}\n\n")
        kind = "application/x-ndjson" if route.startswith("/api/") else "text/event-stream"
        handler.answer(200, "".join(lines).encode(), **{"Content-Type": kind, "Connection": "close"})

    return write


def check_opens(comparison):
    live = comparison.duel
    assert live.ended.failure is None
    read = loaded(comparison.recorder.path)
    assert [(run.started, run.ended.status) for run in read.runs] == [
        (run.started, run.ended.status) for run in live.runs
    ]
    assert all(export(read, format) for format in FORMATS)
    return read


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("record_text", [True, False])
def test_any_watch_opens(serve, record_text, seed, caplog, monkeypatch):
    pick = random.Random(seed)
    server = serve()
    # The scripted server would choke on an odd request before it answers.
    write = odd_replies(random.Random(seed))
    monkeypatch.setattr(Handler, "generate", lambda handler, _: write(handler))
    monkeypatch.setattr(Handler, "kept", lambda *_: [{"role": "user", "content": "Hello"}])
    with Comparison({"a": target(server)}, Timeouts(), True, None if record_text else textless) as comparison:
        comparison.start(watch_job(Access("127.0.0.1")))
        address = follow(comparison, Folded(), lambda duel: duel.backends).watch.address
        with httpx.Client(base_url=address, trust_env=False, timeout=30) as app:
            for _ in range(REQUESTS):
                route, body = odd_request(pick)
                app.post(route, content=json.dumps(body))
    assert len(check_opens(comparison).runs) > REQUESTS / 3
    assert [record.message for record in caplog.records if record.exc_info] == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("job", [duel_job, quality_job])
def test_any_duel_opens(serve, job, seed):
    pick = random.Random(seed)
    server = serve("llama.cpp", wire=odd_replies(pick))
    sides = [target(server, chosen={"odd": pick.choice(ODD_VALUES[-8:]), "seed": 10**30}) for _ in "ab"]
    with open_comparison(*sides, save=True) as comparison:
        comparison.start(job(Plan(AGENT if job is duel_job else user_prompt("Hello"), rounds=8, cool_to="off")))
        follow(comparison, Folded(), lambda duel: duel.over)
    check_opens(comparison)


def test_a_bare_report_opens_wherever_the_latest_recording_ends(serve):
    with open_comparison(serve(), serve(), save=True) as comparison:
        play_in(comparison)
        earlier = comparison.recorder.path
        play_in(comparison)
    latest = comparison.recorder.path
    whole = latest.read_bytes()
    for size in (0, 10, whole.index(b"\n") + 1, whole.index(b"\n") + 30, *range(500, len(whole) - 2, 397)):
        latest.write_bytes(whole[:size])
        found = library.find_recording(None)
        duel = loaded(found)
        assert export(duel, "md")
        assert found == earlier or any("breaks off" in notice.message for notice in duel.notices)


@pytest.mark.parametrize(("lines", "kept"), [(0, False), (1, False), (3, False), (18, True)])
def test_a_full_disk_leaves_only_a_recording_that_has_a_run(serve, monkeypatch, lines, kept):
    write, left = Recording._write, iter(range(lines))

    def write_until_full(recording, line):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(recording, line)

    monkeypatch.setattr(Recording, "_write", write_until_full)
    with open_comparison(serve(), serve(), save=True) as comparison:
        duel = play_in(comparison, rounds=4)
    assert all(run.ok for run in duel.runs) and "not being recorded" in duel.notices[0].message
    assert [bool(loaded(path).runs) for path in library.recordings()] == ([True] if kept else [])
