"""Tool calls and inline thinking, from events to figures, findings and reports."""

import json
import socket
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from backends.analysis.prompts.conversation import Conversation
from backends.analysis.replies import agreement
from backends.analysis.replies.tool_calls import Flaw, faults, offered_tools
from backends.analysis.speed import metrics
from backends.analysis.speed.figures import TTFT
from backends.analysis.speed.unfair import Unfair
from backends.analysis.speed.verdicts import verdict
from backends.commands import conditions_held, conditions_unchecked, findings
from backends.engines.api_keys import KEYS
from backends.model import events
from backends.model.observations import CallPiece, Usage
from backends.model.requests import Message, Prompt, Tool, ToolCall
from backends.recordings.key_stream import KeyStream
from tests.support.made_up import MadeUp
from tui.reports.csv_report import csv_report
from tui.reports.html_report import html_report
from tui.reports.json_report import json_report
from tui.reports.markdown_report import markdown_report

SCHEMA = {"type": "object", "properties": {"town": {"type": "string"}}, "required": ["town"]}
PROMPT = Prompt((Message("user", "Will it rain?"),), (Tool("forecast", parameters=SCHEMA),))
PIECES = ["{", '"town', '":', ' "', "Oslo", '"}']
STREAMED = [CallPiece(0, "" if n else "forecast", piece, "" if n else "id-1") for n, piece in enumerate(PIECES)]
WHOLE = [CallPiece(0, "forecast", '{"town":"Oslo"}', "id-2")]


def reply(duel, chunks, side="a", round=1, first_s=0.1, step_s=0.02, stop="stop", counts=None, **usage):
    number = len(duel.runs) + 1
    duel.apply(events.PromptAdded(0, 1, PROMPT))
    duel.apply(events.RunStarted(0, number, side, round, "measured", 1))
    duel.apply(events.RequestSent(0, number))
    for place, chunk in enumerate(chunks):
        content = {"text": chunk} if isinstance(chunk, str) else {"calls": (chunk,)}
        duel.apply(events.TextArrived(first_s + place * step_s, number, tokens=counts and counts[place], **content))
    duel.apply(events.RunEnded(first_s + len(chunks) * step_s, number, "ok", stop, Usage(**usage)))
    return duel.runs[-1]


def found(duel, code):
    return [finding for finding in findings(duel) if finding.code == code]


@pytest.mark.parametrize(
    ("chunks", "keys", "rate"),
    [
        (STREAMED, {}, 50),
        (STREAMED, {"output_tokens": 9}, 50),
        (STREAMED, {"output_tokens": 19, "counts": range(11, 17)}, 50),
        (STREAMED, {"output_tokens": 19}, None),
        (WHOLE, {"output_tokens": 19}, None),
        ([*["word "] * 30, *WHOLE], {"output_tokens": 49}, None),
        ([*["word "] * 30, *WHOLE], {}, None),
        ([*WHOLE, replace(WHOLE[0], index=1)], {}, None),
    ],
)
def test_a_call_has_a_ttft_and_a_rate_only_of_tokens_that_were_seen_to_come(chunks, keys, rate):
    run = reply(MadeUp(), chunks, **keys)
    assert (metrics.ttft_ms(run), metrics.decode_tps(run)) == (pytest.approx(100), rate and pytest.approx(rate))


def test_the_wait_for_a_call_is_neither_a_prefill_nor_a_stall():
    assert metrics.prefill_tps(reply(MadeUp(), WHOLE, prompt_tokens=900, cached_tokens=0)) is None
    assert len(reply(MadeUp(), ["One", " moment", *WHOLE]).stream.gaps_s) == 1


NAME_THEN_ALL = [CallPiece(0, "forecast"), CallPiece(0, arguments='{"town":"Oslo"}')]


