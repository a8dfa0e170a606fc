"""A log with one message to a line is read as its conversations."""

import pytest

from backends.prompts.files import read_prompt_file
from tests.backends.prompts.test_formats import ANSWERED, FOG, TALK, lines, listed, saved, single, turns_of


def entry(uuid, parent, role, content, reply="", **more):
    message = {"role": role, "content": content} | ({"id": reply} if reply else {})
    return {"type": role, "sessionId": "s", "uuid": uuid, "parentUuid": parent, "message": message, **more}


def call(name):
    return [{"type": "tool_use", "id": name, "name": name, "input": {"at": "sea"}}]


def result(name):
    return [{"type": "tool_result", "tool_use_id": name, "content": f"no {name}"}]


def test_an_agents_log_is_its_last_branch_in_whole_turns():
    log = [
        {"type": "summary", "summary": "Weather"},
        entry("1", None, "user", "Is it foggy?"),
        entry("2", "1", "assistant", [{"type": "text", "text": "Looking."}], "r1"),
        entry("3", "2", "assistant", call("fog"), "r1"),
        entry("4", "3", "assistant", call("rain"), "r1"),
        entry("5", "4", "user", result("rain")),
        entry("6", "3", "user", result("fog")),
        {"type": "system", "uuid": "7", "parentUuid": "6", "content": "A hook ran."},
        entry("8", "7", "assistant", "No.", "r2"),
        entry("9", "8", "user", "Rewound"),
        entry("10", "8", "user", "Sure?", sessionId="resumed"),
        entry("11", "10", "assistant", "Yes.", "r3"),
        entry("12", None, "user", "A sub-agent's task", isSidechain=True),
    ]
    notes = []
    prompt = read_prompt_file(saved("log.jsonl", lines(*log)), notes.append)
    middle = [("assistant", "Looking."), ("tool", "no rain"), ("tool", "no fog"), ("assistant", "No.")]
    assert turns_of(prompt) == [*FOG, *middle, ("user", "Sure?")]
    assert [each.name for each in prompt.messages[1].tool_calls] == ["fog", "rain"]
    said = " ".join(note.message for note in notes)
    for words in ("2 messages on other branches", "1 final answer", '"summary"', '"content"'):
        assert words in said


def test_a_log_of_responses_items_keeps_its_calls_and_not_its_echoes():
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Is it foggy?"}]},
        {"type": "user_message", "message": "Is it foggy?"},
        {"type": "reasoning", "summary": [], "encrypted_content": "AAAA"},
        {"type": "function_call", "call_id": "c1", "name": "fog", "arguments": '{"at":"sea"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "no"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "No."}]},
    ]
    prompt = read_prompt_file(saved("log.jsonl", lines(*({"type": "item", "payload": item} for item in items))))
    assert turns_of(prompt) == [*FOG, ("assistant", ""), ("tool", "no")]
    assert (prompt.messages[1].tool_calls[0].arguments, prompt.messages[2].tool_name) == ('{"at":"sea"}', "fog")


@pytest.mark.parametrize("text_key", ["text", "content"])
def test_rows_of_messages_are_grouped_by_their_conversation(text_key):
    rows = [{"conversation_id": chat, "role": role, text_key: text} for role, text in ANSWERED for chat in "12"]
    table = "\n".join("\t".join(cells) for cells in (rows[0], *(row.values() for row in rows)))
    assert listed("log.jsonl", lines(*rows))[0] == listed("log.json", rows)[0] == [TALK, TALK]
    assert listed("log.tsv", table)[0] == [TALK, TALK]
    assert "holds 2 prompts" in single("log.tsv", table)[1]


def test_rows_that_each_hold_one_question_are_no_conversation():
    row = {"id": 1, "message": {"role": "user", "content": "Is it foggy?"}}
    assert listed("set.jsonl", lines(row, row))[0] == [FOG, FOG]


def test_the_pieces_of_one_turn_keep_all_their_reasoning():
    pieces = [{"role": "assistant", "content": text, "thinking": f"Hm, {text}"} for text in ("No.", "Yes.")]
    messages = [{"role": "user", "content": "Is it foggy?"}, *pieces, {"role": "user", "content": "Which?"}]
    prompt = read_prompt_file(saved("log.jsonl", lines(*({"message": message} for message in messages))))
    assert (prompt.messages[1].content, prompt.messages[1].reasoning) == ("No.\nYes.", "Hm, No.\nHm, Yes.")
