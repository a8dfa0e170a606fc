"""Each setting is spelled as the build's own --help has it."""

import pytest

from backends.engines.help_text import listed_default, read_help, spelled
from backends.engines.llama_cpp import LLAMA_CPP
from backends.model.setup import SetupKey
from tests.support.flagged import CURRENT, HELP, OLD

EARLY = """\
-c,    --ctx-size N                     context (default: 4096, 0 = the model's)
-fa,   --flash-attn                     flash attention (default: disabled)
--no-mmap                               do not map the file
-ngl,  --gpu-layers, --n-gpu-layers N   layers on the GPU
"""
TEXTS = {"early": EARLY, "old": HELP[OLD], "current": HELP[CURRENT].replace("\n", "\r\n"), "none": "usage: wrap [-h]"}


@pytest.mark.parametrize(
    ("build", "key", "value", "words"),
    [
        ("current", "mmap", False, "--load-mode none"),
        ("current", "mmap", True, "--load-mode mmap"),
        ("old", "mmap", False, "--no-mmap"),
        ("old", "mmap", True, "--mmap"),
        ("early", "mmap", True, ""),
        ("current", "flash_attention", False, "-fa off"),
        ("early", "flash_attention", True, "-fa"),
        ("early", "flash_attention", False, ""),
        ("early", "flash_attention", "auto", None),
        ("current", "gpu_layers", "all", "-ngl all"),
        ("early", "gpu_layers", "all", "-ngl 999"),
        ("early", "gpu_layers", "auto", None),
        ("current", "cpu_moe", 4, "--n-cpu-moe 4"),
        ("early", "cpu_moe", 4, None),
        ("early", "cpu_moe", False, ""),
        ("early", "ubatch", 64, None),
        ("none", "ubatch", 64, "-ub 64"),
    ],
)
def test_spelling(build, key, value, words):
    found = spelled(LLAMA_CPP, SetupKey(key), value, read_help(TEXTS[build]))
    assert found == (None if words is None else words.split())


@pytest.mark.parametrize(
    ("build", "defaults"),
    [
        ("early", [None, None, None, False, None, True]),
        ("old", [None, 2048, "f16", "auto", False, True]),
        ("current", [None, 2048, "f16", "auto", False, None]),
    ],
)
def test_defaults(build, defaults):
    keys = ("threads", "batch", "kv_cache_values", "flash_attention", "cpu_moe", "mmap")
    assert [listed_default(LLAMA_CPP.flag_for(key), read_help(TEXTS[build])) for key in keys] == defaults


def test_a_switch_that_goes_both_ways_has_no_default_unless_it_is_given():
    help = read_help(HELP[CURRENT] + "--mmap, --no-mmap                       deprecated: give --load-mode\n")
    assert listed_default(LLAMA_CPP.flag_for("mmap"), help) is None
