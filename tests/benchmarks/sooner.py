"""How soon two identical real llama-servers give an interval of 3% either way, and what it costs to go second.

In each block every client runs a duel of about half a minute or more, in a shuffled order. The spread of its ratios
gives the rounds that the interval needs, by the product's own formula, and its clock the time of a round.
"""

import itertools
import math
import os
import random
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from backends.analysis.speed.stats import beyond_fence, mean_radius
from backends.launch.demo import SMALL_MODEL
from backends.launch.server_process import ServerProcess
from tests.benchmarks.bench import BASELINE, main, row, table
from tests.support.driving import LLMDUEL, run_json
from tests.support.needs import LLAMA_CPP

BLOCKS = int(os.environ.get("BLOCKS", "3"))
WIDTH = 0.03
CLIENTS = {
    "256 tokens": (LLMDUEL, 6, ("--max-tokens", 256)),
    "64 tokens": (LLMDUEL, 10, ("--max-tokens", 64)),
    "32 tokens": (LLMDUEL, 14, ("--max-tokens", 32)),
    "16 tokens": (LLMDUEL, 16, ("--max-tokens", 16)),
}
"""Each with its program, its rounds and its flags."""
if BASELINE:
    CLIENTS["the baseline's default"] = (BASELINE, 6, ())


def started(stack):
    for download in (*LLAMA_CPP.missing_downloads(), *SMALL_MODEL.missing_downloads()):
        download.fetch(lambda arrived: None)
    program, model = LLAMA_CPP.program("llama-server"), Path("q8.gguf").absolute()
    quantise = [program.with_name("llama-quantize"), SMALL_MODEL.path, model, "Q8_0"]
    subprocess.run(quantise, check=True, capture_output=True)
    for _ in range(2):
        server = stack.enter_context(ServerProcess("llama-server"))
        server.start([program, "-m", model, "-c", "2048", "--port", str(server.port)], os.environ, "/health")
        yield server


def timed_duel(servers, program, rounds, flags):
    """Each round's runs in their order, and the seconds that a round took."""

    def seconds_and_runs(count):
        start = time.monotonic()
        runs = run_json(*servers, *flags, "--cache", "bust", rounds=count, warmup=1, program=program, limit_s=600)[
            "runs"
        ]
        return time.monotonic() - start, [run for run in runs if not run["warmup"]]

    (short_s, _), (long_s, runs) = seconds_and_runs(1), seconds_and_runs(rounds)
    return list(zip(runs[::2], runs[1::2], strict=True)), (long_s - short_s) / (rounds - 1)


def second_over_first(rounds, key):
    return [math.log(second[key] / first[key]) for first, second in rounds]


def spread(rounds, key):
    """Of B / A, without outliers. The two are the same, so it is taken around 1."""
    logs = [
        log if second["side"] == "b" else -log
        for log, (_, second) in zip(second_over_first(rounds, key), rounds, strict=True)
    ]
    far = beyond_fence(logs)
    return math.sqrt(statistics.fmean(log**2 for place, log in enumerate(logs) if place not in far))


def sooner():
    rounds, seconds, order = {name: [] for name in CLIENTS}, {name: [] for name in CLIENTS}, random.Random(0)
    with ExitStack() as stack:
        servers = list(started(stack))
        for _ in range(BLOCKS):
            for name in order.sample(list(CLIENTS), len(CLIENTS)):
                played, round_s = timed_duel(servers, *CLIENTS[name])
                rounds[name] += played
                seconds[name].append(round_s)
    table("Replies", "rounds", "s a round", "decode: noise", "s to ±3%", "TTFT: noise", "s to ±3%", "second's TTFT")
    for name, own in rounds.items():
        round_s, cells = statistics.median(seconds[name]), []
        for key in ("decode_tps", "ttft_ms"):
            sd = spread(own, key)
            needed = next(n for n in itertools.count(4) if (mean_radius(n, sd**2, 1) or 1) <= WIDTH)
            cells += [f"{sd:.1%}", f"{needed * round_s:,.0f}"]
        later = second_over_first(own, "ttft_ms")
        cost = f"{math.expm1(statistics.fmean(later)):+.1%} ± {2 * statistics.stdev(later) / len(later) ** 0.5:.1%}"
        row(name, str(len(own)), f"{round_s:.1f}", *cells, cost)


if __name__ == "__main__":
    main(sooner)
