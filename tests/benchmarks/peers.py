"""Other benchmark clients, each from a virtual environment of its own in the folder that PEERS names."""

import contextlib
import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from huggingface_hub import hf_hub_download

from backends.launch.demo import SMALL_MODEL
from backends.prompts.builtin import filler
from tests.support.driving import PROJECT
from tests.support.exporters import StandIn

FOLDER = Path(os.environ.get("PEERS", PROJECT / ".venv" / "peers")).absolute()
_TOKENIZER_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")
_PROMPT = "Tell me a story."


def llama_benchy(run, url, tokenizer, tokens, count):
    with StandIn(" ".join(filler(500))) as book:
        run(
            *("--base-url", f"{url}/v1", "--model", "m", "--tokenizer", tokenizer, "--book-url", book.url),
            *("--pp", 64, "--tg", tokens, "--runs", count, "--skip-coherence", "--format", "json"),
            *("--save-result", "out.json"),
        )
    (result,) = json.loads(Path("out.json").read_text())["benchmarks"]
    return list(zip(result["e2e_ttft"]["values"], result["tg_throughput"]["values"], strict=True))


def aiperf(run, url, tokenizer, tokens, count):
    Path("prompts.jsonl").write_text(f"{json.dumps({'text': _PROMPT})}\n" * count)
    # Unpaced, it spins a core. Without the two --no- flags, it looks at other ports.
    run(
        *("profile", "--model", "m", "--url", url, "--endpoint-type", "chat", "--streaming", "--tokenizer", tokenizer),
        *("--no-gpu-telemetry", "--no-server-metrics", "--custom-dataset-type", "single_turn"),
        *("--input-file", "prompts.jsonl", "--osl", tokens, "--concurrency", 1, "--request-count", count),
        *("--request-rate", 0.35, "--arrival-pattern", "constant", "--use-server-token-count"),
        *("--ui", "none", "--artifact-dir", "out"),
    )
    records = map(json.loads, Path("out/profile_export.jsonl").read_text().splitlines())
    return [
        tuple(record["metrics"][name]["value"] for name in ("time_to_first_token", "output_token_throughput_per_user"))
        for record in sorted(records, key=lambda record: record["metadata"]["request_start_ns"])
    ]


def guidellm(run, url, tokenizer, tokens, count):
    Path("prompts.jsonl").write_text(f"{json.dumps({'text': _PROMPT})}\n" * count)
    backend = {"kind": "openai_http", "target": url, "model": "m", "api_routes": {"/health": "v1/models"}}
    run(
        *("run", "--backend", json.dumps(backend), "--profile", "kind=synchronous"),
        *("--constraint", f"kind=max_requests,count={count}", "--tokenizer", f"kind=hf_auto,model={tokenizer}"),
        *("--data", "kind=json_file,path=prompts.jsonl", "--output", "kind=json,path=out.json", "--disable-progress"),
    )
    requests = json.loads(Path("out.json").read_text())["benchmarks"][0]["requests"]["successful"]
    return [
        (request["time_to_first_token_ms"], 1000 / request["inter_token_latency_ms"])
        for request in sorted(requests, key=lambda request: request["request_start_time"])
    ]


PEERS = {"llama-benchy": llama_benchy, "aiperf": aiperf, "guidellm": guidellm}


def installed():
    return [name for name in PEERS if (FOLDER / name / "bin" / name).exists()]


@cache
def tokenizer_folder():
    return Path([hf_hub_download(SMALL_MODEL.repository, name) for name in _TOKENIZER_FILES].pop()).parent


def measure(name, url, tokens, count):
    """TTFT in ms and tok/s for each of its last requests."""

    def run(*words):
        command = [FOLDER / name / "bin" / name, *map(str, words)]
        done = subprocess.run(command, env=os.environ | {"HOME": os.getcwd()}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return PEERS[name](run, url, tokenizer_folder(), tokens, count)
