import json

import pytest

from backends.model.errors import UsageError
from backends.prompts.files import read_prompt_file
from backends.prompts.text import compose
from backends.prompts.workloads import find_workload
from tests.support.driving import as_prompt

TEXT = "Première ligne\n\n  second line 你好"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "Hi"}]}]


@pytest.fixture
def read(tmp_path):
    def from_content(content, name="prompt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompt_file(name)

    return from_content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_file_from_any_editor_reads_like_a_clean_one(read, encoding, line_end):
    assert read((TEXT + " \n\n").replace("\n", line_end).encode(encoding)) == as_prompt(TEXT)


@pytest.mark.parametrize("document", [CHAT, {"model": "m", "messages": CHAT}])
def test_messages_come_from_an_array_or_a_request_body(read, document):
    messages = read(json.dumps(document).encode("utf-16")).messages
    assert [(each.role, each.content) for each in messages] == [("system", "Be brief."), ("user", "Hi")]


@pytest.mark.parametrize("text", ["[1, 2]", '{"a": [{"role": 1}]}', "[note] Hi", "42"])
def test_other_json_is_a_prompt_as_it_stands(read, text):
    assert read(text) == as_prompt(text)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b" \r\n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not UTF-8 text: see line 1"),
        (b"SQLite format 3\0", "not a text file"),
        ("Hi".encode("utf-16")[:-1], "not UTF-16-LE text"),
        ("ok\ncafé".encode("cp1252"), "not UTF-8 text: see line 2"),
        (b"\xef\xbb\xbfok\n\xe9a", "not UTF-8 text: see line 2"),
        (b'[{"role": "user", "content": "Hi"},]', "looks like chat messages"),
        (b'[{"role": "user"}]', "Message 1 of prompt needs"),
        (b"x" * (2**20 + 1), "over 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_a_prompt_names_the_cause(read, content, words, monkeypatch):
    monkeypatch.setattr("backends.prompts.text.MAX_FILE_BYTES", 2**20)
    with pytest.raises(UsageError, match=words):
        read(content)


def test_a_json_file_of_messages_with_a_comment_is_not_sent_as_text(read):
    with pytest.raises(UsageError, match="looks like chat messages"):
        read("// saved\n" + json.dumps(CHAT), "chat.json")


def test_typed_text_follows_the_file_and_a_system_text_replaces_its_own():
    from_file = as_prompt([("system", "Old."), ("user", "A diary.")])
    assert compose(from_file, "Who?", "New.") == as_prompt([("system", "New."), ("user", "A diary.\n\nWho?")])


def test_a_workload_that_is_no_file_is_told_the_names():
    with pytest.raises(UsageError, match=r"Cannot read chta.*Give chat, document"):
        find_workload("chta", None)


@pytest.mark.parametrize(
    ("message", "keys", "cause"),
    [
        ({"content": [{"type": "tool_result", "content": "x"}] * 20_001}, {}, "20,001 messages"),
        ({"content": "Hi"}, {"functions": [{"name": "f"}] * 1001}, "1,001 tools"),
        ({"content": "Hi", "images": ["./cat.png"]}, {}, "path in place of an image"),
        ({"content": "Hi", "images": ["C:\\cat"]}, {}, "path in place of an image"),
    ],
)
def test_a_request_that_cannot_be_sent_as_it_is_names_the_cause(tmp_path, message, keys, cause):
    path = tmp_path / "request.json"
    path.write_text(json.dumps({"messages": [{"role": "user", **message}], **keys}))
    with pytest.raises(UsageError, match=cause):
        read_prompt_file(str(path))
