"""Data sets are read by their shape, and any text that is left out is named."""

import gzip
import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from backends.model.errors import UsageError
from backends.prompts import files
from backends.prompts.files import read_prompt_file, read_prompt_list
from tests.backends.prompts.test_formats import ANSWERED, TALK, chat, lines, listed, saved, single, turns_of

ASK, PASSAGE = "Which way?", "The lane bends left."
CHOICES = f"{ASK}\n\nA. Left\nB. Right\nC. Back"
WAYS = ["Left", "Right", "Back"]


def unsent(notes):
    """The keys that the note on unsent text names."""
    named = notes.partition("whose text is not sent: ")[2].partition('". ')[0]
    return named.replace('"', "").split(", ") if named else []


def asked(*texts):
    return [[("user", text)] for text in texts]


@pytest.mark.parametrize(
    ("record", "text", "left_out"),
    [
        ({"id": "t1", "prompt": ASK, "test": "assert 1", "level": 3}, ASK, ["id", "test"]),
        ({"prompt": ASK, "context": PASSAGE}, f"{ASK}\n\n{PASSAGE}", []),
        ({"prompt": f"{PASSAGE} {ASK}", "instruction": ASK, "input": PASSAGE}, f"{PASSAGE} {ASK}", []),
        ({"instruction": "Be exact.", "question": ASK}, f"Be exact.\n\n{ASK}", []),
        ({"instruction": "Add", "input": {"a": 1}}, 'Add\n\n{"a":1}', []),
        ({"Question": ASK, "Text": PASSAGE, "Answer": "Left"}, f"{ASK}\n\n{PASSAGE}", ["Answer"]),
        ({"question": ASK, "text": f"Q: {ASK} A: Left"}, ASK, ["text"]),
        ({"question": ASK, "passage": PASSAGE, "query": "SELECT 1"}, f"{ASK}\n\n{PASSAGE}", ["query"]),
        ({"question": ASK, "contexts": [PASSAGE, "It ends."]}, f"{ASK}\n\n{PASSAGE}\n\nIt ends.", []),
        ({"question": ASK, "tests": [{"input": "1", "output": "2"}]}, ASK, ["tests"]),
        ({"prompt": "Write a tale.", "story": PASSAGE}, "Write a tale.", ["story"]),
        ({"input": "", "context": PASSAGE, "answers": ["A lane"]}, PASSAGE, ["answers"]),
        ({"inputs": ASK, "targets": "Left"}, ASK, ["targets"]),
        ({"problem_statement": ASK, "patch": "diff"}, ASK, ["patch"]),
        ({"user": ASK, "assistant": "Left"}, ASK, ["assistant"]),
        ({"role": "Guide", "prompt": ASK}, ASK, ["role"]),
        ({"role": "user", "text": ASK}, ASK, ["role"]),
        ({"question": ASK, "choices": WAYS, "answer": "A"}, CHOICES, ["answer"]),
        ({"question": ASK, "choices": {"text": WAYS, "label": list("ABC")}}, CHOICES, []),
        ({"prompt": ASK, "options": dict(zip("ABC", WAYS, strict=True))}, CHOICES, []),
        ({"question": ASK, **dict(zip("ABC", WAYS, strict=True))}, CHOICES, []),
        ({"question": {"stem": ASK, "choices": [{"label": "1", "text": "Up"}]}}, f"{ASK}\n\n1. Up", []),
        ({"prompt": ASK, "choices": [{"index": 0, "text": "Left"}]}, ASK, ["choices"]),
        ({"inputs": {"question": ASK}, "outputs": {"text": "Left"}}, ASK, ["outputs"]),
        ({"prompt": ASK, "chosen": "Left", "rejected": "Up"}, ASK, ["chosen", "rejected"]),
        ({"prompt": ASK, "chosen": chat([("assistant", "Left")])}, ASK, ["chosen"]),
        ({"input": chat([("user", ASK)]), "ideal": "Left"}, ASK, ["ideal"]),
        ({"turns": chat([("user", ASK), ("user", "Why?")])}, ASK, []),
        ({"question": ASK, "tools": ["map"]}, ASK, ["tools"]),
    ],
)
def test_a_question_is_sent_with_what_it_needs_and_the_rest_is_named(record, text, left_out):
    prompts, notes = listed("set.jsonl", lines(record, record))
    assert (prompts, unsent(notes)) == (asked(text, text), left_out)


