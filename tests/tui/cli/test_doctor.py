import json

from tests.support.commands import write_config
from tests.support.driving import llmduel


def checks(*arguments, status=0):
    done = llmduel("doctor", *arguments, "--json", "-")
    assert done.returncode == status, done.stderr
    return {(check["of"].split()[0], check["subject"]): check for check in json.loads(done.stdout)["checks"]}


def test_each_side_gets_its_window_and_tokenizer_and_no_model_is_loaded(serve):
    a, b = serve(models=("x", "y"), loaded=False), serve("openai")
    found = checks(a, b)
    assert (found["A", "model"]["found"], "also has y" in found["A", "model"]["advice"]) == ("x, not loaded", True)
    assert found["A", "tokenizer"]["found"] == "prompts are counted with the model's vocabulary"
    assert (found["B", "window"]["ok"], found["B", "tokenizer"]["ok"]) == (False, False)
    assert "--tokenizer" in found["B", "tokenizer"]["advice"]
    assert (a.loaded, a.exchanges, b.exchanges) == (False, [], [])


def test_a_side_that_cannot_be_used_says_why_and_exits_3(serve, dead_url):
    found = checks(dead_url, serve("llama.cpp", key="sesame-1"), status=3)
    assert "nothing is listening" in found["A", "server"]["found"]
    assert "--api-key" in found["B", "server"]["advice"]


def test_with_no_side_it_looks_at_the_ports(serve, dead_url):
    server, dead_port = serve("llama.cpp", models=("[/ \x1b[31m",), context_length=8192), dead_url.rpartition(":")[2]
    shown = llmduel("doctor", "--ports", f"{server.port},{dead_port}").stdout
    assert all(text in shown for text in ("This machine", server.url, "8,192 tokens", "[/ ␛[31m", "tokenize route"))
    assert "no server answers" in llmduel("doctor", "--ports", dead_port).stdout


def test_a_server_of_llmduels_own_is_started_for_the_check():
    write_config()
    assert "resident" in checks("mine", "--trust")["A", "memory"]["found"]


def test_good_and_bad_rows_differ_in_a_pipe_that_has_no_ticks(serve, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    rows = [line.split()[:2] for line in llmduel("doctor", serve("openai")).stdout.splitlines()]
    assert ["ok", "server"] in rows
    assert ["!!", "tokenizer"] in rows


def test_a_capture_overwrites_no_input_and_needs_a_folder(serve, tmp_path):
    tokenizer = tmp_path / "tokenizer.json"
    tokenizer.write_text("{}")
    refused = llmduel("doctor", serve(), "--tokenizer", tokenizer, "--capture", tokenizer)
    nowhere = llmduel("doctor", serve(), "--capture", tmp_path / "absent/capture.json")
    assert (refused.returncode, nowhere.returncode, tokenizer.read_text()) == (2, 2, "{}")
    assert "--capture would overwrite the tokenizer" in refused.stderr
    assert "folder that exists" in nowhere.stderr
