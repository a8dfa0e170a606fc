"""Markers and drafts on real servers."""

import pytest

from backends.analysis.prompts.truncation import check_prompt
from backends.analysis.speed.metrics import prefill_tps
from backends.commands import findings
from backends.prompts.builtin import CHAT_PROMPT, padding
from tests.support.driving import play, target
from tests.support.real import llama_server


def codes(duel):
    return {(finding.code, finding.side) for finding in findings(duel)}


# Under load, Ollama's second prefill can be so much quicker than its first that it is taken for a cache hit.
@pytest.mark.timed
def test_a_prompt_just_under_the_context_length_is_intact_and_read_anew(ollama, llama):
    a = target(ollama, chosen={"max_tokens": 2, "num_thread": 1})
    # Given no system text, llama-server's template would add a longer one of its own.
    prompt = [("system", "Be brief."), ("user", padding(482))]
    duel = play(a, target(llama, chosen={"max_tokens": 2}), prompt, rounds=2, warmup=1)
    checks = [check_prompt(run) for run in duel.measured()]
    assert all(check.state == "intact" and 495 < check.read < 510 for check in checks), checks
    assert all(map(prefill_tps, duel.measured()))
    assert not {code for code, _ in codes(duel)} & {"truncated", "rejected_too_long", "context_shift", "cached_prefill"}


def test_ngram_drafts_of_a_repeated_reply_are_named(ollama, llama_cpp_bin, q8_gguf):
    with llama_server(llama_cpp_bin, q8_gguf, "--spec-type", "ngram-mod", "-t", "1") as drafting:
        a = target(ollama, chosen={"max_tokens": 2, "num_thread": 1})
        duel = play(a, target(drafting, chosen={"max_tokens": 80}), CHAT_PROMPT, rounds=2, cache="allow")
    assert [run.drafts_repeated for run in duel.measured("b")] == [False, True]
    assert ("drafts_repeated", "b") in codes(duel)
