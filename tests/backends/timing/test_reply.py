import contextlib
import gzip
import json
import zlib
from itertools import pairwise

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.engines.target import Address, Target
from backends.model.observations import Refusal, Unread, Usage
from backends.model.requests import Timeouts
from backends.protocols import framing
from backends.protocols.anthropic import MESSAGES, MESSAGES_COUNTED_LAST
from backends.protocols.ollama import CHAT, GENERATE
from backends.protocols.openai import OPENAI_CHAT
from backends.timing.reply import Reply
from tests.support import frames
from tests.support.frames import lines, sse

HEAD = b"HTTP/1.1 200 OK\r\n\r\n"
FINISH = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
HI = frames.piece(MESSAGES.route, "Hi")


def delta(**fields):
    return {"choices": [{"delta": fields}]}


def new_reply(api=OPENAI_CHAT, max_tokens=16):
    reply = Reply(1, Target(Address("box", 1), api_key="sesame"), api, {}, Timeouts(wait_s=100, stall_s=10), max_tokens)
    reply.sent(0)
    return reply


def read(*reads, api=OPENAI_CHAT, step_s=1):
    """Each read is stamped with its position, from 1."""
    reply = new_reply(api)
    texts = [text for t, data in enumerate(reads, 1) for text in reply.received(t * step_s, data)]
    return texts + reply.closed((len(reads) + 1) * step_s), reply.ended


def failed_with(status, body, api=OPENAI_CHAT):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return read(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data), api=api)[1]


@given(
    pieces=st.lists(st.text(min_size=1) | st.sampled_from(["\u2028", "\u2029\x85", "€"]), min_size=1, max_size=5),
    thoughts=st.integers(0, 5),
    cuts=st.lists(st.integers(0, 900), max_size=30) | st.just(range(900)),
    end=st.sampled_from(["\n", "\r\n", "\r"]),
    chunk_bytes=st.none() | st.integers(1, 99),
)
@pytest.mark.parametrize("api", [CHAT, GENERATE, OPENAI_CHAT, MESSAGES], ids=lambda api: api.name)
def test_any_split_and_line_ending_give_the_same_reply(api, pieces, thoughts, cuts, end, chunk_bytes):
    sent = [frames.piece(api.route, piece, index < thoughts) for index, piece in enumerate(pieces)]
    sent = [*frames.opening(api.route, 7, 3), *sent, *frames.ending(api.route, 7, 9, cached=3)]
    body = frames.encoded(api.route, *sent, end=end)
    data, edges = chunked(body, chunk_bytes) if chunk_bytes else HEAD + body, [0, *sorted(cuts), None]
    texts, ended = read(*(data[a:b] for a, b in pairwise(edges)), api=api, step_s=0.001)
    assert [text.reasoning for text in texts[:thoughts]] + [text.text for text in texts[thoughts:]] == pieces
    assert (ended.status, ended.stop_reason, ended.usage) == ("ok", "stop", Usage(7, 3, 9))


def chunked(body, size):
    parts = [body[start : start + size] for start in range(0, len(body), size)] + [b""]
    head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    return head + b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)


_KEYS = "choices delta message content usage timings type error text done stop_reason input_tokens loc detail"
_JUNK = st.recursive(
    st.none() | st.integers() | st.sampled_from(["x", True, "message", "message_delta", "content_block_delta"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4),
    max_leaves=8,
)


@given(junk=st.lists(_JUNK, max_size=3), tail=st.binary(), api=st.sampled_from([CHAT, OPENAI_CHAT, MESSAGES]))
def test_any_garbage_ends_the_run_with_a_message(junk, tail, api):
    _, ended = read(HEAD + frames.encoded(api.route, *junk) + tail, api=api)
    assert ended.status == "ok" or ended.failure.message


def test_anthropics_later_counts_replace_the_earlier_and_cached_tokens_are_added():
    first = {"input_tokens": 50, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30}
    last = {"type": "message_delta", "delta": {"stop_reason": "max_tokens"}, "usage": {"input_tokens": 7}}
    _, ended = read(HEAD + sse({"type": "message_start", "message": {"usage": first}}, HI, last), api=MESSAGES)
    assert (ended.status, ended.stop_reason, ended.usage) == ("ok", "length", Usage(237, 200))


@pytest.mark.parametrize(("api", "count"), [(MESSAGES, 50), (MESSAGES_COUNTED_LAST, None)])
def test_an_opening_count_that_is_a_guess_is_never_taken(api, count):
    last = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1}}
    _, ended = read(HEAD + sse(*frames.opening(api.route, 50), HI, last), api=api)
    assert ended.usage.prompt_tokens == count


