import json
from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.config.plans import run_plan
from backends.model.errors import UsageError
from backends.prompts import files, records
from backends.prompts.files import read_prompt_file, read_prompt_list
from tui.cli.parser import parse_arguments

FOG = [("user", "Is it foggy?")]
TALK = [("system", "Be brief."), *FOG, ("assistant", "No."), ("user", "Et demain, à l'aube?")]
ANSWERED = [*TALK, ("assistant", "Yes.")]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}


def chat(turns):
    return [{"role": role, "content": text} for role, text in turns]


def parts(text):
    return [{"type": "text", "text": text}]


def tree(node, parent):
    """ANSWERED as nodes 0 to 4, and a later edit of node 3 that is not selected."""
    turns = [*zip(range(-1, 4), ANSWERED, strict=True), (2, ("user", "Edited away"))]
    return {str(key): node(*turn) | {"id": str(key), parent: str(above)} for key, (above, turn) in enumerate(turns)}


def chatgpt_node(role, text):
    return {"message": {"author": {"role": role}, "content": {"content_type": "text", "parts": [text]}}}


def plain_node(role, text):
    return {"role": role, "content": text}


def lm_studio_message(role, text):
    thought = {"type": "contentBlock", "style": {"type": "thinking"}, "content": parts("Hm")}
    body = {"content": parts(text)} if role == "user" else {"steps": [thought, {"content": parts(text)}]}
    return {"currentlySelected": 1, "versions": [{"role": role, "content": parts("Old")}, {"role": role, **body}]}


CLAUDE = tree(lambda role, text: {"sender": role.replace("user", "human"), "text": text}, "parent_message_uuid")
RECORDS = {
    "ShareGPT": {"id": 1, "conversations": [{"from": SPEAKERS[role], "value": text} for role, text in ANSWERED]},
    "conversations": {"model": "vicuna", "conversation": chat(ANSWERED)},
    "batch": {"custom_id": "1", "url": "/v1/chat/completions", "body": {"model": "m", "messages": chat(TALK)}},
    "ChatGPT": {"mapping": {"-1": {"message": None}} | tree(chatgpt_node, "parent"), "current_node": "4"},
    "Claude": {
        "chat_messages": [node | {"uuid": key} for key, node in CLAUDE.items()],
        "current_leaf_message_uuid": "4",
    },
    "Open WebUI": {"chat": {"history": {"currentId": "4", "messages": tree(plain_node, "parentId")}}},
    "llama.cpp": {"conv": {"currNode": "4"}, "messages": list(tree(plain_node, "parent").values())},
    "LM Studio": {"systemPrompt": "Be brief.", "messages": [lm_studio_message(*turn) for turn in ANSWERED[1:]]},
}


def saved(name, content, encoding="utf-8"):
    Path(name).write_bytes((content if isinstance(content, str) else json.dumps(content)).encode(encoding))
    return name


def lines(*entries):
    return "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in entries)


def turns_of(prompt):
    return [(message.role, message.content) for message in prompt.messages]


def listed(*file):
    notes = []
    prompts = read_prompt_list(saved(*file), notes.append)
    return [turns_of(prompt) for prompt in prompts], " ".join(f"{note.message} {note.advice}" for note in notes)


def single(*file):
    notes = []
    prompt = read_prompt_file(saved(*file), notes.append)
    return turns_of(prompt), " ".join(f"{note.message} {note.advice}" for note in notes)


@pytest.mark.parametrize("format", RECORDS)
def test_a_conversation_is_sent_up_to_its_last_question_however_it_is_saved(format):
    record = RECORDS[format]
    turns, notes = single("one.json", record)
    assert (turns, format in notes, "1 final answer" in notes) == (TALK, True, format != "batch")
    assert listed("array.json", json.dumps([record, record], indent=1), "utf-8-sig")[0] == [TALK, TALK]
    assert listed("lines", lines(record, record).replace("\n", "\r\n\r\n"), "utf-16")[0] == [TALK, TALK]


@pytest.mark.parametrize(
    ("record", "turns", "words"),
    [
        ({"question_id": 1, "turns": ["Is it foggy?", "And now?"]}, FOG, "2 follow-up turns"),
        ({"turns": [{"content": "Is it foggy?"}]}, FOG, "MT-bench"),
        ({"instruction": "Is it foggy?", "input": "", "output": "No.", "text": "### No."}, FOG, '"instruction"'),
        ({"instruction": "Sum", "input": "1 2", "images": ["a.png"]}, [("user", "Sum\n\n1 2")], "2 attachments"),
        ({"instruction": TALK[3][1], "system": "Be brief.", "history": [["Is it foggy?", "No."]]}, TALK, "2 prompts"),
        ({"messages": chat(ANSWERED)}, TALK, "2 final answers"),
        ({"model": "m", "messages": chat(ANSWERED)}, ANSWERED, ""),
    ],
)
def test_rows_of_data_sets(record, turns, words):
    prompts, notes = listed("set.jsonl", lines(record, record))
    assert (prompts, words in notes) == ([turns, turns], True)


def test_a_request_alone_keeps_the_answer_that_it_starts():
    assert single("one.json", chat(ANSWERED)) == (ANSWERED, "")
    assert listed("one.jsonl", lines(*chat(ANSWERED))) == ([ANSWERED], "")