@pytest.mark.parametrize(
    ("a", "b", "b_step_s", "fair"),
    [
        (STREAMED, STREAMED, 0.02, True),
        (WHOLE, WHOLE, 0.02, True),
        (WHOLE, NAME_THEN_ALL, 0.0001, True),
        (["Well", *STREAMED], ["Well", *WHOLE], 0.02, True),
        (STREAMED, WHOLE, 0.02, False),
        (STREAMED, NAME_THEN_ALL, 0.0001, False),
        (NAME_THEN_ALL, WHOLE, 0.02, False),
        (["No", " rain"], STREAMED, 0.02, False),
        (WHOLE, [CallPiece(0, "forecast", '{"town": "Oslo, in Norway"}')], 0.02, False),
    ],
)
def test_ttft_has_a_winner_only_where_both_sides_held_back_the_same(a, b, b_step_s, fair):
    duel = MadeUp()
    for number in range(1, 7):
        reply(duel, a, "a", number, 0.1 + number / 1000)
        reply(duel, b, "b", number, 0.4, b_step_s)
    judged = verdict(duel, TTFT)
    expected = ("a", None, ()) if fair else ("undecided", Unfair.HELD_CALL, ("b",))
    assert (judged.outcome, judged.cause, judged.culprits) == expected


@pytest.mark.parametrize(
    ("name", "arguments", "same"),
    [("f", '{ "b":2,"a":"\\u00e9" }', True), ("g", '{"a": "é", "b": 2}', False), ("f", '{"a": "é", "b": 3}', False)],
)
def test_calls_are_compared_by_name_and_parsed_arguments(name, arguments, same):
    duel = MadeUp()
    reply(duel, ["Wait.\n", CallPiece(0, "f", '{"a": "é", "b": 2.0}', "1")])
    reply(duel, ["Wait.", CallPiece(3, name, arguments, "2")], "b")
    assert (agreement.first_divergence(duel) is None) == same


def test_calls_that_stream_side_by_side_are_joined_apart():
    pieces = [piece for each in STREAMED for piece in (each, replace(each, index=1))]
    assert reply(MadeUp(), pieces).calls == (ToolCall("forecast", '{"town": "Oslo"}', "id-1"),) * 2


def test_a_conversation_keeps_a_call_and_a_broken_one_as_text():
    duel, conversation = MadeUp(), Conversation()
    reply(duel, STREAMED)
    reply(duel, STREAMED[:2], "b")
    conversation.add(duel)
    assert conversation.turn == 1
    assert conversation.history["a"][-1].tool_calls == (ToolCall("forecast", '{"town": "Oslo"}', "id-1"),)
    assert conversation.history["b"][-1] == Message("assistant", 'tool call: forecast {"town')


def flaws(arguments="{}", schema=SCHEMA, name="forecast", hit_limit=False):
    return [fault.flaw for fault in faults([ToolCall(name, arguments)], "", {"forecast": schema}, hit_limit)]


@pytest.mark.parametrize(
    ("keys", "flaw"),
    [
        ({"arguments": '{"town": "Oslo"}', "hit_limit": True}, None),
        ({"arguments": "", "schema": None}, None),
        ({"arguments": '{"town": "\\ud800"}'}, None),
        ({"arguments": '{"town": 3}'}, Flaw.BREAKS_SCHEMA),
        ({"schema": {"$ref": "#/$defs/t", "$defs": {"t": SCHEMA}}}, Flaw.BREAKS_SCHEMA),
        ({"arguments": '{"t": "1"}', "schema": {"properties": {"t": {"pattern": r"^\p{L}"}}}}, Flaw.BREAKS_SCHEMA),
        ({"name": "weather"}, Flaw.NOT_OFFERED),
        *(({"arguments": text}, Flaw.NOT_JSON) for text in ('{"town": "Os', "[1]", '{"town": NaN}', "[" * 99_999)),
        ({"arguments": '{"town": "Os', "hit_limit": True}, Flaw.TRUNCATED),
        ({"arguments": "", "name": "fore", "hit_limit": True}, Flaw.TRUNCATED),
        *(
            ({"schema": schema}, Flaw.UNCHECKED)
            for schema in ({"type": "dict"}, {"required": "town"}, {"$ref": "#"}, {"$ref": "#/no"}, ["town"], "town")
        ),
    ],
    ids=lambda value: str(value)[:60],
)
def test_each_flaw_of_a_call(keys, flaw):
    assert flaws(**keys) == [flaw] * bool(flaw)


