"""What the benchmarks share."""

import os
import platform
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import psutil

from backends.prompts.builtin import filler
from tests.support.driving import LLMDUEL
from tests.support.scripted import Scripted

BASELINE = os.getenv("BASELINE") and os.path.abspath(os.environ["BASELINE"])
"""Another `llmduel` program, to compare with."""
PROGRAMS = {"baseline": BASELINE, "this tree": LLMDUEL} if BASELINE else {"this tree": LLMDUEL}
_WORDS = [f" {word}" + "\n\n" * (place % 97 == 96) for place, word in enumerate(" ".join(filler(500)).split())]


def words(count):
    """Paragraphs of prose, as a model would stream them."""
    return tuple(islice(cycle(_WORDS), count))


def paced(engine, tps, seconds, **script):
    return Scripted(engine, chunks=words(int(tps * seconds)), gap_s=1 / tps, context_length=10**6, **script)


def in_turns(measure, times):
    """Each program's figures. They go first by turns, so that a machine whose speed drifts favours neither."""
    figures = {name: [] for name in PROGRAMS}
    for turn in range(times):
        for name in list(PROGRAMS)[:: -1 if turn % 2 else 1]:
            figures[name].append(measure(PROGRAMS[name]))
    return figures


def at_once(measure, times):
    """The same for a load that leaves room for both. They then share every swing of the machine's speed."""
    figures = {name: [] for name in PROGRAMS}
    with ThreadPoolExecutor(len(PROGRAMS)) as pool:
        for turn in range(times):
            names = list(PROGRAMS)[:: -1 if turn % 2 else 1]
            for name, figure in zip(names, pool.map(measure, map(PROGRAMS.get, names)), strict=True):
                figures[name].append(figure)
    return figures


def named(title, name):
    return f"{title}, {name}" if BASELINE else title


def table(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main(*parts):
    """Runs those that the command line names, or all, in folders of their own."""
    if BASELINE and not os.access(BASELINE, os.X_OK):
        sys.exit(f"BASELINE is {BASELINE}, which is no program. `make cost AGAINST=COMMIT` builds one.")
    print(f"Python {platform.python_version()}, {psutil.cpu_count()} cores, load average {psutil.getloadavg()[0]:.2f}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(LLMDUEL_DATA_DIR=folder, LLMDUEL_CONFIG_DIR=folder)
        # An installed llmduel has its bytecode.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        # It would make a baseline run this tree's code.
        os.environ.pop("PYTHONPATH", None)
        os.chdir(folder)
        for part in parts:
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part()
