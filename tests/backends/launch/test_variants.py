from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.config.sides import targets
from backends.launch.models import find_model
from backends.launch.variants import can_set, has_own, how_to_start, vary
from backends.model.errors import UsageError
from tui.cli.main import dispatch
from tui.cli.parser import parse_arguments
from tui.commands.tune import best_sweep

LLAMA, OLLAMA, RUNNING = "llama.cpp@9222", "ollama@0.20.7", "127.0.0.1:9"


def sides(*arguments):
    Path("m.gguf").write_bytes(b"GGUF" + bytes(64))
    parsed = parse_arguments(["run", *arguments, "--model", "m.gguf"])
    return targets(load_config(parsed, use_files=True), parsed.sides, lambda _: None)


def line(target):
    return how_to_start(target).replace(str(Path("m.gguf").absolute()), "M")


@pytest.mark.parametrize(
    ("typed", "recorded"),
    [
        (["--args", "-t 1"], "-t 1"),
        (["--args", "b:-t1"], "-t 1"),
        (["--args", "--mlock"], "--mlock"),
        (["--args=--mlock", "--args", "b:--threads=2"], "--mlock --threads 2"),
        (["--args", "--alias 'a b; $HOME'"], "--alias 'a b; $HOME'"),
    ],
)
def test_flags_may_begin_with_a_dash_and_go_to_the_sides_that_take_them(typed, recorded):
    a, b, _ = sides(OLLAMA, LLAMA, RUNNING, *typed).values()
    assert ("args" in a.managed.origin(), b.managed.origin()["args"]) == (False, recorded)


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        (["--args", "b:--host 0.0.0.0"], "--host would change where"),
        (["--args", "b:--port=1"], "--port would change where"),
        (["--env", "LLAMA_ARG_HOST=::"], "LLAMA_ARG_HOST would change where"),
        (["--env", "a:OLLAMA_HOST=0.0.0.0"], "OLLAMA_HOST would change where"),
        (["--env", "a:OLLAMA_MODELS=x"], "store of its own"),
        (["--args", "a:-t 1"], "Ollama takes no flags"),
        (["--args", "c:-t 1"], "C is already running"),
        (["--env", "c:X=1"], "C is already running"),
        (["--like", "c:a"], "C is already running"),
        (["--like", "b:b"], "copy itself"),
        (["--like", "b:a", "--like", "a:b"], "which itself copies"),
        (["--args", "--api-key 'sesame1"], "cannot be that"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(typed, says):
    with pytest.raises(UsageError) as refusal:
        sides(OLLAMA, LLAMA, RUNNING, *typed)
    assert says in refusal.value.message


def test_a_file_cannot_give_flags():
    Path("llmduel.toml").write_text('args = "-t 1"')
    with pytest.raises(UsageError, match="unknown key"):
        sides(LLAMA)


def test_keys_are_used_and_never_shown():
    target = sides(LLAMA, "--args", "--api-key=sesame1,sesame2 --poll 0", "--env", "HF_TOKEN=sesame3")["a"]
    assert target.api_key == "sesame1"
    assert target.managed.extras() == {"arg:--poll": "0"}
    assert "sesame" not in f"{target.managed.origin()} {how_to_start(target)}"


def test_a_varied_setting_beats_the_sides_own_and_leaves_that_side_as_it_was():
    own = sides(LLAMA, "--args", "--threads 8 --mlock -c 1024 -np 2")["a"]
    settings = {
        "threads": 2,
        "flash_attention": "0",
        "kv_cache": "Q8_0",
        "mmap": False,
        "slots": 4,
        "arg:--mlock": None,
    }
    varied = vary(own, settings)
    assert line(varied) == "llama-server -m M -c 2048 -np 4 -t 2 -fa off -ctk q8_0 -ctv q8_0 --no-mmap"
    assert line(own) == "llama-server -m M --threads 8 --mlock -c 1024 -np 2"
    assert [has_own(own, name) for name in ("threads", "context", "batch", "arg:--mlock")] == [True, True, False, True]


def test_ollama_takes_variables_and_request_options():
    ollama, running = sides(OLLAMA, RUNNING).values()
    assert line(vary(ollama, {"threads": 2, "flash_attention": True, "context": 512})) == (
        "OLLAMA_CONTEXT_LENGTH=512 OLLAMA_NUM_PARALLEL=1 OLLAMA_FLASH_ATTENTION=1 ollama serve"
        '  # in each request: "options": {"num_thread": 2}'
    )
    assert not any((can_set(ollama, "ubatch"), can_set(ollama, "arg:-t"), can_set(running, "threads")))
    for settings in ({"ubatch": 64}, {"threads": "many"}, {"env:OLLAMA_HOST": "0.0.0.0"}):
        with pytest.raises(UsageError):
            vary(ollama, settings)


def test_a_key_is_masked_in_a_url_and_when_it_looks_like_a_flag():
    flags = "--api_key -sesame1 --report https://sesame2@h/?a=1&token=sesame3&b=2"
    target = sides(LLAMA, "--args", flags, "--env", "PROXY=http://me:ses@me4@h:1", "--env", "KEY=sesame5")["a"]
    origin = target.managed.origin()
    assert origin["args"] == "--api-key [key] --report https://[key]@h/?a=1&token=[key]&b=2"
    assert origin["env"] == "PROXY=http://me:[key]@h:1 KEY=[key]"
    assert (target.api_key, target.managed.extras(), "ses" in line(target)) == ("-sesame1", {}, False)
    assert set(target.managed.spec.secrets) == {"-sesame1", "sesame2", "sesame3", "ses@me4", "sesame5"}


def test_the_line_to_paste_leaves_out_a_commands_own_words():
    Path("llmduel.toml").write_text(
        '[backends.mine]\ncommand = ["./serve", "{port}", "--auth", "sesame"]\nenv = { LOGIN = "sesame" }'
    )
    assert line(vary(sides("mine")["a"], {"arg:--fast": True, "env:X": 1})) == "X=1 ./serve ... --fast"


def test_flags_without_a_common_name_are_read_as_the_server_reads_them():
    target = sides(LLAMA, "--args", "--ctx_size=512 -md draft.gguf --reverse-prompt '- my text' --no_warmup")["a"]
    assert has_own(target, "context")
    assert target.managed.extras() == {
        "arg:-md": "draft.gguf",
        "arg:--reverse-prompt": "- my text",
        "arg:--no-warmup": True,
    }


@pytest.mark.parametrize(
    ("command", "says"),
    [
        (["run", "--args", "--host=0.0.0.0"], "would change where"),
        (["run", "--args", "--reuse_port"], "would change where"),
        (["run", "--args", "--rpc 127.0.0.1:9"], "another machine"),
        (["run", "--args", "-hf owner/model"], "another machine"),
        (["run", "--args", "--model_url=file:///m"], "another machine"),
        (["run", "--args", "--gpt-oss-20b-default"], "another machine"),
        (["run", "--env", "LLAMA_ARG_HF_REPO=owner/model"], "another machine"),
        (["run", "--args", "-m m.gguf"], "Give it to --model"),
        (["run", "./llama-server", "--args", "a:--port 9", "--like", "b:a"], "would change where"),
        (["explain", "./llama-server", "--env", "a:LLAMA_ARG_HOST=::"], "would change where"),
        (["sweep", "--over", "arg:--host=127.0.0.1,0.0.0.0"], "would change where"),
        (["sweep", "--over", "arg:--api_prefix=off,/x"], "would change where"),
        (["sweep", "--over", "arg:--hf_repo=off,owner/model"], "another machine"),
        (["sweep", "--over", "env:OLLAMA_HOST=127.0.0.1,::"], "would change where"),
    ],
)
def test_no_command_starts_a_server_that_would_leave_loopback(command, says):
    Path("m.gguf").write_bytes(b"GGUF")
    Path("llama-server").write_text(f"#!/bin/sh\ntouch '{Path('ran').absolute()}'\n")
    Path("llama-server").chmod(0o755)
    with pytest.raises(UsageError) as refusal:
        dispatch(parse_arguments([command[0], "./llama-server", *command[1:], "--model", "m.gguf"]))
    assert (says in str(refusal.value), Path("ran").exists()) == (True, False)


def test_flags_that_only_resemble_those_are_taken():
    flags = "--no-host --spec-default -hft sesame1 --model-draft d.gguf --offline"
    assert sides(LLAMA, "--args", flags)["a"].managed.spec.arguments == tuple(flags.split())


def test_a_model_with_a_sides_letter_is_told_where_to_go():
    with pytest.raises(UsageError, match=r"llama\.cpp@9222#x\.gguf"):
        find_model("b:x.gguf")


@pytest.mark.parametrize(
    ("side", "typed", "meant"),
    [
        (LLAMA, "-t", "threads"),
        (LLAMA, "flash_attn", "flash_attention"),
        (LLAMA, "ctx_size", "context"),
        (LLAMA, "--poll", "arg:--poll"),
        (LLAMA, "OMP_PROC_BIND", "env:OMP_PROC_BIND"),
        (OLLAMA, "OLLAMA_KV_CACHE_TYPE", "kv_cache"),
    ],
)
def test_a_sweep_over_a_flag_by_another_name_is_told_the_right_one(side, typed, meant):
    config = load_config(parse_arguments(["sweep", f"--over={typed}=1,2"]), use_files=True)
    with pytest.raises(UsageError, match=f"--over {meant}="):
        best_sweep(config, sides(side)["a"])


def test_a_sweep_over_the_model_needs_no_other():
    for name in "xy":
        Path(f"{name}.gguf").write_bytes(b"GGUF")
    parsed = parse_arguments(["sweep", LLAMA, "--over", "model=x.gguf,y.gguf"])
    assert "x.gguf" in how_to_start(targets(load_config(parsed, use_files=True), parsed.sides, lambda _: None)["a"])


@pytest.mark.parametrize(
    ("typed", "ollama", "llama"),
    [
        (["--context", "default", "--slots", "default"], "ollama serve", "llama-server -m M"),
        (["--context", "default"], "OLLAMA_NUM_PARALLEL=1 ollama serve", "llama-server -m M -np 1"),
        (["--slots", "default"], "OLLAMA_CONTEXT_LENGTH=4096 ollama serve", "llama-server -m M -c 4096"),
    ],
)
def test_a_default_is_left_to_the_server(typed, ollama, llama):
    a, b, running = sides(OLLAMA, LLAMA, RUNNING, *typed).values()
    assert (line(a), line(b)) == (ollama, llama)
    assert (running.context, running.slots, running.strict) == (None, None, frozenset())


def test_a_sweep_can_go_to_a_servers_default_and_back():
    side = sides(LLAMA, "--args", "-c 2048 -np 2")["a"]
    assert line(vary(side, {"context": "default"})) == "llama-server -m M -np 2"
    assert line(vary(side, {"slots": "default"})) == "llama-server -m M -c 1024"
    bare = vary(side, {"context": "default", "slots": "default"})
    assert line(vary(bare, {"slots": 4, "context": 512})) == "llama-server -m M -c 2048 -np 4"


def test_only_a_sides_own_default_stands_against_like():
    _, b, c = sides(OLLAMA, LLAMA, LLAMA, "--context", "default", "--context", "c:default", "--like", "a").values()
    assert (has_own(b, "context"), has_own(c, "context")) == (False, True)