def test_a_remote_schema_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert flaws(schema={"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/s"}) == [Flaw.UNCHECKED]
        with pytest.raises(BlockingIOError):
            server.accept()


SLOW, LONG = "^(a|aa)+$", "a" * 80 + "!"
FORKS = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"additionalProperties": {"pattern": SLOW}},
        {"additionalProperties": {"$schema": "http://json-schema.org/draft-07/schema#", "pattern": SLOW}},
        {"additionalProperties": {"pattern": "((a{9999}){9999}){9999}"}},
        {"patternProperties": {SLOW: {}}, "additionalProperties": False},
        {"$ref": "#/$defs/d0", "$defs": FORKS},
    ],
)
def test_a_schema_that_would_take_for_ever_is_left_unchecked(schema):
    assert flaws(json.dumps({LONG: LONG}), schema) == [Flaw.UNCHECKED]


BARE = '{"name": "forecast", "arguments": {"town": "Oslo"}}'


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        f"```json\n{BARE}\n```",
        f"Let me look. <tool_call>\n{BARE}\n</tool_call>",
        f"[TOOL_CALLS] [{BARE}]",
        '[TOOL_CALLS]forecast[ARGS]{"town": "Oslo"}',
        f"<|python_tag|>{BARE}",
        f"<|tool_call|>[{BARE}]",
        "<tool_call>\n<function=forecast>\n<parameter=town>Oslo</parameter>",
        "<tool_call>forecast\n<arg_key>town</arg_key>",
        '<function=forecast>{"town": "Oslo"}</function>',
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>forecast",
        "<|channel|>commentary to=functions.forecast <|message|>{}",
        '[forecast(town="Oslo")]',
    ],
)
def test_a_call_left_as_text_is_seen_only_where_tools_were_offered(text):
    assert [fault.flaw for fault in faults((), text, {"forecast": None}, False)] == [Flaw.LEFT_AS_TEXT]
    assert not list(faults((), text, {}, False))


@pytest.mark.parametrize(
    "text",
    [
        "I could call forecast(town) for that.",
        "<tool_call> tags hold a call, and [TOOL_CALLS] starts one.",
        f"A call is written as <tool_call>{BARE}</tool_call> by Qwen.",
        f"Like this:\n```\n<tool_call>\n{BARE}\n</tool_call>\n```",
        f"`<tool_call>{BARE}`",
        f"For example:\n{BARE}",
        '{"name": "Ada", "parameters": {}}',
    ],
)
def test_talk_of_a_call_is_no_call(text):
    assert not list(faults((), text, {"forecast": None}, False))


def test_tools_may_be_given_as_a_setting_in_any_apis_shape():
    tools = [{"function": {"name": "a", "parameters": SCHEMA}}, {"name": "b", "input_schema": SCHEMA}]
    assert offered_tools(Prompt(), {"tools": tools}) == {"a": SCHEMA, "b": SCHEMA}
    assert offered_tools(Prompt(), {"tools": 3}) == {}


def test_fail_on_says_when_no_call_could_be_checked():
    duel, plain, asked = MadeUp(), MadeUp(), ["bad_tool_call"]
    plain.round_at(1, 50, 50)
    for side in "ab":
        reply(duel, WHOLE, side)
    assert list(conditions_unchecked(plain, asked)) == asked
    assert not conditions_unchecked(duel, asked) and not conditions_held(duel, asked)
    reply(duel, STREAMED[:3], "b", 2, stop="length", output_tokens=256)
    assert "max_tokens=256" in conditions_held(duel, asked)["bad_tool_call"]


