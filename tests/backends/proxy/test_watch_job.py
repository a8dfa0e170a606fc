"""An app's requests through a real relay to scripted servers, as events."""

import json
import re
import time
import weakref
from contextlib import ExitStack

import httpx
import pytest

from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies.transcript import Kind
from backends.analysis.speed import metrics
from backends.commands import conditions_unchecked, findings
from backends.commands.watch import job
from backends.duel.comparison import Comparison
from backends.engines.target import Address, Target
from backends.history import library
from backends.history.reader import is_being_written
from backends.model.observations import OptionChange
from backends.model.reasons import DoubtCause, LoadCause, PassCause
from backends.model.requests import Message, Prompt, Timeouts
from backends.proxy import diagnosis
from backends.proxy.messages import Access
from backends.recordings.sharing import Copies
from tests.support.folded import loaded
from tests.support.scripted import Scripted
from tui.reports.json_report import json_report

HELLO = [{"role": "user", "content": "Hello there"}]
OPENAI = "/v1/chat/completions"
BODIES = {
    "/api/chat": {"messages": HELLO},
    "/api/generate": {"prompt": "Hello there"},
    OPENAI: {"messages": HELLO, "stream_options": {"include_usage": True}},
    "/v1/messages": {"messages": HELLO, "max_tokens": 99},
    "/v1/responses": {"input": HELLO},
    "/v1/completions": {"prompt": "Hello there", "stream_options": {"include_usage": True}},
}


class Watched:
    def __init__(self, comparison):
        self.comparison = comparison
        comparison.start(job.watch_job(Access("127.0.0.1")))
        self.until(lambda: self.duel.backends or self.duel.failures)
        self.app = httpx.Client(base_url=self.duel.watch.address, trust_env=False, timeout=30)

    @property
    def duel(self):
        return self.comparison.duel

    def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            if not list(self.comparison.take()):
                time.sleep(0.002)

    def settled(self, number):
        self.until(lambda: self.duel.watch.statuses.total() >= number)
        return self.duel.runs[-1]

    def send(self, route="/api/chat", **body):
        number = self.duel.watch.requests + 1
        self.app.post(route, json={"model": "m", "stream": True, **BODIES[route], **body})
        return self.settled(number)


@pytest.fixture
def watching(monkeypatch):
    # A busy machine must not look like a flood.
    monkeypatch.setattr("backends.proxy.loading.GRACE_S", 30)
    monkeypatch.setattr(job, "_LATE_COPY_S", 30)
    with ExitStack() as stack:

        def start(port, save=False):
            targets = {"a": Target(Address("127.0.0.1", port))}
            watched = Watched(stack.enter_context(Comparison(targets, Timeouts(0.001, 0.001), save)))
            stack.callback(watched.app.close)
            return watched

        yield start


def chat(*lengths):
    return [{"role": ("user", "assistant")[n % 2], "content": f"m{n} " * size} for n, size in enumerate(lengths)]


@pytest.mark.parametrize(("engine", "routes"), [("ollama", [*BODIES][:5]), ("llama.cpp", [*BODIES][2:])])
def test_every_api_is_read_and_counted_exactly(serve, watching, engine, routes):
    server = serve(engine)
    watched = watching(server.port)
    for number, route in enumerate(routes, 1):
        run = watched.send(route)
        check = check_prompt(run)
        assert (run.started.round, run.request.route, run.text) == (number, route, "One two three four")
        assert (check.state, check.exact, check.context) == ("intact", True, 4096)
        assert metrics.ttft_ms(run) > 0
    assert len(server.exchanges) == len(routes)


def test_a_reply_that_is_not_streamed_has_no_ttft(serve, watching):
    run = watching(serve("llama.cpp").port).send(OPENAI, stream=False)
    assert (run.text, run.streamed, metrics.ttft_ms(run), metrics.decode_tps(run)) == ("One", False, None, None)
    assert check_prompt(run).state == "intact"


def test_other_traffic_is_only_counted(serve, watching):
    watched = watching(serve().port)
    watched.app.get("/api/tags?key=1")
    watched.app.post("/api/chat", json={"model": "m", "messages": [], "keep_alive": 0})
    watched.app.post("/api/chat", json={"model": "m", "messages": HELLO, "keep_alive": 0, "tools": 7})
    watched.app.get("/api/tags", headers={"Host": "other.example"})
    watched.until(lambda: watched.duel.watch.passed.total() == 4)
    assert not watched.duel.runs
    assert set(watched.duel.watch.passed) == {
        (PassCause.OTHER_ROUTE, "GET /api/tags"),
        (PassCause.NO_PROMPT, "POST /api/chat"),
        (PassCause.UNREADABLE, "POST /api/chat"),
        (PassCause.REFUSED, "GET /api/tags"),
    }


