import json

from backends.system.files import data_folder
from tests.support.driving import llmduel, run_json

WEIGHT_BYTES, KV_BYTES = 269_100_288, 23_040
"""Of SmolLM2-135M in F16, whose embedding table is also its output layer; and for each token of context."""


def test_both_engines_give_the_models_bytes_and_a_replay_gives_the_same(ollama, llama_f16):
    sides = (f"{ollama.url}#smollm2:135m", llama_f16.url)
    report = run_json(*sides, "--prompt", "Count to ten.", "--max-tokens", 4, "--bandwidth", "b:86")
    ceilings = [summary["ceiling"] for summary in report["summary"].values()]
    assert [(each["source"], each["bandwidth_gbps"]) for each in ceilings] == [("measured", 43), ("flag", 86)]
    for side, ceiling in zip("ab", ceilings, strict=True):
        run = next(run for run in report["runs"] if run["side"] == side)
        assert 10 * KV_BYTES < ceiling["bytes_per_token"] - WEIGHT_BYTES < 100 * KV_BYTES
        assert abs(ceiling["share"] - run["decode_tps"] / ceiling["tps"]) < 0.002
    (recording,) = (data_folder() / "recordings").iterdir()
    assert json.loads(llmduel("report", recording, "--format", "json").stdout)["summary"] == report["summary"]
