import json

import pytest

from backends.engines.settings import APIS
from backends.model.observations import Usage
from tests.support import frames

CALLS = [("weather", '{"city": "Rome"}'), ("time", '{"zone": 1}')]


def updates(api, *sent):
    reader, data = APIS[api].reader(), frames.encoded(APIS[api].route, *sent)
    return [reader(frame.json) for frame in APIS[api].framing().feed(data)]


def calls(api, *sent):
    joined = {}
    for update in updates(api, *sent):
        assert not update.unread
        for piece in update.calls:
            name, arguments = joined.get(piece.index, ("", ""))
            joined[piece.index] = (name + piece.name, arguments + piece.arguments)
    return [(name, json.loads(arguments)) for name, arguments in joined.values()]


def chunk(key="delta", **fields):
    return {"choices": [{key: fields}]}


def function(name, arguments, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


EXPECTED = [(name, json.loads(arguments)) for name, arguments in CALLS]
ITEMS = [{"type": "function_call", "call_id": name, "name": name, "arguments": text} for name, text in CALLS]
DONE = [{"type": "response.output_item.done", "item": item} for item in ITEMS]


@pytest.mark.parametrize("api", ["chat", "openai", "anthropic", "responses"])
def test_streamed_calls_come_out_in_pieces_that_join(api):
    sent = (frames.call(APIS[api].route, n, name, [text[:4], text[4:]]) for n, (name, text) in enumerate(CALLS))
    assert calls(api, *(frame for call in sent for frame in call)) == EXPECTED


@pytest.mark.parametrize(
    ("api", "sent"),
    [
        ("openai", [chunk(tool_calls=[function(*call, index=0, id=call[0])]) for call in CALLS]),
        ("openai", [chunk(tool_calls=[function(*call)]) for call in CALLS]),
        ("openai", [chunk(key, tool_calls=[function(*call) for call in CALLS]) for key in ("delta", "message")]),
        ("openai", [chunk("message", tool_calls=[function(*call) for call in EXPECTED])]),
        (
            "anthropic",
            [{"type": "message", "content": [{"type": "tool_use", "name": n, "input": a} for n, a in EXPECTED]}],
        ),
        ("responses", [{"object": "response", "output": ITEMS}]),
        ("responses", [*DONE, {"type": "response.completed", "response": {"output": ITEMS}}]),
    ],
)
def test_whole_calls_are_told_apart_and_read_once(api, sent):
    assert calls(api, *sent) == EXPECTED


def test_a_name_that_is_repeated_in_each_piece_is_read_once():
    pieces = [chunk(tool_calls=[function("f", text, index=0, id="c")]) for text in "{}"]
    legacy = [chunk(function_call={"name": "f"}), chunk(function_call={"arguments": "{}"})]
    assert calls("openai", *pieces) == calls("openai", *legacy) == [("f", {})]


def test_a_call_with_no_input_has_empty_arguments():
    sent = frames.call("/v1/messages", 0, "f", [])
    assert calls("anthropic", *sent, {"type": "content_block_stop", "index": 1}) == [("f", {})]


def test_a_response_gives_its_reasoning_text_counts_and_reason():
    route = "/v1/responses"
    sent = (frames.piece(route, "Hm", True), frames.piece(route, "Hi"), *frames.ending(route, 20, 2, "length", 5))
    thought, said, ending = updates("responses", *sent)
    assert (thought.reasoning, said.text, ending.stop_reason) == ("Hm", "Hi", "length")
    assert ending.usage == Usage(prompt_tokens=20, cached_tokens=5, output_tokens=2)


@pytest.mark.parametrize(
    "frame",
    [{"type": "response.failed", "response": {"error": {"message": "No"}}}, {"type": "error", "message": "No"}],
)
def test_a_failed_response_is_an_error_in_the_servers_words(frame):
    (error,) = APIS["responses"].framing().feed(frames.sse(frame))
    assert error.json == json.loads(error.data)
    assert error.json["error"]["message"] == "No"


def predictions(accepted, rejected):
    details = {"accepted_prediction_tokens": accepted, "rejected_prediction_tokens": rejected}
    return {"usage": {"completion_tokens": 50, "completion_tokens_details": details}}


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        ({"timings": {"predicted_n": 50, "draft_n": 40, "draft_n_accepted": 30}}, (40, 30)),
        ({"timings": {"draft_n": 40, "draft_n_accepted": 0}}, (40, 0)),
        (predictions(30, 10), (40, 30)),
        (predictions(0, 0), (None, None)),
        (predictions(30, None), (None, None)),
        ({"stats": {"total_draft_tokens_count": 40, "accepted_draft_tokens_count": 30}}, (40, 30)),
        ({"metrics": {"speculative_decoding": {"num_draft_tokens": 40, "num_accepted_draft_tokens": 30}}}, (40, 30)),
        (
            {"sglext": {"spec_tokens_details": {"spec_num_proposed_drafts": 40, "spec_num_correct_drafts": 30}}},
            (40, 30),
        ),
        ({"usage": {"completion_tokens": 50}, "stats": "none", "metrics": None}, (None, None)),
    ],
)
def test_draft_tokens_are_read_under_each_servers_names(frame, expected):
    (update,) = updates("openai", {"choices": []} | frame)
    assert (update.usage.draft_tokens, update.usage.accepted_draft_tokens) == expected