def test_truncation_is_found_with_no_test_prompt(serve, watching):
    server = serve(context_length=256)
    watched = watching(server.port)
    first = check_prompt(watched.send(messages=chat(81)))
    assert (first.state, first.sent, first.read, first.exact) == ("truncated", 261, 256, False)
    dropped = watched.send(messages=chat(40, 20, 20, 5, 5))
    assert (dropped.counted.count.dropped, dropped.counted.count.exact) == ((0,), True)
    assert check_prompt(watched.send(messages=chat(81))).exact
    assert len(server.exchanges) == 3


def test_a_changed_option_is_named_as_the_cause_of_a_reload(serve, watching):
    watched = watching(serve().port)
    small = {"num_ctx": 512}
    sent = [{}, {"num_ctx": 4096}, small, small | {"num_batch": 512}, small | {"num_batch": 64}]
    loads = [watched.send(options=options).load for options in sent]
    assert [load and (load.cause, *load.changes) for load in loads] == [
        None,
        None,
        (LoadCause.OPTIONS, OptionChange("num_ctx", 4096, 512)),
        None,
        (LoadCause.OPTIONS, OptionChange("num_batch", 512, 64)),
    ]


def test_a_model_that_is_about_to_be_unloaded_is_not_asked_to_render(serve, watching):
    server = serve()
    watched = watching(server.port)
    run = watched.send("/api/generate", keep_alive=0)
    assert (run.counted.count.doubt.cause, check_prompt(run).state) == (DoubtCause.WOULD_LOAD, "unknown")
    run = watched.send("/api/generate", keep_alive=0, prompt="x" * 4200)
    assert (run.load.cause, check_prompt(run).state) == (LoadCause.KEEP_ALIVE, "truncated")
    assert server.routes.count("/api/generate") == 2


def test_a_model_that_makes_images_is_not_asked_to_render(serve, watching):
    server = serve(capabilities=("image",))
    run = watching(server.port).send("/api/generate")
    assert (run.ok, run.counted.count.exact, server.routes.count("/api/generate")) == (True, False, 1)


@pytest.mark.parametrize("status", [307, 401, 403])
def test_the_advice_for_a_failed_request_is_for_the_app(serve, watching, status):
    advice = watching(serve(failure=(status, {"error": "no"})).port).send().failure.advice
    assert "the app" in advice.lower()
    assert "--" not in advice


@pytest.mark.parametrize("route", ["/api/chat", OPENAI, "/v1/messages", "/v1/responses"])
def test_a_bad_tool_call_is_found_on_every_route(serve, watching, route):
    schema = {"type": "object", "required": ["city"]}
    tool = {"name": "weather", "input_schema" if route == "/v1/messages" else "parameters": schema}
    tool = {"/v1/messages": tool, "/v1/responses": {"type": "function", **tool}}.get(
        route, {"type": "function", "function": tool}
    )
    server = serve(calls=[("weather", '{"city": ', '"Oslo"}')])
    watched = watching(server.port)
    assert watched.send(route, tools=[tool]).flags == ()
    server.calls = [("weather", '{"town": ', '"Oslo"}')]
    assert watched.send(route, tools=[tool]).flags == ("bad_tool_call",)
    (finding,) = (each for each in findings(watched.comparison.experiment) if each.code == "bad_tool_call")
    assert re.match(r"Request 2: .*weather.*city", finding.summary)


def test_a_watch_that_saw_no_request_leaves_no_recording(serve, watching):
    watched = watching(serve().port, save=True)
    watched.comparison.cancel()
    watched.until(lambda: watched.duel.over and watched.comparison.recorder.path is None)
    assert not library.recordings()


def test_a_message_is_held_once_and_only_while_a_prompt_has_it():
    copies = Copies()
    first, second = (copies.shared(Prompt((Message("user", "Hello"),))) for _ in range(2))
    assert first.messages[0] is second.messages[0]
    held = weakref.ref(first.messages[0])
    del first, second
    assert held() is None


def test_an_option_that_ollama_passes_over_does_not_reach_a_render(serve, watching):
    server = serve()
    watched = watching(server.port)
    for run in (watched.send(num_ctx=512), watched.send(OPENAI, options={"num_ctx": 512})):
        assert (run.counted.count.exact, server.loaded_window) == (True, 4096)


def test_a_server_that_is_down_at_the_start_is_found_later(serve, watching):
    with Scripted() as gone:
        pass
    watched = watching(gone.port)
    assert watched.send().ended.status == "error"
    serve(port=gone.port)
    assert (check_prompt(watched.send()).state, watched.duel.failures) == ("intact", {})


def test_requests_overlap_and_one_is_cancelled(serve, watching):
    server = serve("llama.cpp", hold_at=2)
    watched = watching(server.port)
    body = {"model": "m", "stream": True, **BODIES[OPENAI]}
    with watched.app.stream("POST", OPENAI, json=body) as kept:
        with watched.app.stream("POST", OPENAI, json=body):
            watched.until(lambda: [run.text for run in watched.duel.runs] == ["One two"] * 2)
        watched.settled(1)
        server.release.set()
        kept.read()
    watched.settled(2)
    assert [run.ended.status for run in watched.duel.runs] == ["ok", "cancelled"]