@pytest.mark.parametrize("report", [json_report, csv_report, markdown_report, html_report])
@pytest.mark.parametrize(
    "chunk",
    [
        CallPiece(0, "Secret", "{}"),
        CallPiece(0, "forecast", '{"town": ["Secret"]}'),
        CallPiece(0, "forecast", "Secret"),
        '<tool_call>{"name": "Secret"}',
    ],
)
def test_reports_quote_a_call_unless_they_are_private(report, chunk):
    duel = MadeUp()
    reply(duel, WHOLE)
    reply(duel, [chunk], "b")
    assert [finding.side for finding in found(duel, "bad_tool_call")] == ["b"]
    assert "Secret" in str(report(duel)) and "Oslo" in str(report(duel))
    duel.private = True
    assert not [word for word in ("Secret", "Oslo", "forecast", "town") if word in str(report(duel))]


def test_the_json_gives_arguments_as_they_were_written():
    duel = MadeUp()
    reply(duel, WHOLE)
    calls = json.loads(json_report(duel))["runs"][0]["tool_calls"]
    assert calls == [{"name": "forecast", "arguments": '{"town":"Oslo"}'}]


def split(text, cuts):
    return [piece for start, end in pairwise([0, *sorted(cuts), None]) if (piece := text[start:end])]


CUTS = st.lists(st.integers(0, 50), max_size=12) | st.just(range(50))


@given(cuts=CUTS)
def test_a_key_is_masked_in_calls_that_stream_side_by_side(cuts):
    KEYS.add(["sesame"])
    masker = KeyStream(KEYS.unmistakable)
    pieces = [CallPiece(index, arguments=text) for text in split('{"k": "sesame", "s": 1}', cuts) for index in (0, 1)]
    sent = [events.TextArrived(t, 1, calls=(piece,)) for t, piece in enumerate(pieces)]
    passed = [each for chunk in sent for each in masker.pass_on(chunk)] + masker.release()
    assert [chunk.t for chunk in passed] == [chunk.t for chunk in sent]
    for index in (0, 1):
        assert "".join(chunk.calls[0].arguments for chunk in passed[index::2]) == '{"k": "******", "s": 1}'


@given(cuts=CUTS)
@pytest.mark.parametrize(
    ("written", "reasoning", "text"),
    [
        ("\n<think>\nHm.\n</think>\n\nYes, </think>.", "Hm.\n", "Yes, </think>."),
        ("<think>Hm, and then", "Hm, and then", ""),
        ("<think>\n\n</think>\n\nYes.", "", "Yes."),
        ("Hm.\n</think>\n\nYes.", "Hm.\n", "Yes."),
        ("Hm. </think>\n\nYes.", "Hm. ", "Yes."),
        ("Hm.</think>Yes.", "Hm.", "Yes."),
        *(
            (talk, "", talk)
            for talk in (
                "Use <think>a</think>b.",
                "End with </think> there.",
                "`</think>`",
                "```\n</think>\n```",
                "<thin",
            )
        ),
    ],
)
def test_thinking_between_tags_is_reasoning_however_it_is_split(written, reasoning, text, cuts):
    run = reply(MadeUp(), chunks := split(written, cuts))
    assert (run.reasoning, run.text) == (reasoning, text)
    assert (run.stream.chunks, run.stream.first_t, run.transcript.chunks()) == (len(chunks), 0.1, chunks)


@pytest.mark.parametrize(
    ("api", "setting", "thought", "ignored"),
    [("chat", False, "Hm.", 1), ("chat", True, "Hm.", 0), ("chat", False, "\n", 0), ("completions", False, "Hm.", 0)],
)
def test_reasoning_against_the_setting_is_reported_but_raw_text_stays(api, setting, thought, ignored):
    duel = MadeUp()
    duel.started.settings["a"]["reasoning"] = setting
    duel.apply(events.BackendSeen(0, "a", replace(duel.backends["a"], api=api)))
    run = reply(duel, ["<think>", thought, "</think>", "Yes."])
    assert len(found(duel, "setting_ignored")) == ignored
    assert run.text.startswith("<think>") == (api == "completions")


@pytest.mark.parametrize(("nullable", "found"), [(True, []), (False, [Flaw.BREAKS_SCHEMA])])
def test_a_nullable_argument_may_be_null(nullable, found):
    assert flaws('{"n": null}', {"properties": {"n": {"type": "integer", "nullable": nullable}}}) == found
