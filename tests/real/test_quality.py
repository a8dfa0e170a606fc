"""`llmduel quality` on real servers, against Q8_0."""

import json
from contextlib import ExitStack

import pytest

from backends.launch.ollama import add_model
from tests.support.driving import llmduel
from tests.support.real import llama_server

BRIEFLY = ("--prompts", 5, "--max-tokens", 20, "--json", "-", "--fail-on", "quality_damaged")
"""Two of the replies end within that limit, and it takes two to show a wrong ending."""


@pytest.fixture
def start(llama_cpp_bin, q8_gguf):
    """One thread each, and the shortest context that still gets a long prompt."""
    with ExitStack() as stack:

        def started(*flags):
            sizes = ("-c", "400", "-np", "1", "-t", "1")
            server = stack.enter_context(llama_server(llama_cpp_bin, q8_gguf, *flags, sizes=sizes))
            return f"http://127.0.0.1:{server.port}"

        yield started


def graded(*arguments):
    done = llmduel("quality", *arguments, *BRIEFLY, limit_s=400)
    return done.returncode, [each["outcome"] for each in json.loads(done.stdout)["quality"].values()]


def test_a_harmless_flag_a_quantised_kv_cache_and_a_wrong_rope_base_are_told_apart(start):
    others = (start("-fa", "off"), start("-ctk", "q4_0", "-ctv", "q4_0"), start("--rope-freq-base", "100"))
    assert graded(start("-fa", "on"), *others) == (1, ["same", "shifted", "damaged"])


def test_one_file_is_the_same_on_ollama_and_on_llama_server(start, ollama, q8_gguf):
    add_model(ollama, "smol:q8", [q8_gguf])
    other = f"http://127.0.0.1:{ollama.port}#smol:q8"
    assert graded(start(), other, "--set", "b:num_thread=1") == (0, ["same"])


def test_a_broken_template_and_a_wrong_end_token_are_damage_and_a_missing_default_system_text_is_not(start, tmp_path):
    no_reply_turn = tmp_path / "template.jinja"
    no_reply_turn.write_text("{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}")
    others = (
        start("--chat-template", "chatml"),
        start("--chat-template-file", no_reply_turn),
        start("--ignore-eos"),
    )
    assert graded(start(), *others)[1] == ["same", "damaged", "damaged"]
