"""How long a large vocabulary takes to get ready, its memory, and how counting grows with the text.

    python tests/benchmarks/vocabulary_load.py [SHOW.json]

SHOW.json is a saved answer of Ollama's /api/show with `verbose: true`. Without one, a seeded vocabulary
of 128,000 tokens is built. Each load runs in a fresh interpreter, and includes its imports.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

RUNS = 5


def built_show(seed=0, size=128_000):
    """Like Llama 3's, its merges name every way to join two tokens into a third."""
    rng = random.Random(seed)
    tokens = [chr(code) for code in (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144))]
    known, growing, merges = set(tokens), list("Ġetaoinshrdl"), []
    while len(tokens) < size:
        token = rng.choice(growing) + growing[int(len(growing) * rng.random() ** 12)]
        if token not in known and len(token) <= 12:
            merges += [f"{token[:at]} {token[at:]}" for at in range(1, len(token)) if {token[:at], token[at:]} <= known]
            known.add(token)
            tokens.append(token)
            growing.append(token)
    keys = {"model": "gpt2", "pre": "llama-bpe", "tokens": tokens, "merges": merges, "token_type": [1] * size}
    return json.dumps({"model_info": {f"tokenizer.ggml.{key}": value for key, value in keys.items()}})


def load(way, show):
    started = time.perf_counter()
    from backends.tokens.sources import from_cache, from_ollama

    def ready():
        return from_ollama(Path(show).read_bytes(), "key") if way == "first" else from_cache("key")

    kept = [ready()]
    kept[0].count("Ready.")
    seconds = time.perf_counter() - started
    kept.append(ready())
    print(seconds, psutil.Process().memory_info().rss / 1e6)


def report_loads(show):
    for way in ("first", "cached"):
        runs = [subprocess.check_output([sys.executable, __file__, way, show]).split() for _ in range(RUNS)]
        seconds, megabytes = ([float(figure) for figure in column] for column in zip(*runs, strict=True))
        print(
            f"{way:7}{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}); "
            f"RSS with two loaded {max(megabytes):.0f} MB"
        )


def report_counting():
    from backends.tokens.sources import from_cache

    tokenizer, rng = from_cache("key"), random.Random(0)
    print(tokenizer.description)
    words = ["".join(rng.choices("etaoinshrdl", k=rng.randint(2, 9))) for _ in range(50_000)]
    texts = {"words": " ".join(rng.choices(words, k=700_000)), "one letter": "a" * 10**6, "spaces": " " * 10**6}
    for name, text in texts.items():
        for part in (text[: len(text) // 10], text):
            started = time.perf_counter()
            count = tokenizer.count(part)
            seconds = time.perf_counter() - started
            print(f"{name:11}{len(part):>10,} characters{count:>11,} tokens {seconds:.2f} s")


def main(given=None):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LLMDUEL_CACHE_DIR"] = folder
        show = Path(given or Path(folder, "show.json"))
        if not given:
            show.write_text(built_show())
        print(f"load average {psutil.getloadavg()[0]:.2f} on {psutil.cpu_count()} cores")
        report_loads(show)
        report_counting()


if __name__ == "__main__":
    (load if len(sys.argv) == 3 else main)(*sys.argv[1:])