def test_an_anthropic_answer_that_was_not_streamed_is_one_chunk():
    whole = {"type": "message", "content": [{"thinking": "hm"}, {"text": "Hi"}], "stop_reason": "end_turn"}
    (text,), ended = read(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n" + lines(whole), api=MESSAGES)
    assert (text.reasoning, text.text, ended.status) == ("hm", "Hi", "ok")


def test_the_counts_and_times_that_tabby_and_sglang_add_are_read():
    usage = {"completion_tokens": 9, "reasoning_tokens": 4, "prompt_time": 0.5, "completion_time": "Indeterminate"}
    _, ended = read(HEAD + sse(delta(content="x"), FINISH, FINISH | {"usage": usage}, end="\r\n"))
    assert ended.usage == Usage(output_tokens=9, reasoning_tokens=4, prefill_ms=500)


@pytest.mark.parametrize(
    "data",
    [
        b'event: error\ndata: {"type": "error", "error": {"message": "no \\"x\\" here"}}\n\n',
        b'event: error\ndata: {"message": "no \\"x\\" here"}\n\n',
        b'event: error\ndata: no "x" here\n\n',
        b'data: {"error": "no "x" here"}\n\n',
        b'data: {"detail": "no \\"x\\" here"}\n\n',
        b'{"error": {"message": "no \\"x\\" here"}}',
    ],
)
def test_an_error_inside_a_stream_gives_the_servers_words_in_any_wrapping(data):
    _, ended = read(HEAD + sse(delta(content="x")) + data)
    assert (ended.status, ended.failure.message) == ("error", 'The server reported an error: no "x" here')


def test_an_error_whose_body_never_ends_is_not_waited_out():
    reply = new_reply()
    reply.received(1, b"HTTP/1.1 503 X\r\n\r\nno room")
    reply.received(7, b"")
    assert reply.ended.failure.message == "HTTP 503: no room"


@pytest.mark.parametrize("opening", [sse(delta(role="assistant", content="")), sse(delta(content=None)), b":\n\n"])
def test_a_frame_without_text_is_not_the_first_token(opening):
    texts, _ = read(HEAD, opening, sse(delta(content="Hi"), FINISH))
    assert [text.t for text in texts] == [3]


@pytest.mark.parametrize(
    ("api", "frame"),
    [
        (OPENAI_CHAT, sse(delta(reasoning="hm"))),
        (OPENAI_CHAT, sse(delta(reasoning_content="hm"))),
        (OPENAI_CHAT, sse(delta(reasoning_text="hm"))),
        (OPENAI_CHAT, sse(delta(reasoning_details=[{"type": "reasoning.text", "text": "hm"}]))),
        (OPENAI_CHAT, sse(delta(reasoning="hm", reasoning_details=[{"text": "hm"}]))),
        (OPENAI_CHAT, sse(delta(thinking_blocks=[{"type": "thinking", "thinking": "hm"}]))),
        (OPENAI_CHAT, sse(delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]))),
        (CHAT, lines({"message": {"thinking": "hm", "content": ""}})),
    ],
)
def test_reasoning_is_text_under_each_of_its_names(api, frame):
    (text,), _ = read(HEAD, frame, api=api)
    assert (text.t, text.reasoning, text.text) == (2, "hm", "")


