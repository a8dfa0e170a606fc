"""No result is written over an input."""

import shutil
from pathlib import Path

import pytest

from backends.config.loading import load_config
from backends.model.errors import UsageError
from tests.backends.recordings.test_reader import FORMAT_1
from tests.support.driving import llmduel
from tui.cli.parser import parse_arguments
from tui.cli.results import check_json_file

INPUT = "folder/tokenizer.json"


def check(*words, json=INPUT):
    check_json_file(load_config(parse_arguments([*words, "--json", json]), use_files=True))


@pytest.fixture(autouse=True)
def input_file(private_folders):
    Path("folder").mkdir()
    Path(INPUT).write_text("{}")


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--prompt-file", INPUT),
        ("run", "--workload", INPUT),
        ("run", "--model", "folder"),
        ("run", "--tokenizer", "b:folder"),
        ("run", f"./{INPUT}#model"),
        ("run", f"llama.cpp@9222#{INPUT}"),
        ("run", "--args", f"--chat-template-file={INPUT} -t 1"),
        ("run", "--env", f"LLAMA_ARG_CHAT_TEMPLATE_FILE={INPUT}"),
        ("sweep", "--over", f"arg:--grammar-file=other,{INPUT}"),
        ("bisect", "./x", "./y", INPUT),
    ],
)
def test_an_input_is_refused_under_any_name(words):
    Path("link").symlink_to(INPUT)
    for name in (INPUT, "link"):
        with pytest.raises(UsageError, match="would overwrite"):
            check(*words, json=name)
    Path("other.json").write_text("{}")
    check(*words, json="other.json")


@pytest.mark.parametrize("name", ["llmduel.toml", INPUT])
def test_the_config_file_and_what_it_names_are_inputs(name):
    Path("llmduel.toml").write_text(f'[backends.mine]\ncommand = ["server", "--config", "{INPUT}"]')
    with pytest.raises(UsageError, match="would overwrite"):
        check("run", "mine", json=name)


def test_recordings_and_models_are_kept_though_nothing_names_them():
    shutil.copy(FORMAT_1, "old.jsonl")
    Path("blob").write_bytes(b"GGUF")
    for name, role in (("old.jsonl", "recording"), ("blob", "model")):
        with pytest.raises(UsageError, match=f"would overwrite the {role}"):
            check("doctor", json=name)


def test_an_earlier_result_is_replaced():
    assert llmduel("report", FORMAT_1, "--output", "result.json").returncode == 0
    check("run", "--prompt", "result.json", json="result.json")