@pytest.mark.parametrize(
    "document",
    [
        [{"instruction": "Spell", "instances": [{"input": "oak", "output": "o-a-k"}, {"input": "elm"}]}],
        {
            "Definition": ["Spell"],
            "Examples": [{"input": "ash", "output": "a-s-h"}],
            "Instances": [{"input": "oak"}, {"input": "elm"}],
        },
        {"task_prefix": "Spell", "examples": [{"input": "oak"}, {"input": "elm"}]},
        {"instruction": "Spell", "prompts": ["oak", "elm"]},
        {"data": [{"paragraphs": [{"context": tree, "qas": [{"question": "Spell"}]} for tree in ("oak", "elm")]}]},
        [{"text": tree, "questions": ["Spell"]} for tree in ("oak", "elm")],
        {
            "features": [{"name": "text"}],
            "rows": [{"row": {"query": "Spell", "input": tree}} for tree in ("oak", "elm")],
        },
        {"train": [{"prompt": "Spell\n\noak"}], "test": [{"prompt": "Spell\n\nelm"}]},
        {"k1": {"QUESTION": "Spell", "CONTEXTS": ["oak"]}, "k2": {"QUESTION": "Spell", "CONTEXTS": ["elm"]}},
        {"instruction": ["Spell", "Spell"], "input": ["oak", "elm"]},
        {"instruction": {"0": "Spell", "1": "Spell"}, "input": {"0": "oak", "1": "elm"}},
        {"columns": ["instruction", "input"], "data": [["Spell", "oak"], ["Spell", "elm"]]},
    ],
)
def test_nested_records_share_what_stands_around_them(document):
    assert listed("set.json", document)[0] == asked("Spell\n\noak", "Spell\n\nelm")


def test_unsent_text_is_named_by_its_path_and_only_in_a_notes_detail():
    record = {"name": "trees", "instruction": "Spell", "instances": [{"input": "oak", "output": "o-a-k"}]}
    notes = []
    read_prompt_list(saved("set.jsonl", lines(record)), notes.append)
    assert notes[-1].detail == '"name", "instances.output".'
    assert not any("instances" in note.summary for note in notes)


def tree(turns):
    (role, text), *later = turns
    replies = [tree(later), {"role": "assistant", "text": "Other"}] if later else []
    return {"role": role.replace("user", "prompter"), "text": text, "replies": replies}


SAID = [text for _, text in ANSWERED[1:]]
PAIRS = [SAID[:2], SAID[2:]]