def test_llama_servers_cached_tokens_are_added_and_ollamas_are_not():
    timings = {"prompt_n": 1, "cache_n": 236, "predicted_n": 3}
    (text,), llama = read(HEAD + sse(delta(content="x") | {"timings": timings}, FINISH))
    done = {"message": {"content": "x"}, "done": True, "prompt_eval_count": 237, "prompt_eval_cached_count": 236}
    _, ollama = read(HEAD + lines(done), api=CHAT)
    assert text.tokens == 3
    assert {(ended.usage.prompt_tokens, ended.usage.cached_tokens) for ended in (llama, ollama)} == {(237, 236)}


@pytest.mark.parametrize("count", [0, None, "12", -1, True, 1e99])
def test_what_is_no_count_is_unknown(count):
    _, ended = read(HEAD + lines({"response": "x", "done": True, "prompt_eval_count": count}), api=CHAT)
    assert (ended.status, ended.usage.prompt_tokens) == ("ok", None)


def test_usage_is_read_beside_an_empty_choice():
    _, ended = read(HEAD + sse(delta(content="x"), FINISH, {"choices": [{}], "usage": {"completion_tokens": 4}}))
    assert (ended.usage.output_tokens, ended.stop_reason) == (4, "stop")


def test_a_reply_ends_at_its_finishing_frame_and_not_at_the_close():
    assert read(HEAD, sse(delta(content="x")), sse(FINISH), sse("[DONE]"))[1].t == 3


@pytest.mark.parametrize(
    "ending", [b"", b'data: {"choices": [{"de', sse({"choices": [{"finish_reason": "abort"}]}, "[DONE]")]
)
def test_a_stream_that_just_stops_is_incomplete(ending):
    texts, ended = read(HEAD + sse(delta(content="x")) + ending)
    assert (len(texts), ended.status) == (1, "incomplete")


def test_an_ollama_stream_that_closes_cleanly_with_no_final_frame_is_incomplete():
    _, ended = read(chunked(lines(*[frames.piece(CHAT.route, "x")] * 3), 99), api=CHAT)
    assert (ended.t, ended.status, ended.usage) == (1, "incomplete", Usage())


def test_an_error_after_text_fails_the_run_and_keeps_the_text():
    texts, ended = read(HEAD + sse(delta(content="x"), {"error": {"message": "out of memory"}}, "[DONE]"))
    assert (len(texts), ended.status) == (1, "error")
    assert ended.failure.message.endswith("out of memory")


def test_a_finish_with_no_text_is_empty():
    assert read(HEAD + sse(FINISH, "[DONE]"))[1].status == "empty"


def test_an_answer_that_was_not_streamed_is_one_chunk():
    whole = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
    texts, ended = read(
        b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n" + json.dumps(whole, indent=1).encode()
    )
    assert ([text.text for text in texts], ended.status) == (["Hi"], "ok")


def test_half_a_character_from_the_model_is_no_failure():
    texts, ended = read(HEAD + b'{"response":"a\\ud83d"}\n{"response":"\xf0","done":true}\n', api=CHAT)
    assert ([text.text for text in texts], ended.status) == (["a?", "\ufffd"], "ok")


@pytest.mark.parametrize(
    "body",
    [
        {"error": "no room"},
        {"error": {"message": "no room"}},
        {"object": "error", "message": "no room"},
        {"detail": [{"msg": "no room"}]},
        {"error": "Internal Server Error", "message": "no room"},
        {"error": True, "detail": "no room"},
        {"errors": [{"message": "no room"}]},
        {"error": json.dumps({"error": {"message": "no room"}})},
        b"<html><title>no room</title><body>nginx</body></html>",
        b"no room\n",
    ],
)
def test_the_servers_own_words_are_found_in_any_wrapping(body):
    assert failed_with(500, body).failure.message == "HTTP 500: no room"


def test_a_key_that_the_server_quotes_is_removed():
    assert failed_with(401, {"error": "bad key sesame"}).failure.message == "HTTP 401: bad key [key]"
    assert "ses" not in failed_with(401, {"error": "x" * 397 + "sesame"}).failure.message


