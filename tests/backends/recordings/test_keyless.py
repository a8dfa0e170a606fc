"""What passes for a key, and that taking one out changes no figure and no request."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.analysis.prompts.conversation import Conversation
from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.replies import agreement
from backends.engines.api_keys import KEYS
from backends.engines.key_search import keys_by_shape, keys_in_words, masked_json, masked_words
from backends.model import events
from backends.model.observations import Backend, Position
from backends.model.requests import user_prompt
from backends.recordings.key_stream import KeyStream
from backends.recordings.keyless import Keyless
from tests.support.driving import open_comparison, play_in, target

KEY = "4f1c-made-up-90b7e2"


@pytest.mark.parametrize(
    "words",
    [
        ["--api-key", KEY],
        [f"--hf-token={KEY}"],
        [f"b:--threads 2 --api-key {KEY} --mlock"],
        [f"--api-key={KEY} --mlock"],
        ["-c", f"HF_TOKEN='{KEY}' exec serve --port 1"],
        ["--header", f"Authorization: Bearer {KEY}"],
        ["--header", f"X-Api-Key: {KEY}"],
        [f"AUTHORIZATION=Bearer {KEY}"],
        [f"OPENAI_API_KEY_2={KEY}"],
        [f"HF_TOKEN_READ={KEY}"],
        ["--api-key", KEY, KEY],
        [f'CONFIG={{"upstream": {{"api_key": "{KEY}"}}}}'],
        [f"OPTS=password={KEY}"],
        [f"https://me:{KEY}@host/"],
        [f"https://host/m.gguf?size=1&X-Amz-Signature={KEY}&part=2"],
        [f"env:HF_TOKEN={KEY},{KEY}"],
    ],
)
def test_a_key_is_found_anywhere_in_a_command(words):
    assert set(keys_in_words(["serve", *words], {})) == {KEY}
    assert KEY not in str(masked_words(["serve", *words], {}))


@pytest.mark.parametrize(
    "line",
    [
        "--tokenizer words.json --max-tokens 1000000",
        "MAX_TOKEN_COUNT=4096 SORT_KEY_ORDER=descending",
        "--api-key-file keys.txt --no-auth --port 8080",
        "--override-kv tokenizer.ggml.add_bos_token=bool:false",
        "eos_token=<|im_end|> prompt_cache_key=conversation-1 PWD=/home/someone",
    ],
)
def test_what_only_resembles_a_key_stays(line):
    for words in (["serve", line], ["serve", *line.split()]):
        assert masked_words(words, {}) == words


def test_a_key_is_found_at_any_depth_of_a_request_and_a_schema_stays():
    schema = {"properties": {"api_key": {"type": "string"}}}
    found = []
    shown = masked_json({"servers": [{"headers": {"Authorization": f"Bearer {KEY}"}}], "format": schema}, found)
    assert (shown, found) == ({"servers": [{"headers": {"Authorization": "[key]"}}], "format": schema}, [KEY])


@pytest.mark.parametrize("value", [{"api_keys": {"openai": KEY}}, {"headers": [{"name": "x-api-key", "value": KEY}]}])
def test_a_key_is_known_by_a_name_above_or_beside_it(value):
    assert KEY not in str(masked_json(value, []))


def test_in_running_text_only_a_keys_shape_counts():
    key = "sk-" + "made-up-7" * 3
    assert keys_by_shape(f"token = next_word; task-{'a1' * 20}; Bearer $TOKEN; OPENAI={key}.") == [key]


def streamed(text, size):
    stream, starts = KeyStream(KEYS.unmistakable), range(0, len(text), size)
    chunks = [each for t in starts for each in stream.pass_on(events.TextArrived(t, 1, text[t : t + size]))]
    chunks += stream.release()
    assert [(chunk.t, len(chunk.text)) for chunk in chunks] == [(t, len(text[t : t + size])) for t in starts]
    return "".join(chunk.text for chunk in chunks)


@given(st.lists(st.sampled_from(["abab12", "ab", "a", "12", " ", KEY]), min_size=1).map("".join), st.integers(1, 7))
def test_keys_are_starred_out_however_they_are_split(text, size):
    KEYS.add(["abab12", KEY])
    assert streamed(text, size) == text.replace(KEY, "*" * len(KEY)).replace("abab12", "******")


@pytest.mark.parametrize("ending", ["", "X."])
def test_most_of_a_key_is_starred_out_too(ending):
    KEYS.add([KEY])
    assert streamed(f"It is {KEY[:-2]}{ending}", 3) == f"It is {'*' * (len(KEY) - 2)}{ending}"


def test_prompts_that_differ_in_a_key_still_differ():
    keys = [KEY, KEY[::-1]]
    KEYS.add(keys)
    texts = {Keyless().events(events.PromptAdded(0, 1, user_prompt(key)))[0].content.text for key in keys}
    assert [len(text) for text in texts] == [len(KEY)] * 2
    assert not texts & set(keys)


def test_a_key_that_is_one_of_llmduels_words_leaves_those_alone():
    KEYS.add(["llama.cpp", "openai", "length", "measured"])
    sent = [
        events.BackendSeen(0, "a", Backend("llama.cpp", "http://box", "m", "openai")),
        events.RunStarted(0, 1, "a", 1, "measured", 1),
        events.RunEnded(1, 1, "ok", "length"),
    ]
    assert [shown for event in sent for shown in Keyless().events(event)] == sent


def test_logprobs_that_spell_a_key_are_left_out():
    KEYS.add([KEY])
    for text, kept in ((KEY, 0), ("no key", 6)):
        positions = tuple(Position(sign.encode(), (sign.encode(), b"?"), (-0.1, -3)) for sign in text)
        (ended,) = Keyless().events(events.RunEnded(1, 1, "ok", positions=positions))
        assert len(ended.positions) == kept


def test_the_server_gets_the_key_and_the_diagnosis_is_as_without_masking(serve):
    key = "sk-" + "".join(map(str, range(100, 150)))
    prompt = f"{'Some words. ' * 10}{key}{' More words.' * 10}"
    server = serve(context_length=200, chunks=("It is ", key[:9], key[9:]))
    with open_comparison(target(server, chosen={"api_key": KEY}), server) as comparison:
        shown = play_in(comparison, prompt).runs[0]
    sent = comparison.as_sent.runs[0]
    assert prompt in server.runs[0].messages[0]["content"] and KEY in str(server.runs[0].body)
    assert key[:12] not in shown.prompt.text + shown.text and shown.settings["api_key"] == "[key]"
    assert (check_prompt(shown), shown.stream) == (check_prompt(sent), sent.stream)
    assert check_prompt(shown).state == "truncated" and not agreement.loops(shown)
    conversation = Conversation()
    conversation.add(comparison.as_sent)
    assert [message.content for message in conversation.history["a"]] == [prompt, f"It is {key}"]
