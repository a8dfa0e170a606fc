"""What the live screen costs: CPU, the wait for it to start, the wait for a key, and memory."""

import gc
import operator
import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

from tests.benchmarks import accuracy
from tests.benchmarks.bench import BASELINE, PROGRAMS, at_once, in_turns, main, paced, row, table
from tests.benchmarks.vocabulary_load import built_show
from tests.support.driving import LLMDUEL, wait_until
from tests.support.scripted import Scripted
from tests.support.terminal import Terminal

UNLIMITED = ("--max-tokens", 10**6)
LAUNCHES = 10
KEY_PRESSES = 300
HOUR_S = 3600
SOAK_SPEED_UP = float(os.environ.get("SOAK_SPEED_UP", "30"))


def streaming_percent(program, tps, mode, seconds):
    with (
        paced("ollama", tps, seconds + 5) as a,
        paced("llama.cpp", tps, seconds + 5) as b,
        Terminal(a, b, "--prompt", "Go on", "--mode", mode, *UNLIMITED, program=program) as screen,
    ):
        wait_until(lambda: a.runs)
        time.sleep(2)
        return screen.cpu_percent(seconds)


def launch_s(program, *command):
    with (
        Scripted() as a,
        Scripted("llama.cpp") as b,
        Terminal(*command, a, b, "--prompt", "Hi", program=program) as screen,
    ):
        wait_until(lambda: a.exchanges)
        return a.exchanges[0].received_t - screen.launched_t


def ttft_error_ms(program):
    with accuracy.server(60, 1) as a, accuracy.server(60, 1) as b:
        ttfts = [ttft for ttft, _ in accuracy.live_screen(program, a, b, 4, "alternating")]
    return statistics.median(map(accuracy.ttft_error_ms, ttfts, a.runs + b.runs))


STREAMING = partial(streaming_percent, tps=60, mode="alternating", seconds=20)
FLOODING = partial(streaming_percent, tps=2000, mode="parallel", seconds=8)
COSTS = (
    ("CPU at 60 tok/s, % of one core", STREAMING, at_once, 5),
    ("CPU with two sides at 2,000 tok/s, %", FLOODING, at_once, 7),
    ("launch to first request, s", launch_s, in_turns, 48),
    ("TTFT error, ms", ttft_error_ms, in_turns, 5),
)


def cost():
    # A collection would stall the scripted servers, which then send a burst that no model would.
    gc.disable()
    # The first launch writes bytecode.
    in_turns(launch_s, 1)
    table("Median, with the screen up", *PROGRAMS, *["share (lowest–highest)"] * bool(BASELINE))
    for title, measure, in_pairs, times in COSTS:
        figures = in_pairs(measure, times)
        cells = [f"{statistics.median(own):.2f}" for own in figures.values()]
        if BASELINE:
            shares = list(map(operator.truediv, figures["this tree"], figures["baseline"]))
            cells.append(f"{statistics.median(shares):.2f} ({min(shares):.2f}–{max(shares):.2f})")
        row(title, *cells)
    gc.enable()


def cpu():
    table("CPU of all processes, over 20 s", "% of one core")
    for title, mode in (("60 tok/s", "alternating"), ("60 tok/s on both sides at once", "parallel")):
        with (
            paced("ollama", 60, 25) as a,
            paced("llama.cpp", 60, 25 if mode == "parallel" else 1) as b,
            Terminal(a, b, "--prompt", "Go on", "--mode", mode, *UNLIMITED) as screen,
        ):
            wait_until(lambda: a.runs)
            time.sleep(3)
            row(title, f"{screen.cpu_percent(20):.1f}")
            if mode == "parallel":
                screen.next_duel()
                time.sleep(3)
                row("idle, after a duel", f"{screen.cpu_percent(20):.1f}")


def launch():
    def to_help():
        start_t = time.perf_counter()
        subprocess.run([LLMDUEL, "--help"], check=True, capture_output=True)
        return time.perf_counter() - start_t

    table(f"From launch, median / worst of {LAUNCHES}", "s")
    ways = {
        "to the live screen's first prompt": lambda: launch_s(LLMDUEL),
        "to `run`'s first prompt": lambda: launch_s(LLMDUEL, "run", "--rounds", 1),
        "to the end of `--help`": to_help,
    }
    for title, way in ways.items():
        seconds = [way() for _ in range(LAUNCHES)]
        row(title, f"{statistics.median(seconds):.2f} / {max(seconds):.2f}")


def keys():
    def press(screen, title, first_code):
        waits_ms, before_s, start_t = [], screen.cpu_s(), time.perf_counter()
        for number in range(KEY_PRESSES):
            # Each sign is new to the screen, so that only the repaint can hold it.
            sign = chr(first_code + number)
            waits_ms.append(screen.seconds_until(sign, sign) * 1000)
            if number % 40 == 39:
                screen.seconds_until("both…", "\x15")
            time.sleep(0.037)
        share = 100 * (screen.cpu_s() - before_s) / (time.perf_counter() - start_t)
        p99 = statistics.quantiles(waits_ms, n=100)[-1]
        row(title, f"{statistics.median(waits_ms):.0f}", f"{p99:.0f}", f"{max(waits_ms):.0f}", f"{share:.0f}")

    table(f"{KEY_PRESSES} keys, both sides at 2,000 tok/s", "median, ms", "p99, ms", "worst, ms", "CPU, % of one core")
    with (
        paced("ollama", 2000, 90) as a,
        paced("llama.cpp", 2000, 90) as b,
        Terminal(a, b, "--prompt", "Go on", "--mode", "parallel", *UNLIMITED) as screen,
    ):
        for tokens, first_code in ((1000, 0x4E00), (100_000, 0x5E00)):
            wait_until(lambda tokens=tokens: a.runs and len(a.runs[0].chunk_times) >= tokens)
            press(screen, f"from {tokens:,} tokens in each pane", first_code)


def memory():
    table("RSS of all processes", "MB")
    os.environ["LLMDUEL_CACHE_DIR"] = str(Path("cache").absolute())
    with Scripted(shown=built_show(0).encode()) as a, Scripted(shown=built_show(1).encode()) as b:
        for title in ("two 128k vocabularies, just built", "the same, from the cache"):
            with Terminal(a, b, "--prompt", "Hi") as screen:
                duel = screen.next_duel()
                assert [run.counted.count.method for run in duel.runs] == ["vocabulary"] * 2
                time.sleep(1)
                row(title, f"{screen.rss_mb():.0f}")


def soak():
    """An hour's tokens and runs at 60 tok/s. Sped up, it has fewer sensor readings than a real hour."""
    tps, seconds = 60 * SOAK_SPEED_UP, HOUR_S / SOAK_SPEED_UP
    table(f"Soak of {seconds:,.0f} s at {tps:,.0f} tok/s", "RSS after round 2, MB", "at the end", "growth")
    with (
        paced("ollama", tps, 1024 / tps) as a,
        paced("llama.cpp", tps, 1024 / tps) as b,
        Terminal(a, b, "--workload", "soak", "--time-limit", 2 * seconds) as screen,
    ):
        sizes = []
        for tokens in (4 * 1024, 4 * 1024 + 60 * HOUR_S):
            while sum(len(run.chunk_times) for run in a.runs + b.runs) < tokens:
                assert screen.process.poll() is None
                time.sleep(0.5)
            sizes.append(screen.rss_mb())
        row(f"{60 * HOUR_S:,} tokens", *(f"{size:.1f}" for size in (*sizes, sizes[1] - sizes[0])))


if __name__ == "__main__":
    main(cost, cpu, launch, keys, memory, soak)