@pytest.mark.parametrize(
    ("body", "refusal"),
    [
        ({"error": {"type": "exceed_context_size_error", "n_prompt_tokens": 906, "n_ctx": 512}}, Refusal(906, 512)),
        ({"error": json.dumps({"type": "exceed_context_size_error", "n_prompt_tokens": 9, "n_ctx": 5})}, Refusal(9, 5)),
        ({"error": "the input length exceeds the context length"}, Refusal()),
        (
            {"message": "maximum context length is 512 tokens, but you asked for 906 (650 in the messages)"},
            Refusal(650, 512),
        ),
        ({"message": "maximum context length is 512 tokens; it has at least 513 input tokens"}, Refusal(None, 512)),
        ({"error": "prompt (500 tokens) + max tokens (256) exceeds the context (512)"}, Refusal(500, 512)),
        ({"error": "prompt (906 tokens) leaves no room to answer in the context (512)"}, Refusal(906, 512)),
        ({"error": "Prompt length 906 exceeds the available context size of 512 tokens"}, Refusal(906, 512)),
        ({"message": "The input (906 tokens) is longer than the model's context length (512)"}, Refusal(906, 512)),
        ({"error": "context overflows. The model is loaded with context length of only 512"}, Refusal(None, 512)),
        ({"error": "context deadline exceeded; retries exceeded while waiting, context canceled"}, None),
    ],
)
def test_a_refusal_for_length_is_told_from_other_errors(body, refusal):
    assert failed_with(400, body).refusal == refusal


def test_an_old_llama_servers_error_field_is_read():
    _, ended = read(HEAD + b'error: {"message": "the request exceeds the available context size"}\n\n' + sse("[DONE]"))
    assert (ended.status, ended.refusal) == ("error", Refusal())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "hung up without answering"),
        (b"\x16\x03garbage\r\n\r\n", "not HTTP"),
        (b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<html><title>Log in</title>", "not an LLM reply: Log in"),
        (HEAD + b"data: " + b"x" * 2**21, "without ending a frame"),
    ],
    ids=["nothing", "garbage", "html", "endless"],
)
def test_what_is_no_reply_ends_in_a_plain_message(data, words, monkeypatch):
    monkeypatch.setattr(framing, "MAX_FRAME_BYTES", 2**20)
    _, ended = read(data)
    assert ended.status == "error"
    assert words in ended.failure.message


def test_the_first_token_is_waited_for_longer_than_the_next():
    reply = new_reply()
    reply.received(99, HEAD + sse(delta(content="x")))
    reply.received(108, b": keep-alive\n\n")
    assert reply.ended is None
    reply.received(110, b"")
    assert (reply.ended.status, reply.ended.failure.message) == ("incomplete", "The server stalled: no text for 10 s.")


def test_a_reply_that_never_begins_is_given_up():
    reply = new_reply()
    reply.received(101, b"")
    assert "--wait-timeout" in reply.ended.failure.advice


COUNTS = {"prompt_tokens": 7, "completion_tokens": 9}


@pytest.mark.parametrize(
    "last",
    [
        {"choices": [{"finish_reason": "stop", "usage": COUNTS | {"cached_tokens": 3}}]},
        FINISH | {"x_groq": {"usage": COUNTS | {"prompt_tokens_details": {"cached_tokens": 3}}}},
        FINISH | {"usage": COUNTS | {"prompt_cache_hit_tokens": 3}},
    ],
)
def test_counts_are_read_wherever_a_gateway_puts_them(last):
    assert read(HEAD + sse(delta(content="x"), last))[1].usage == Usage(7, 3, 9)


def test_a_closing_message_does_not_double_the_reply():
    last = {"choices": [{"message": {"content": "ab"}, "finish_reason": "stop"}]}
    texts, ended = read(HEAD + sse(delta(content="a"), delta(content=[{"type": "text", "text": "b"}]), last))
    assert ([text.text for text in texts], ended.status) == (["a", "b"], "ok")


