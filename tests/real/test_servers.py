import pytest

from backends.launch.demo import OVERFLOW_PROMPT
from tests.support.driving import codes, run_json

MIB = 2**20


@pytest.mark.parametrize("mode", ["alternating", "parallel"])
def test_ollama_against_llama_server(ollama, llama, mode):
    report = run_json(ollama, llama, "--mode", mode, "--max-tokens", 8, rounds=2)
    described = [(backend["engine"], backend["context"]) for backend in report["backends"].values()]
    assert described == [("ollama", 512), ("llama.cpp", 512)]
    assert len(report["runs"]) == 4
    for run in report["runs"]:
        assert (run["status"], run["output_tokens"], run["prompt"]["state"]) == ("ok", 8, "intact")
        assert 0 < run["ttft_ms"] < run["total_ms"]
        assert run["decode_tps"] > 0
        assert run["peak_rss_bytes"] > 250 * MIB, "the weights are in the process that runs the model"
    assert (("contention", None) in codes(report)) == (mode == "parallel")


def test_ollama_cuts_what_llama_server_refuses(ollama, llama):
    report = run_json(ollama, llama, "--prompt", OVERFLOW_PROMPT, "--max-tokens", 2, status=3)
    cut, refused = (run["prompt"] for run in report["runs"])
    assert (cut["state"], cut["read"], cut["exact"], refused["state"]) == ("truncated", 512, True, "rejected")
    assert 512 < cut["sent"] < refused["sent"], "llama-server's template adds a system prompt"
    assert codes(report) >= {("truncated", "a"), ("rejected_too_long", "b")}
