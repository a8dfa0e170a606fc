from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.config.sides import targets
from backends.launch.variants import can_set, has_own, how_to_start, vary
from backends.model.errors import UsageError
from tui.cli.parser import parse_arguments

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
        (["--like", "b:b"], "another side"),
        (["--like", "b:a", "--like", "a:b"], "itself to be like"),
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