def test_events_need_no_blank_line_and_may_still_span_lines():
    tight = [sse(frame)[:-1] for frame in (delta(content="a"), delta(content="b"))]
    texts, ended = read(HEAD, *tight, b'data: {"choices": [{"text": "c"}\ndata: ]}\n\n', b"data: [DONE]\n")
    assert ([(text.t, text.text) for text in texts], ended.t) == ([(2, "a"), (3, "b"), (4, "c")], 5)


@pytest.mark.parametrize(("closing", "keys"), [(["\nDone! (1.90s)\n", "━━━━━\n", " \n"], {}), ([], {"id": "1"})])
def test_llama_swaps_banner_is_a_model_load_and_no_text(closing, keys):
    banner, reply = ["━━━━━\n", "llama-swap loading model: m\n", ".", *closing], new_reply()
    assert reply.received(1, HEAD + sse(*(delta(reasoning_content=text) for text in banner))) == []
    (text,) = reply.received(2, sse(delta(reasoning_content="hm") | keys))
    assert (text.reasoning, reply.ttft_ms, reply.loaded_model) == ("hm", 2000, True)


@pytest.mark.parametrize(
    ("sent", "unread"),
    [
        ([delta(musing="hm"), delta(content="x")], Unread("musing", first=True)),
        ([delta(content=[{"type": "idea", "idea": "hm"}]), delta(content="x")], Unread("content", first=True)),
        ([delta(content="x"), delta(musing="hm")], Unread("musing", first=False)),
        ([delta(role="assistant", phase="answer"), delta(content="x", echo="x"), delta(tool_calls=[], n=1)], None),
    ],
)
def test_output_in_a_field_that_is_not_read_is_noted(sent, unread):
    reply = new_reply()
    reply.received(1, HEAD + sse(*sent, FINISH, "[DONE]"))
    assert (reply.ended.status, reply.ended.unread) == ("ok", unread)
    assert (reply.ttft_ms is None) == bool(unread and unread.first)


def call_piece(call_id="", **function):
    return delta(tool_calls=[{"index": 0, "id": call_id, "function": function}])


def test_a_reply_that_is_only_a_tool_call_is_output_and_an_id_alone_is_not():
    texts, ended = read(HEAD + sse(call_piece("id-1")), sse(call_piece(name="f", arguments="{}"), FINISH))
    assert (ended.status, ended.unread, [text.t for text in texts]) == ("ok", None, [2])
    assert texts[0].calls[0].id == "id-1"


def test_a_tool_call_holds_off_the_stall_timeout_only_while_it_grows():
    reply = new_reply()
    reply.received(1, HEAD + sse(call_piece(name="f")))
    for t in (9, 18):
        reply.received(t, sse(call_piece(arguments="x")))
    assert (reply.ended, reply.ttft_ms) == (None, 1000)
    reply.received(29, sse(call_piece("again", arguments="")))
    assert reply.ended.status == "incomplete"


def test_a_held_back_tool_call_that_meets_the_limit_is_named():
    reply = Reply(1, Target(Address("box", 1)), CHAT, {"tools": [{}]}, Timeouts(), 16)
    reply.received(1, HEAD + lines({"done": True, "done_reason": "length"}))
    reply.closed(2)
    assert (reply.ended.status, "tool call" in reply.ended.failure.message) == ("empty", True)


def test_a_tool_call_can_run_away():
    assert read(HEAD + sse(call_piece(name="f"), *[call_piece(arguments="x")] * 1200))[1].runaway


def packed_head(encoding):
    return b"HTTP/1.1 200 OK\r\nContent-Encoding: %s\r\n\r\n" % encoding


