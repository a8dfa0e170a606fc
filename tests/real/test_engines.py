import os
import shutil

import pytest

from backends.analysis.prompts.truncation import check_prompt
from backends.launch.demo import SMALL_MODEL
from backends.launch.server_process import ServerProcess
from tests.support.driving import play, target
from tests.support.needs import DOWNLOADS


def test_anthropics_route_reads_the_whole_prompt_on_both_engines(small_ollama, llama):
    sides = (target(server, api="anthropic", chosen={"max_tokens": 4}) for server in (small_ollama, llama))
    duel = play(*sides, [("system", "Be brief."), ("user", "Tell me of lighthouses.")], rounds=2, cache="allow")
    for run in duel.measured():
        assert (run.ok, run.ended.stop_reason, run.usage.output_tokens) == (True, "length", 4)
        assert check_prompt(run).state == "intact"
    assert duel.measured("b")[1].usage.cached_tokens > 0


@pytest.mark.skipif(not shutil.which("mlx_lm.server"), reason="mlx-lm is not installed")
def test_the_real_mlx_lm(tmp_path):
    from huggingface_hub import snapshot_download

    folder = snapshot_download(
        SMALL_MODEL.repository, cache_dir=DOWNLOADS / "safetensors", allow_patterns=["*.json", "model.safetensors"]
    )
    with ServerProcess("mlx-lm") as server:
        command = ["mlx_lm.server", "--model", folder, "--host", "127.0.0.1", "--port", str(server.port)]
        # It lists whatever is in the hub's cache as well.
        server.start(command, os.environ | {"HF_HUB_CACHE": str(tmp_path)}, "/health")
        sides = (target(server, chosen={"max_tokens": 3}, tokenizer=folder, raw=raw) for raw in (False, True))
        runs = play(*sides, "Once upon a").runs
    for run in runs:
        assert (run.backend.engine, run.backend.ignored, run.unread) == ("mlx-lm", (), None)
        assert (run.ok, run.ended.stop_reason, run.usage.output_tokens) == (True, "length", 3)
        assert check_prompt(run).state == "intact"
