"""The openai, ollama and anthropic packages, through the relay and through a whole watch."""

import asyncio
import json
import logging
from contextlib import contextmanager

import anthropic
import ollama
import openai
import pytest

from backends.commands.watch.job import watch_job
from backends.duel.comparison import Comparison
from backends.engines.address import parse_address
from backends.history import library
from backends.model.requests import Timeouts
from backends.proxy.client import Relay
from backends.proxy.messages import Access
from tests.support import frames
from tests.support.driving import target, wait_until

KEY = "sk-0123456789abcdef"
TEXT = ("It is", " snowing")
ARGUMENTS = {"town": "Oslo"}
MESSAGES = [{"role": "user", "content": "Weather?"}]
SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}}
FUNCTION = {"name": "forecast", "description": "", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
READ, WRITTEN = 11, 5
ANSWER = ("".join(TEXT), "forecast", ARGUMENTS)


def openai_chat(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        answer = client.chat.completions.create(model="m", messages=MESSAGES, tools=TOOLS, stream=stream)
        parts = [each.delta for chunk in answer for each in chunk.choices] if stream else [answer.choices[0].message]
    calls = [call.function for part in parts for call in part.tool_calls or ()]
    text = "".join(part.content or "" for part in parts)
    return text, calls[0].name, json.loads("".join(call.arguments for call in calls))


def openai_responses(url, stream):
    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY, max_retries=0) as client:
        tools = [{"type": "function", **FUNCTION}]
        answer = client.responses.create(model="m", input=MESSAGES, tools=tools, stream=stream)
        if not stream:
            return answer.output_text, answer.output[1].name, json.loads(answer.output[1].arguments)
        events = list(answer)
    text, arguments = (
        "".join(event.delta for event in events if event.type == f"response.{kind}.delta")
        for kind in ("output_text", "function_call_arguments")
    )
    return text, next(event.item.name for event in events if hasattr(event, "item")), json.loads(arguments)


def ollama_chat(url, stream):
    client = ollama.Client(url, headers={"Authorization": f"Bearer {KEY}"})
    answer = client.chat("m", MESSAGES, tools=TOOLS, stream=stream)
    parts = [each.message for each in (answer if stream else [answer])]
    (call,) = [call.function for part in parts for call in part.tool_calls or ()]
    return "".join(part.content for part in parts), call.name, call.arguments


def anthropic_messages(url, stream):
    request = {"model": "m", "max_tokens": 99, "messages": MESSAGES}
    request["tools"] = [{"name": "forecast", "input_schema": SCHEMA}]
    with anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0) as client:
        if stream:
            with client.messages.stream(**request) as events:
                text, call = events.get_final_message().content
        else:
            text, call = client.messages.create(**request).content
    return text.text, call.name, call.input


def whole(route):
    text, arguments = "".join(TEXT), json.dumps(ARGUMENTS)
    usage = {"input_tokens": READ, "output_tokens": WRITTEN}
    if route == "/v1/messages":
        call = {"type": "tool_use", "id": "call_0", "name": "forecast", "input": ARGUMENTS}
        content = [{"type": "text", "text": text}, call]
        return {"type": "message", "role": "assistant", "content": content, "stop_reason": "tool_use", "usage": usage}
    if route == "/v1/responses":
        said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
        call = {"type": "function_call", "call_id": "call_0", "name": "forecast", "arguments": arguments}
        return {"object": "response", "status": "completed", "output": [said, call], "usage": usage}
    function = {"name": "forecast", "arguments": ARGUMENTS if route == "/api/chat" else arguments}
    calls = [{"id": "call_0", "type": "function", "function": function}]
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    if route == "/api/chat":
        return frames.ending(route, READ, WRITTEN)[0] | {"message": message}
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN}
    return {"choices": [{"message": message, "finish_reason": "tool_calls"}], "usage": usage}