@pytest.mark.parametrize(
    "record",
    [
        {"prompt": SAID[0], "chosen": chat(ANSWERED[1:]), "rejected": chat(ANSWERED[1:3])},
        {"trajectory": [{"speaker": role.upper(), "utterance": text} for role, text in ANSWERED[1:]]},
        {"messages": [{"role": role, "content": [{"type": "text", "value": text}]} for role, text in TALK[1:]]},
        {"messages": [{"role": role.replace("user", "human"), "content": text} for role, text in TALK[1:]]},
        {"messages": json.dumps(chat(ANSWERED[1:]))},
        {"messages": chat(TALK[1:])},
        {"contents": [{"role": role.replace("assistant", "model"), "parts": [{"text": t}]} for role, t in TALK[1:]]},
        {"conversation": [{"human": question, "assistant": answer} for question, answer in PAIRS]},
        {"conversation": [{"input": question, "output": answer} for question, answer in PAIRS]},
        {"id": "7", "data": SAID},
        {"turns": [{"user": question, "bot": answer} for question, answer in PAIRS]},
        {"messages": [{"type": role, "data": {"content": text}} for role, text in ANSWERED[1:]]},
        {"messages": [{"type": role, "content": text} for role, text in [("info", "Signed in"), *ANSWERED[1:]]]},
        {"events": [{"type": "start"}, *({"type": "turn", "message": turn} for turn in chat(ANSWERED[1:]))]},
        {"chat": "".join(f"USER: {question}\n\n\nASSISTANT: {said} <|endoftext|>\n\n\n" for question, said in PAIRS)},
        {"chosen": "".join(f"\n\nHuman: {question}\n\nAssistant: {answer}" for question, answer in PAIRS)},
        {"question": SAID[2], "chat_history": chat(TALK[1:3])},
        {"question": [chat(TALK[1:]), chat([("user", "Later?")])]},
        {"prompt": tree(ANSWERED[1:])},
        {"input": {"messages": chat(TALK[1:])}, "preferred_output": chat(ANSWERED[-1:])},
    ],
)
def test_a_conversation_is_found_under_any_key_in_any_spelling(record):
    record = record | {"system_prompt": "Be brief."}
    assert listed("set.jsonl", lines(record, record))[0] == [TALK, TALK]


@pytest.mark.parametrize("packed", [dict, json.dumps])
def test_a_logged_request_keeps_its_options_and_its_reply_is_named(packed):
    request = {"model": "m", "messages": chat(TALK), "temperature": 0.5}
    record = {"request": packed(request), "response": {"text": "Yes."}}
    notes = []
    prompts = read_prompt_list(saved("log.jsonl", lines(record, record)), notes.append)
    assert [(turns_of(prompt), prompt.options) for prompt in prompts] == [(TALK, {"temperature": 0.5})] * 2
    assert notes[-1].detail == '"response".'


def test_a_label_beside_a_requests_messages_is_not_taken_for_part_of_the_prompt():
    notes = []
    record = {"messages": chat(TALK), "answer": "Yes.", "passage": PASSAGE}
    prompt, _ = read_prompt_list(saved("set.jsonl", lines(record, record)), notes.append)
    assert (prompt.extra, [note.detail for note in notes]) == ({"passage": PASSAGE}, ['"answer".', '"passage".'])


SCHEMA = {
    "type": "object",
    "properties": {"at": {"type": "array"}, "km": {"type": "number"}},
    "required": ["at"],
}
IN_PYTHON = {"at": {"type": "List[str]"}, "km": {"type": "float, optional"}}
MAP = {"name": "map", "parameters": SCHEMA}


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "function", "function": MAP}]},
        {"tools": json.dumps([MAP | {"parameters": IN_PYTHON}])},
        {"functions": [json.dumps(MAP)]},
        {"function": MAP | {"parameters": {"type": "dict", "properties": IN_PYTHON, "required": ["at"]}}},
        {"tools": [{"functionDeclarations": [MAP]}]},
    ],
)
def test_tools_become_a_json_schema_wherever_they_stand(fields):
    in_each, above_all = [{"query": ASK} | fields], {"prompts": [ASK]} | fields
    for document in (in_each, above_all):
        (prompt,) = read_prompt_list(saved("set.json", document))
        assert [(tool.name, tool.parameters) for tool in prompt.tools] == [("map", SCHEMA)]


def test_a_blank_prompt_or_a_closing_fence_is_not_sent():
    prompts, notes = listed("t.csv", f"```csv\nprompt,text\n{ASK},Left\n,Right\n```\n")
    assert (prompts, unsent(notes), "1 record with no prompt" in notes) == (asked(ASK), ["text"], True)


