import json

from tests.support.driving import llmduel


def curve(*arguments):
    done = llmduel("sweep", *arguments, "--over", "depth=320,640", "--rounds", 2, "--max-tokens", 4, "--json", "-")
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return result["sweep"]["points"][-1]["a"], {finding["code"] for finding in result["findings"]}


def test_ollama_reads_only_the_newest_part_and_is_given_room(ollama):
    """Its own context length is 512, and it counts no cached tokens."""
    deepest, codes = curve(ollama)
    assert (deepest["cache_reused"], deepest["stopped"]) == (True, None)
    assert abs(deepest["prompt_tokens"] - 640) < 20
    assert not codes & {"cache_missed", "cached_prefill", "truncated"}


def test_llama_server_reads_only_the_newest_part_unless_its_cache_is_off(downloaded, llama_cpp_bin, two_layer_gguf):
    side = (llama_cpp_bin / "llama-server", "--model", two_layer_gguf)
    deepest, codes = curve(*side)
    assert (deepest["cache_reused"], "cache_missed" in codes) == (True, False)
    assert 300 < deepest["new_tokens"] < 370
    deepest, codes = curve(*side, "--set", "cache_prompt=false")
    assert (deepest["cache_reused"], deepest["prefill_tps"], "cache_missed" in codes) == (False, None, True)
