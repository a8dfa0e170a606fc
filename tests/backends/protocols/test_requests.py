import copy
import itertools

import msgspec
import pytest

from backends.engines.settings import APIS
from backends.model.errors import UsageError
from backends.model.requests import Image, Message, Prompt, marked
from backends.prompts.text import compose
from backends.protocols.api import Dialect
from backends.protocols.left_out import left_out
from backends.protocols.requests import read_request

PICTURE = "iVBORw0KGgo="
DATA_URL = f"data:image/png;base64,{PICTURE}"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Looks it up."}
ARGUMENTS = '{"city":"Rome"}'
CACHE = {"cache_control": {"type": "ephemeral"}}
SYSTEM = {"role": "system", "content": "Be brief."}
HELLO = {"role": "user", "content": "Hello"}


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


# One request, as each API has it.
BODIES = {
    "openai": {
        "messages": [
            SYSTEM,
            {"role": "user", "content": [text("Where?"), {"type": "image_url", "image_url": {"url": DATA_URL}}]},
            {
                "role": "assistant",
                "content": "",
                "reasoning_content": "Hm.",
                "tool_calls": [
                    {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "content": "Sunny"},
        ],
        "tools": [{"type": "function", "function": {**WEATHER, "parameters": SCHEMA}}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": SCHEMA}},
    },
    "chat": {
        "messages": [
            SYSTEM,
            {"role": "user", "content": "Where?", "images": [PICTURE]},
            {
                "role": "assistant",
                "content": "",
                "thinking": "Hm.",
                "tool_calls": [{"id": "c1", "function": {"name": "weather", "arguments": {"city": "Rome"}}}],
            },
            {"role": "tool", "tool_call_id": "c1", "tool_name": "weather", "content": "Sunny"},
        ],
        "tools": [{"type": "function", "function": {**WEATHER, "parameters": SCHEMA}}],
        "format": SCHEMA,
    },
    "anthropic": {
        "system": "Be brief.",
        "messages": [
            {
                "role": "user",
                "content": [
                    text("Where?"),
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": ""},
                    {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Rome"}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "Sunny"}]},
        ],
        "tools": [{**WEATHER, "input_schema": SCHEMA}],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {
                "type": "message",
                "role": "user",
                "content": [text("Where?", "input_text"), {"type": "input_image", "image_url": DATA_URL}],
            },
            {"type": "reasoning", "summary": [], "content": [text("Hm.", "reasoning_text")]},
            {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "c1", "output": "Sunny"},
        ],
        "tools": [{"type": "function", **WEATHER, "parameters": SCHEMA}],
        "text": {"format": {"type": "json_schema", "name": "reply", "schema": SCHEMA}},
    },
}
UNKNOWN = {
    "openai": (
        {
            "messages": [
                {"role": "developer", "content": [text("One", **CACHE), text("Two")], "name": "ops"},
                {"role": "user", "content": [{"type": "input_audio", "input_audio": {"data": "AA"}}, text("Hello")]},
            ],
            "tools": [{"type": "function", "function": {"name": "f", "strict": True}}, {"type": "custom"}],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
            "logit_bias": {"1": 2},
        },
        {"cache_control", "input_audio parts", "the custom tool", "logit_bias", "strict", "name", "tool_choice"},
    ),
    "anthropic": (
        {
            "system": [text("One"), text("Two", **CACHE)],
            "messages": [
                {
                    "role": "assistant",
                    "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}, text("x")],
                },
                {
                    "role": "user",
                    "content": [
                        {"type": "tool_result", "tool_use_id": "c", "content": [text("No")], "is_error": True},
                        {"type": "document", "source": {"type": "text", "data": "Page"}},
                    ],
                },
            ],
            "tools": [{"name": "f", "input_schema": SCHEMA, **CACHE}, {"type": "web_search_1", "name": "search"}],
            "tool_choice": {"type": "any"},
        },
        {"cache_control", "is_error", "document parts", "the web_search_1 tool", "tool_choice"},
    ),
    "responses": (
        {
            "input": [
                {"type": "message", "role": "developer", "content": "One"},
                {"type": "web_search_call", "id": "w"},
                {"type": "message", "role": "user", "content": [{"type": "input_image", "file_id": "f"}]},
            ],
            "previous_response_id": "r",
        },
        {"web_search_call items", "input_image parts", "previous_response_id"},
    ),
}


def read(body):
    before = copy.deepcopy(body)
    prompt = read_request(body, "r.json")
    assert body == before
    return prompt


def sent(api, prompt, **settings):
    body = APIS[api].body(Dialect(), "m", prompt, settings)
    assert (body.pop("model"), body.pop("stream")) == ("m", True)
    return {key: value for key, value in body.items() if key not in ("options", "stream_options")}


@pytest.mark.parametrize(("source", "side"), list(itertools.product(BODIES, BODIES)))
def test_a_body_of_each_api_is_sent_in_the_shape_of_each(source, side):
    prompt = read(BODIES[source])
    assert prompt.api == source
    assert sent(side, prompt) == BODIES[side]
    assert left_out(prompt, side) == []
    assert msgspec.json.encode(prompt).count(PICTURE.encode()) == 1


@pytest.mark.parametrize("api", UNKNOWN)
def test_what_is_unknown_passes_through_its_own_api_and_is_named_on_another(api):
    body, names = UNKNOWN[api]
    prompt = msgspec.json.decode(msgspec.json.encode(read(body | {"model": "other", "stream": False})), type=Prompt)
    assert (sent(api, prompt), left_out(prompt, api)) == (body, [])
    assert set(left_out(prompt, "chat")) == names
    assert not any(word in str(sent("chat", prompt)) for word in ("cache_control", "web_search", "developer", "audio"))


def test_parts_keep_their_keys_under_a_marker_and_a_typed_question():
    prompt = marked(compose(read(UNKNOWN["openai"][0]), "Why?", None), "(ref 1)\n\n")
    body = sent("openai", prompt)
    system, user = (message["content"] for message in body["messages"])
    assert system == [text("(ref 1)\n\nOne", **CACHE), text("Two")]
    assert [part.get("text") for part in user] == [None, "Hello\n\nWhy?"]
    assert body["tools"][0]["function"] == {"name": "f", "strict": True, "description": "(ref 1)\n\n"}


def test_the_marker_goes_before_an_image_that_opens_the_prompt():
    image = {"type": "image_url", "image_url": {"url": DATA_URL, "detail": "low"}}
    prompt = marked(read({"messages": [{"role": "user", "content": [image, text("What?")]}]}), "(ref 1)\n\n")
    assert sent("openai", prompt)["messages"][0]["content"] == [text("(ref 1)\n"), image, text("What?")]


def test_results_without_ids_are_matched_to_calls_by_name_and_then_in_order():
    calls = [{"function": {"name": name, "arguments": {}}} for name in "fgf"]
    results = [{"role": "tool", "content": "", **name} for name in ({"tool_name": "g"}, {}, {})]
    prompt = read({"messages": [HELLO, {"role": "assistant", "content": "", "tool_calls": calls}, *results]})
    _, asked, *answers = sent("openai", prompt)["messages"]
    first, second, third = (call["id"] for call in asked["tool_calls"])
    assert len({first, second, third}) == 3
    assert [answer["tool_call_id"] for answer in answers] == [second, first, third]
    assert sent("chat", prompt)["messages"][1]["tool_calls"] == calls


@pytest.mark.parametrize(
    ("body", "api", "options"),
    [
        ({"messages": [HELLO], "max_completion_tokens": 9, "seed": None}, "openai", {"max_tokens": 9}),
        ({"messages": [HELLO], "reasoning_effort": "none"}, "openai", {"reasoning": False}),
        ({"messages": [HELLO], "chat_template_kwargs": {"enable_thinking": True}}, "openai", {"reasoning": True}),
        (
            {"messages": [HELLO], "options": {"num_predict": 9}, "think": True},
            "chat",
            {"max_tokens": 9, "reasoning": True},
        ),
        ({"messages": [HELLO], "stop_sequences": ["x"]}, "anthropic", {"stop": ["x"]}),
        ({"messages": [HELLO], "system": "Hi", "thinking": {"type": "disabled"}}, "anthropic", {"reasoning": False}),
        ({"model": "m", "input": "Hello", "reasoning": {"effort": "low"}}, "responses", {"reasoning": "low"}),
        ({"model": "m", "prompt": "Hello", "options": {"num_ctx": 512}}, "generate", {"num_ctx": 512}),
        ({"model": "m", "prompt": ["Hello"], "temperature": 1}, "completions", {"temperature": 1}),
    ],
)
def test_options_are_read_under_their_common_names(body, api, options):
    prompt = read(body)
    assert (prompt.api, prompt.options, prompt.extra, prompt.messages[-1].content) == (api, options, {}, "Hello")


@pytest.mark.parametrize("document", [{}, {"name": "x"}, {"input": "2 + 2", "output": "4"}, {"messages": ["Saved"]}])
def test_other_json_is_no_request(document):
    assert read(document) is None


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"messages": [HELLO, {"content": "x"}]}, 'Message 2 of r.json needs a "role"'),
        ({"messages": [{"role": "user", "content": 3}]}, 'Message 1 of r.json has a "content" that is not text'),
        ({"messages": [HELLO], "tools": [{"function": {}}]}, 'Tool 1 of r.json needs a "name"'),
        ({"messages": [HELLO], "temperature": "hot"}, "r.json: temperature cannot be 'hot'"),
        ({"messages": [HELLO], "n": 2}, "several replies"),
        ({"model": "m", "messages": []}, "r.json has nothing to send"),
    ],
)
def test_a_broken_body_is_refused_with_its_place(body, words):
    with pytest.raises(UsageError, match=words):
        read(body)


def damaged(value):
    """Each copy of it that has one value of another type."""
    yield from (None, 1, "x", [], [1], {}, {"type": []})
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for other in damaged(value[key]):
            changed = copy.copy(value)
            changed[key] = other
            yield changed


@pytest.mark.parametrize("body", [*BODIES.values(), *(body for body, _ in UNKNOWN.values())])
def test_a_damaged_body_is_sent_or_refused_in_words(body):
    outcomes = set()
    for document, api in itertools.product(filter(lambda each: isinstance(each, dict), damaged(body)), APIS):
        try:
            if prompt := read_request(document, "r.json"):
                left_out(prompt, api)
                outcomes.add(bool(sent(api, marked(prompt, "1\n"))))
        except UsageError:
            outcomes.add(False)
    assert outcomes == {True, False}


@pytest.mark.parametrize("api", ["generate", "completions"])
def test_a_route_with_no_place_for_tools_refuses_them(api):
    with pytest.raises(UsageError, match="tools"):
        sent(api, read({"messages": [HELLO], "tools": BODIES["openai"]["tools"]}))


def test_an_image_by_url_is_named_where_it_cannot_be_sent():
    prompt = Prompt((Message("user", "What?", (Image(url="https://example.com/a.png"),)),))
    assert (left_out(prompt, "chat"), left_out(prompt, "openai")) == (["images given by URL"], [])


@pytest.mark.parametrize("api", BODIES)
def test_tools_given_as_a_setting_replace_the_requests_own(api):
    assert sent(api, read(BODIES["openai"]), tools=[{"name": "other"}])["tools"] == [{"name": "other"}]