def streamed(route):
    """The usual frames, with the fields that these clients insist on and llmduel does without."""
    opening, pieces = frames.opening(route, READ), [frames.piece(route, text) for text in TEXT]
    rest = frames.call(route, 0, "forecast", ['{"town": ', '"Oslo"}'])
    rest += frames.ending(route, READ, WRITTEN, "stop" if route == "/api/chat" else "tool_calls")
    if route == "/api/chat":
        role = {"role": "assistant", "content": ""}
        return [frames.lines(frame | {"message": role | frame.get("message", {})}) for frame in pieces + rest]
    if route != "/v1/messages":
        return [frames.sse(frame) for frame in opening + pieces + rest]
    opening[0]["message"] |= {"role": "assistant", "content": []}
    opening.append({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}})
    rest.insert(-2, {"type": "content_block_stop", "index": 1})
    events = opening + [piece | {"index": 0} for piece in pieces] + rest
    return [f"event: {event['type']}\n".encode() + frames.sse(event) for event in events]


def answering(stream, frames_sent=None):
    def wire(handler):
        if not stream:
            handler.answer(200, whole(handler.path), Connection="close")
            return
        kind = b"application/x-ndjson" if handler.path == "/api/chat" else b"text/event-stream"
        head = b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        handler.wfile.write(head % kind)
        for data in [*streamed(handler.path), b""][:frames_sent]:
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    return wire


CLIENTS = pytest.mark.parametrize("ask", [openai_chat, openai_responses, ollama_chat, anthropic_messages])
STREAMED_OR_NOT = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
STATUS_ERRORS = (openai.APIStatusError, ollama.ResponseError, anthropic.APIStatusError)


async def relayed(url, ask, stream):
    relay = await Relay.start(parse_address(url), Access())
    try:
        return await asyncio.to_thread(ask, relay.address.url, stream)
    finally:
        await relay.stop()


@CLIENTS
@STREAMED_OR_NOT
async def test_client_and_server_get_what_they_would_without_the_relay(serve, ask, stream):
    server = serve(wire=answering(stream))
    assert ask(server.url, stream) == await relayed(server.url, ask, stream) == ANSWER
    direct, passed = server.exchanges
    assert (passed.route, passed.body) == (direct.route, direct.body)
    assert [*passed.headers.items()] == [*direct.headers.items()]


@CLIENTS
@STREAMED_OR_NOT
@pytest.mark.slow
async def test_a_server_that_is_down_is_named_in_the_clients_error(dead_url, ask, stream):
    with pytest.raises(STATUS_ERRORS, match=f"llmduel watch: Cannot connect to {dead_url}: nothing is") as raised:
        await relayed(dead_url, ask, stream)
    assert raised.value.status_code == 502


@CLIENTS
async def test_a_stream_that_breaks_off_raises_what_it_would_without_the_relay(serve, ask):
    server = serve(wire=answering(True, frames_sent=2))
    with pytest.raises(Exception) as direct:
        ask(server.url, True)
    with pytest.raises(direct.type) as passed:
        await relayed(server.url, ask, True)
    assert "incomplete chunked read" in f"{passed.value} {passed.value.__cause__}"


@contextmanager
def watching(server):
    """Gives the duel, which holds one settled request once the block is left."""
    with Comparison({"a": target(server)}, Timeouts(), save=True) as comparison:
        comparison.start(watch_job(Access()))
        wait_until(lambda: not [*comparison.take()] and comparison.duel.started)
        duel = comparison.duel
        yield duel
        wait_until(lambda: not [*comparison.take()] and duel.watch.statuses.total())


@CLIENTS
@STREAMED_OR_NOT
def test_a_watch_sees_what_the_client_got(serve, ask, stream):
    server = serve(wire=answering(stream))
    with watching(server) as duel:
        assert ask(duel.watch.address, stream) == ANSWER
    (run,) = duel.runs
    (call,) = run.calls
    assert (run.text, call.name, json.loads(call.arguments)) == ANSWER
    assert (run.ended.status, run.streamed, run.request.route) == ("ok", stream, server.exchanges[0].route)
    assert (run.ended.usage.prompt_tokens, run.ended.usage.output_tokens) == (READ, WRITTEN)


@CLIENTS
def test_a_key_that_an_error_repeats_reaches_the_client_and_no_file(serve, ask, caplog):
    caplog.set_level(logging.DEBUG, "backends")
    server = serve(failure=(401, {"error": {"message": f"Bad key {KEY}"}}))
    with watching(server) as duel, pytest.raises(STATUS_ERRORS, match=KEY):
        ask(duel.watch.address, True)
    assert duel.runs[0].failure.detail == "Bad key [key]"
    (recording,) = library.recordings()
    assert "Bad key" in recording.read_text() and KEY not in recording.read_text() + caplog.text
