"""Through the real command."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from backends.prompts.builtin import CHAT_PROMPT
from backends.recordings.format import recordings_folder
from backends.system.files import config_folder, data_folder
from tests.support.driving import LLMDUEL, codes, llmduel, run_json
from tests.support.in_process import llmduel_here

RUN_KEYS = (
    "side round warmup status error text reasoning ttft_ms decode_tps prefill_tps total_ms output_tokens "
    "output_tokens_exact stop_reason prompt peak_rss_bytes peak_vram_bytes gpu_temp_max_c gpu_clock_min_mhz"
)
VERDICT_KEYS = "outcome ratio low high reason basis common_length starts"


def test_the_json_has_the_promised_shape(serve):
    a = serve(reasoning=("Hm.",), gap_s=0.02)
    report = run_json(a, serve("llama.cpp"), warmup=1)
    assert report["format"] == 1
    assert report["backends"]["a"].items() >= {"engine": "ollama", "version": "0.20.7", "context": 4096}.items()
    order = [(run["side"], run["round"], run["warmup"]) for run in report["runs"]]
    assert order == [("a", 0, True), ("b", 0, True), ("a", 1, False), ("b", 1, False)]
    run = report["runs"][2]
    assert run.keys() >= set(RUN_KEYS.split())
    assert (run["text"], run["reasoning"], run["output_tokens"], run["error"]) == ("One two three four", "Hm.", 5, None)
    assert run["prompt"].keys() >= {"state", "sent", "read", "cached", "exact"}
    assert report["verdicts"].keys() >= {"decode_tps", "ttft_ms", "prefill_tps", "total_ms"}
    assert report["verdicts"]["ttft_ms"].keys() == set(VERDICT_KEYS.split())
    assert a.runs[1].messages == [{"role": "user", "content": CHAT_PROMPT}]


def test_without_a_terminal_the_live_command_prints_the_table_and_records(serve):
    done = llmduel(serve(context_length=300), serve(), "--prompt-file", "-", "--rounds", 1, stdin="word " * 100)
    (recording,) = (data_folder() / "recordings").iterdir()
    assert done.returncode == 0
    assert "read 300 of the prompt's 517 tokens" in " ".join(done.stdout.split())
    for words in ("decode speed", "TRUNCATED", "OLLAMA_CONTEXT_LENGTH=1024", recording.name):
        assert words in done.stdout


def test_no_save_leaves_no_recording(serve):
    run_json(serve(), serve(), "--no-save")
    assert not recordings_folder().exists()


@pytest.mark.parametrize(("condition", "status"), [("truncated", 1), ("rejected_too_long", 0)])
def test_fail_on_exits_1_only_when_its_condition_holds(serve, condition, status):
    report = run_json(
        serve(context_length=300), serve(), "--prompt", "word " * 100, "--fail-on", condition, status=status
    )
    assert codes(report) >= {("truncated", "a")}


def test_a_failure_beats_a_condition_and_the_json_is_still_written(serve, dead_url):
    report = run_json(serve(), dead_url, "--fail-on", "undecided", status=3)
    assert [(run["status"], run["ttft_ms"] is None) for run in report["runs"]] == [("ok", False), ("error", True)]
    assert {key for key, value in report["backends"]["b"].items() if value is not None} == {"label"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_beats_a_failure_and_keeps_what_arrived(serve, dead_url, number):
    b = serve(hold_at=2, gap_s=0.2)
    command = [LLMDUEL, "run", dead_url, b.url, "--warmup", "0", "--json", "out.json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        assert b.holding.wait(60)
        process.send_signal(number)
    runs = json.loads(Path("out.json").read_text())["runs"]
    assert (process.returncode, [run["status"] for run in runs]) == (130, ["error", "cancelled"])
    assert runs[1]["text"].startswith("One")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--rounds", "0"], "--rounds cannot be '0'"),
        (["--set", "num_ctx"], "KEY=VALUE"),
        (["--set", "a:num_ctx=8k"], "whole number"),
        (["--fail-on", "trunc"], "one of truncated"),
        (["--mode", "both"], "alternating, parallel"),
        (["--prompt", " "], "prompt is empty"),
        (["--prompt-file", "absent.txt"], "Cannot read absent.txt"),
        (["--json", "no/folder.json"], "Cannot write"),
        (["--set", 'x="\\ud800"'], "not valid UTF-8"),
        (["--api", "b:soap"], "one of chat, generate, openai"),
        (["--threads", "4"], "run does not take --threads. Give a request setting as --set"),
        (["--max_tokens=4"], "run does not take --max_tokens. Did you mean --max-tokens?"),
        (["--over", "seed=1,2"], "That is a flag of `llmduel sweep`."),
        (["--output", "duel.html"], "Run `llmduel report --output ...` afterwards"),
        (["q4.gguf"], "q4.gguf is a model, and not a server."),
        (["third"], "'third' is neither an address nor the name of a backend"),
        (["ollama"] * 7, "up to 8 sides"),
    ],
)
def test_wrong_usage_exits_2_before_anything_is_sent(serve, arguments, words):
    server = serve()
    done = llmduel_here("run", server, server, "--json", "out.json", *arguments)
    assert (done.returncode, server.routes, Path("out.json").exists()) == (2, [], False)
    assert words in done.stderr


def test_an_unnamed_model_among_several_is_wrong_usage(serve):
    done = llmduel_here("run", serve(models=("x", "y")), serve())
    assert (done.returncode, recordings_folder().exists()) == (2, False)
    assert "x, y" in done.stderr


def test_no_servers_and_no_terminal_points_to_the_demo():
    done = llmduel_here()
    assert done.returncode == 2
    assert "llmduel demo" in done.stderr


def test_flags_beat_variables_which_beat_this_folder_which_beats_the_user(serve, monkeypatch):
    a, b = serve(models=("x", "y", "z"), key="sesame"), serve(models=("x", "y", "z"))
    config_folder().mkdir()
    (config_folder() / "llmduel.toml").write_text(
        f'system = "user"\nprompt = "user"\n[backends.mine]\nurl = "{a.url}"\nmodel = "x"\napi_key_env = "MY_KEY"\n'
        "set = { num_ctx = 1000, seed = 1, top_k = 1 }\n"
    )
    Path("llmduel.toml").write_text(f'a = "mine"\r\nb = "{b.url}#z"\r\nprompt = "folder"\r\n', encoding="utf-8-sig")
    monkeypatch.setenv("MY_KEY", "sesame")
    monkeypatch.setenv("LLMDUEL_SET", "seed=2 top_k=2")
    run_json("--model", "y", "--set", "b:top_k=4", "--set", "top_k=3", "--set", "b:think=on", "--max-tokens", 9)
    (to_a,), (to_b,) = a.runs, b.runs
    assert [message["content"] for message in to_a.messages] == ["user", "folder"]
    assert to_a.body["options"].items() >= {"num_ctx": 1000, "seed": 2, "top_k": 3, "num_predict": 9}.items()
    assert (to_a.body["model"], to_b.body["model"], to_b.body["options"]["top_k"]) == ("y", "z", 4)
    assert (to_a.body["think"], to_b.body["think"], "Authorization" in to_b.headers) == (False, True, False)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('[backends.x]\nurl = "h:1"\nmodle = "m"', "llmduel.toml has an unknown key, 'modle'. Did you mean model?"),
        ("a = ", "llmduel.toml is not valid TOML"),
        ("a = 1", "must be text"),
        ("rounds = 1.5", "rounds in llmduel.toml cannot be"),
        ('[backends.x]\nmodel = "m"', "needs either a url or a command"),
        ('b = "h:1"', "Side b is set, but a is not"),
    ],
)
def test_a_wrong_config_names_the_file_and_the_key(content, words):
    Path("llmduel.toml").write_text(content)
    done = llmduel_here("run")
    assert done.returncode == 2
    assert words in done.stderr


def test_a_servers_text_stays_text_in_the_table(serve):
    done = llmduel("run", serve(models=("[/bold]\x1b[2J",)), serve(failure=(500, b"[red]\x1b]0;x\x07")), "--rounds", 1)
    assert "[/bold]␛[2J" in done.stdout
    assert "[red]␛]0;x␇" in done.stdout
    assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.unforked
def test_a_users_own_folder_named_backends_is_never_imported(serve):
    Path("backends").mkdir()
    Path("backends/__init__.py").write_text("raise SystemExit")
    assert [run["prompt"]["state"] for run in run_json(serve(), serve())["runs"]] == ["intact", "intact"]