def test_a_fault_costs_only_its_own_request(serve, watching, monkeypatch, caplog):
    watched = watching(serve().port)
    with monkeypatch.context() as patch:
        patch.setattr(job.ReplyBody, "feed", lambda *_: 1 / 0)
        assert not watched.send().ok
    with monkeypatch.context() as patch:
        patch.setattr(diagnosis, "for_request", lambda *_: 1 / 0)
        assert watched.send().counted.count.doubt.cause is DoubtCause.FAILED
    with monkeypatch.context() as patch:
        patch.setattr(job, "read_request", lambda *_: 1 / 0)
        watched.app.post("/api/chat", json={"model": "m", "stream": True, "messages": HELLO})
        watched.until(lambda: watched.duel.watch.passed == {(PassCause.FAULT, "POST /api/chat"): 1})
    assert check_prompt(watched.send()).state == "intact"
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [ZeroDivisionError] * 3


def test_a_request_that_cannot_be_counted_in_time_says_so(serve, watching, monkeypatch):
    monkeypatch.setattr(diagnosis, "_MOST_PENDING", 0)
    check = check_prompt(watching(serve().port).send())
    assert (check.state, check.doubt.cause) == ("unknown", DoubtCause.BEHIND)


def test_a_key_that_a_reply_spells_over_several_chunks_is_starred(serve, watching):
    watched = watching(serve("llama.cpp", chunks=["It is", " the-ap", "ps-own", "-sec", "ret", "."]).port)
    watched.app.headers["Authorization"] = "Bearer the-apps-own-secret"
    run = watched.send(OPENAI, messages=[{"role": "user", "content": "Is it the-apps-own-secret?"}])
    assert (run.prompt.text, run.transcript.text(Kind.TEXT)) == (f"Is it {'*' * 19}?", f"It is {'*' * 19}.")


def test_a_short_key_is_taken_out_of_errors_alone(serve, watching):
    watched = watching(serve("llama.cpp", failure=(401, {"error": "not sesame"})).port)
    watched.app.headers["Authorization"] = "Bearer sesame"
    run = watched.send(OPENAI, messages=[{"role": "user", "content": "Is sesame a seed?"}])
    assert (run.prompt.text, run.failure.detail) == ("Is sesame a seed?", "not [key]")


def test_the_recording_holds_each_message_once_and_no_key(serve, watching):
    server = serve("llama.cpp", key="the-apps-own-secret")
    watched = watching(server.port, save=True)
    watched.app.headers["Authorization"] = "Bearer the-apps-own-secret"
    for turn in range(1, 8, 2):
        run = watched.send(OPENAI, messages=[{"role": "system", "content": f"{turn}:00"}, *chat(*[9] * turn)])
    watched.comparison.cancel()
    watched.until(lambda: watched.duel.over and not is_being_written(watched.comparison.recorder.path))
    text = (path := watched.comparison.recorder.path).read_text()
    assert (run.ok, run.counted.count.exact, watched.duel.ended.cancelled) == (True, False, False)
    assert (text.count("m0 " * 9), "own-secret" in text) == (1, False)
    assert sum("Authorization" in headers for headers in server.headers) == 4
    again = loaded(path)
    assert [run.prompt for run in again.runs] == [run.prompt for run in watched.duel.runs]
    assert json.loads(json_report(again)) == json.loads(json_report(watched.comparison.experiment))


def test_embedding_inputs_that_are_cut_or_refused_are_found(serve, watching):
    watched = watching(serve(context_length=256).port, save=True)
    experiment, totals = watched.comparison.experiment, watched.duel.watch.embeddings

    def embed(*texts, **more):
        number = totals.states.total() + 1
        watched.app.post("/api/embed", json={"model": "m", "input": texts, **more})
        watched.until(lambda: totals.states.total() == number)
        return {finding.code: finding for finding in findings(experiment) if finding.severity == "warning"}

    assert not embed("secret " * 30, "word " * 40)
    assert not conditions_unchecked(experiment, ["truncated"])
    found = embed("short", "secret " * 100)["truncated"]
    assert "cut 1 of 4 embedding inputs" in found.summary and "at most 254 tokens" in found.advice
    assert "context length is 256" in embed("secret " * 100, truncate=False)["rejected_too_long"].detail
    assert (totals.states, watched.duel.watch.passed) == ({"intact": 1, "truncated": 1, "rejected": 1}, {})
    watched.comparison.cancel()
    watched.until(lambda: watched.duel.over and not is_being_written(watched.comparison.recorder.path))
    path = watched.comparison.recorder.path
    assert "secret" not in path.read_text()
    assert json.loads(json_report(loaded(path)))["watch"]["embeddings"]["truncated_inputs"] == 1