@pytest.mark.parametrize(("encoding", "bits"), [(b"gzip", 31), (b"deflate", 15)])
def test_a_compressed_stream_keeps_its_stamps(encoding, bits):
    packer = zlib.compressobj(wbits=bits)
    sent = (sse(delta(content="a")), b":\n" * 99_999 + sse(delta(content="b")), sse(FINISH))
    texts, ended = read(packed_head(encoding), *(packer.compress(x) + packer.flush(zlib.Z_SYNC_FLUSH) for x in sent))
    assert ([(text.t, text.text) for text in texts], ended.status) == ([(2, "a"), (3, "b")], "ok")


@pytest.mark.parametrize(
    ("encoding", "body", "words"),
    [
        (b"br", b"x", "'br'"),
        (b"gzip", b"plain", "not valid gzip"),
        (b"gzip", gzip.compress(b":" * 2**21), "over 1 MiB"),
    ],
    ids=["other", "damaged", "bomb"],
)
def test_compression_that_cannot_be_read_is_named(encoding, body, words, monkeypatch):
    monkeypatch.setattr(framing, "MAX_INFLATED_BYTES", 2**20)
    assert words in read(packed_head(encoding) + body)[1].failure.message


@pytest.mark.parametrize(
    ("frame", "chunks", "max_tokens", "runaway"),
    [
        (delta(content=" the"), 1200, 16, True),
        (delta(content="x" * 10_000), 2, 1, True),
        (delta(reasoning="x" * 10_000), 60, 16, True),
        (delta(content=" the"), 1000, 16, False),
        (delta(reasoning=" hm"), 5000, 16, False),
        (delta(content="x" * 10_000), 60, -1, False),
    ],
    ids=["endless", "huge chunks", "endless reasoning", "overshoot", "uncounted reasoning", "no limit"],
)
def test_only_a_reply_far_past_max_tokens_is_a_runaway(frame, chunks, max_tokens, runaway):
    reply = new_reply(max_tokens=max_tokens)
    assert reply.received(1, HEAD + sse(*[frame] * chunks, FINISH, "[DONE]"))
    assert (reply.ended.status, reply.ended.runaway) == ("ok", runaway)


def _as_h11_reads(reads):
    """After each read: the bytes of the body that it gave, and whether the body is over."""
    http = h11.Connection(h11.CLIENT)
    http.send(h11.Request(method="POST", target="/", headers=[("Host", "box")]))
    http.receive_data(chunked(b"", 1).removesuffix(b"0\r\n\r\n"))
    http.next_event()
    for data in reads:
        http.receive_data(data)
        body, event = b"", None
        with contextlib.suppress(h11.RemoteProtocolError):
            while isinstance(event := http.next_event(), h11.Data):
                body += event.data
        yield body, event is not h11.NEED_DATA


_CHUNK = st.builds(
    lambda head, data: head % len(data) + data + b"\r\n",
    st.sampled_from([b"%x\r\n", b"%04X\r\n", b"%x;a=b\r\n", b"%x \r\n"]),
    st.binary(min_size=1, max_size=20) | st.sampled_from([b"1", b"\r\n", b"0\r\n\r\n"]),
)
_DAMAGE = st.sampled_from([b"\r", b"\n", b"\r\n", b"x", b"3", b"-1\r\n", b"2\r\nabc"])


@given(
    parts=st.lists(_CHUNK, max_size=5) | st.lists(_CHUNK | _DAMAGE, max_size=5),
    end=st.sampled_from([b"", b"0\r\n\r\n", b"0\r\n\n", b"0\r\nSum: 1\r\n\r\n"]),
    cuts=st.sets(st.integers(1, 99), max_size=9) | st.just(range(1, 200)),
)
def test_chunks_are_read_as_h11_reads_them_and_no_later(parts, end, cuts):
    data, chunks = b"".join(parts) + end, framing.Chunks()
    reads = [piece for a, b in pairwise([0, *sorted(cuts), None]) if (piece := data[a:b])]
    for piece, expected in zip(reads, _as_h11_reads(reads), strict=True):
        assert (b"".join(chunks.feed(piece)), chunks.ended) == expected
        if chunks.ended:
            break
