"""A bisect goes on only from steps that were measured on the same things."""

import os
from pathlib import Path

import pytest

from backends.config.loading import load_config
from tests.support.flagged import write_program
from tui.cli.parser import parse_arguments
from tui.commands.bisect import bisect_plan, search_key
from tui.commands.bisect.candidates import candidates

TOML = '[backends.mine]\ncommand = ["z/llama-server", "-m", "{model}", "--port", "{port}", "--lora", "lora.gguf"]\n'
SIDES = ("x/llama-server", "y/llama-server", "mine")
FLAGS = ("--model", "m.gguf", "--args", "--chat-template-file chat.jinja --log-file server.txt")


def key(*flags, sides=SIDES):
    config = load_config(parse_arguments(["bisect", *sides, *FLAGS, *flags]), use_files=True)
    return search_key(config, candidates(config, lambda question: None), bisect_plan(config))


def change(name):
    with open(name, "a") as file:
        file.write("\n")


@pytest.fixture(autouse=True)
def files(private_folders):
    for name in "xyz":
        write_program(name)
    for name in ("m.gguf", "lora.gguf", "chat.jinja", "server.txt", "y/libllama.so.0", "y/notes.txt"):
        Path(name).write_bytes(b"GGUF")
    Path("llmduel.toml").write_text(TOML)


@pytest.mark.parametrize(
    "name", ["m.gguf", "y/llama-server", "y/libllama.so.0", "z/llama-server", "lora.gguf", "chat.jinja"]
)
def test_a_changed_file_starts_a_new_search(name):
    before = key()
    change(name)
    assert key() != before


def test_so_does_a_large_model_that_is_replaced_by_one_of_its_size():
    os.truncate("m.gguf", 2**25)
    before = key()
    os.utime("m.gguf", (1, 1))
    assert key() != before


def test_so_does_a_changed_command_or_variable(monkeypatch):
    keys = [key()]
    Path("llmduel.toml").write_text(TOML.replace('"--lora"', '"-t", "1", "--lora"'))
    keys.append(key())
    monkeypatch.setenv("LLAMA_ARG_THREADS", "3")
    assert len({*keys, key()}) == 3


def test_so_does_a_running_server_whose_model_was_replaced(serve):
    sides = (*SIDES[:2], serve("llama.cpp", model_path=str(Path("lora.gguf").absolute())).url)
    before = key(sides=sides)
    assert key(sides=sides) == before
    change("lora.gguf")
    assert key(sides=sides) != before


def test_what_changes_no_figure_does_not():
    before = key()
    Path("m.gguf").write_bytes(b"GGUF")
    change("server.txt")
    change("y/notes.txt")
    assert key("--no-text", "--json", "out.json", "--fail-on", "slower", "--time-limit", "9") == before


def test_a_program_that_a_shell_runs_counts_too():
    script = "exec z/llama-server -m {model} --port {port}"
    Path("llmduel.toml").write_text(f'[backends.mine]\ncommand = ["sh", "-c", "{script}"]\n')
    before = key()
    change("z/llama-server")
    assert key() != before
