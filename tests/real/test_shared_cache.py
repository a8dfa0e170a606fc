import json
import re

from backends.prompts.builtin import filler
from tests.support.driving import llmduel
from tests.support.real import llama_server


def test_four_requests_fill_the_shared_cache_and_the_fix_works(llama_cpp_bin, two_layer_gguf):
    def four_at_once(context):
        with llama_server(llama_cpp_bin, two_layer_gguf, "-t", "1", sizes=("-c", context)) as server:
            plan = ["--over", "concurrency=4", "--max-tokens", 4, "--rounds", 1, "--warmup", 0]
            done = llmduel("sweep", server, server, *plan, "--prompt", " ".join(filler(22)), "--json", "-")
        found = [each for each in json.loads(done.stdout)["findings"] if each["code"] == "rejected_too_long"]
        return done.returncode, found

    status, (finding, _) = four_at_once("512")
    assert status == 3
    assert "slots share one KV cache of 512 tokens, and it ran out with 4 requests at once" in finding["message"]
    assert four_at_once(re.search(r"-c (\d+)", finding["advice"])[1]) == (0, [])