def test_a_table_is_read_by_the_same_rules():
    prompts, notes = listed("t.csv", f"Question_Text,A,B,C,Answer,,Answer\n{ASK},Left,Right,Back,A,x,y\n")
    assert (prompts, unsent(notes)) == (asked(CHOICES), ["answer", "column 6", "column 7"])


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("t.jsonl", lines({"prompt": "Hi"}, {"frage": "Wo?", "nr": 1}), 'Line 2 of t.jsonl .* keys are "frage", "nr"'),
        ("t.json", {"version": 1, "entries": [{"frage": "Wo?"}]}, 'keys are "version", "entries"'),
        ("t.json", [{"prompt": "", "frage": "Wo?"}], 'its text is under "frage"'),
        ("t.json", [{"conversations": [{"from": "Ada", "value": "Hi"}]}], 'does not know: "Ada"'),
        ("t.csv", "nr,frage\n1,Wo?\n2,Wie?", 'first row has "nr", "frage"'),
        ("t.json", {"context": "x" * 60, "questions": ["a", "b"]}, "more than 100 characters"),
        ("t.jsonl.gz", "{}", "cut short or not a gzip file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_says_what_was_seen(name, content, words, monkeypatch):
    monkeypatch.setattr(files, "MAX_WORKLOAD_CHARS", 100)
    with pytest.raises(UsageError, match=words):
        listed(name, content)


@pytest.mark.parametrize(("name", "text"), [("a.jsonl.gz", lines({"prompt": ASK})), ("a.CSV.GZ", f"prompt\r\n{ASK}")])
def test_a_gzipped_file_reads_like_the_file_inside_it(name, text):
    Path(name).write_bytes(gzip.compress(text.encode("utf-8-sig")))
    assert [turns_of(prompt) for prompt in read_prompt_list(name)] == asked(ASK)


def test_a_gzipped_file_that_is_cut_off_or_unpacks_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("backends.prompts.text.MAX_FILE_BYTES", 2**20)
    packed = gzip.compress(b"x" * 2**21)
    for data, words in ((packed, "over 1 MiB"), (packed[:200], "cut short or not a gzip file")):
        Path("a.txt.gz").write_bytes(data)
        with pytest.raises(UsageError, match=words):
            read_prompt_file("a.txt.gz")


def test_a_data_set_as_a_prompt_file_is_still_one_text():
    text = json.dumps({"context": PASSAGE, "questions": [ASK, "Why?"]})
    turns, notes = single("set.json", text)
    assert (turns, "--workload set.json" in notes) == ([("user", text)], True)


ROW_KEYS = "prompt instruction question text context passage choices a b c system instances data answer note history"
ALL_KEYS = (
    f"{ROW_KEYS} input messages conversations role from value content parts type tools function parameters name "
    "message replies turns model tool_calls call_id uuid parentUuid sessionId columns options images"
)


def documents(keys, texts):
    def containers(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys.split()), inner, max_size=5)

    return st.recursive(texts | st.sampled_from([None, 1]), containers, max_leaves=14)


QUICK = settings(max_examples=200, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@QUICK
@given(documents(ALL_KEYS, st.sampled_from(["", "Hi", "user", "assistant", "tool", "function_call", "[1]", "{}"])))
def test_any_json_gives_prompts_or_a_refusal(document):
    try:
        prompts = read_prompt_list(saved("any.json", json.dumps([document, document])))
    except UsageError as error:
        assert "any.json" in error.message
    else:
        assert all(prompt.messages for prompt in prompts)


@QUICK
@given(st.dictionaries(st.sampled_from(ROW_KEYS.split()), documents(ROW_KEYS, st.uuids().map(str)), max_size=5))
def test_each_text_of_a_row_is_sent_or_its_field_is_named(record):
    try:
        prompts, notes = listed("row.json", [{"query": ASK} | record])
    except UsageError:
        return
    named = {path.partition(".")[0] for path in unsent(notes)}
    for key, value in record.items():
        texts = [text for text in json.dumps(value).split('"') if len(text) == 36 and text.count("-") == 4]
        assert key in named or all(text in str(prompts) for text in texts)