def test_sharegpt_keeps_its_tools_calls_and_results():
    call = json.dumps({"name": "fog", "arguments": {"at": "sea"}})
    turns = [("human", "Is it foggy?"), ("function_call", call), ("observation", "no"), ("gpt", "No.")]
    tools = json.dumps([{"name": "fog", "description": "Looks.", "parameters": {"type": "object"}}])
    record = {"tools": tools, "conversations": [{"from": who, "value": text} for who, text in turns]}
    (prompt,) = read_prompt_list(saved("set.json", [record, {"conversations": []}]))
    _, asked, result = prompt.messages
    assert (prompt.tools[0].name, json.loads(asked.tool_calls[0].arguments)) == ("fog", {"at": "sea"})
    assert (result.role, result.content, result.tool_call_id) == ("tool", "no", asked.tool_calls[0].id)


def test_open_webui_keeps_images_and_leaves_out_reasoning():
    shown = [{"type": "image", "url": "data:image/png;base64,AAAA"}, {"type": "file", "url": "/files/1"}]
    nodes = {
        "a": {"role": "user", "content": "Look", "files": shown, "parentId": "c"},
        "b": {"role": "assistant", "content": '<details type="reasoning">Hm</details>\nFog.', "parentId": "a"},
        "c": {"role": "user", "content": "Sure?", "parentId": "b"},
    }
    prompt = read_prompt_file(saved("chat.json", [{"history": {"currentId": "c", "messages": nodes}}]))
    assert [message.content for message in prompt.messages] == ["Look", "Fog.", "Sure?"]
    assert [image.data for image in prompt.messages[0].images] == ["AAAA"]


TABLE = 'act,prompt,system\nBaker,"Plan, then:\n1. Say ""knead"".",Be brief.\nquestion,Is it foggy?,\n'


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("above", ["", "Prompts,,\n,,\n", "\nMy list\n", "sep=,\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_table_from_any_spreadsheet_reads_like_a_clean_one(delimiter, above, encoding):
    text = f"{above}{TABLE.replace('prompt', ' Prompt ')},,\n".replace(",", delimiter).replace("\n", "\r\n")
    first = [("system", "Be brief."), ("user", f'Plan{delimiter} then:\n1. Say "knead".')]
    assert listed("t.csv", text, encoding)[0] == [first, FOG]


def test_tables_of_one_column_or_under_another_name():
    assert listed("t.csv", 'Prompts\nOne, two\n"Three; four"')[0] == [[("user", "One, two")], [("user", "Three; four")]]
    assert listed("t.txt", "id\tprompt\n1\tIs it foggy?\n2\t")[0] == [FOG]
    assert listed("t.txt", "Question, please\nIs it foggy?") == ([[("user", "Question, please")], FOG], "")
    assert "no heading row" in listed("t.csv", "Hello, you\nIs it foggy?")[1]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.csv", "id,frage\n1,Hi\n2,Ho", "no heading row"),
        ("t.csv", "id,prompt\n1,Hi\n2,Hi, you", "Line 3 of t.csv has 3 cells"),
        ("t.csv", 'id,prompt\n1,"Hi\n2,Ho', "Line 2 of t.csv has a stray double quote"),
        ("t.csv", "prompt,Prompt\nHi,Ho", "more than one column"),
        ("t.json", [{"chat_messages": [{"text": "Hi"}]}], "Prompt 1 of t.json looks like a saved chat"),
        ("t.json", [{"url": "/v1/embeddings", "body": {"model": "m", "input": "Hi"}}], "not a request for a"),
        ("t.json", ["Hi"] * 4, "more than 3 prompts"),
        ("t.txt", "Hi\n" * 4, "more than 3 prompts"),
        ("t.json", chat(ANSWERED), "5 messages, and the limit is 4"),
        ("t.json", {"messages": chat(FOG), "tools": [{}] * 1001}, "1,001 tools"),
        ("t.json", {"messages": chat(FOG), "format": json.loads("[" * 64 + "]" * 64)}, "more than 64 levels"),
        ("t.json", "[" * 100_000 + "]" * 100_000, "more than 64 levels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_names_the_cause(name, content, words, monkeypatch):
    monkeypatch.setattr(files, "MAX_PROMPTS", 3)
    monkeypatch.setattr(records, "MAX_MESSAGES", 4)
    with pytest.raises(UsageError, match=words):
        listed(name, content)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.csv", TABLE.strip(), "--workload t.csv"),
        ("t.csv", "city,rain\nOslo,3", "sent as plain text"),
        ("my set.json", json.dumps([RECORDS["ShareGPT"]] * 2), "--workload 'my set.json'"),
        ("one.txt", json.dumps(RECORDS["ShareGPT"]), "holds 1 prompt"),
        ("t", '{"staff": [{"role": "user", "name": "Ada"}]}', "sent as plain text"),
        ("t", "[{'role': 'user', 'content': 'Hi'}]", "sent as plain text"),
    ],
)
def test_data_that_is_sent_as_one_text_gets_a_note(name, text, words):
    turns, notes = single(name, text)
    assert (turns, words in notes) == ([("user", text)], True)


def test_several_requests_are_no_prompt_file():
    with pytest.raises(UsageError, match=r"holds 2 prompts.*--workload r.jsonl"):
        single("r.jsonl", lines(*[{"messages": chat(FOG)}] * 2))


def test_json_under_a_title_is_not_sent_line_by_line_in_silence():
    assert "not valid JSON" in listed("r.txt", "Mine\n" + lines({"messages": chat(FOG)}))[1]


def test_a_workloads_notes_reach_its_plan():
    config = load_config(parse_arguments(["run", "--workload", saved("set.json", [RECORDS["ShareGPT"]])]), True)
    assert [notice.message for notice in run_plan(config).notices][:1] == [
        "set.json was read as ShareGPT conversations: 1 prompt."
    ]
